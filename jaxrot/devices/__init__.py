"""Devices, the processes that share them, and the programs compiled for them."""
