"""Measures everyday work in a live plan beside the same work outside, for docs/internals/performance.md."""

from __future__ import annotations

import argparse
import os
import select
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from benchmarks import report
from benchmarks.measuring import machine, peak_memory, run, say, settle, timed
from benchmarks.product import COMMAND, RULE, Services, decide, services
from takeback_client import Plan

_STREAMED_BYTES = 100_000_000
_PRINT = f"yes 'A line of a build log, of about the usual length.' | head -c {_STREAMED_BYTES}"
_KEYSTROKES = 200
_DECISIONS = 100
_PROCESSES = 60
_SERVER = "exec python3 -m http.server --bind 127.0.0.1"
Row = list[str]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project", type=Path, help="a real project's checkout, which is copied")
    parser.add_argument("build", help="the shell command that cleans, builds and tests it")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="takeback-bench-") as name, services(Path(name, "home")) as takeback:
        tree = Path(name, "project")
        shutil.copytree(options.project, tree, symlinks=True)
        project = takeback.project(tree, "auto")
        rows = [["Work", "In a live plan", "Against", "Target"]]
        with _live_plan(takeback, project) as plan:
            rows.append(_build(takeback, plan, tree, options.build, options.rounds))
        with _live_plan(takeback, project) as plan:
            rows.append(_keystroke(takeback, plan))
            rows += _stream(takeback, plan, options.rounds)
        rows.append(_decision_beside_a_server(takeback, project))
        rows.append(_short_command(takeback, tree))
        user = "root" if os.geteuid() == 0 else "a plain user"
        print(f"{machine(tree)}, as {user}.\n\n{report.markdown(rows)}")


@contextmanager
def _live_plan(takeback: Services, project: str) -> Iterator[Plan]:
    plan = takeback.client.open_plan(project, invariants=[RULE], live=True)
    assert plan.state == "waiting", plan.latest.error
    try:
        yield plan
    finally:
        plan.cancel()


def _step(takeback: Services, plan: Plan, *arguments: str) -> list[str]:
    return ["env", f"TAKEBACK_HOME={takeback.home}", str(COMMAND), "plan", "step", plan.plan_id, *arguments]


def _build(takeback: Services, plan: Plan, tree: Path, command: str, rounds: int) -> Row:
    inside = []
    outside = []
    for _ in range(rounds):
        settle()
        outside.append(timed(lambda: run("sh", "-c", command, cwd=tree)))
        settle()
        inside.append(timed(lambda: run(*_step(takeback, plan, "--", "sh", "-c", command))))
        say(f"Build: {inside[-1]:.1f} s inside, {outside[-1]:.1f} s outside")
    ratio = median(inside) / median(outside)
    result = report.judged(f"{median(inside):.1f} s, {ratio:.2f}x", ratio <= 1.1)
    return ["A clean build and the tests", result, f"{median(outside):.1f} s outside", "at most 1.1x"]


def _keystroke(takeback: Services, plan: Plan) -> Row:
    echo = ["sh", "-c", f"stty raw -echo; printf ready; exec dd bs=1 count={_KEYSTROKES} status=none"]
    inside = _echo_times(_step(takeback, plan, "--tty", "--", *echo))
    outside = _echo_times(echo)
    result = report.judged(report.duration(inside), median(inside) <= 0.01)
    return ["A keystroke's echo", result, f"{report.duration(outside)} outside", "10 ms"]


def _echo_times(command: list[str]) -> list[float]:
    window, terminal = os.openpty()

    def read_until(end: bytes) -> None:
        shown = b""
        while not shown.endswith(end):
            assert select.select([window], [], [], 30)[0], shown
            shown += os.read(window, 1)

    def press_a_key() -> None:
        os.write(window, b"x")
        read_until(b"x")

    times = []
    with subprocess.Popen(command, stdin=terminal, stdout=terminal, stderr=subprocess.DEVNULL):
        read_until(b"ready")
        for _ in range(_KEYSTROKES):
            time.sleep(0.02)
            times.append(timed(press_a_key))
    os.close(window)
    os.close(terminal)
    return times


def _stream(takeback: Services, plan: Plan, rounds: int) -> list[Row]:
    command = _step(takeback, plan, "--", "sh", "-c", _PRINT)
    inside = median(_STREAMED_BYTES / timed(lambda: _read_all(command, 0)) / 1e6 for _ in range(rounds))
    outside = median(_STREAMED_BYTES / timed(lambda: _read_all(["sh", "-c", _PRINT], 0)) / 1e6 for _ in range(rounds))
    growth = []
    for stall_seconds in (3, None):
        Path(f"/proc/{takeback.pid}/clear_refs").write_text("5")  # Resets the peak to the present size.
        peaks: list[float] = []
        with peak_memory(takeback.pid, peaks, children=False):
            pass
        with peak_memory(takeback.pid, peaks, children=False):
            _read_all(command, stall_seconds)
            plan.wait()
        growth.append(f"{(peaks[1] - peaks[0]) / 1e6:.0f} MB")
    return [
        [
            "100 MB of output",
            report.judged(f"{inside:.0f} MB/s", inside >= 50),
            f"{outside:.0f} MB/s outside",
            "50 MB/s",
        ],
        [
            "The daemon's growth meanwhile, with a reader that stalls, and one that goes",
            ", ".join(growth),
            "",
            "bounded",
        ],
    ]


def _read_all(command: list[str], stall_seconds: float | None) -> None:
    """With None, the reader goes away after the first bytes."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout
        total = len(os.read(process.stdout.fileno(), 1 << 20))
        if stall_seconds is None:
            process.kill()
            return
        time.sleep(stall_seconds)
        while data := os.read(process.stdout.fileno(), 1 << 20):
            total += len(data)
    assert total >= _STREAMED_BYTES, total


def _decision_beside_a_server(takeback: Services, project: str) -> Row:
    beside = []
    alone = []
    with _live_plan(takeback, project) as serving, _live_plan(takeback, project) as quiet:
        assert serving.shell(_SERVER, background=True).decision.run.left_running
        time.sleep(1)
        for _ in range(_DECISIONS):
            beside.append(timed(lambda: decide(serving, ["a.c", "b.c", "c.c"])))
            time.sleep(0.01)  # What follows one plan's answer must not count against the other.
            alone.append(timed(lambda: decide(quiet, ["a.c", "b.c", "c.c"])))
            time.sleep(0.01)
    ratio = median(beside) / median(alone)
    result = report.judged(f"{report.duration(beside)}, {ratio:.2f}x", ratio <= 1.5)
    return ["A decision beside an idle server", result, f"{report.duration(alone)} without", "at most 1.5x"]


def _short_command(takeback: Services, tree: Path) -> Row:
    home = takeback.home.with_name("user")
    home.mkdir()
    terminal = {"TAKEBACK_HOME": str(takeback.home), "HOME": str(home), "PATH": os.defpath}

    def whole_process(*command: str | Path) -> float:
        return timed(lambda: run(*command, env=terminal, cwd=tree))

    whole_process(COMMAND, "do", "--", "true")  # It starts the plan.
    ours = []
    floor = []
    for _ in range(_PROCESSES):
        settle()
        ours.append(whole_process(COMMAND, "do", "--", "true"))
        settle()
        floor.append(whole_process(sys.executable, "-c", "import grpc"))
    whole_process(COMMAND, "discard")
    ratio = median(ours) / median(floor)
    result = report.judged(f"{report.duration(ours)}, {ratio:.2f}x", ratio <= 2)
    return ["`takeback do -- true`", result, f"{report.duration(floor)} for `import grpc`", "at most 2x"]


if __name__ == "__main__":
    main()
