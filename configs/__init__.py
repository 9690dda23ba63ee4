"""One file for each experiment. Each defines `get_config(variant)`."""
