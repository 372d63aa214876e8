"""Real disks that turn read-only or lose power, and real file attributes. All need root."""

import os
import shutil
import struct
import subprocess
from contextlib import contextmanager

import pytest

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="Only root can mount, and set a file's flags.")
ACCESS_ACL = "system.posix_acl_access"
DEFAULT_ACL = "system.posix_acl_default"


def run(*command):
    subprocess.run(command, check=True)


@contextmanager
def mounted_at(folder, *source):
    if not folder.exists():
        folder.mkdir()
    run("mount", *source, folder)
    try:
        yield folder
    finally:
        run("umount", "--lazy", folder)


class Disk:
    """An ext4 file system in a file."""

    def __init__(self, folder):
        self.top = folder / "disk"
        self._image = folder / "disk.img"
        with self._image.open("wb") as image:
            image.truncate(32 << 20)
        run("mkfs.ext4", "-q", self._image)

    def mounted(self):
        return mounted_at(self.top, "-o", "loop,commit=600", self._image)

    def remount(self, how):
        run("mount", "-o", f"remount,{how}", self.top)

    def after_a_power_cut(self):
        """Mounts a copy of what has reached the image."""
        copy = shutil.copy(self._image, self._image.with_name("cut.img"))
        return mounted_at(self.top.with_name("cut"), "-o", "loop", copy)


def acl(owner, named, group, mask, others):
    """An ACL that gives user 4321 the rights `named`."""
    anyone = 0xFFFFFFFF
    rules = [(1, owner, anyone), (2, named, 4321), (4, group, anyone), (16, mask, anyone), (32, others, anyone)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *rule) for rule in rules)


def access_of(path):
    """All that decides who may use a path, and its other attributes."""
    status = os.lstat(path)
    return oct(status.st_mode), status.st_gid, {key: os.getxattr(path, key) for key in os.listxattr(path)}
