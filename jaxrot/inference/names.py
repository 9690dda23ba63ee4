"""Class and image names as parts of file names and as fields of a line."""

import hashlib
import re
from urllib.parse import quote

MAX_BYTES = 200  # file systems allow 255
_UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|%\udc80-\udcff]')


def file_safe(name: str) -> str:
    """A name that is one path component everywhere: what file systems reserve is percent-encoded, as in a URL."""
    safe = _percent_encode(_UNSAFE, name)
    if len(safe.encode()) <= MAX_BYTES:
        return safe
    return f"{safe.encode()[: MAX_BYTES - 9].decode(errors='ignore')}~{hashlib.sha256(safe.encode()).hexdigest()[:8]}"


def field_safe(name: str) -> str:
    """A name that is one field of a line that white space separates."""
    return _percent_encode(re.compile(r"[\s%\udc80-\udcff]"), name)


def _percent_encode(characters: re.Pattern, text: str) -> str:
    return characters.sub(lambda match: quote(match[0], safe="", errors="surrogateescape"), text)
