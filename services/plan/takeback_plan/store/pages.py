"""Cuts pages of messages whose size is up to their users."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeVar

from google.protobuf.message import Message

from takeback_shared.paging import encode_token

Item = TypeVar("Item", bound=Message)
_PAGE_BYTES = 3 << 20


def page_of(keyed: Iterable[tuple[str | int, Item]], size: int) -> tuple[list[Item], str]:
    """Takes up to `size` items, or as many as fit in a response, and returns them with the next page's token."""
    page: list[Item] = []
    last: str | int = ""
    room = _PAGE_BYTES
    for key, item in keyed:
        room -= item.ByteSize()
        if len(page) == size or (page and room < 0):
            return page, encode_token(last)
        page.append(item)
        last = key
    return page, ""
