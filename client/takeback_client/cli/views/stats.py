"""Each changed path with its counts of lines, as `git diff --stat` draws them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from takeback.type.v1.change_pb2 import LAYOUT_STATEMENTS
from takeback_client.cli.screen import Screen
from takeback_client.hunks import ChangeStat
from takeback_client.presentation.changes import change_kind, change_path
from takeback_client.presentation.text import Printable, Styled, visible, width
from takeback_client.presentation.words import counted

_MAX_BAR = 40
_MIN_BAR = 10


def draw_stats(screen: Screen, rows: Sequence[tuple[str, ChangeStat]], in_words: Mapping[bytes, str]) -> None:
    """Each row is a path as it is to be shown, and its counts. `in_words` has what to say instead, by full path."""
    if not rows:
        return
    stats = [stat for _, stat in rows]
    most = max(stat.added_lines + stat.removed_lines for stat in stats)
    path_width = max(width(visible(path)) for path, _ in rows)
    count_width = len(str(most))
    room = max(_MIN_BAR, min(_MAX_BAR, screen.columns - path_width - count_width - len("  |  ") - 1))
    scale = room / max(most, room)
    for path, stat in rows:
        padding = " " * (path_width - width(visible(path)))
        words = in_words.get(change_path(stat.change))
        screen.line(" ", path, padding, " | ", *([words] if words else _amount(stat, count_width, scale)))
    added = counted(sum(stat.added_lines for stat in stats), "insertion")
    removed = counted(sum(stat.removed_lines for stat in stats), "deletion")
    screen.line(f" {counted(len(stats), 'change')}, {added}(+), {removed}(-)")


def _amount(stat: ChangeStat, count_width: int, scale: float) -> list[Printable]:
    old = stat.change.old_entry
    new = stat.change.new_entry
    if stat.change.layout == LAYOUT_STATEMENTS:
        return ["statement"]
    if stat.binary:
        return [f"binary, {old.size:,} -> {counted(new.size, 'byte')}"]
    if lines := stat.added_lines + stat.removed_lines:
        added = Styled("+" * math.ceil(stat.added_lines * scale), "green")
        removed = Styled("-" * math.ceil(stat.removed_lines * scale), "red")
        return [f"{lines:>{count_width}} ", added, removed]
    if old.kind == new.kind and old.mode != new.mode:
        return [f"mode {old.mode:o} to {new.mode:o}"]
    return [change_kind(stat.change)]
