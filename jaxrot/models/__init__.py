"""The networks, as Linen modules. `build.build_model` makes one from a config."""
