"""File names are UTF-8 on the disk, whatever the locale makes of them."""

import os


def to_file_name(text: str) -> str:
    """The name by which this process opens the file whose name is `text` in UTF-8."""
    return os.fsdecode(text.encode(errors="surrogateescape"))


def from_file_name(name: str) -> str:
    """The inverse of `to_file_name`."""
    return name.encode(errors="surrogateescape").decode(errors="surrogateescape")
