"""Counts, times and sizes as words."""

from __future__ import annotations

from datetime import UTC, datetime

from google.protobuf.timestamp_pb2 import Timestamp

from takeback_shared.text import counted

__all__ = ["counted", "local_time", "size_in_words", "time_ago"]

_SECONDS_BY_UNIT = {"day": 86400, "hour": 3600, "minute": 60}


def local_time(moment: Timestamp) -> str:
    return moment.ToDatetime(UTC).astimezone().strftime("%Y-%m-%d %H:%M:%S")


def time_ago(moment: Timestamp) -> str:
    seconds = int((datetime.now(UTC) - moment.ToDatetime(UTC)).total_seconds())
    for unit, length in _SECONDS_BY_UNIT.items():
        if seconds >= length:
            return f"{counted(seconds // length, unit)} ago"
    return "just now"


def size_in_words(byte_count: int) -> str:
    from rich.filesize import decimal  # Imported late, to keep commands quick to start.

    return decimal(byte_count)
