"""Measures a plan's life at the usual size and at ten times that, for docs/internals/performance.md."""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.queues import SimpleQueue
from pathlib import Path
from statistics import median

from benchmarks import lifecycle, report
from benchmarks.lifecycle import Job
from benchmarks.measuring import TOP, Results, machine, run

# Each part's usual size, what that counts, and its job at any size.
PARTS: dict[str, tuple[int, str, Callable[[int], Job]]] = {
    "decisions": (2000, "decisions", lambda size: Job(decisions=size)),
    "files": (50_000, "files", lambda size: Job(files=size, change_all=True)),
    "folder": (
        5000,
        "in one folder",
        lambda size: Job(files=size, per_folder=size, change_all=True, roll_back_all=True),
    ),
}
_SLACK = 1.5
_LONG = {"decisions"}
_WIDE = {"files", "folder"}
# Each measure, and the parts in which its own job is ten times as large.
_ROWS: list[tuple[str, str, set[str]]] = [
    ("open", "Open the first plan", _WIDE),
    ("execute", "Make a workspace and run the script", _LONG | _WIDE),
    ("rows", "Growth of all databases, for each of its steps", set()),
    ("step", "One of its last commands", set()),
    ("decision", "One more, and ready for review again", set()),
    ("stored", "Content and trees stored for it", set()),
    ("folder", "One that makes a folder", set()),
    ("checkpoint", "Checkpoint, with nothing changed", set()),
    ("preview", "Correct step 3, dry run", _LONG),
    ("correct", "Correct step 3", _LONG),
    ("undo", "Undo step 4", _LONG),
    ("near", "Roll back one decision", set()),
    ("status", "`plan status`", set()),
    ("explain", "`plan explain`", set()),
    ("tree", "`plan tree --superseded`", _LONG),
    ("blame", "`plan blame`", _LONG),
    ("audit", "`plan audit`", _LONG),
    ("list", "`checkpoint list`", _LONG),
    ("report", "`plan report`", _LONG),
    ("fork", "Fork at the head", _LONG | _WIDE),
    ("far", "Roll back the whole script", _LONG),
    ("change_all", "A decision that changes every file", _WIDE),
    ("roll_back_all", "Roll that back", _WIDE),
    ("rules", "Three rules on the whole change", _LONG | _WIDE),
    ("names", "`plan diff --name-only`", _LONG | _WIDE),
    ("diff", "`plan diff`", _LONG | _WIDE),
    ("export", "`checkpoint export`", _LONG | _WIDE),
    ("verify", "`checkpoint verify`", _LONG | _WIDE),
    ("restart", "Restart, and one decision", _LONG | _WIDE),
    ("apply", "Apply", _LONG | _WIDE),
    ("prune", "Prune, with nothing expired", _LONG | _WIDE),
    ("prune_all", "Prune everything", _LONG | _WIDE),
    ("memory", "Peak memory of the daemon", _LONG | _WIDE),
    ("command_memory", "Peak memory of a command", _LONG | _WIDE),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", action="append", choices=PARTS, help="measure only this; can be repeated")
    parser.add_argument("--shrink", type=int, default=1, choices=range(1, 201), metavar="N", help="divide sizes by N")
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="takeback-bench-"))
    parts = [part for part in PARTS if part in (options.part or PARTS)]
    context = multiprocessing.get_context("spawn")
    cores = sorted(os.sched_getaffinity(0))
    free = context.SimpleQueue()
    for core in cores:
        free.put(core)
    try:
        with ProcessPoolExecutor(min(len(cores), len(parts)), context, _take_a_core, (free,)) as pool:
            running = {part: pool.submit(_measure, part, options.shrink, folder) for part in parts}
        text = f"{machine(folder)}.\n\n{table({part: each.result() for part, each in running.items()})}"
    finally:
        run("rm", "-rf", "--one-file-system", folder)
    print(text)
    if options.shrink == 1 and not options.part:
        report.write_section(TOP / "docs", "tenfold figures", text)


def _take_a_core(free: SimpleQueue[int]) -> None:
    """The parts run side by side. A daemon and its commands inherit the core, so they do not slow another's."""
    os.sched_setaffinity(0, [free.get()])


def _measure(part: str, shrink: int, folder: Path) -> dict[int, Results]:
    usual, _, job = PARTS[part]
    sizes = usual // shrink, usual // shrink * 10
    measured = {size: dict(lifecycle.measure(job(size), folder / f"{part}-{size}")) for size in sizes}
    (TOP / "build").mkdir(exist_ok=True)
    (TOP / f"build/bench-{part}.json").write_text(json.dumps(measured))  # Every sample.
    return measured


def table(measured: dict[str, dict[int, Results]]) -> str:
    lines = [["Work", *(f"{min(sizes):,} → {max(sizes):,} {PARTS[part][1]}" for part, sizes in measured.items())]]
    for key, work, growing in _ROWS:
        cells = (_cell(key, *sizes.values(), grows=part in growing) for part, sizes in measured.items())
        lines.append([work, *cells])
    return report.markdown(lines)


def _cell(key: str, usual: Results, tenfold: Results, *, grows: bool) -> str:
    if key not in usual:
        return ""
    first, second = ((max if key.endswith("memory") else median)(results[key]) for results in (usual, tenfold))
    job = 10 if grows else 1
    text = f"{_amount(key, first)} → {_amount(key, second)}, {second / first:.1f}x of {job}"
    return text if second / first <= job * _SLACK else f"**{text} (missed)**"


def _amount(key: str, value: float) -> str:
    if key.endswith("memory"):
        return f"{value / 1e6:,.0f} MB"
    if key in ("stored", "rows"):
        return f"{value / 1e3:.1f} kB"
    return f"{value * 1000:.0f} ms" if value < 1 else f"{value:.{int(value < 100)}f} s"


if __name__ == "__main__":
    main()
