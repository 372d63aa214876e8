"""Cuts a stream into lists that are bounded in both length and bytes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")


def batches(
    items: Iterable[Item], count: int, size: Callable[[Item], int] = lambda _: 0, budget: int = 1 << 20
) -> Iterator[list[Item]]:
    """A list ends with its `count`th item, or with the one that uses up the budget."""
    batch: list[Item] = []
    used = 0
    for item in items:
        batch.append(item)
        used += size(item)
        if len(batch) == count or used >= budget:
            yield batch
            batch = []
            used = 0
    if batch:
        yield batch
