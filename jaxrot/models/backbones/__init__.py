"""Networks from images to features at several strides."""
