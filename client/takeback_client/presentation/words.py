"""Counts, times and sizes as words."""

from __future__ import annotations

from datetime import UTC

from google.protobuf.timestamp_pb2 import Timestamp

from takeback_shared.text import counted

__all__ = ["counted", "local_time", "size_in_words"]


def local_time(moment: Timestamp) -> str:
    return moment.ToDatetime(UTC).astimezone().strftime("%Y-%m-%d %H:%M:%S")


def size_in_words(byte_count: int) -> str:
    from rich.filesize import decimal  # Imported late, to keep commands quick to start.

    return decimal(byte_count)
