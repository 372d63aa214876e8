"""What an agent is told about its plan and its steps. No I/O."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from takeback.invariant.v1.invariant_pb2 import CHECK_TIME_BEFORE_APPLY, SEVERITY_INFORMATIONAL, Invariant
from takeback.invariant.v1.verdict_pb2 import OUTCOME_ERRORED, OUTCOME_VIOLATED
from takeback.plan.v1 import decision_pb2 as pb
from takeback.plan.v1.plan_pb2 import Plan, PlanDefinition
from takeback.sandbox.v1.resource_pb2 import ResourceKind
from takeback_client.decisions import UNFINISHED_STATUSES
from takeback_client.presentation.excerpts import excerpt
from takeback_client.presentation.left_out import LeftOutGroup
from takeback_client.presentation.plans import rehearsed_resources
from takeback_client.presentation.rules import check_text
from takeback_client.reviews import Review
from takeback_client.values import as_text
from takeback_shared.contracts.hosts import refused
from takeback_shared.enums import enum_word
from takeback_shared.excerpts import head_to_line_end
from takeback_shared.ids import short_name
from takeback_shared.paths import path_in_message
from takeback_shared.text import and_more

# Common agents refuse a result that is much longer.
MAX_REPLY_BYTES = 30_000
_MAX_EVIDENCE_BYTES = 4_000
_MAX_PATHS = 20
_GUIDE = """\
These tools work in a Takeback sandbox: a private copy of the resources below. Use them for all reading, editing and \
commands. Any other tool sees the real files, which do not have your changes, and must not write to them.
A checkpoint is taken before each step, and `rollback` returns to one. A step that breaks a required rule is reverted.
You cannot approve or apply anything. When you are done, check `diff`, and ask the user to review plan {plan_id}."""


class ToolReply(NamedTuple):
    """`content` is the tool's own output, kept apart from `note` so that it can be copied exactly."""

    note: str
    content: str = ""
    failed: bool = False


def describe_plan(plan: Plan, definition: PlanDefinition) -> str:
    """How to use the tools, and the plan's purpose, resources and rules."""
    lines = [_GUIDE.format(plan_id=plan.plan_id)]
    if plan.prompt:
        lines.append(f"The plan is for: {plan.prompt}")
    for resource in definition.resources:
        lines.append(f"Resource {short_name(resource.name)}: {enum_word(ResourceKind, resource.kind)}")
        if resource.allow_hosts:
            lines.append(f"Commands may reach {', '.join(resource.allow_hosts)} without asking.")
    for sandbox in plan.sandboxes:
        if sandbox.in_place:
            lines.append(f"{sandbox.resource} is not copied: steps change it in place.")
    for name in rehearsed_resources(plan):
        lines.append(f"{name} is a private copy. Commands reach it through DATABASE_URL and the PG variables.")
    lines += [_describe_rule(each.invariant) for each in definition.invariants]
    return "\n".join(lines)


def _describe_rule(rule: Invariant) -> str:
    kind = rule.WhichOneof("check")
    traits = [f"{kind}: {check_text(rule)}" if kind else "guidance"]
    if rule.severity == SEVERITY_INFORMATIONAL:
        traits.append("informational")
    if rule.time == CHECK_TIME_BEFORE_APPLY:
        traits.append("checked before Apply")
    return f"Rule {rule.name} ({'; '.join(traits)}) {rule.text}".strip()


def decision_reply(decision: pb.Decision) -> ToolReply:
    if decision.status in UNFINISHED_STATUSES:
        cause = "needs the user's approval, so tell them" if decision.status == pb.RUN_STATUS_WAITING else "is running"
        return ToolReply(f"Decision {decision.decision_id} has not finished: it {cause}. Call `wait` for its result.")
    lines = _what_it_did(decision)
    failed = decision.status != pb.RUN_STATUS_SUCCEEDED or decision.superseded
    if decision.step.HasField("read_file") and not failed:
        content = head_to_line_end(decision.output, MAX_REPLY_BYTES)
        if len(content) < len(decision.output):
            lines.append(f"The file goes on. Read more with offset {decision.step.read_file.offset + len(content)}.")
        return ToolReply("\n".join(lines), as_text(content))
    if decision.run.output_truncated:
        lines.append("It printed more than the sandbox keeps.")
    return ToolReply("\n".join(lines), excerpt(decision.output, MAX_REPLY_BYTES), failed)


def _what_it_did(decision: pb.Decision) -> list[str]:
    run = decision.run
    lines = [headline(decision), run.error.message]
    if run.changed_path_count:
        label = "Its changes were put back" if run.restored else "Changed"
        lines.append(f"{label}: {list_paths(run.changed_paths, run.changed_path_count)}")
    lines += [notice.message for notice in run.notices]
    lines += [contact.message for contact in refused(run.hosts)]
    for verdict in run.verdicts:
        if verdict.outcome in (OUTCOME_VIOLATED, OUTCOME_ERRORED):
            if verdict.summary not in run.error.message:
                lines.append(verdict.summary)
            lines.append(excerpt(verdict.output, _MAX_EVIDENCE_BYTES))
    if run.changed_path_count and not run.restored and not decision.superseded:
        lines.append(f"Checkpoint before it: {run.before_checkpoint_id}")
    return [line for line in lines if line]


def beside_the_diff(review: Review, left_out: Sequence[LeftOutGroup]) -> list[str]:
    """What a whole diff does not show."""
    lines = [f"Apply leaves out {group.description}, in {group.places}." for group in left_out]
    return lines + [found.notice.message for found in review.notices]


def headline(decision: pb.Decision) -> str:
    exit_code = f", exit code {decision.exit_code}" if decision.exit_code else ""
    taken_back = ", and taken back" if decision.superseded else ""
    status = enum_word(pb.RunStatus, decision.status)
    return f"Decision {decision.decision_id} ({decision.name}): {status}{exit_code}{taken_back}."


def list_paths(paths: Sequence[bytes], total: int) -> str:
    return and_more([path_in_message(path) for path in paths[:_MAX_PATHS]], total)
