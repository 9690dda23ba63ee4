"""Training: augmentation, the optimiser, the sharded step, the loop and its checkpoints."""
