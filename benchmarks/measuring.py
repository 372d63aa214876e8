"""Timers, and the gauges for disk and memory."""

from __future__ import annotations

import os
import platform
import random
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

TOP = Path(__file__).resolve().parent.parent
# Each measure's samples: seconds, percent or bytes.
Results = dict[str, list[float]]
# Each takes one sample.
Measures = dict[str, Callable[[], float]]
Files = list[str]


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def run(*command: str | Path, cwd: Path | None = None, env: dict[str, str] | None = None) -> str:
    done = subprocess.run(
        command,
        cwd=cwd,
        env=env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if done.returncode != 0:
        raise SystemExit(f"{command[0]} failed: {done.stderr.strip()}")
    return done.stdout


def machine(folder: Path) -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    processor = next(
        (line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.machine()
    )
    memory = round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / (1 << 30))
    file_system = run("findmnt", "--noheadings", "--output=FSTYPE", "--target", folder).strip()
    return (
        f"{len(os.sched_getaffinity(0))} cores ({processor}), {memory} GiB, {file_system}, "
        f"Linux {platform.release().partition('-')[0]}, Python {platform.python_version()}"
    )


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def picks(tree: Path) -> Iterator[Files]:
    """Three C files at a time, the same for every tool."""
    sources = sorted(str(path.relative_to(tree)) for path in tree.rglob("*.c") if not path.is_symlink())
    chance = random.Random(1)
    while True:
        yield chance.sample(sources, 3)


def edit(tree: Path, files: Files) -> None:
    for name in files:
        with (tree / name).open("a") as file:
            file.write(f"/* {time.time_ns()} */\n")


def disk_bytes(*paths: Path) -> int:
    """What they take on disk. An overlay is another file system, so its base counts once."""
    # A plain user may not read the kernel's own folder of an overlay, which holds next to nothing.
    options = ("--summarize", "--total", "--one-file-system", "--block-size=1", "--exclude=*/work/work")
    return int(run("du", *options, *paths).split()[-2])


def settle() -> None:
    """Earlier writes must not be flushed during the next measure."""
    os.sync()


@contextmanager
def peak_memory(pid: int, samples: list[float], *, every: float = 1, children: bool = True) -> Iterator[None]:
    """Adds the largest sum of the peak resident sizes of a process and its children."""
    done = threading.Event()
    peak = 0

    def high_water(process: str) -> int:
        with suppress(OSError, IndexError):  # It has just ended.
            return int(Path(f"/proc/{process}/status").read_text().split("VmHWM:")[1].split()[0]) << 10
        return 0

    def look() -> None:
        nonlocal peak
        processes = [str(pid)]
        if children:
            for listing in Path(f"/proc/{pid}/task").glob("*/children"):
                with suppress(OSError):
                    processes += listing.read_text().split()
        peak = max(peak, sum(map(high_water, processes)))

    def watch() -> None:
        while not done.wait(every):
            look()

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    look()
    samples.append(peak)
