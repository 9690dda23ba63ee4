"""Files and pixels: labels, images, tiling and batches. Objects leave this package as quadrilaterals."""
