"""Page sizes and opaque page tokens for lists that are read in the order of a key."""

from __future__ import annotations

import base64
from collections.abc import Callable, Sequence
from typing import TypeVar

from takeback_shared.errors import InvalidArgumentError

Item = TypeVar("Item")
DEFAULT_PAGE_SIZE = 200
MAX_PAGE_SIZE = 1000


def page_size(asked: int) -> int:
    if asked < 0:
        raise InvalidArgumentError("INVALID_PAGE_SIZE", "The page size is negative. Use 0 for the default.")
    return min(asked or DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE)


def encode_token(key: bytes | str | int) -> str:
    return base64.urlsafe_b64encode(b"1" + (key if isinstance(key, bytes) else str(key).encode())).decode()


def decode_token(token: str, parse: Callable[[bytes], Item]) -> Item | None:
    """The key to go on after, read by `parse` (`bytes`, `bytes.decode` or `int`). None for the first page."""
    if not token:
        return None
    try:
        raw = base64.b64decode(token, altchars=b"-_", validate=True)
        if not raw.startswith(b"1"):
            raise ValueError(token)
        return parse(raw[1:])
    except ValueError:
        raise InvalidArgumentError(
            "INVALID_PAGE_TOKEN", "The page token is not one that this list returned. Start again without one."
        ) from None


def cut_page(items: Sequence[Item], size: int, key: Callable[[Item], bytes | str | int]) -> tuple[Sequence[Item], str]:
    """Takes up to `size + 1` items, and returns the page and the next one's token."""
    return items[:size], encode_token(key(items[size - 1])) if len(items) > size else ""
