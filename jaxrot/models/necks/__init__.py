"""Networks from a backbone's features to a pyramid. Each folder holds one, with its settings."""
