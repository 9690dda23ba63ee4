"""Scores detections on whole scenes by the benchmarks' own protocols, in NumPy and shapely, and reports them."""
