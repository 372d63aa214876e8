"""Measures how soon `takeback mcp` answers, beside an earlier commit, for docs/internals/performance.md."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import tomllib
from collections import defaultdict
from pathlib import Path
from statistics import median

from benchmarks import report
from benchmarks.measuring import TOP, machine, run, say

# The last commit whose server was built on the MCP SDK.
_BASELINE = "27aa3cf2"
_COMMAND = Path(sys.executable).with_name("takeback")
_INITIALIZE = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}
_DAEMON_STATES = ("running", "not running")
_METHODS = ("initialize", "tools/list")
_TARGET = 0.5


class Installation:
    """One version of the source, with a home and a plan of its own."""

    def __init__(self, source: Path, folder: Path) -> None:
        packages = tomllib.loads((source / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"]["wheel"]
        paths = [str((source / package).parent) for package in packages["packages"]]
        run(sys.executable, "-m", "compileall", "-q", *paths)
        self._environment = {name: value for name, value in os.environ.items() if not name.startswith("TAKEBACK_")}
        self._environment |= {"PYTHONPATH": os.pathsep.join(paths), "TAKEBACK_HOME": str(folder / "home")}
        (folder / "app").mkdir(parents=True)
        self.takeback("resource", "add", "app", folder / "app")
        self.takeback("project", "create", "app", "--resource", "app")
        self._plan_id = json.loads(self.takeback("plan", "open", "app", "--format", "json"))["plan_id"]

    def takeback(self, *arguments: str | Path) -> str:
        return run(_COMMAND, *arguments, env=self._environment)

    def time_answers(self) -> dict[str, float]:
        """From the start of the process to each answer. As an agent does, it waits for one before it asks again."""
        seconds = {}
        command = [str(_COMMAND), "mcp", self._plan_id]
        started = time.perf_counter()
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=self._environment) as server:
            assert server.stdin
            assert server.stdout
            for message in (
                {"id": 1, "method": "initialize", "params": _INITIALIZE},
                {"method": "notifications/initialized"},
                {"id": 2, "method": "tools/list"},
            ):
                server.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
                server.stdin.flush()
                if "id" in message:
                    answer = json.loads(server.stdout.readline())
                    assert "result" in answer, answer
                    seconds[str(message["method"])] = time.perf_counter() - started
        return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--against", default=_BASELINE, metavar="COMMIT")
    options = parser.parse_args()
    samples: dict[tuple[str, str, str], list[float]] = defaultdict(list)
    with tempfile.TemporaryDirectory(prefix="takeback-bench-") as name:
        folder = Path(name)
        (folder / "source").mkdir()
        run("git", "archive", "--output", folder / "source.tar", options.against, cwd=TOP)
        run("tar", "-xf", folder / "source.tar", "-C", folder / "source")
        # A daemon ends by itself once its home is deleted.
        versions = {"before": Installation(folder / "source", folder / "a"), "now": Installation(TOP, folder / "b")}
        for number in range(options.rounds):
            say(f"Round {number + 1}")
            for state in _DAEMON_STATES:
                for version, installation in versions.items():
                    if state == "not running":
                        installation.takeback("daemon", "stop")
                    for method, seconds in installation.time_answers().items():
                        samples[state, method, version].append(seconds)
        heading = f"{machine(folder)}. Median of {options.rounds}."
    rows = [["The daemon is", "Answer to", f"At `{options.against}`", "Now", f"Share (at most {_TARGET:.0%})"]]
    for state in _DAEMON_STATES:
        for method in _METHODS:
            before = median(samples[state, method, "before"])
            now = median(samples[state, method, "now"])
            verdict = f"{now / before:.0%}" if now / before <= _TARGET else f"**{now / before:.0%} (missed)**"
            rows.append([state, f"`{method}`", f"{before:.2f} s", f"{now:.2f} s", verdict])
    text = f"{heading}\n\n{report.markdown(rows)}"
    print(text)
    if options.against == _BASELINE:
        report.write_section(TOP / "docs", "mcp figures", text)


if __name__ == "__main__":
    main()
