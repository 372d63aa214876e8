"""The memory limit of the container or unit that the service runs in."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

OWN_CGROUPS = Path("/proc/self/cgroup")
HIERARCHIES = Path("/sys/fs/cgroup")
# Version 1 writes "no limit" as a number near 2^63.
_UNLIMITED = 1 << 60


class _Version(NamedTuple):
    controller: str
    limit_file: str
    counters: tuple[str, ...]
    """Those of `memory.stat` that the kernel cannot drop as it does the page cache."""


_VERSIONS = (
    _Version("", "memory.max", ("anon", "shmem")),
    _Version("memory", "memory.limit_in_bytes", ("total_rss", "total_shmem")),
)


class MemoryLimit(NamedTuple):
    size: int
    cgroup: Path
    counters: tuple[str, ...]

    def used(self) -> int:
        counts = dict(line.split() for line in (self.cgroup / "memory.stat").read_text().splitlines())
        return sum(int(counts.get(counter, 0)) for counter in self.counters)


def find_memory_limit() -> MemoryLimit | None:
    """The lowest of those on this process's cgroup and on the ones above it."""
    limits = []
    with suppress(FileNotFoundError):  # The kernel has no cgroups.
        for line in OWN_CGROUPS.read_text(errors="surrogateescape").splitlines():
            _, controllers, path = line.split(":", 2)
            for version in _VERSIONS:
                if version.controller in controllers.split(","):
                    limits += _limits_along(Path(path.lstrip("/")), version)
    return min(limits, default=None)


def _limits_along(own: Path, version: _Version) -> list[MemoryLimit]:
    limits = []
    for relative in (own, *own.parents):
        cgroup = HIERARCHIES / version.controller / relative
        # A container may be shown only its own cgroup, at the top.
        with suppress(FileNotFoundError, PermissionError):
            size = (cgroup / version.limit_file).read_text().strip()
            if size.isdecimal() and int(size) < _UNLIMITED:
                limits.append(MemoryLimit(int(size), cgroup, version.counters))
    return limits
