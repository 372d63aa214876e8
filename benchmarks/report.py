"""Turns samples into the tables and the chart of docs/internals/performance.md, and judges each against its target."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from benchmarks.chart import bar_chart
from benchmarks.measuring import Results

PEER_NAMES = {"git": "git", "fsmonitor": "git with fsmonitor", "jj": "jj with watchman"}
Cell = tuple[str, bool]


@dataclass
class Figures:
    machine: str
    files: int
    versions: dict[str, str]
    peers: dict[str, Results]
    takeback: dict[str, Results]


def duration(samples: list[float]) -> str:
    """The median, and the 95th percentile if there are several samples."""
    if len(samples) == 1:
        return f"{samples[0]:.1f} s" if samples[0] >= 1 else f"{samples[0]:.2f} s"
    high = sorted(samples)[math.ceil(0.95 * len(samples)) - 1]
    return " / ".join(f"{value * 1000:.{int(value < 0.1)}f}" for value in (median(samples), high)) + " ms"


def judged(text: str, is_met: bool) -> str:
    return text if is_met else f"**{text} (missed)**"


def publish(figures: Figures, docs: Path) -> str:
    tools = ", ".join(f"{tool} {version}" for tool, version in figures.versions.items())
    parts = [f"{figures.machine}; {tools}. The large tree has {figures.files:,} files.", _peer_table(figures)]
    for user in ("root", "non-root"):
        columns = {name.partition(",")[0]: r for name, r in figures.takeback.items() if name.endswith(f", {user}")}
        if columns:
            parts += [f"### As {'root' if user == 'root' else 'a plain user'}", _table(figures, columns)]
    text = "\n\n".join(parts)
    write_section(docs, "figures", text)
    (docs / "images").mkdir(exist_ok=True)
    (docs / "images/performance.svg").write_text(_chart(figures))
    return text


def write_section(docs: Path, name: str, text: str) -> None:
    """Replaces what lies between the page's two comments of that name."""
    page = docs / "internals/performance.md"
    between = re.compile(rf"(?<=<!-- {name} -->\n).*(?=<!-- end of {name} -->)", re.DOTALL)
    page.write_text(between.sub(lambda _: text + "\n", page.read_text()))


def markdown(rows: list[list[str]]) -> str:
    return "\n".join("| " + " | ".join(row) + " |" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]])


def _peer_table(figures: Figures) -> str:
    measures = {"checkpoint": "Snapshot after 3 files changed", "rollback": "Roll back", "first": "First snapshot"}
    measures["second"] = "Second working tree"
    rows = [
        [PEER_NAMES[peer], *(duration(found[key]) if key in found else "" for key in measures)]
        for peer, found in sorted(figures.peers.items(), key=lambda item: PEER_NAMES[item[0]])
        if found
    ]
    return markdown([["Peer", *measures.values()], *rows])


def _table(figures: Figures, columns: dict[str, Results]) -> str:
    git = {key: median(samples) for key, samples in figures.peers["git"].items()}
    fastest = min(median(found["checkpoint"]) for found in figures.peers.values() if found)

    def faster(key: str, than: float, times: float) -> Callable[[Results], Cell]:
        return lambda r: (f"{duration(r[key])}, {than / median(r[key]):.1f}x", than / median(r[key]) >= times)

    def ratio(key: str, to: str, most: float) -> Callable[[Results], Cell]:
        def cell(r: Results) -> Cell:
            factor = median(r[key]) / median(r[to])
            return f"{factor:.2f}x of {duration(r[to])}", factor <= most

        return cell

    def under(key: str, most: float, unit: str, scale: float = 1) -> Callable[[Results], Cell]:
        return lambda r: (f"{r[key][0] / scale:.{2 if scale == 1 else 0}f}{unit}", r[key][0] / scale < most)

    def folder(results: Results) -> Cell:
        on_overlay = results is columns.get("overlay") or ("overlay" in columns and results is columns["git_worktree"])
        return faster("folder", git["checkpoint"], 10 if on_overlay else 1 / 1.5)(results)

    rows: list[tuple[str, str, str, Callable[[Results], Cell]]] = [
        ("checkpoint", "Checkpoint after 3 files changed", "30x git", faster("checkpoint", git["checkpoint"], 30)),
        ("checkpoint", "The same, against the fastest peer", "7x", faster("checkpoint", fastest, 7)),
        ("decision", "Whole shell decision", "10x git's snapshot", faster("decision", git["checkpoint"], 10)),
        ("folder", "Decision that also makes a folder", "10x on an overlay, else 0.67x", folder),
        ("rollback", "Roll back 3 files", "10x git", faster("rollback", git["rollback"], 10)),
        ("first", "First plan, ready for a step", "1x git", faster("first", git["first"], 1)),
        ("second", "Second plan", "10x git", faster("second", git["second"], 10)),
        ("second_store", "Second plan: more stored", "under 1%", under("second_store", 1, "%")),
        ("second_disk", "The same, with working folders", "under 1%", under("second_disk", 1, "%")),
        ("decision", "Decision, against 1,000 files", "at most 1.5x", ratio("decision", "small_decision", 1.5)),
        ("late", "Last decision of a long plan, against the 20th", "at most 1.5x", ratio("late", "early", 1.5)),
        ("one_byte", "One byte changed in 1 GiB: more stored", "under 1%", under("one_byte", 1, "%")),
        ("memory", "Peak memory, large tree", "under 600 MB", under("memory", 600, " MB", 1e6)),
        ("memory_2gb", "Peak memory, one 2 GiB file", "under 600 MB", under("memory_2gb", 600, " MB", 1e6)),
        ("status", "`plan status`, against `import grpc`", "at most 3x", ratio("status", "import_grpc", 3)),
    ]
    lines = [["Work", "Target", *(f"`{name}`" for name in columns)]]
    for key, work, target, judge in rows:
        cells = [judge(results) if key in results else ("", True) for results in columns.values()]
        lines.append([work, target, *(text if met else f"**{text} (missed)**" for text, met in cells)])
    return markdown(lines)


def _chart(figures: Figures) -> str:
    bars = [(f"{PEER_NAMES[peer]}: snapshot", median(r["checkpoint"]), False) for peer, r in figures.peers.items() if r]
    name, default = next((name, r) for name, r in figures.takeback.items() if name.startswith("git_worktree"))
    bars += [("Takeback: whole decision", median(default["decision"]), True)]
    bars += [("Takeback: checkpoint", median(default["checkpoint"]), True)]
    return bar_chart(f"3 of {figures.files:,} files changed (median; {name})", bars)
