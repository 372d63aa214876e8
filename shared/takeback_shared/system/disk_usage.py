"""Divides what a folder takes on disk among its parts."""

from __future__ import annotations

import glob
import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from takeback_shared.errors import FailedPreconditionError
from takeback_shared.reasons import Reason

OTHER = "other"


def bytes_by_part(top: Path, globs_by_part: Mapping[str, Sequence[str]], without: str = "") -> dict[str, int]:
    """Every byte counts once: for the first part that has it, or else as `OTHER`. Mounts inside are passed over.

    `without` is a subfolder that is not measured.
    """
    part_by_path: dict[str, str] = {}
    for part, globs in globs_by_part.items():
        for pattern in globs:
            part_by_path |= {f"./{path}": part for path in glob.glob(pattern, root_dir=top)}
    part_by_path["."] = OTHER
    command = ["du", "--summarize", "--one-file-system", "--block-size=1", "--null", "--files0-from=-"]
    if without:
        command.append(f"--exclude=./{without}")
    paths = b"".join(os.fsencode(path) + b"\0" for path in part_by_path)
    # It exits with 1 whenever a file goes while it works, as they do in a workspace, so its last line is what counts.
    done = subprocess.run(command, cwd=top, input=paths, capture_output=True, check=False)
    if not done.stdout.endswith(b"\t.\0"):
        cause = done.stderr.decode(errors="replace").partition("\n")[0]
        raise FailedPreconditionError(
            Reason.DISK_NOT_MEASURED, f"Cannot measure {top} ({cause}). Check that `du` is that of GNU coreutils."
        )
    sizes = dict.fromkeys([*globs_by_part, OTHER], 0)
    for line in done.stdout.split(b"\0")[:-1]:
        size, _, path = os.fsdecode(line).partition("\t")
        sizes[part_by_path[path]] += int(size)
    return sizes
