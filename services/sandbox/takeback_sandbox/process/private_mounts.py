"""Mounts that only one command sees."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from takeback_sandbox.entries import Owner
from takeback_sandbox.files.mount import Mount
from takeback_sandbox.host import linux

_Returned = TypeVar("_Returned")


def with_private_mounts(mounts: Sequence[Mount], user: Owner, work: Callable[[], _Returned]) -> _Returned:
    """A mount of a real folder must never outlive a crash: deleting the data folder would then reach into it."""

    def mount_and_work() -> _Returned:
        for mount in mounts:
            if mount.needs_idmap and user is not None:
                linux.idmap_mount(mount.folder, *user)
        return work()

    return linux.with_private_mounts(mount_and_work)
