"""Measures a plan's life at the usual size and at ten times that, for docs/internals/performance.md."""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing.queues import SimpleQueue
from pathlib import Path
from statistics import median
from typing import NamedTuple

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
_KEEPING_TARGET = 5
# A page each in the tree, the base, the sandbox and an Apply's staging folder, and its share of the databases.
_BYTES_PER_FILE = 20_000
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


class _Task(NamedTuple):
    part: str
    size: int
    measure: Callable[[Job, Path], Results]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", action="append", choices=PARTS, help="measure only this; can be repeated")
    parser.add_argument("--shrink", type=int, default=1, choices=range(1, 201), metavar="N", help="divide sizes by N")
    parser.add_argument("--tmpfs", type=Path, default="/dev/shm", metavar="FOLDER", help="where the part `files` works")
    options = parser.parse_args()
    sizes = {part: usual // options.shrink for part, (usual, _, _) in PARTS.items() if part in (options.part or PARTS)}
    if "files" in sizes and shutil.disk_usage(options.tmpfs).free < sizes["files"] * 10 * _BYTES_PER_FILE:
        parser.error(f"{options.tmpfs} has too little room for the part `files`. Give another with --tmpfs")
    with _temporary_folder(None) as on_disk, _temporary_folder(options.tmpfs) as in_memory:
        folders = {part: in_memory if part == "files" else on_disk for part in sizes}
        results = _run_side_by_side(_tasks(sizes), folders)
        text = f"{machine(on_disk)}.\n\n{table(sizes, results)}"
    (TOP / "build").mkdir(exist_ok=True)
    samples = {f"{task.part} {task.size} {task.measure.__name__}": each for task, each in results.items()}
    (TOP / "build/bench-scale.json").write_text(json.dumps(samples))
    print(text)
    if options.shrink == 1 and not options.part:
        report.write_section(TOP / "docs", "tenfold figures", text)


@contextmanager
def _temporary_folder(inside: Path | None) -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix="takeback-bench-", dir=inside))
    try:
        yield folder
    finally:
        run("rm", "-rf", "--one-file-system", folder)


def _tasks(sizes: dict[str, int]) -> list[_Task]:
    """The most files take longest, so they start first. The others take turns on the disk."""
    tasks = [_Task(part, size * times, lifecycle.measure) for part, size in sizes.items() for times in (1, 10)]
    if "decisions" in sizes:
        tasks.insert(0, _Task("decisions", sizes["decisions"], lifecycle.measure_keeping))
    on_disk = [task for task in tasks if task.part != "files"]
    in_memory = [task for task in tasks if task.part == "files"]
    return [*in_memory[1:], *on_disk, *in_memory[:1]]


def _run_side_by_side(tasks: list[_Task], folders: dict[str, Path]) -> dict[_Task, Results]:
    context = multiprocessing.get_context("spawn")
    cores = sorted(os.sched_getaffinity(0))[:2]
    free = context.SimpleQueue()
    for core in cores:
        free.put(core)
    with ProcessPoolExecutor(len(cores), context, _take_a_core, (free,)) as pool:
        running = {task: pool.submit(_measure, task, folders[task.part]) for task in tasks}
    return {task: each.result() for task, each in running.items()}


def _take_a_core(free: SimpleQueue[int]) -> None:
    """A daemon and its commands inherit the core, so they do not slow another's."""
    os.sched_setaffinity(0, [free.get()])


def _measure(task: _Task, folder: Path) -> Results:
    _, _, job = PARTS[task.part]
    return task.measure(job(task.size), Path(tempfile.mkdtemp(prefix=f"{task.part}-{task.size}-", dir=folder)))


def table(sizes: dict[str, int], results: dict[_Task, Results]) -> str:
    lines = [["Work", *(f"{size:,} → {size * 10:,} {PARTS[part][1]}" for part, size in sizes.items())]]
    for key, work, growing in _ROWS:
        line = [work]
        for part, size in sizes.items():
            usual, tenfold = (results[_Task(part, size * times, lifecycle.measure)] for times in (1, 10))
            line.append(_cell(key, usual, tenfold, grows=part in growing))
        lines.append(line)
    if "decisions" in sizes:
        size = sizes["decisions"]
        cell = _keeping_cell(results[_Task("decisions", size, lifecycle.measure_keeping)])
        work = f"Correct step 3 of {size:,}, against running them (at least {_KEEPING_TARGET}x faster)"
        lines.append([work, *(cell if part == "decisions" else "" for part in sizes)])
    return report.markdown(lines)


def _keeping_cell(results: Results) -> str:
    ran = median(results["execute"])
    corrected = median(results["correct"])
    text = f"{_amount('correct', corrected)} against {_amount('execute', ran)}, {ran / corrected:.1f}x faster"
    return text if ran / corrected >= _KEEPING_TARGET else f"**{text} (missed)**"


def _cell(key: str, usual: Results, tenfold: Results, *, grows: bool) -> str:
    if not usual.get(key):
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
