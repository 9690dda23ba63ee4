"""Networks from a pyramid to boxes. Each file or folder holds one, with its settings."""
