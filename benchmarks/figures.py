"""Turns the samples of `make bench` into tables and a chart, and judges each against its target."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from statistics import median

from benchmarks.chart import bar_chart
from benchmarks.measuring import Results
from benchmarks.report import duration, judged, markdown, write_section
from benchmarks.side_by_side import DEFAULT, OTHERS

Figures = dict[str, dict[str, Results]]
"""By user, the plain one first, and then by strategy."""
Cell = Callable[[Results], str]
_PEERS = {
    "jj": "jj's snapshot, with watchman",
    "git_snapshot": "git's snapshot",
    "git_monitored": "git's snapshot, with fsmonitor",
    "git_rollback": "git's rollback",
    "git_first": "git's first commit",
    "git_second": "`git worktree add`",
}


def _faster(key: str, peer: str, least: float) -> Cell:
    def cell(results: Results) -> str:
        factor = median(results[peer]) / median(results[key])
        return judged(f"{duration(results[key])}, {factor:.1f}x", factor >= least)

    return cell


def _at_most(key: str, other: str, most: float) -> Cell:
    def cell(results: Results) -> str:
        factor = median(results[key]) / median(results[other])
        return judged(f"{duration(results[key])}, {factor:.2f}x", factor <= most)

    return cell


def _share(key: str) -> Cell:
    return lambda results: judged(f"{results[key][0]:.2f}%", results[key][0] < 1)


def _memory(key: str) -> Cell:
    return lambda results: judged(f"{results[key][0] / 1e6:.0f} MB", results[key][0] < 600e6)


def _time(key: str) -> Cell:
    return lambda results: duration(results[key])


# Each row is shown for the users who have its first item.
_TARGETS: list[tuple[str, str, str, Cell]] = [
    ("jj", "Whole shell decision", "6x faster than jj's snapshot", _faster("decision", "jj", 6)),
    ("decision", "The same", "10x faster than git's snapshot", _faster("decision", "git_snapshot", 10)),
    ("jj", "Checkpoint", "15x faster than jj's snapshot", _faster("checkpoint", "jj", 15)),
    ("rollback", "Roll back 3 files", "40x faster than git", _faster("rollback", "git_rollback", 40)),
    ("rule", "Decision under the command rule `true`", "at most 2.5x a decision", _at_most("rule", "decision", 2.5)),
    ("folder", "Decision that makes a folder", "at most 1.5x a decision", _at_most("folder", "decision", 1.5)),
    ("first", "First plan, ready for a step", "2x faster than git's first commit", _faster("first", "git_first", 2)),
    ("second", "Second plan", "15x faster than `git worktree add`", _faster("second", "git_second", 15)),
    ("fork", "Fork", "the same", _faster("fork", "git_second", 15)),
    ("second_disk", "More disk for a second plan", "under 1%", _share("second_disk")),
    ("memory", "Peak memory", "under 600 MB", _memory("memory")),
    (
        "decision",
        "Decision on this tree",
        "at most 1.5x one on 1,000 files",
        _at_most("decision", "small_decision", 1.5),
    ),
    ("late", "2,000th decision of a plan", "at most 1.5x the 20th", _at_most("late", "early", 1.5)),
    ("one_byte", "More stored for one byte changed in 1 GiB", "under 1%", _share("one_byte")),
    ("memory_2gb", "Peak memory with one 2 GiB file", "under 600 MB", _memory("memory_2gb")),
    ("status", "`plan status`", "at most 3x `import grpc`", _at_most("status", "import_grpc", 3)),
]
_BY_STRATEGY = {
    "Whole shell decision": _time("decision"),
    "Checkpoint": _time("checkpoint"),
    "Roll back 3 files": _time("rollback"),
    "Decision that makes a folder": _time("folder"),
    "First plan": _time("first"),
    "Second plan": _time("second"),
    "Peak memory": _memory("memory"),
}


def publish(heading: str, figures: Figures, docs: Path) -> str:
    by_user = {user: strategies[DEFAULT] for user, strategies in figures.items()}
    targets = [[work, target, *_cells(by_user, key, cell)] for key, work, target, cell in _TARGETS]
    peers = [[name, *_cells(by_user, key, _time(key))] for key, name in _PEERS.items()]
    tables = [markdown([["Work", "Target", *by_user], *targets]), markdown([["Peer", *by_user], *peers])]
    text = "\n\n".join([heading, *tables])
    write_section(docs, "figures", text)

    plain = next(iter(figures.values()))
    rows = [[work, *(cell(plain[name]) for name in OTHERS)] for work, cell in _BY_STRATEGY.items()]
    strategies = markdown([["Work", *(f"`{name}`" for name in OTHERS)], *rows])
    write_section(docs, "strategy figures", strategies)
    (docs / "images/performance.svg").write_text(_chart(plain[DEFAULT]))
    return f"{text}\n\n{strategies}"


def _cells(by_user: dict[str, Results], key: str, cell: Cell) -> list[str]:
    return [cell(results) if key in results else "" for results in by_user.values()]


def _chart(results: Results) -> str:
    snapshots = [key for key in ("jj", "git_snapshot", "git_monitored") if key in results]
    bars = [(_PEERS[key], median(results[key]), False) for key in snapshots]
    bars.append(("Takeback: whole decision", median(results["decision"]), True))
    bars.append(("Takeback: checkpoint", median(results["checkpoint"]), True))
    return bar_chart("3 files of the Linux source changed (median, as a plain user)", bars)
