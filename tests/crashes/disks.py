"""Small file systems that can be filled, really, and freed again."""

import errno
import itertools
import os
import shutil
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager

_MOST_BYTES = 1 << 30
_MOST_INODES = 100_000


@contextmanager
def mounted(folder, megabytes):
    """A tmpfs, which only root can mount."""
    folder.mkdir(parents=True)
    options = f"size={megabytes}m,nr_inodes={max(megabytes * 40, 640)},mode=755"
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "small", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def is_small(folder):
    status = os.statvfs(folder)
    return status.f_blocks * status.f_frsize <= _MOST_BYTES and 0 < status.f_files <= _MOST_INODES


class Disks:
    """Knows when a disk was full. One is at a time."""

    frees_itself = True

    def __init__(self):
        self._room = threading.Lock()
        self._full_until = 0.0

    def room(self):
        """Keeps the disks from being filled, for a test's own work on them."""
        return self._room

    def wait_for_room(self):
        with self._room:
            pass

    def was_full_since(self, moment):
        return self._full_until >= moment

    @contextmanager
    def full(self, disk, spare=0, *, of_inodes=False):
        """Leaves so many blocks free, or so many inodes."""
        assert is_small(disk), f"{disk} is too large to be filled"
        with self._room:
            self._full_until = float("inf")
            (filler := disk / "filler").mkdir()
            try:
                (_use_inodes if of_inodes else _use_blocks)(filler, spare)
                yield
            finally:
                shutil.rmtree(filler)
                self._full_until = time.monotonic()


class FreedOnDemand(Disks):
    """A disk stays full until the test needs room: after an error, or to look. So a call that just waits is found."""

    frees_itself = False

    def __init__(self):
        super().__init__()
        self._filled = ExitStack()
        self._changing = threading.Lock()

    def fill(self, disk, **how):
        with self._changing:
            self._filled.enter_context(self.full(disk, **how))

    def wait_for_room(self):
        with self._changing:
            self._filled.close()

    def room(self):
        self.wait_for_room()
        return super().room()


def _use_blocks(filler, spare):
    with (filler / "blocks").open("wb") as file:
        while (missing := (status := os.statvfs(filler)).f_bavail - spare) > 0:
            with _until_full():  # Others write too, so the last blocks are taken by halves.
                os.posix_fallocate(file.fileno(), os.fstat(file.fileno()).st_size, -(-missing // 2) * status.f_frsize)


def _use_inodes(filler, spare):
    with _until_full():
        for number in itertools.takewhile(lambda _: os.statvfs(filler).f_favail > spare, itertools.count()):
            os.mknod(f"{filler}/{number}")


@contextmanager
def _until_full():
    try:
        yield
    except OSError as failure:
        if failure.errno != errno.ENOSPC:
            raise
