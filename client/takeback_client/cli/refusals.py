"""Names the file in a service's refusal of what was read from it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from takeback_shared.errors import InvalidArgumentError

_ABOUT_CONTENT = ("INVALID_ACTION", "INVALID_INVARIANT", "INVALID_PROFILE", "INVALID_STEP", "PATH_OUTSIDE_SANDBOX")


@contextmanager
def sent_from(file: str | None) -> Iterator[None]:
    """None stands for a request that came from no file."""
    try:
        yield
    except InvalidArgumentError as error:
        if file is None or error.reason not in _ABOUT_CONTENT:
            raise
        name = "standard input" if file == "-" else file
        raise InvalidArgumentError(error.reason, f"{name}: {error}", **error.metadata) from None
