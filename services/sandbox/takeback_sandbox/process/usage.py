"""Measures what a running command uses, where the kernel has no limit that fits."""

from __future__ import annotations

import shutil
from contextlib import suppress
from pathlib import Path


def bytes_in_use(file_system: str) -> int:
    with suppress(OSError):  # The command has just ended.
        return shutil.disk_usage(file_system).used
    return 0


def memory_in_use(init_pid: int) -> int:
    """What a command's processes hold together. The kernel's own limit counts each process apart."""
    total = 0
    with suppress(OSError):  # The command has just ended.
        for process in Path(f"/proc/{init_pid}/root/proc").glob("[0-9]*"):
            with suppress(OSError):
                lines = (process / "smaps_rollup").read_bytes().splitlines()
                total += sum(int(line.split()[1]) for line in lines if line.startswith((b"Pss_Anon", b"Pss_Shmem")))
    return total << 10
