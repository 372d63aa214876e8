"""Prints a command's output as it comes, as text that cannot act on a terminal."""

from __future__ import annotations

import codecs
from collections.abc import Iterable

from takeback_client.cli.screen import Screen
from takeback_client.presentation.text import visible_lines

_PLAIN = b"\t\n" + bytes(range(0x20, 0x7F))


def show_as_text(screen: Screen, pieces: Iterable[bytes]) -> None:
    """The result is the same as `Screen.block` gives for the whole, wherever the pieces are cut."""
    decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
    held = ""
    is_line_open = False
    for piece in pieces:
        text = held + decoder.decode(piece)
        is_plain = len(text) == len(piece) and not held and not piece.translate(None, _PLAIN)
        # A carriage return may be half of a line's end.
        held = "\r" if text.endswith("\r") else ""
        text = text.removesuffix(held)
        if text:
            screen.write_now(text if is_plain else visible_lines(text))
            is_line_open = not text.endswith("\n")
    rest = decoder.decode(b"", final=True)
    if rest:
        screen.write_now(visible_lines(held + rest))
    if is_line_open or held or rest:
        screen.write_now("\n")
