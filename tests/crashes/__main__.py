"""`make soak`: kills the daemon hundreds of times under load, and exits with 1 if it ever differs from the model."""

import argparse
import os
import secrets
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from tests.crashes.disks import Disks, is_small, mounted
from tests.crashes.points import named_points
from tests.crashes.resources import KINDS
from tests.crashes.soak import Hunted, Soak
from tests.support.postgres import Postgres

_MEGABYTES = 256


def options():
    parser = argparse.ArgumentParser(prog="python -m tests.crashes", description=__doc__)
    parser.add_argument("--kills", type=int, default=500)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    parser.add_argument("--seconds", type=int, default=3600, help="fail if the kills take longer")
    parser.add_argument(
        "--disks",
        type=Path,
        nargs=2,
        metavar=("HOME", "RESOURCES"),
        help="two small file systems to fill, for a user who cannot mount them",
    )
    given = parser.parse_args()
    if not given.disks and os.geteuid():
        parser.error(
            "only root can mount the disks that are filled. Give --disks, as docs/internals/crash-testing.md shows"
        )
    if not all(disk.is_mount() and is_small(disk) for disk in given.disks or ()):
        parser.error("each disk must be a file system of its own, with at most 1 GiB and 100,000 inodes")
    return given


def figures(soak, seconds):
    kills = soak.victim.kills
    outcomes = sum((checker.caller.outcomes for checker in soak.checkers), Counter())
    return {
        "seconds": round(seconds),
        "kills": len(kills),
        "  at a named point": sum(map(bool, kills)),
        "  at a random moment": kills.count(None),
        "  of all, early in a start or recovery": len(soak.victim.early & set(range(len(kills)))),
        "points killed at": f"{len(set(kills) - {None})} of {len(named_points())}",
        "plans": sum(len(checker.seen.plans) for checker in soak.checkers),
        **dict(sorted((outcomes + soak.counts).items())),
        "mismatches": len(soak.failures),
    }


def main():
    given = options()
    started = time.monotonic()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the disks are unmounted.
    evidence = Path(tempfile.mkdtemp(prefix="takeback-soak-"))
    print(f"Seed {given.seed}, {given.kills} kills", flush=True)
    with ExitStack() as stack:
        disks = given.disks or [stack.enter_context(mounted(evidence / name, _MEGABYTES)) for name in ("a", "b")]
        home, resources = (Path(stack.enter_context(tempfile.TemporaryDirectory(dir=disk))) for disk in disks)
        postgres = Postgres()
        state = Disks()
        stack.callback(postgres.destroy)
        with Hunted(home / "home", evidence, state, given.seed) as victim:
            soak = Soak(victim, state, given.seed)
            soak.run(home, resources, postgres, KINDS, given.kills, given.seconds)
        if soak.failures:
            os.spawnlp(os.P_WAIT, "cp", "cp", "--archive", home / "home", resources, evidence)
    for name, value in figures(soak, time.monotonic() - started).items():
        print(f"{name:<48}{value:>10}")
    if not soak.failures:
        shutil.rmtree(evidence)
        return 0
    for checker in soak.checkers:
        (evidence / f"{checker.name}.txt").write_text("\n".join([*checker.caller.journal, *checker.seen.plans, ""]))
    print(*soak.failures, f"The data, the daemon's log and each project's requests are in {evidence}.", sep="\n")
    return 1


if __name__ == "__main__":
    sys.exit(main())
