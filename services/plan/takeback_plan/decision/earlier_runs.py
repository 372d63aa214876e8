"""What the earlier runs of a replay changed and depended on, fetched for many runs at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import grpc

from takeback.checkpoint.v1.content_pb2 import Effect, EffectQuery, ListEffectsRequest
from takeback.type.v1.change_pb2 import ENTRY_KIND_SYMLINK, Change, Entry
from takeback_plan.clients import ServiceClients
from takeback_plan.domain.footprints import Footprint, literal_reads
from takeback_plan.domain.records import RunRecord
from takeback_shared.errors import TakebackError
from takeback_shared.rpc.channels import LONG_TIMEOUT

RUNS_AT_ONCE = 250


class EarlierRun(NamedTuple):
    record: RunRecord
    effect: Effect | None = None
    """Without it, what is needed is fetched for this run alone."""

    def changes(self, clients: ServiceClients) -> Iterable[Change]:
        """Hidden ones too."""
        run = self.record.run
        if not run.after_checkpoint_id:
            return ()
        if self.effect is None or self.effect.changes_omitted:
            return clients.changes(run.before_checkpoint_id, run.after_checkpoint_id, hidden=True)
        return self.effect.changes

    def footprint(self, clients: ServiceClients) -> Footprint:
        record = self.record
        reads_through_link = any(entry.kind == ENTRY_KIND_SYMLINK for entry in self._entries_read(clients))
        touched_paths = record.run_state.touched_paths
        return Footprint(
            record.decision.step, record.run.resource, touched_paths, self.changes(clients), reads_through_link
        )

    def _entries_read(self, clients: ServiceClients) -> Iterable[Entry]:
        if self.effect is not None:
            return self.effect.entries
        run = self.record.run
        paths = literal_reads(self.record.decision.step)
        return (clients.entry(run.before_checkpoint_id, run.resource, path) for path in paths)


def with_effects(clients: ServiceClients, records: Sequence[RunRecord]) -> Iterator[EarlierRun]:
    done = 0
    while done < len(records):
        page = first_with_effects(clients, records[done : done + RUNS_AT_ONCE])
        done += len(page)
        yield from page


def first_with_effects(clients: ServiceClients, records: Sequence[RunRecord]) -> list[EarlierRun]:
    """As many as one call answers for. A checkpoint service of an older release gives none of them an effect."""
    request = ListEffectsRequest(queries=map(_query, records))
    try:
        effects = clients.content.ListEffects(request, timeout=LONG_TIMEOUT).effects
    except TakebackError as error:
        if error.reason != grpc.StatusCode.UNIMPLEMENTED.name:
            raise
        return [EarlierRun(record) for record in records]
    return [EarlierRun(record, effect) for record, effect in zip(records, effects, strict=False)]


def _query(record: RunRecord) -> EffectQuery:
    return EffectQuery(
        from_checkpoint_id=record.run.before_checkpoint_id,
        to_checkpoint_id=record.run.after_checkpoint_id,
        resource=record.run.resource,
        paths=literal_reads(record.decision.step),
    )
