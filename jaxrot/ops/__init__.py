"""Detection operations that hold no parameters: anchors, assignment, sampling, pooling and convolution."""
