"""Measures what Takeback adds to a wrapped program's tool call, beside a whole shell decision on the large tree."""

from __future__ import annotations

import argparse
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks import peers, report, trees
from benchmarks.measuring import TOP, Files, machine, picks, run, settle, timed
from benchmarks.product import RULE, Services, appending_to, decide, services
from takeback.type.v1.program_pb2 import Wrapping
from takeback_client.programs import Program

_TARGET = 1.5
_WARM_UP_CALLS = 3
# What follows one plan's answer must not count against the other.
_GAP_SECONDS = 0.02


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=60)
    parser.add_argument("--cache", type=Path, default=TOP / "build", help="where the Linux source is kept")
    parser.add_argument("--small", action="store_true", help="use 1,000 of its files")
    options = parser.parse_args()
    source = trees.pristine_source(options.cache)
    with tempfile.TemporaryDirectory(prefix="takeback-bench-") as name:
        tree = (trees.copy_small if options.small else trees.copy_large)(source, Path(name, "tree"))
        files = trees.count_files(tree)
        peers.git(tree, "init", "-q")
        peers.commit(tree)
        with services(Path(name, "home")) as takeback:
            added, whole = _measure(takeback, takeback.project(tree, "auto"), picks(tree), options.rounds)
        ratio = median(added) / median(whole)
        rows = [
            ["Added to a call", "A whole `plan.shell` decision", f"Ratio (at most {_TARGET}x)"],
            [report.duration(added), report.duration(whole), report.judged(f"{ratio:.2f}x", ratio <= _TARGET)],
        ]
        user = "root" if os.geteuid() == 0 else "a plain user"
        print(f"{machine(tree)}, as {user}, on {files:,} files.\n\n{report.markdown(rows)}")
        run("rm", "-rf", tree)


def _measure(takeback: Services, project: str, files: Iterator[Files], rounds: int) -> tuple[list[float], list[float]]:
    plain = takeback.open(project)
    live = takeback.client.open_plan(project, invariants=[RULE], live=True)
    script = Path(__file__).with_name("stand_in_agent.py").read_text()
    wrapping = Wrapping(name="stand-in", has_hooks=True, conversation_folders=["conversation"])
    agent = live.start_program(Program(["python3", "-c", script], wrapping), stdin=True)
    printed = agent.output()
    added = []
    whole = []
    settle()
    for _ in range(_WARM_UP_CALLS + rounds):
        agent.write(f"{appending_to(next(files))}\n".encode())
        line = b""
        while not line.endswith(b"\n"):
            line += next(printed)
        added.append(float(line))
        time.sleep(_GAP_SECONDS)
        whole.append(timed(lambda: decide(plain, next(files))))
        time.sleep(_GAP_SECONDS)
    agent.end_input()
    counts = [each.run.changed_path_count for each in agent.wait().decisions.values()]
    assert counts == [3] * len(added), counts
    plain.cancel()
    live.cancel()
    return added[_WARM_UP_CALLS:], whole[_WARM_UP_CALLS:]


if __name__ == "__main__":
    main()
