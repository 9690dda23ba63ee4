"""The config schema, and the recipes and variants that the files in configs/ share."""
