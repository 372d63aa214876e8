r"""The one reversible text form of paths, which are bytes everywhere else.

A backslash becomes `\\`, and each byte that is not part of valid UTF-8 becomes `\xNN`.
"""

from __future__ import annotations

import re

_ESCAPE = re.compile(rb"\\(\\|x[0-9a-f]{2})")
_CONTROL = re.compile("[\x00-\x1f\x7f]")


def path_to_text(path: bytes) -> str:
    return path.replace(b"\\", b"\\\\").decode(errors="backslashreplace")


def path_from_text(text: str) -> bytes:
    raw = text.encode(errors="surrogateescape")
    return _ESCAPE.sub(lambda match: b"\\" if match[1] == b"\\" else bytes([int(match[1][1:], 16)]), raw)


def path_in_message(path: bytes) -> str:
    """The text form with control characters escaped too, so that a message stays on one line."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", path_to_text(path))
