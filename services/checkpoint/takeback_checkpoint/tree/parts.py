"""A checkpoint's parts. Each resource has one, which names its tree of files and its tree of times."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from takeback.checkpoint.v1.checkpoint_pb2 import Checkpoint, CheckpointPart
from takeback_checkpoint.tree.nodes import EMPTY, state_id

Parts = Sequence[CheckpointPart]


class PartPair(NamedTuple):
    old: CheckpointPart
    new: CheckpointPart


def stored_parts(checkpoint: Checkpoint) -> Parts:
    """With the conversation, which only capture, restore and retention know of."""
    if checkpoint.HasField("conversation"):
        return [*checkpoint.parts, checkpoint.conversation]
    return checkpoint.parts


def tree_of(part: CheckpointPart) -> bytes:
    return bytes.fromhex(part.tree_id) or EMPTY


def times_of(part: CheckpointPart) -> bytes:
    return part.times_id or EMPTY


def state_id_of(parts: Parts) -> str:
    """The `tree_id` of a checkpoint with these parts."""
    return state_id((part.resource, part.layout, tree_of(part)) for part in parts).hex()


def by_resource(parts: Parts) -> dict[str, CheckpointPart]:
    return {part.resource: part for part in parts}


def pair_up(old: Parts, new: Parts) -> dict[str, PartPair]:
    """Each resource's two parts, in the order of the names. A side that lacks the resource has an empty part."""
    old_parts = by_resource(old)
    new_parts = by_resource(new)
    empty = CheckpointPart()
    names = sorted(old_parts | new_parts)
    return {name: PartPair(old_parts.get(name, empty), new_parts.get(name, empty)) for name in names}
