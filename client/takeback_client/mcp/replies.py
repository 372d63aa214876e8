"""What an agent is told about its plan and its steps. No I/O."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from takeback.invariant.v1.invariant_pb2 import CHECK_TIME_BEFORE_APPLY, SEVERITY_INFORMATIONAL, Invariant
from takeback.invariant.v1.verdict_pb2 import OUTCOME_ERRORED, OUTCOME_VIOLATED
from takeback.plan.v1 import decision_pb2 as pb
from takeback.plan.v1.plan_pb2 import Plan, PlanDefinition
from takeback.sandbox.v1.resource_pb2 import ResourceKind
from takeback_client.excerpts import excerpt, first_part
from takeback_client.left_out import LeftOut
from takeback_client.reviews import Review
from takeback_client.values import as_text, word
from takeback_shared.ids import short_name
from takeback_shared.paths import path_in_message

# Common agents refuse a result that is much longer.
ROOM = 30_000
_EVIDENCE_ROOM = 4_000
_MAX_PATHS = 20
UNFINISHED = (pb.RUN_STATUS_PENDING, pb.RUN_STATUS_WAITING, pb.RUN_STATUS_RUNNING)
_GUIDE = """\
These tools work in a Takeback sandbox: a private copy of the resources below. Use them for all reading, editing and \
commands. Any other tool sees the real files, which do not have your changes, and must not write to them.
A checkpoint is taken before each step, and `rollback` returns to one. A step that breaks a required rule is reverted.
You cannot approve or apply anything. When you are done, check `diff`, and ask the user to review plan {plan_id}."""


class Reply(NamedTuple):
    """`content` is the tool's own output, kept apart from `note` so that it can be copied exactly."""

    note: str
    content: str = ""
    failed: bool = False


def briefing(plan: Plan, definition: PlanDefinition) -> str:
    lines = [_GUIDE.format(plan_id=plan.plan_id)]
    if plan.prompt:
        lines.append(f"The plan is for: {plan.prompt}")
    lines += [f"Resource {short_name(each.name)}: {word(ResourceKind, each.kind)}" for each in definition.resources]
    lines += [f"{box.resource} is not copied: steps change it in place." for box in plan.sandboxes if box.in_place]
    lines += [_rule(each.invariant) for each in definition.invariants]
    return "\n".join(lines)


def _rule(rule: Invariant) -> str:
    kind = rule.WhichOneof("check")
    check = f"{kind}: {', '.join(rule.protect.globs) if kind == 'protect' else getattr(rule, kind)}" if kind else ""
    traits = [
        check or "guidance",
        *["informational"] * (rule.severity == SEVERITY_INFORMATIONAL),
        *["checked before Apply"] * (rule.time == CHECK_TIME_BEFORE_APPLY),
    ]
    return f"Rule {rule.name} ({'; '.join(traits)}) {rule.text}".strip()


def outcome(decision: pb.Decision) -> Reply:
    run = decision.run
    if decision.status in UNFINISHED:
        cause = "needs the user's approval, so tell them" if decision.status == pb.RUN_STATUS_WAITING else "is running"
        return Reply(f"Decision {decision.decision_id} has not finished: it {cause}. Call `wait` for its result.")
    lines = [headline(decision), run.error.message]
    if run.changed_path_count:
        changed = listing(run.changed_paths, run.changed_path_count)
        lines.append(f"{'Its changes were put back' if run.restored else 'Changed'}: {changed}")
    lines += [notice.message for notice in run.notices]
    for verdict in run.verdicts:
        if verdict.outcome in (OUTCOME_VIOLATED, OUTCOME_ERRORED):
            lines += [verdict.summary * (verdict.summary not in run.error.message)]
            lines += [excerpt(verdict.output, _EVIDENCE_ROOM)]
    if run.changed_path_count and not run.restored and not decision.superseded:
        lines.append(f"Checkpoint before it: {run.before_checkpoint_id}")
    failed = decision.status != pb.RUN_STATUS_SUCCEEDED or decision.superseded
    if decision.step.HasField("read_file") and not failed:
        content = first_part(decision.output, ROOM)
        if len(content) < len(decision.output):
            lines.append(f"The file goes on. Read more with offset {decision.step.read_file.offset + len(content)}.")
        return Reply("\n".join(filter(None, lines)), as_text(content))
    if run.output_truncated:
        lines.append("It printed more than the sandbox keeps.")
    return Reply("\n".join(filter(None, lines)), excerpt(decision.output, ROOM), failed)


def beside_the_diff(review: Review, left_out: LeftOut) -> list[str]:
    """What a whole diff does not show."""
    lines = [f"Apply leaves out {group.description}, in {group.places}." for group in left_out.groups()]
    return lines + [found.notice.message for found in review.notices]


def headline(decision: pb.Decision) -> str:
    exit_code = f", exit code {decision.exit_code}" if decision.exit_code else ""
    taken_back = ", and taken back" * decision.superseded
    status = word(pb.RunStatus, decision.status)
    return f"Decision {decision.decision_id} ({decision.name}): {status}{exit_code}{taken_back}."


def listing(paths: Sequence[bytes], total: int) -> str:
    shown = [path_in_message(path) for path in paths[:_MAX_PATHS]]
    return ", ".join(shown) + (f" and {total - len(shown):,} more" if total > len(shown) else "")
