"""Deletes expired checkpoints, then the content that has been unused for the grace period.

Every deletion happens in a short transaction under the exclusive lock, and counts a sweep. A capture that began
before it starts over, so it never refers to content that went in between.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import sqlalchemy as sa

from takeback.checkpoint.v1.retention_pb2 import PruneResponse
from takeback_checkpoint.batches import batches
from takeback_checkpoint.deadline import Deadline
from takeback_checkpoint.retention.marks import Marks
from takeback_checkpoint.retention.pins import expired
from takeback_checkpoint.store import lock
from takeback_checkpoint.store.frames import Frame
from takeback_checkpoint.store.objects import IDS_PER_QUERY, PACK_BYTES, Objects
from takeback_checkpoint.store.packs import PackFile
from takeback_checkpoint.store.tables import checkpoints, objects, packs, pins, positions, sources
from takeback_shared import clock
from takeback_shared.faults import fault_point

_ROWS_PER_SCAN = 5000


class Periods(NamedTuple):
    """In microseconds."""

    retention: int
    grace: int


class _Survey:
    """What a prune finds, before it deletes any content."""

    def __init__(self) -> None:
        self.newly_unused: list[bytes] = []
        self.used_again: list[bytes] = []
        self.due: list[bytes] = []
        # By pack, the bytes that stay. Those in rows are under None.
        self.staying: Counter[str | None] = Counter()
        self.due_in_rows = 0
        self.waiting = 0
        self.sparse_packs: list[str] = []
        self.orphans: list[PackFile] = []
        self.files: dict[str, int] = {}


class Prune:
    def __init__(self, store: Objects, periods: Periods, deadline: Deadline) -> None:
        self._store = store
        self._database = store.database
        self._deadline = deadline
        self._now = clock.now()
        self._expired = expired(self._now - periods.retention)
        self._grace_cutoff = self._now - periods.grace
        self._marks = Marks(store, deadline)

    def run(self, *, dry_run: bool) -> PruneResponse:
        with self._database.read() as connection:
            old = list(connection.scalars(sa.select(checkpoints.c.checkpoint_id).where(self._expired)))
            total = connection.execute(sa.select(sa.func.count()).select_from(checkpoints)).scalar_one()
        if dry_run:
            deleted = len(old)
            self._marks.scan(~self._expired)
        else:
            deleted = sum(self._delete_checkpoints(batch) for batch in batches(old, IDS_PER_QUERY))
            self._marks.scan()
        survey = self._survey()
        stored = survey.staying[None] + survey.due_in_rows + sum(survey.files.values())
        if dry_run:
            slack = sum(survey.files.get(pack_id, 0) - survey.staying[pack_id] for pack_id in survey.sparse_packs)
            freed = survey.due_in_rows + slack + sum(file.length for file in survey.orphans)
        else:
            self._note_use(survey.newly_unused, self._now)
            self._note_use(survey.used_again, None)
            freed = sum(self._delete_objects(batch) for batch in batches(survey.due, IDS_PER_QUERY))
            for group in batches(survey.sparse_packs, 100, survey.staying.__getitem__, PACK_BYTES):
                freed -= self._repack(group)
            freed += self._delete_packs(survey)
        return PruneResponse(
            checkpoints_deleted=deleted,
            checkpoints_kept=max(total - deleted, 0),
            bytes_freed=max(freed, 0),
            bytes_waiting=survey.waiting,
            bytes_stored=max(stored - freed, 0),
        )

    @contextmanager
    def _exclusively(self, step: str) -> Iterator[sa.Connection]:
        self._deadline.check()
        with self._database.write() as connection:
            lock.exclude(connection)
            yield connection
            fault_point(f"checkpoint.prune.before_{step}")
        fault_point(f"checkpoint.prune.after_{step}")

    def _delete_checkpoints(self, ids: list[str]) -> int:
        with self._exclusively("checkpoints") as connection:
            # Asked again under the lock, since one may have been pinned meanwhile.
            due = sa.select(checkpoints.c.checkpoint_id).where(checkpoints.c.checkpoint_id.in_(ids), self._expired)
            gone = list(connection.scalars(due))
            for table in (checkpoints, pins, positions, sources):
                connection.execute(table.delete().where(table.c.checkpoint_id.in_(gone)))
            lock.count_sweep(connection)
        return len(gone)

    def _survey(self) -> _Survey:
        survey = _Survey()
        with self._database.read() as connection:
            # Read before the objects, so that a pack that is recorded meanwhile is not taken for an empty one.
            recorded = {row.pack_id: row.length for row in connection.execute(sa.select(packs))}
        for object_id, pack_id, length, unused_since in self._all_objects():
            if object_id in self._marks:
                if unused_since is not None:
                    survey.used_again.append(object_id)
            elif (unused_since or self._now) <= self._grace_cutoff:
                survey.due.append(object_id)
                survey.due_in_rows += 0 if pack_id else length
                continue
            else:
                survey.waiting += length
                if unused_since is None:
                    survey.newly_unused.append(object_id)
            survey.staying[pack_id] += length
        survey.sparse_packs = sorted(key for key, length in recorded.items() if 2 * survey.staying[key] < length)
        for file in self._store.packs.files():
            survey.files[file.pack_id] = file.length
            if file.pack_id not in recorded and file.write_time <= self._grace_cutoff:
                survey.orphans.append(file)
            elif file.pack_id not in recorded:
                survey.waiting += file.length
        return survey

    def _all_objects(self) -> Iterator[sa.Row[bytes, str | None, int, int | None]]:
        query = sa.select(objects.c.object_id, objects.c.pack_id, objects.c.length, objects.c.unused_since)
        query = query.order_by(objects.c.object_id).limit(_ROWS_PER_SCAN)
        after = b""
        while True:
            with self._database.read() as connection:
                page = connection.execute(query.where(objects.c.object_id > after)).all()
            if not page:
                return
            yield from page
            after = page[-1].object_id

    def _note_use(self, ids: list[bytes], unused_since: int | None) -> None:
        for batch in batches(ids, IDS_PER_QUERY):
            with self._exclusively("marks") as connection:
                query = objects.update().where(objects.c.object_id.in_(batch))
                connection.execute(query.values(unused_since=unused_since))

    def _delete_objects(self, ids: list[bytes]) -> int:
        """Returns the bytes freed in rows."""
        with self._exclusively("objects") as connection:
            self._marks.catch_up(connection)
            unused = objects.c.object_id.in_([key for key in ids if key not in self._marks])
            gone = connection.execute(sa.select(objects.c.pack_id, objects.c.length).where(unused)).all()
            if gone:
                connection.execute(objects.delete().where(unused))
                lock.count_sweep(connection)
        return sum(length for pack_id, length in gone if pack_id is None)

    def _repack(self, pack_ids: list[str]) -> int:
        """Copies what is left in these packs to a new one, and returns its length. Damaged objects stay behind."""
        self._deadline.check()
        with self._database.read() as connection:
            sweeps = lock.sweeps(connection)
            query = sa.select(objects.c.object_id).where(objects.c.pack_id.in_(pack_ids))
            ids = list(connection.scalars(query.order_by(objects.c.pack_id, objects.c.start)))
        found = self._store.locate(ids)
        blobs: dict[bytes, Frame] = {}
        for batch in batches(
            (found[key] for key in ids if key in found), IDS_PER_QUERY, lambda row: row.size, PACK_BYTES
        ):
            blobs |= self._store.intact_frames(batch)
        if blobs:
            self._store.put_pack(blobs, sweeps)
        return sum(len(frame.data) for frame in blobs.values())

    def _delete_packs(self, survey: _Survey) -> int:
        """Deletes the packs that no row names, and returns their length. Their rows go before their files."""
        freed = 0
        for batch in batches(survey.sparse_packs + [file.pack_id for file in survey.orphans], IDS_PER_QUERY):
            with self._exclusively("packs") as connection:
                needed = sa.exists().where(objects.c.pack_id == packs.c.pack_id)
                connection.execute(packs.delete().where(packs.c.pack_id.in_(batch), ~needed))
                kept = set(connection.scalars(sa.select(packs.c.pack_id).where(packs.c.pack_id.in_(batch))))
                lock.count_sweep(connection)
            for pack_id in set(batch) - kept:
                fault_point("checkpoint.prune.file")
                self._store.packs.delete(pack_id)
                freed += survey.files.get(pack_id, 0)
        return freed
