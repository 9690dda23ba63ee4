"""Gives a checkout's configs/ the name `jaxrot.configs`. In a wheel, that folder itself is installed here."""

from pathlib import Path

__path__ = [str(Path(__file__).parents[2] / "configs")]
