"""Page sizes and opaque page tokens for lists that are read in the order of a key."""

from __future__ import annotations

import base64
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, TypeVar

from takeback_shared.errors import InvalidArgumentError
from takeback_shared.reasons import Reason

if TYPE_CHECKING:
    from google.protobuf.message import Message

Item = TypeVar("Item")
Listed = TypeVar("Listed", bound="Message")
DEFAULT_PAGE_SIZE = 200
MAX_PAGE_SIZE = 1000
# Below the 4 MiB that a gRPC client accepts by default.
MAX_PAGE_BYTES = 3 << 20
_TOKEN_VERSION = b"1"


def page_size(asked: int) -> int:
    if asked < 0:
        raise InvalidArgumentError(Reason.INVALID_PAGE_SIZE, "The page size is negative. Use 0 for the default.")
    return min(asked or DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE)


def encode_token(key: bytes | str | int) -> str:
    raw = key if isinstance(key, bytes) else str(key).encode()
    return base64.urlsafe_b64encode(_TOKEN_VERSION + raw).decode()


def decode_token(token: str, parse: Callable[[bytes], Item]) -> Item | None:
    """The key to go on after, read by `parse` (`bytes`, `text_key` or `number_key`). None for the first page."""
    if not token:
        return None
    try:
        raw = base64.b64decode(token, altchars=b"-_", validate=True)
        if not raw.startswith(_TOKEN_VERSION):
            raise ValueError(token)
        return parse(raw.removeprefix(_TOKEN_VERSION))
    except ValueError:
        raise InvalidArgumentError(
            Reason.INVALID_PAGE_TOKEN, "The page token is not one that this list returned. Start again without one."
        ) from None


def text_key(raw: bytes) -> str:
    """Refuses what no name holds. PostgreSQL would fail on a NUL."""
    text = raw.decode()
    if not text.isprintable():
        raise ValueError(raw)
    return text


def number_key(raw: bytes) -> int:
    """Refuses what no column holds."""
    number = int(raw)
    if not 0 <= number < 1 << 63:
        raise ValueError(raw)
    return number


def cut_page(items: Sequence[Item], size: int, key: Callable[[Item], bytes | str | int]) -> tuple[Sequence[Item], str]:
    """Takes up to `size + 1` items, and returns the page and the next one's token."""
    if len(items) <= size:
        return items, ""
    page = items[:size]
    return page, encode_token(key(page[-1]))


def page_of(keyed: Iterable[tuple[bytes | str | int, Listed]], size: int) -> tuple[list[Listed], str]:
    """As `cut_page`, for messages whose size is up to their users: large ones make a shorter page."""
    page: list[Listed] = []
    last: bytes | str | int = ""
    room = MAX_PAGE_BYTES
    for key, item in keyed:
        room -= item.ByteSize()
        if len(page) == size or (page and room < 0):
            return page, encode_token(last)
        page.append(item)
        last = key
    return page, ""
