"""MMRotate's checkpoints. Each part describes its own counterpart there, and `importer` puts those together."""
