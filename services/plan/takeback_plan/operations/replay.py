"""The steps that follow one that a correction replaces, or that an undo takes out: which they are, and their fate.

They are stored as a replay. The driver then takes each in turn, and `decision/reuse.py` says whether its effect is
kept or it runs again. `decision/keep_many.py` keeps those that follow each other in one go.
"""

from __future__ import annotations

from collections.abc import Sequence

from takeback.plan.v1.action_pb2 import ACTOR_TYPE_SCRIPT
from takeback.plan.v1.decision_pb2 import DECISION_TYPE_OUTSIDE_CHANGE, DECISION_TYPE_REBASE, DECISION_TYPE_UNDO
from takeback.plan.v1.plan_pb2 import Plan
from takeback.plan.v1.revision_pb2 import Correction
from takeback.type.v1.change_pb2 import ENTRY_KIND_FOLDER, Change
from takeback_plan.clients import ServiceClients
from takeback_plan.decision.earlier_runs import EarlierRun, with_effects
from takeback_plan.decision.reuse import may_use_shared_state
from takeback_plan.domain.drift import Drift
from takeback_plan.domain.records import PlanRecord, RunRecord
from takeback_plan.runtime.dispatcher import AcceptedCommand
from takeback_plan.store.plans import PlanStore
from takeback_plan.store.run_log import RunLog


def later_steps(run_log: RunLog, plan: PlanRecord, target: RunRecord, *, is_asked_for: bool) -> list[RunRecord]:
    """What is kept or run again after the replacement, in order. Without a replay, the actor decides anew."""
    if plan.public.actor != ACTOR_TYPE_SCRIPT and not is_asked_for:
        return []
    done = [record for record in run_log.line(plan.plan_id, target.depth) if record.effect_stands]
    not_yet_replayed = run_log.replay(plan.position.replay_id, plan.position.replay_cursor)
    index = target.decision_state.script_index
    replaced = {target.decision_id}
    if target.run_state.replayed_run_id:  # A second try in a replay has a decision id of its own.
        replaced.add(run_log.run(target.run_state.replayed_run_id).decision_id)
    later = []
    for record in [*done, *not_yet_replayed]:
        decision = record.decision
        is_same_step = index is not None and record.decision_state.script_index == index
        undoes_it = decision.type == DECISION_TYPE_UNDO and decision.target_decision_id in replaced
        cannot_be_repeated = decision.type == DECISION_TYPE_OUTSIDE_CHANGE and not record.decision_state.merge
        brought_a_copy = decision.type == DECISION_TYPE_REBASE and plan.executor.has_rehearsal
        if decision.decision_id in replaced or is_same_step or undoes_it or cannot_be_repeated or brought_a_copy:
            replaced.add(decision.decision_id)
        elif record.started:
            later.append(record)
    return later


def replay_id(plan_id: str, event_number: int) -> str:
    return f"{plan_id}-{event_number}"


def report(store: PlanStore, accepted: AcceptedCommand, correction: Correction) -> None:
    """Adds what has become of each later step by now."""
    with store.run_log() as run_log:
        later = run_log.replay_outcomes(replay_id(accepted.plan_id, accepted.event_number))
    for decision_id, run in later:
        if not run.before_checkpoint_id:
            correction.pending.append(decision_id)
        elif run.kept_from:
            correction.kept.append(decision_id)
        else:
            correction.rerun.append(decision_id)
    kept = set(correction.kept)
    not_taken_back = [effect for effect in correction.side_effects if effect.decision_id not in kept]
    correction.ClearField("side_effects")
    correction.side_effects.extend(not_taken_back)


def report_net_change(clients: ServiceClients, plan: Plan, correction: Correction) -> None:
    """Most of what was restored has been written again since, so that would be no answer to what has changed."""
    if correction.saved_checkpoint_id:
        paths, count = clients.unignored_paths(correction.saved_checkpoint_id, plan.head_checkpoint_id)
        correction.changed_paths[:] = paths
        correction.changed_path_count = count


def expected_to_be_kept(
    clients: ServiceClients, later: Sequence[RunRecord], drift: Drift, shares_state: bool
) -> set[str]:
    kept = set()
    for earlier in with_effects(clients, later):
        record = earlier.record
        can_be_kept = record.decision.HasField("step") and not (shares_state and may_use_shared_state(record))
        if record.run.had_input or (can_be_kept and not earlier.footprint(clients).affected_by(drift)):
            kept.add(record.decision_id)
        else:
            drift.add(expected_changes(clients, earlier))
    return kept


def expected_changes(clients: ServiceClients, earlier: EarlierRun) -> list[Change]:
    """What may differ once this run is replaced. A folder that it made is expected to be made again."""
    return [change for change in earlier.changes(clients) if not _makes_a_folder(change)]


def _makes_a_folder(change: Change) -> bool:
    return not change.old_entry.kind and change.new_entry.kind == ENTRY_KIND_FOLDER
