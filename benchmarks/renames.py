"""Measures what finding renames adds to an Apply of 50,000 changes, for docs/internals/performance.md."""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks import report, trees
from benchmarks.measuring import TOP, machine, run, say, settle, timed
from benchmarks.product import services

_CHANGES = 50_000
_PER_FOLDER = 20
_TARGET = 1.5
_EDIT_ALL = """find . -name '*.c' -exec sh -c 'for f; do echo changed >> "$f"; done' sh {} +"""
_MOVE_AND_EDIT_ALL = f"mv src moved && {_EDIT_ALL}"


class Work(NamedTuple):
    """What a plan does, and by name what a person may do meanwhile. `$last` is the last file in the tree."""

    files: int
    step: str
    meanwhile: dict[str, str]


_WORK = {
    "edits 50,000 files": Work(
        _CHANGES,
        _EDIT_ALL,
        {
            "renames and edits the last": 'sed -i "1i edited" "$last" && mv "$last" renamed.c',
            "renames their top folder": "mv src moved",
        },
    ),
    "moves and edits 25,000 files": Work(
        _CHANGES // 2, _MOVE_AND_EDIT_ALL, {"edits the last": 'sed -i "1i edited" "$last"'}
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--shrink", type=int, default=1, metavar="N", help="divide sizes by N")
    options = parser.parse_args()
    rows = [["The plan", "Meanwhile a person", "Apply", f"Against doing nothing (at most {_TARGET}x)"]]
    with tempfile.TemporaryDirectory(prefix="takeback-bench-") as name:
        folder = Path(name)
        for title, work in _WORK.items():
            edits = {"does nothing": "true", **work.meanwhile}
            samples: dict[str, list[float]] = {person: [] for person in edits}
            for _ in range(options.rounds):
                for person, command in edits.items():
                    samples[person].append(_time_apply(folder, work.files // options.shrink, work.step, command))
                    say(f"{title}, {person}: {samples[person][-1]:.1f} s")
            for person, seconds in samples.items():
                ratio = median(seconds) / median(samples["does nothing"])
                verdict = f"{ratio:.2f}x" if ratio <= _TARGET else f"**{ratio:.2f}x (missed)**"
                rows.append([title, person, f"{median(seconds):.1f} s", verdict])
        text = f"{machine(folder)}. Median of {options.rounds}.\n\n{report.markdown(rows)}"
    print(text)
    if options.shrink == 1:
        report.write_section(TOP / "docs", "rename figures", text)


def _time_apply(folder: Path, files: int, step: str, meanwhile: str) -> float:
    tree = folder / "tree"
    trees.generate(tree / "src", files, _PER_FOLDER)
    last = max(tree.rglob("*.c"), key=str)
    try:
        with services(folder / "home") as takeback:
            plan = takeback.open(takeback.project(tree, "auto"))
            assert plan.shell(step).ok
            reviewed = plan.diff().checkpoint_id
            run("sh", "-c", f"last=$1; {meanwhile}", "sh", last, cwd=tree)
            settle()
            seconds = timed(lambda: plan.apply(reviewed))
            assert plan.state == "applied", plan.latest.error
            return seconds
    finally:
        run("rm", "-rf", "--one-file-system", tree)


if __name__ == "__main__":
    main()
