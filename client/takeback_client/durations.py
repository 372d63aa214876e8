"""Lengths of time as people write them."""

from __future__ import annotations

import re
from datetime import timedelta

_SECONDS = {"ms": 0.001, "s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60, "h": 3600}
_SECONDS |= {"hr": 3600, "hour": 3600, "d": 86400, "day": 86400, "w": 604800, "week": 604800}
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
    parts = _PART.findall(text + "s" if re.fullmatch(_NUMBER, text) else text)
    if not parts or (_PART.sub("", text) and not re.fullmatch(_NUMBER, text)):
        raise ValueError(f"must be a length of time such as `90s`, `5m` or `1h30m`, not {text!r}")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    if seconds > _LONGEST.total_seconds():
        raise ValueError(f"must be at most 100 years, not {text!r}")
    return timedelta(seconds=seconds)
