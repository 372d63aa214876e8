"""Finds the characters that a file must not hold, and says how each is likely to have got there."""

from __future__ import annotations

import re
from typing import NamedTuple

from takeback_client.files.nodes import DocumentError

# The inside of a regular expression's character class.
ODD_SPACES = "\xa0\u2000-\u200b\u202f\u2060\u3000\ufeff"
ODD_SPACE_PROBLEM = "it has a no-break space or an invisible one, as text from a web page does. Use a plain space"


class _Forbidden(NamedTuple):
    pattern: str
    problem: str
    """`{}` stands for the number of the last character that matched."""


_FORBIDDEN = (
    _Forbidden("\0", "it has a NUL byte, as a file does that is partly UTF-16. Save all of it as UTF-8"),
    _Forbidden(
        "[\x01-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ufffe\uffff]", "it holds the control character U+{:04X}. Delete it"
    ),
    _Forbidden("[\u2028\u2029]", "it holds the line separator U+{:04X}. Use an ordinary line end"),
    _Forbidden(f"(?m)^[A-Za-z_-]*+:?[{ODD_SPACES}]", ODD_SPACE_PROBLEM),
)


def check_characters(text: str) -> None:
    for forbidden in _FORBIDDEN:
        if found := re.search(forbidden.pattern, text):
            line = text.count("\n", 0, found.start()) + 1
            character = found[0][-1]
            raise DocumentError(line, forbidden.problem.format(ord(character)))
