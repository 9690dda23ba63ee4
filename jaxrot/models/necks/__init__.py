"""Networks from a backbone's features to a pyramid."""
