"""Weights on the disk: the work directory, its checkpoints, exports, and other libraries' files."""
