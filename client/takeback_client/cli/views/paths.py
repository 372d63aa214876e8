"""A list of paths, cut to a limit."""

from __future__ import annotations

from collections.abc import Sequence

from takeback_client.cli.screen import Screen
from takeback_client.presentation.text import Styled
from takeback_shared.paths import path_to_text

_MAX_PATHS = 20


def show_paths(screen: Screen, paths: Sequence[bytes], total: int, limit: int = _MAX_PATHS) -> None:
    shown = paths[:limit]
    for path in shown:
        screen.line("  ", path_to_text(path))
    show_more_count(screen, total - len(shown))


def show_more_count(screen: Screen, not_shown: int, indent: str = "  ") -> None:
    if not_shown > 0:
        screen.line(Styled(f"{indent}and {not_shown:,} more", "dim"))
