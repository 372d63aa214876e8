"""Says what to install when a framework is missing."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Goes around a framework's imports. They also fail for a version that is too old."""
    try:
        yield
    except ImportError as failure:
        raise ImportError(
            f"This module needs the `{extra}` extra ({failure}). "
            f"Run `pip install '.[{extra}]'` in Takeback's checkout, with the pip of this environment.",
            name=failure.name,
        ) from failure
