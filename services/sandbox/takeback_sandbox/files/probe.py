"""Says what a command would find at a path, where the sandbox's own folder is enough to tell."""

from __future__ import annotations

import os
import stat

from takeback.type.v1.process_pb2 import PathStatus
from takeback_sandbox.files.folder import Folder
from takeback_sandbox.files.mount import Mount
from takeback_sandbox.files.tools import ToolFailedError, resolve_path
from takeback_shared.errors import InvalidArgumentError
from takeback_shared.paths import parent_of
from takeback_shared.reasons import Reason


def probe_path(folder: Folder, mount: Mount, given: bytes) -> PathStatus | None:
    """None where a command may see something else, or get another error than "no such file"."""
    top = bytes(mount.seen_at)
    try:
        path = resolve_path(folder, given, top, follow_last=True, links=[])
        nearest = path
        while (status := folder.stat(nearest)) is None:
            nearest = parent_of(nearest)
    except (ToolFailedError, OSError):
        return None
    except InvalidArgumentError as refusal:
        if refusal.reason != Reason.PATH_OUTSIDE_SANDBOX:
            raise
        return None
    if path and _may_be_covered(mount, path, status.st_mode):
        return None
    real_path = os.path.join(top, path) if path else top
    if nearest == path:
        return PathStatus(real_path=real_path, mode=status.st_mode, size=status.st_size)
    return PathStatus(real_path=real_path) if stat.S_ISDIR(status.st_mode) else None


def _may_be_covered(mount: Mount, path: bytes, mode: int) -> bool:
    """Whether commands may have something else mounted there."""
    if b".git" in path.split(b"/") or mount.scope.leaves_out(path, mode):
        return True
    inner = [mount.path_inside(bytes(shown.seen_at)) for shown in mount.read_only]
    return any(folder and (path + b"/").startswith(folder + b"/") for folder in inner)
