"""Writes measured figures into docs/internals/performance.md."""

from __future__ import annotations

import math
import re
from pathlib import Path
from statistics import median


def duration(samples: list[float]) -> str:
    """The median, and the 95th percentile if there are several samples."""
    if len(samples) == 1:
        return f"{samples[0]:.1f} s" if samples[0] >= 1 else f"{samples[0]:.2f} s"
    high = sorted(samples)[math.ceil(0.95 * len(samples)) - 1]
    return " / ".join(f"{value * 1000:.{int(value < 0.1)}f}" for value in (median(samples), high)) + " ms"


def judged(text: str, is_met: bool) -> str:
    return text if is_met else f"**{text} (missed)**"


def write_section(docs: Path, name: str, text: str) -> None:
    """Replaces what lies between the page's two comments of that name."""
    page = docs / "internals/performance.md"
    between = re.compile(rf"(?<=<!-- {name} -->\n).*(?=<!-- end of {name} -->)", re.DOTALL)
    page.write_text(between.sub(lambda _: text + "\n", page.read_text()))


def markdown(rows: list[list[str]]) -> str:
    return "\n".join("| " + " | ".join(row) + " |" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]])
