"""Lengths of time as people write them."""

from __future__ import annotations

import re
from datetime import timedelta

_SECONDS_BY_UNIT = {
    "ms": 0.001,
    **dict.fromkeys(("s", "sec", "second"), 1),
    **dict.fromkeys(("m", "min", "minute"), 60),
    **dict.fromkeys(("h", "hr", "hour"), 3600),
    **dict.fromkeys(("d", "day"), 86400),
    **dict.fromkeys(("w", "week"), 604800),
}
_NUMBER = r"[0-9]{1,9}(?:\.[0-9]{1,9})?"
_PART = re.compile(rf"({_NUMBER}) *(ms|[smhdw](?![a-z])|(?:sec|second|min|minute|hr|hour|day|week)(?=s?\b))s? *")
# Octal in YAML 1.1, and thousands in much of the world.
_AMBIGUOUS = re.compile(r"0[0-9]+|[1-9][0-9]{0,2}\.[0-9]{3}")
_LONGEST = timedelta(days=36500)


def parse_duration(text: str) -> timedelta:
    """Reads `90`, `90s`, `1.5h` or `1h30m`. A bare number is seconds. Raises ValueError."""
    text = text.strip().lower()
    if _AMBIGUOUS.fullmatch(text):
        raise ValueError(f"can be read in two ways. Give {text!r} a unit, and no leading 0 or separator")
    with_units = text + "s" if re.fullmatch(_NUMBER, text) else text
    parts = _PART.findall(with_units)
    left_over = _PART.sub("", with_units)
    if not parts or left_over:
        raise ValueError(f"must be a length of time such as `90s`, `5m` or `1h30m`, not {text!r}")
    seconds = sum(float(number) * _SECONDS_BY_UNIT[unit] for number, unit in parts)
    if seconds > _LONGEST.total_seconds():
        raise ValueError(f"must be at most 100 years, not {text!r}")
    return timedelta(seconds=seconds)
