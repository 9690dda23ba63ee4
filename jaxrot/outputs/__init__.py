"""Output folders, in which a command replaces only what it wrote there itself for the same model or input."""

from jaxrot.outputs.folder import Origin, Outputs

__all__ = ["Origin", "Outputs"]
