"""The rows of a plan's history: its decisions, their runs, its restore points and its replays.

Runs form a tree. The line is the path from its root to the plan's head, and a run on it is live.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from takeback.plan.v1.decision_pb2 import Decision, Run
from takeback_plan.domain.position import Position
from takeback_plan.domain.records import PlanRecord, RestorePoint, RunRecord
from takeback_plan.domain.state import RunState
from takeback_plan.store.tables import decisions, marks, outputs, replays, runs
from takeback_shared.db.prepared import Prepared
from takeback_shared.db.short_ids import resolve_id
from takeback_shared.errors import NotFoundError
from takeback_shared.ids import is_id, short_id
from takeback_shared.reasons import Reason
from takeback_shared.rpc.paging import decode_token, number_key, page_of, page_size

_PREVIEW_BYTES = 4096
_MAX_RUNS_SHOWN = 100

_RECORDS = sa.select(runs.c.body, runs.c.notes, runs.c.live, runs.c.output_id, decisions.c.body.label("decision")).join(
    decisions, decisions.c.decision_id == runs.c.decision_id
)
_BY_ID = Prepared(_RECORDS.where(runs.c.run_id == sa.bindparam("id")))
_BY_DECISION = Prepared(
    _RECORDS.where(runs.c.decision_id == sa.bindparam("id")).order_by(runs.c.live.desc(), runs.c.serial.desc()).limit(1)
)
_IN_LINE_AFTER = (
    runs.c.plan_id == sa.bindparam("plan"),
    runs.c.live == sa.true(),
    runs.c.depth > sa.bindparam("after"),
)
_LINE = _RECORDS.where(*_IN_LINE_AFTER).order_by(runs.c.depth)
_CUT_LINE = runs.update().where(*_IN_LINE_AFTER).values(live=False)
_UPDATE = Prepared(runs.update().where(runs.c.run_id == sa.bindparam("id")))
_OUTPUT = Prepared(sa.select(outputs.c.data).where(outputs.c.output_id == sa.bindparam("id")))
_MARK = sa.select(marks.c.position, marks.c.saved).where(
    marks.c.plan_id == sa.bindparam("plan"), marks.c.checkpoint_id == sa.bindparam("id")
)
_REPLAY = (
    _RECORDS.join(replays, replays.c.run_id == runs.c.run_id)
    .where(replays.c.replay_id == sa.bindparam("id"), replays.c.ordinal >= sa.bindparam("start"))
    .order_by(replays.c.ordinal)
)
_LIVE_RUN = runs.alias()
_REPLAY_OUTCOMES = (
    sa.select(runs.c.decision_id, _LIVE_RUN.c.body)
    .join(replays, replays.c.run_id == runs.c.run_id)
    .outerjoin(_LIVE_RUN, (_LIVE_RUN.c.decision_id == runs.c.decision_id) & _LIVE_RUN.c.live)
    .where(replays.c.replay_id == sa.bindparam("id"))
    .order_by(replays.c.ordinal)
)
_INSERT_DECISION = Prepared(decisions.insert())
_INSERT_RUN = Prepared(runs.insert())
_INSERT_OUTPUT = Prepared(outputs.insert())


def _branch_query() -> sa.CTE:
    """From a run up to the nearest one that is in the present line, or to the root."""
    columns = (runs.c.run_id, runs.c.decision_id, runs.c.parent_run_id, runs.c.live, runs.c.depth)
    branch = sa.select(*columns).where(runs.c.run_id == sa.bindparam("id")).cte("branch", recursive=True)
    parents = sa.select(*columns).join(branch, runs.c.run_id == branch.c.parent_run_id).where(~branch.c.live)
    return branch.union_all(parents)


_BRANCH = sa.select(_branch_query())


class Branch(NamedTuple):
    """The way from the line to a run."""

    depth: int
    """That of the last run on the way that is in the line."""
    decision_by_run: dict[str, str]
    """The runs after that one, oldest first."""


class RunLog:
    """Reads and writes runs through one connection."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection

    def add(self, records: Sequence[RunRecord], *, new_decisions: bool) -> None:
        if new_decisions:
            _INSERT_DECISION.run_each(self._connection, [_decision_row(record.decision) for record in records])
        _INSERT_RUN.run_each(self._connection, [_new_run_row(record) for record in records])

    def add_output(self, record: RunRecord, output: bytes) -> None:
        """The run names it from its next `update` on."""
        if output:
            record.output_id = record.run.run_id
            record.run.output_size = len(output)
            _INSERT_OUTPUT.run(self._connection, {"output_id": record.output_id, "data": output})

    def update(self, record: RunRecord) -> None:
        """Records how an open run has got on. One that has ended only ever gains hosts."""
        _UPDATE.run(self._connection, {"id": record.run.run_id, **_run_row(record)})

    def move(self, record: RunRecord) -> None:
        """Records that an open run has a new parent."""
        place = {"parent_run_id": record.run.parent_run_id, "depth": record.depth}
        _UPDATE.run(self._connection, {"id": record.run.run_id, **place, **_run_row(record)})

    def run(self, run_id: str) -> RunRecord:
        row = _BY_ID.first(self._connection, {"id": run_id}) if is_id(run_id) else None
        if row is None:
            raise NotFoundError(Reason.RUN_NOT_FOUND, f"There is no run {run_id!r}. Take its full id from a decision.")
        return _record(row)

    def decision(self, given: str) -> RunRecord:
        """A decision with its run in the present line, or else its latest."""
        row = _BY_DECISION.first(self._connection, {"id": given}) if is_id(given) else None
        if row is None:
            found = resolve_id(self._connection, decisions.c.decision_id, given, "decision", "takeback plan tree PLAN")
            [row] = _BY_DECISION.all(self._connection, {"id": found})
        return _record(row)

    def runs_of(self, decision_id: str) -> list[Run]:
        query = sa.select(runs.c.body).filter_by(decision_id=decision_id).order_by(runs.c.serial.desc())
        return [Run.FromString(body) for body in self._connection.scalars(query.limit(_MAX_RUNS_SHOWN))][::-1]

    def output(self, record: RunRecord) -> bytes:
        if not record.output_id:
            return b""
        [row] = _OUTPUT.all(self._connection, {"id": record.output_id})
        return bytes(row.data)

    def public_decision(self, record: RunRecord) -> Decision:
        return _public_decision(record, self.output(record))

    def line(self, plan_id: str, after_depth: int = 0) -> list[RunRecord]:
        """The present line of history, oldest first."""
        return [_record(row) for row in self._connection.execute(_LINE, {"plan": plan_id, "after": after_depth})]

    def line_to_head(self, plan: PlanRecord) -> list[RunRecord]:
        """Without the open run, or any that has come since the plan was read."""
        return [record for record in self.line(plan.plan_id) if record.depth <= plan.position.depth]

    def every_run(self, plan_id: str) -> list[RunRecord]:
        """Those that were taken back too, oldest first."""
        query = _RECORDS.where(runs.c.plan_id == plan_id).order_by(runs.c.serial)
        return [_record(row) for row in self._connection.execute(query)]

    def branch_to(self, run_id: str) -> Branch:
        first, *others = sorted(self._connection.execute(_BRANCH, {"id": run_id}), key=lambda row: row.depth)
        return Branch(first.depth, {row.run_id: row.decision_id for row in others})

    def end_line_at(self, plan_id: str, run_id: str) -> None:
        """It costs as much as the head moves."""
        branch = self.branch_to(run_id)
        self._connection.execute(_CUT_LINE, {"plan": plan_id, "after": branch.depth})
        _UPDATE.run_each(self._connection, [{"id": each, "live": True} for each in branch.decision_by_run])

    def effect_has_run(self, effect_key: str) -> bool:
        return self._connection.scalar(sa.select(runs.c.serial).filter_by(effect_key=effect_key).limit(1)) is not None

    def restore_point(self, plan_id: str, given: str) -> RestorePoint:
        """`given` names one of the plan's checkpoints."""
        row = self._connection.execute(_MARK, {"plan": plan_id, "id": given}).first() if is_id(given) else None
        if row is None:
            hint = f"takeback checkpoint list {short_id(plan_id)}"
            is_the_plans = marks.c.plan_id == plan_id
            found = resolve_id(self._connection, marks.c.checkpoint_id, given, "checkpoint", hint, is_the_plans)
            row = self._connection.execute(_MARK, {"plan": plan_id, "id": found}).one()
        return _restore_point(plan_id, row)

    def restore_points(self, plan_id: str) -> Iterator[RestorePoint]:
        for row in self._connection.execute(sa.select(marks.c.position, marks.c.saved).filter_by(plan_id=plan_id)):
            yield _restore_point(plan_id, row)

    def add_replay(self, replay_id: str, records: Sequence[RunRecord]) -> None:
        rows = [{"replay_id": replay_id, "ordinal": at, "run_id": each.run.run_id} for at, each in enumerate(records)]
        if rows:
            self._connection.execute(replays.insert(), rows)

    def replay(self, replay_id: str, start: int = 0) -> list[RunRecord]:
        return [_record(row) for row in self._connection.execute(_REPLAY, {"id": replay_id, "start": start})]

    def replay_outcomes(self, replay_id: str) -> list[tuple[str, Run]]:
        """Each of its decisions, with its run in the present line. An empty run stands for none."""
        rows = self._connection.execute(_REPLAY_OUTCOMES, {"id": replay_id})
        return [(row.decision_id, Run.FromString(row.body or b"")) for row in rows]

    def first_in_replay(self, position: Position, count: int) -> list[RunRecord]:
        values = {"id": position.replay_id, "start": position.replay_cursor}
        return [_record(row) for row in self._connection.execute(_REPLAY.limit(count), values)]

    def in_line(self, decision_ids: Sequence[str]) -> set[str]:
        """Those of these decisions that have a run in the present line."""
        query = sa.select(runs.c.decision_id, runs.c.live).where(runs.c.decision_id.in_(decision_ids))
        return {row.decision_id for row in self._connection.execute(query) if row.live}

    def next_in_replay(self, position: Position) -> RunRecord | None:
        return next(iter(self.first_in_replay(position, 1)), None)

    def page(self, plan_id: str, *, superseded: bool, size: int, token: str) -> tuple[list[Decision], str]:
        size = page_size(size)
        preview = sa.func.substr(outputs.c.data, 1, _PREVIEW_BYTES, type_=sa.LargeBinary).label("preview")
        query = _RECORDS.add_columns(runs.c.depth, runs.c.serial, preview).where(runs.c.plan_id == plan_id)
        query = query.outerjoin(outputs, outputs.c.output_id == runs.c.output_id)
        shown: sa.ColumnElement[bool] = runs.c.live == sa.true()
        if superseded:
            other = runs.alias()
            # A superseded decision is shown by its latest run.
            better_run = (other.c.decision_id == runs.c.decision_id) & (other.c.live | (other.c.serial > runs.c.serial))
            shown |= ~sa.exists().where(better_run)
        if after := decode_token(token, _page_key):
            query = query.where(sa.tuple_(runs.c.depth, runs.c.serial) > after)
        with self._connection.execute(query.where(shown).order_by(runs.c.depth, runs.c.serial).limit(size + 1)) as rows:
            return page_of(
                ((f"{row.depth}.{row.serial}", _public_decision(_record(row), row.preview or b"")) for row in rows),
                size,
            )


def _page_key(key: bytes) -> tuple[int, int]:
    depth, serial = key.split(b".")
    return number_key(depth), number_key(serial)


def _record(row: sa.Row[*tuple[Any, ...]]) -> RunRecord:
    decision = Decision.FromString(row.decision)
    state = RunState.decode(row.notes, f"Decision {short_id(decision.decision_id)}")
    return RunRecord(Run.FromString(row.body), decision, state, row.live, row.output_id)


def _restore_point(plan_id: str, row: sa.Row[*tuple[Any, ...]]) -> RestorePoint:
    return RestorePoint(Position.decode(row.position, f"A checkpoint of plan {short_id(plan_id)}"), row.saved)


def _public_decision(record: RunRecord, output: bytes) -> Decision:
    decision = Decision(
        parent_id=record.run_state.before.parent_decision_id,
        status=record.run.status,
        superseded=not record.live,
        exit_code=record.run.exit_code if record.run.HasField("exit_code") else None,
        output=output,
        run=record.run,
    )
    decision.MergeFrom(record.decision)
    return decision


def _decision_row(decision: Decision) -> dict[str, object]:
    return {"decision_id": decision.decision_id, "plan_id": decision.plan_id, "body": decision.SerializeToString()}


def _run_row(record: RunRecord) -> dict[str, object]:
    return {
        "live": record.live,
        "effect_key": record.decision_state.effect_key if record.had_side_effects else None,
        "output_id": record.output_id,
        "body": record.run.SerializeToString(),
        "notes": record.run_state.encode(),
    }


def _new_run_row(record: RunRecord) -> dict[str, object]:
    return {
        "run_id": record.run.run_id,
        "plan_id": record.decision.plan_id,
        "decision_id": record.decision.decision_id,
        "parent_run_id": record.run.parent_run_id,
        "depth": record.depth,
        **_run_row(record),
    }
