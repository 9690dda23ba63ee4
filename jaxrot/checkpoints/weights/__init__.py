"""Reading weights that other libraries trained."""
