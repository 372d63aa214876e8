"""ListEffects: what each of many steps changed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from takeback.checkpoint.v1.checkpoint_pb2 import Checkpoint, CheckpointPart, EffectToKeep
from takeback.checkpoint.v1.content_pb2 import Effect, EffectQuery
from takeback.type.v1.change_pb2 import Entry
from takeback_checkpoint.changes import compare
from takeback_checkpoint.errors import DamagedError
from takeback_checkpoint.store.checkpoints import CheckpointTable
from takeback_checkpoint.tree import entries
from takeback_checkpoint.tree.parts import PartPair, by_resource, pair_up, tree_of
from takeback_checkpoint.tree.prefetch import prefetch_differences
from takeback_checkpoint.tree.tree_store import TreeStore
from takeback_shared.paths import full_path
from takeback_shared.rpc import paging

# The caller may go on to send these changes to other services, with more besides.
_ENOUGH_BYTES = 256 << 10


class StepStates(NamedTuple):
    old: Checkpoint
    new: Checkpoint
    """The same one, for a step that only reads."""


def first_effects(checkpoints: CheckpointTable, trees: TreeStore, queries: Sequence[EffectQuery]) -> Iterator[Effect]:
    """As many as make one answer."""
    states = states_around(checkpoints, queries)
    prefetch_differences(trees, ((tree_of(old), tree_of(new)) for old, new in part_pairs(states)))
    size = 0
    for query, (old, new) in zip(queries, states, strict=True):
        changes = compare.changes_between(trees, old.parts, new.parts, include_hidden=True)
        page, more = compare.page(changes, paging.DEFAULT_PAGE_SIZE)
        effect = Effect(
            from_tree_id=old.tree_id,
            to_tree_id=new.tree_id,
            changes=() if more else page,
            changes_omitted=bool(more),
            entries=[_entry(trees, old, query.resource, path) for path in query.paths],
        )
        yield effect
        size += effect.ByteSize()
        if size >= _ENOUGH_BYTES:
            return


def states_around(checkpoints: CheckpointTable, steps: Sequence[EffectQuery | EffectToKeep]) -> list[StepStates]:
    before = [step.from_checkpoint_id for step in steps]
    after = [step.to_checkpoint_id or step.from_checkpoint_id for step in steps]
    found = checkpoints.get_many(before + after)
    return [StepStates(found[old], found[new]) for old, new in zip(before, after, strict=True)]


def part_pairs(states: Sequence[StepStates]) -> list[PartPair]:
    return [pair for old, new in states for pair in pair_up(old.parts, new.parts).values()]


def _entry(trees: TreeStore, checkpoint: Checkpoint, resource: str, path: bytes) -> Entry:
    part = by_resource(checkpoint.parts).get(resource, CheckpointPart())
    try:
        return entries.to_message(trees.find(tree_of(part), path)) or Entry()
    except DamagedError as damage:
        raise damage.at(full_path(resource, path)) from None
