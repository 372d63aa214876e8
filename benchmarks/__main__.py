"""Measures Takeback beside its peers, for each user, and writes the figures into docs/internals/performance.md."""

from __future__ import annotations

import argparse
import json
import os
import pwd
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import figures, peers, trees
from benchmarks.measuring import TOP, Results, machine, run, say


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=30, help="samples for each short measure")
    parser.add_argument("--cache", type=Path, default=TOP / "build", help="where the Linux source is kept")
    options = parser.parse_args()
    source = trees.pristine_source(options.cache)
    folder = Path(tempfile.mkdtemp(prefix="takeback-bench-"))
    try:
        large = trees.copy_large(source, folder / "large")
        trees.copy_small(source, folder / "small")
        tools = ", ".join(f"{tool} {version}" for tool, version in peers.versions().items())
        heading = f"{machine(folder)}; {tools}. The tree has {trees.count_files(large):,} files."
        command = [sys.executable, "-m", "benchmarks.side_by_side", str(folder), str(options.rounds)]
        as_root = {}
        if os.geteuid() == 0:
            say("As root")
            as_root["As root"] = _measure(command)
            nobody = pwd.getpwnam("nobody")
            run("chown", "--recursive", "--no-dereference", f"{nobody.pw_uid}:{nobody.pw_uid}", folder)
        say("As a plain user")
        found = {"As a plain user": _measure([str(TOP / "scripts/as-plain-user"), *command, "--all"]), **as_root}
    finally:
        run("rm", "-rf", "--one-file-system", folder)
    (options.cache / "bench.json").write_text(json.dumps(found))  # Every sample.
    print(figures.publish(heading, found, TOP / "docs"))


def _measure(command: list[str]) -> dict[str, Results]:
    found: dict[str, Results] = json.loads(subprocess.check_output(command, cwd=TOP))
    return found


if __name__ == "__main__":
    main()
