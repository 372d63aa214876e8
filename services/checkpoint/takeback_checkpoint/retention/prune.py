"""Deletes expired checkpoints, then the content that has been unused for the grace period.

Every deletion happens in a short transaction under the exclusive lock, and counts a sweep. A capture that began
before it starts over, so it never refers to content that went in between.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import sqlalchemy as sa

from takeback.checkpoint.v1.retention_pb2 import PruneResponse
from takeback_checkpoint.batches import batches
from takeback_checkpoint.caller import Caller
from takeback_checkpoint.retention.live_objects import LiveObjects
from takeback_checkpoint.store import lock
from takeback_checkpoint.store.frames import Frame
from takeback_checkpoint.store.objects import IDS_PER_QUERY, PACK_BYTES, ObjectStore
from takeback_checkpoint.store.packs import PackFile
from takeback_checkpoint.store.tables import checkpoints, objects, packs, pins, positions, sources
from takeback_shared import clock
from takeback_shared.faults import fault_point

Id = TypeVar("Id")
_ROWS_PER_SCAN = 5000
_SWEEPS_PER_STAGE = 8
_MOST_IDS_PER_SWEEP = 50_000
_PACKS_PER_REPACK = 100
_ROW_NUMBER = sa.literal_column("rowid", sa.Integer)


class PrunePeriods(NamedTuple):
    """In microseconds."""

    retention: int
    grace: int


@dataclass
class _PruneSurvey:
    """What a prune finds, before it deletes any content."""

    newly_unused: list[bytes] = field(default_factory=list)
    used_again: list[bytes] = field(default_factory=list)
    due: list[bytes] = field(default_factory=list)
    """The objects that have been unused for the grace period."""
    due_bytes_in_rows: int = 0
    staying_bytes: Counter[str | None] = field(default_factory=Counter)
    """By pack. The bytes that are stored in rows are under None."""
    waiting_bytes: int = 0
    """Unused, and still within the grace period."""
    sparse_packs: list[str] = field(default_factory=list)
    """The packs of which less than half stays."""
    orphans: list[PackFile] = field(default_factory=list)
    """The files that no row names, and that are past the grace period."""
    pack_lengths: dict[str, int] = field(default_factory=dict)

    def stored_bytes(self) -> int:
        return self.staying_bytes[None] + self.due_bytes_in_rows + sum(self.pack_lengths.values())

    def freeable_bytes(self) -> int:
        in_packs = sum(self.pack_lengths.get(pack_id, 0) - self.staying_bytes[pack_id] for pack_id in self.sparse_packs)
        return self.due_bytes_in_rows + in_packs + sum(file.length for file in self.orphans)


class Prune:
    def __init__(
        self, store: ObjectStore, expired: sa.ColumnElement[bool], grace: int, caller: Caller, *, in_one_sweep: bool
    ) -> None:
        """`in_one_sweep` has each stage hold the lock throughout, so that a capture waits instead of starting over."""
        self._store = store
        self._database = store.database
        self._caller = caller
        self._now = clock.now()
        self._expired = expired
        self._grace_cutoff = self._now - grace
        self._in_one_sweep = in_one_sweep
        self._live = LiveObjects(store, caller)

    def run(self, *, dry_run: bool) -> PruneResponse:
        with self._database.read() as connection:
            total = connection.execute(sa.select(sa.func.count()).select_from(checkpoints)).scalar_one()
        if dry_run:
            deleted = len(self._expired_ids())
            self._live.scan(~self._expired)
        else:
            deleted = self.delete_expired()
            self._live.scan()
        survey = self._survey()
        freed = survey.freeable_bytes() if dry_run else self._delete_content(survey)
        return PruneResponse(
            checkpoints_deleted=deleted,
            checkpoints_kept=max(total - deleted, 0),
            bytes_freed=max(freed, 0),
            bytes_waiting=survey.waiting_bytes,
            bytes_stored=max(survey.stored_bytes() - freed, 0),
        )

    def delete_expired(self) -> int:
        """Deletes the checkpoints and none of their content. Returns how many."""
        return sum(self._delete_checkpoints(batch) for batch in self._sweeps(self._expired_ids()))

    def _expired_ids(self) -> list[str]:
        with self._database.read() as connection:
            return list(connection.scalars(sa.select(checkpoints.c.checkpoint_id).where(self._expired)))

    def _sweeps(self, ids: list[Id]) -> Iterator[list[Id]]:
        """Hashes lie all over an index, so each sweep writes much of it again. A larger job has larger sweeps."""
        if self._in_one_sweep:
            return batches(ids, len(ids))
        share = math.ceil(len(ids) / _SWEEPS_PER_STAGE)
        return batches(ids, min(max(share, IDS_PER_QUERY), _MOST_IDS_PER_SWEEP))

    @contextmanager
    def _exclusively(self, step: str) -> Iterator[sa.Connection]:
        self._caller.raise_if_gone()
        with self._database.write() as connection:
            lock.exclude(connection)
            yield connection
            fault_point(f"checkpoint.prune.before_{step}")
        fault_point(f"checkpoint.prune.after_{step}")

    def _delete_checkpoints(self, ids: list[str]) -> int:
        deleted = 0
        with self._exclusively("checkpoints") as connection:
            for batch in batches(ids, IDS_PER_QUERY):
                # Asked again under the lock, since one may have been pinned meanwhile.
                due = sa.select(checkpoints.c.checkpoint_id).where(
                    checkpoints.c.checkpoint_id.in_(batch), self._expired
                )
                gone = list(connection.scalars(due))
                for table in (checkpoints, pins, positions, sources):
                    connection.execute(table.delete().where(table.c.checkpoint_id.in_(gone)))
                deleted += len(gone)
            lock.count_sweep(connection)
        return deleted

    def _survey(self) -> _PruneSurvey:
        survey = _PruneSurvey()
        with self._database.read() as connection:
            # Read before the objects, so that a pack that is recorded meanwhile is not taken for an empty one.
            recorded = {row.pack_id: row.length for row in connection.execute(sa.select(packs))}
        for object_id, pack_id, length, unused_since in self._all_objects():
            if object_id in self._live:
                survey.staying_bytes[pack_id] += length
                if unused_since is not None:
                    survey.used_again.append(object_id)
            elif (unused_since or self._now) <= self._grace_cutoff:
                survey.due.append(object_id)
                if pack_id is None:
                    survey.due_bytes_in_rows += length
            else:
                survey.staying_bytes[pack_id] += length
                survey.waiting_bytes += length
                if unused_since is None:
                    survey.newly_unused.append(object_id)
        for pack_id in sorted(recorded):
            if 2 * survey.staying_bytes[pack_id] < recorded[pack_id]:
                survey.sparse_packs.append(pack_id)
        for file in self._store.packs.files():
            survey.pack_lengths[file.pack_id] = file.length
            if file.pack_id in recorded:
                continue
            if file.write_time <= self._grace_cutoff:
                survey.orphans.append(file)
            else:
                survey.waiting_bytes += file.length
        return survey

    def _all_objects(self) -> Iterator[tuple[bytes, str | None, int, int | None]]:
        """On SQLite in the order in which they lie in the file, so that a sweep rewrites only its own part of that."""
        place = _ROW_NUMBER if self._database.is_sqlite else objects.c.object_id
        query = sa.select(place, objects.c.object_id, objects.c.pack_id, objects.c.length, objects.c.unused_since)
        first_page = query.order_by(place).limit(_ROWS_PER_SCAN)
        next_page = first_page
        while True:
            with self._database.read() as connection:
                page = connection.execute(next_page).all()
            if not page:
                return
            for _, object_id, pack_id, length, unused_since in page:
                yield object_id, pack_id, length, unused_since
            next_page = first_page.where(place > page[-1][0])

    def _delete_content(self, survey: _PruneSurvey) -> int:
        """Returns the bytes freed."""
        self._set_unused_since(survey.newly_unused, self._now)
        self._set_unused_since(survey.used_again, None)
        freed = sum(self._delete_objects(batch) for batch in self._sweeps(survey.due))
        for group in batches(
            survey.sparse_packs, _PACKS_PER_REPACK, lambda pack: survey.staying_bytes[pack], PACK_BYTES
        ):
            freed -= self._repack(group)
        return freed + self._delete_packs(survey)

    def _set_unused_since(self, ids: list[bytes], unused_since: int | None) -> None:
        for sweep in self._sweeps(ids):
            with self._exclusively("marks") as connection:
                for batch in batches(sweep, IDS_PER_QUERY):
                    query = objects.update().where(objects.c.object_id.in_(batch))
                    connection.execute(query.values(unused_since=unused_since))

    def _delete_objects(self, ids: list[bytes]) -> int:
        """Returns the bytes freed in rows."""
        gone: list[sa.Row[str | None, int]] = []
        with self._exclusively("objects") as connection:
            self._live.catch_up(connection)
            for batch in batches((each for each in ids if each not in self._live), IDS_PER_QUERY):
                unused = objects.c.object_id.in_(batch)
                gone += connection.execute(sa.select(objects.c.pack_id, objects.c.length).where(unused)).all()
                connection.execute(objects.delete().where(unused))
            if gone:
                lock.count_sweep(connection)
        return sum(length for pack_id, length in gone if pack_id is None)

    def _repack(self, pack_ids: list[str]) -> int:
        """Copies what is left in these packs to a new one, and returns its length. Damaged objects stay behind."""
        self._caller.raise_if_gone()
        with self._database.read() as connection:
            sweeps = lock.sweeps(connection)
            query = sa.select(objects.c.object_id).where(objects.c.pack_id.in_(pack_ids))
            ids = list(connection.scalars(query.order_by(objects.c.pack_id, objects.c.start)))
        found = self._store.locate(ids)
        blobs: dict[bytes, Frame] = {}
        rows = [found[object_id] for object_id in ids if object_id in found]
        for batch in batches(rows, IDS_PER_QUERY, lambda row: row.size, PACK_BYTES):
            blobs |= self._store.intact_frames(batch)
        if blobs:
            self._store.put_pack(blobs, sweeps)
        return sum(len(frame.data) for frame in blobs.values())

    def _delete_packs(self, survey: _PruneSurvey) -> int:
        """Deletes the packs that no row names, and returns their length. Their rows go before their files."""
        freed = 0
        needed = sa.exists().where(objects.c.pack_id == packs.c.pack_id)
        for sweep in self._sweeps(survey.sparse_packs + [file.pack_id for file in survey.orphans]):
            kept: set[str] = set()
            with self._exclusively("packs") as connection:
                for batch in batches(sweep, IDS_PER_QUERY):
                    connection.execute(packs.delete().where(packs.c.pack_id.in_(batch), ~needed))
                    kept.update(connection.scalars(sa.select(packs.c.pack_id).where(packs.c.pack_id.in_(batch))))
                lock.count_sweep(connection)
            for pack_id in set(sweep) - kept:
                fault_point("checkpoint.prune.file")
                self._store.packs.delete(pack_id)
                freed += survey.pack_lengths.get(pack_id, 0)
        return freed
