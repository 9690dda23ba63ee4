"""The whole check on one GPU."""
