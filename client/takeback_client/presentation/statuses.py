"""The colour of each status of a plan, a run or a verdict, and the mark of a run's."""

from __future__ import annotations

from takeback.plan.v1.decision_pb2 import RunStatus
from takeback_client.presentation.text import Styled
from takeback_shared.enums import enum_word

_STYLE_BY_STATUS = {
    **dict.fromkeys(("succeeded", "complete", "applied", "passed"), "green"),
    **dict.fromkeys(("waiting", "interrupted"), "yellow"),
    **dict.fromkeys(("failed", "reverted", "refused", "rejected", "errored", "constrained", "violated"), "red"),
    **dict.fromkeys(("pending", "running", "queued", "processing"), "cyan"),
}
_MARK_BY_STYLE = {"green": "✓", "yellow": "?", "red": "✗", "cyan": "…", "dim": "-"}


def status_style(status: str) -> str:
    return _STYLE_BY_STATUS.get(status, "dim")


def coloured(status: str) -> Styled:
    return Styled(status, status_style(status))


def status_mark(run_status: int) -> Styled:
    style = status_style(enum_word(RunStatus, run_status))
    return Styled(_MARK_BY_STYLE[style], style)
