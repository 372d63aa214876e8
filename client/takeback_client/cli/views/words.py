"""Small things as words: ids, counts, times, sizes and statuses."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from datetime import UTC

from google.protobuf.timestamp_pb2 import Timestamp

from takeback.plan.v1.decision_pb2 import RunStatus
from takeback.type.v1.step_pb2 import Step
from takeback_client.cli.screen import Screen, Styled
from takeback_client.values import as_text, word
from takeback_shared.ids import is_id
from takeback_shared.paths import path_to_text

_MAX_PATHS = 20
_STYLES = {
    **dict.fromkeys(("succeeded", "complete", "applied", "passed"), "green"),
    **dict.fromkeys(("waiting", "interrupted"), "yellow"),
    **dict.fromkeys(("failed", "reverted", "refused", "rejected", "errored", "constrained", "violated"), "red"),
    **dict.fromkeys(("pending", "running", "queued", "processing"), "cyan"),
}
_MARKS = {"green": "✓", "yellow": "?", "red": "✗", "cyan": "…", "dim": "-"}


def short(identifier: str) -> str:
    """The end of a ULID, since those made in the same minutes start alike."""
    return identifier[-8:] if is_id(identifier) else identifier


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def local_time(moment: Timestamp) -> str:
    return moment.ToDatetime(UTC).astimezone().strftime("%Y-%m-%d %H:%M:%S")


def size(byte_count: int) -> str:
    from rich.filesize import decimal

    return decimal(byte_count)


def coloured(status: str) -> Styled:
    return Styled(status, _STYLES.get(status, "dim"))


def mark(status: int) -> Styled:
    style = coloured(word(RunStatus, status)).style
    return Styled(_MARKS[style], style)


def tool_input(step: Step) -> str:
    """The command or statement, or the tool's name and path."""
    tool = step.WhichOneof("tool")
    if tool == "shell":
        return step.shell.command or shlex.join(map(as_text, step.shell.argv))
    if tool == "sql":
        return step.sql.statement
    return f"{tool} {path_to_text(getattr(step, tool).path)}".strip() if tool else ""


def show_paths(screen: Screen, paths: Sequence[bytes], total: int, limit: int = _MAX_PATHS) -> None:
    for path in paths[:limit]:
        screen.line("  ", path_to_text(path))
    if (more := total - len(paths[:limit])) > 0:
        screen.line(Styled(f"  and {more:,} more", "dim"))
