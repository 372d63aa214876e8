"""What a review says beside the diff."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from takeback.plan.v1.history_pb2 import ReviewNotice
from takeback.plan.v1.plan_pb2 import Plan
from takeback.sandbox.v1.resource_pb2 import RESOURCE_KIND_GIT_CHECKOUT, RESOURCE_KIND_GIT_URL, Resource
from takeback.type.v1 import notice_pb2
from takeback.type.v1.change_pb2 import ApplyPreview, Change
from takeback.type.v1.notice_pb2 import Notice
from takeback_plan.domain.records import RunRecord
from takeback_shared.contracts.notices import HINT_KINDS, merged
from takeback_shared.contracts.writable import SETID_BITS, git_folders_of
from takeback_shared.ids import short_name

_MAX_DECISIONS = 100
# The total diff marks these itself, and knows whether a later step took them back.
_MARKED_IN_THE_DIFF = (notice_pb2.NOTICE_KIND_IGNORED, notice_pb2.NOTICE_KIND_INSIDE_GIT, notice_pb2.NOTICE_KIND_SETID)
# In a real folder, nothing takes these back.
_IN_NO_CHECKPOINT = (
    notice_pb2.NOTICE_KIND_EXCLUDED_WRITTEN,
    notice_pb2.NOTICE_KIND_EXCLUDED_REMOVED,
    notice_pb2.NOTICE_KIND_SPECIAL_FILE_REMOVED,
)


def apply_preview(plan: Plan, resources: Iterable[Resource], *, branch: bool) -> ApplyPreview:
    """A URL always gets a branch, and a checkout if the Apply names one."""
    kinds = (RESOURCE_KIND_GIT_URL, RESOURCE_KIND_GIT_CHECKOUT) if branch else (RESOURCE_KIND_GIT_URL,)
    return ApplyPreview(
        in_place_resources=[sandbox.resource for sandbox in plan.sandboxes if sandbox.in_place],
        branch_resources=[short_name(resource.name) for resource in resources if resource.kind in kinds],
    )


def may_be_left_out(change: Change, with_ignore_rules: Collection[str]) -> bool:
    return (
        change.resource in with_ignore_rules
        or any(git_folders_of(change.path))
        or bool(change.new_entry.mode & SETID_BITS)
    )


def review_notices(runs: Sequence[RunRecord], undone: Collection[str], in_place: Collection[str]) -> list[ReviewNotice]:
    """Those of the runs whose effect stands, and those that stand whatever came next."""
    found: dict[tuple[str, int], ReviewNotice] = {}
    for record in runs:
        stands = record.live and record.effect_stands and record.decision_id not in undone
        for notice in record.run.notices:
            is_for_good = notice.kind in _IN_NO_CHECKPOINT and notice.resource in in_place
            if is_for_good or (stands and notice.kind not in (*_MARKED_IN_THE_DIFF, *HINT_KINDS)):
                _add(found.setdefault((notice.resource, notice.kind), ReviewNotice()), notice, record.decision_id)
    return [found[key] for key in sorted(found)]


def _add(total: ReviewNotice, notice: Notice, decision_id: str) -> None:
    if total.HasField("notice"):
        notice = merged(total.notice, notice)
    total.notice.CopyFrom(notice)
    if decision_id not in total.decision_ids:
        total.decision_ids.append(decision_id)
        del total.decision_ids[:-_MAX_DECISIONS]
