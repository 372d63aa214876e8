"""Keeps a replay's next steps as a batch. Each gets its own checkpoints, verdicts and run, as it would alone.

The checkpoint service merges their effects on trees, the rules are checked, the workspace is restored to the last new
checkpoint, and one transaction records the runs. A step that needs more ends the batch, and goes through `carry_out`.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from takeback.checkpoint.v1.checkpoint_pb2 import EffectToKeep, KeepEffectsRequest, KeptEffect
from takeback.invariant.v1.invariant_pb2 import CHECK_TIME_EACH_DECISION
from takeback.invariant.v1.verdict_pb2 import CheckDecisionsRequest, Verdict
from takeback_plan.decision.earlier_runs import RUNS_AT_ONCE, EarlierRun, first_with_effects
from takeback_plan.decision.finish import note_effect, outcome_of_action
from takeback_plan.decision.handover import ActionResult
from takeback_plan.decision.reuse import ReuseCheck, copy_result
from takeback_plan.decision.rules import effect_check, is_loss_of_workspace, rules_checked_at
from takeback_plan.domain.records import PlanDraft, RunRecord
from takeback_plan.domain.transitions import decisions, placement
from takeback_plan.history import runs
from takeback_plan.runtime.lease import PlanLease
from takeback_plan.runtime.workspace.plan_workspace import PlanWorkspace
from takeback_shared.errors import TakebackError
from takeback_shared.faults import fault_point
from takeback_shared.ids import new_id

# For a single step, a batch is no less work.
_FEWEST = 2
_MOST_PASSED_OVER = 32


class _KeptStep(NamedTuple):
    earlier: RunRecord
    checkpoints: KeptEffect
    verdicts: list[Verdict]


class BatchKeeper:
    def __init__(self, lease: PlanLease, workspace: PlanWorkspace, reuse: ReuseCheck) -> None:
        self._lease = lease
        self._workspace = workspace
        self._reuse = reuse
        self._rules = rules_checked_at(lease.definition, CHECK_TIME_EACH_DECISION)
        # A command or a query needs each step's state in the workspace.
        self._one_by_one = any(each.invariant.WhichOneof("check") in ("command", "sql") for each in self._rules)
        self._fetched: list[EarlierRun] = []
        self._fetched_from = ("", 0)
        """The replay, and the place in it, at which those start."""
        self._steps_to_pass_over = 0
        self._next_pause = 1

    def keep_next(self) -> bool:
        """Returns whether it has tried. If not, the replay's next step is to be taken alone."""
        plan = self._lease.plan
        others_may_write = bool(plan.in_place) or plan.may_change_between_steps
        if self._one_by_one or others_may_write or plan.position.conflicts:
            return False
        if self._steps_to_pass_over:
            self._steps_to_pass_over -= 1
            return False
        try:
            return self._keep_batch()
        except TakebackError as error:
            if is_loss_of_workspace(error):
                raise
            # Whichever step it concerns then fails by name, and all before that one are kept.
            self._go_one_by_one(str(error))
            return True

    def _keep_batch(self) -> bool:
        lease = self._lease
        batch = self._next_batch()
        if len(batch) < _FEWEST:
            return False
        with lease.telemetry.span("keep", plan_id=lease.plan_id):
            stored = self._store_checkpoints(batch)
            if stored:
                self._next_pause = 1
            if len(stored) < len(batch):
                self._pause()
            steps = self._passing_the_rules(stored)
            if steps:
                fault_point("plan.batch.judged")
                self._write_and_record(steps)
        return True

    def _go_one_by_one(self, cause: str) -> None:
        self._lease.report(f"Taking the later steps one at a time: {cause}")
        self._one_by_one = True

    def _pause(self) -> None:
        """Putting a batch together costs about as much as a step, so it is tried ever less often while it fails."""
        self._steps_to_pass_over = self._next_pause
        self._next_pause = min(2 * self._next_pause, _MOST_PASSED_OVER)

    def _next_batch(self) -> list[RunRecord]:
        position = self._lease.plan.position
        candidates = _plain_sequence(self._upcoming(), position.script_cursor)
        batch = [each.record for each in self._reuse.unaffected(candidates, position.checkpoint_id)]
        with self._lease.store.run_log() as run_log:
            tried = run_log.in_line([each.decision_id for each in batch])
        # One that has a failed try in the line needs a new id.
        return list(takewhile(lambda each: each.decision_id not in tried, batch))

    def _upcoming(self) -> list[EarlierRun]:
        position = self._lease.plan.position
        replay_id, start = self._fetched_from
        passed = position.replay_cursor - start
        if replay_id == position.replay_id and 0 <= passed <= len(self._fetched) - _FEWEST:
            return self._fetched[passed:]
        with self._lease.store.run_log() as run_log:
            records = run_log.first_in_replay(position, RUNS_AT_ONCE)
        if len(records) < _FEWEST:
            return []
        self._fetched = first_with_effects(self._lease.clients, records)
        self._fetched_from = (position.replay_id, position.replay_cursor)
        return self._fetched

    def _store_checkpoints(self, batch: Sequence[RunRecord]) -> list[_KeptStep]:
        """For as many of the batch as the checkpoint service can merge by itself."""
        lease = self._lease
        request = KeepEffectsRequest(checkpoint_id=lease.plan.position.checkpoint_id, plan_id=lease.plan_id)
        request.effects.extend(
            EffectToKeep(
                decision_id=each.decision_id,
                from_checkpoint_id=each.run.before_checkpoint_id,
                to_checkpoint_id=each.run.after_checkpoint_id,
            )
            for each in batch
        )
        # A successor repeats this request, and so takes up the same checkpoints.
        digest = hashlib.sha256(request.SerializeToString(deterministic=True)).hexdigest()
        request.request_id = f"keep-{lease.plan.public.attempt}-{digest}"
        request.workspace.CopyFrom(self._workspace.ref)
        kept = lease.call(lease.clients.checkpoints.KeepEffects, request).kept
        return [_KeptStep(earlier, checkpoints, []) for earlier, checkpoints in zip(batch, kept, strict=False)]

    def _passing_the_rules(self, steps: list[_KeptStep]) -> list[_KeptStep]:
        """Those before the first that a rule blocks, with their verdicts."""
        lease = self._lease
        checked = [(place, step) for place, step in enumerate(steps) if step.checkpoints.HasField("after")]
        if not self._rules or not checked:
            return steps
        request = CheckDecisionsRequest(request_id=new_id(), invariants=self._rules)
        for _, step in checked:
            check = effect_check(step.earlier.decision_id, step.checkpoints.before, step.checkpoints.after)
            check.plan_id = lease.plan_id
            check.namespace = lease.namespace
            request.checks.append(check)
        results = lease.call(lease.clients.verdicts.CheckDecisions, request).results
        for (place, step), result in zip(checked, results, strict=True):
            if blocking := [verdict for verdict in result.verdicts if verdict.blocking]:
                self._go_one_by_one(blocking[0].summary)
                return steps[:place]
            step.verdicts.extend(result.verdicts)
        return steps

    def _write_and_record(self, steps: Sequence[_KeptStep]) -> None:
        """Until the runs are recorded, the workspace is ahead of the plan. So it is marked as dirty meanwhile."""
        lease = self._lease
        with lease.transaction() as tx:
            placement.mark_dirty(tx.plan)
        last = steps[-1].checkpoints
        reached = last.after.checkpoint if last.HasField("after") else last.before
        self._workspace.restore(reached.checkpoint_id, listed=False)
        fault_point("plan.batch.written")
        with lease.transaction() as tx:
            tx.run_log.add([_record_run(tx.plan, step) for step in steps], new_decisions=False)
            placement.mark_clean(tx.plan)
        fault_point("plan.batch.recorded")


def _plain_sequence(upcoming: Sequence[EarlierRun], script_cursor: int) -> Iterator[EarlierRun]:
    """The first runs, as long as each is a small step that started where the one before it ended."""
    tree_id = None
    for earlier in upcoming:
        record, effect = earlier
        if effect is None or effect.changes_omitted or tree_id not in (None, effect.from_tree_id):
            return
        if not record.decision.HasField("step") or runs.would_pass_over_a_step(script_cursor, record):
            return
        yield earlier
        tree_id = effect.to_tree_id
        if record.decision_state.script_index is not None:
            script_cursor = record.decision_state.script_index + 1


def _record_run(plan: PlanDraft, step: _KeptStep) -> RunRecord:
    record = runs.new_replay(plan, step.earlier)
    record.run.kept_from = step.earlier.run.run_id
    record.run.before_checkpoint_id = step.checkpoints.before.checkpoint_id
    copy_result(record, step.earlier)
    if step.checkpoints.HasField("after"):
        note_effect(record.run, step.checkpoints.after.checkpoint)
    record.run.verdicts.extend(step.verdicts)
    runs.pass_through_run(plan, record, outcome_of_action(record, ActionResult()).status)
    decisions.settle_after_run(plan, record)
    return record
