"""The errors that several parts of the sandbox service raise."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

from takeback_shared.contracts.limits import MAX_FILE_BYTES, PATH_LIMIT
from takeback_shared.errors import (
    AbortedError,
    FailedPreconditionError,
    NotFoundError,
    ResourceExhaustedError,
    TakebackError,
)
from takeback_shared.paths import path_in_message
from takeback_shared.reasons import Reason

# Two resources of one plan may not overlap.
OTHER_MOUNT_REMEDY = "Take that change out of the plan, and make it in another plan whose resource is that mount."

_SHOWN_BYTES = 300
_BEYOND_LIMITS: dict[int | None, str] = {
    errno.ENAMETOOLONG: f"{PATH_LIMIT}. Shorten or remove it",
    errno.EFBIG: f"A file may have {MAX_FILE_BYTES >> 30} GiB. Split or remove it",
}
_WRITE_REMEDIES: dict[int | None, str] = {
    errno.EACCES: "Check its permissions, then try again.",
    errno.EPERM: "It or its folder may be immutable or append-only (`lsattr`), or another's. Fix that, then try again.",
    errno.EROFS: "Mount the disk for writing, then try again.",
    errno.EBUSY: "It is a mount point, which cannot be replaced or removed. Unmount it, then try again.",
    errno.EXDEV: f"It is on another mount or subvolume than the top folder. {OTHER_MOUNT_REMEDY}",
}


def workspace_changed() -> AbortedError:
    return AbortedError(Reason.WORKSPACE_CHANGED, "The workspace changed while it was being read. Try again.")


def workspace_lost() -> NotFoundError:
    return NotFoundError(
        Reason.WORKSPACE_LOST,
        "The workspace is not on this replica. Open it with `rebuild`, and restore its last checkpoint.",
    )


def stale_epoch() -> AbortedError:
    return AbortedError(Reason.STALE_EPOCH, "Another worker has taken over this workspace. Leave the work to it.")


def unreachable(what: str, cause: str, remedy: str = "Check the location, then try again.") -> FailedPreconditionError:
    return FailedPreconditionError(Reason.RESOURCE_UNREACHABLE, f"Cannot use {what}: {cause}. {remedy}")


@contextmanager
def reading(path: bytes) -> Iterator[None]:
    try:
        yield
    except OSError as failure:
        raise path_failed("read", path, failure) from None


@contextmanager
def writing(path: bytes) -> Iterator[None]:
    try:
        yield
    except OSError as failure:
        raise path_failed("write", path, failure) from None


def path_failed(verb: str, path: bytes, failure: OSError) -> TakebackError:
    """`verb` is "read" or "write"."""
    shown = path
    if len(path) > _SHOWN_BYTES:
        shown = path[: _SHOWN_BYTES // 2] + b"..." + path[-_SHOWN_BYTES // 2 :]
    what = f"Cannot {verb} {path_in_message(shown) or 'the top folder'}: {os.strerror(failure.errno or errno.EIO)}."
    if failure.errno in (errno.ENOSPC, errno.EDQUOT):
        return ResourceExhaustedError(Reason.DISK_FULL, f"{what} Free some space, then try again.")
    if verb == "read":
        remedy = _BEYOND_LIMITS.get(failure.errno, "Make it readable")
        return FailedPreconditionError(
            Reason.PATH_UNREADABLE, f"{what} {remedy}, or leave it out with the resource's `exclude`."
        )
    remedy = _WRITE_REMEDIES.get(failure.errno, "Check the disk and the path, then try again.")
    return FailedPreconditionError(Reason.PATH_UNWRITABLE, f"{what} {remedy}")
