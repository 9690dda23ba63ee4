"""Class and image names as parts of file names and as fields of a line."""

import hashlib
import re
from urllib.parse import quote

from jaxrot.outputs.encoding import from_file_name, to_file_name

MAX_BYTES = 200  # file systems allow 255
_UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|%\udc80-\udcff]')


def file_safe(name: str) -> str:
    """A name that is one path component everywhere: what file systems reserve is percent-encoded, as in a URL."""
    safe = _percent_encode(_UNSAFE, name)
    if len(encoded := safe.encode()) > MAX_BYTES:
        safe = f"{encoded[: MAX_BYTES - 9].decode(errors='ignore')}~{hashlib.sha256(encoded).hexdigest()[:8]}"
    return to_file_name(safe)


def field_safe(name: str) -> str:
    """A name that is one field of a line that white space separates."""
    return _percent_encode(re.compile(r"[\s%\udc80-\udcff]"), name)


def _percent_encode(characters: re.Pattern, text: str) -> str:
    return characters.sub(lambda match: quote(match[0], safe="", errors="surrogateescape"), from_file_name(text))
