"""The mount points inside a folder. A rename cannot cross one, and a bind mount does not show in `st_dev`."""

from __future__ import annotations

import os
import re
from pathlib import Path

_MOUNT_POINT_FIELD = 4
_ESCAPE = re.compile(rb"\\([0-7]{3})")


def mount_points_in(folder: Path) -> list[bytes]:
    """Each as a path inside the folder."""
    prefix = os.fsencode(folder).rstrip(b"/") + b"/"
    points = []
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        point = _ESCAPE.sub(lambda match: bytes([int(match[1], 8)]), line.split(b" ")[_MOUNT_POINT_FIELD])
        if point.startswith(prefix):
            points.append(point.removeprefix(prefix))
    return points
