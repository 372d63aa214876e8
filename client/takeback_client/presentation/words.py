"""Counts, times and sizes as words."""

from __future__ import annotations

from datetime import UTC

from google.protobuf.timestamp_pb2 import Timestamp


def counted(number: int, noun: str) -> str:
    """Such as `1 change` or `1,200 changes`."""
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {noun}s"


def local_time(moment: Timestamp) -> str:
    return moment.ToDatetime(UTC).astimezone().strftime("%Y-%m-%d %H:%M:%S")


def size_in_words(byte_count: int) -> str:
    from rich.filesize import decimal  # Imported late, to keep commands quick to start.

    return decimal(byte_count)
