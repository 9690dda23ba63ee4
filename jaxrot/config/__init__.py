"""The config schema, and how a config is loaded and checked."""
