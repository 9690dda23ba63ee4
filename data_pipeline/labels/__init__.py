"""One reader per label format. Each yields quadrilaterals in pixels and class names, and nothing else."""
