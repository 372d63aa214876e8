"""Turns a downloaded image into a folder that any user's commands can have as their root."""

from __future__ import annotations

import os
from pathlib import Path

from takeback_sandbox.entries import Scope
from takeback_sandbox.files.mount import Mount, ReadOnlyMount
from takeback_sandbox.images.manifests import UnusableImageError
from takeback_sandbox.images.skopeo import LAYOUT
from takeback_sandbox.images.tools import ToolError, Watch, find_tool, run_tool
from takeback_sandbox.process.confinement import Confinement
from takeback_sandbox.process.image_view import FILES_OF_THE_MACHINE, path_in_image

ROOT = "root"
_SEEN_AT = Path("/run/takeback/image")
_UMOCI = Path("/run/takeback/umoci")


def unpack(folder: Path, confinement: Confinement, watch: Watch) -> Path:
    """Returns the root, whose files all belong to the service's user. It holds no device and no setuid program."""
    umoci = ReadOnlyMount(Path(find_tool("umoci")).resolve(), _UMOCI)
    # Anyone who can push an image can craft its archives, so umoci can write nowhere else.
    confined = [*confinement.for_tool(Mount(folder, _SEEN_AT, (umoci,), Scope())), "--chdir", str(_SEEN_AT), "--"]
    unpacking = [str(_UMOCI), "raw", "unpack", "--rootless", "--image", LAYOUT, ROOT]
    # An image is built as root, and keeps toolchains in such places as /root.
    opening = ["chmod", "--recursive", "u+rwX,go+rX,go-w,ug-s", ROOT]
    try:
        for command in (unpacking, opening):
            run_tool([*confined, *command], folder, {"PATH": os.defpath}, watch)
    except ToolError as failure:
        raise UnusableImageError(f"cannot be unpacked ({failure}). Build and push it again") from None
    root = folder / ROOT
    if root.is_symlink():
        raise UnusableImageError("has no folder at its top. Build and push it again")
    shell = path_in_image(root, Path("/bin/sh"))
    if shell is None or not (shell.is_file() and os.access(shell, os.X_OK)):
        raise UnusableImageError("has no /bin/sh, which starts every command. Use one with a shell")
    _make_mount_points(root / "etc")
    return root


def _make_mount_points(etc: Path) -> None:
    """Without them, /etc would be put together entry by entry for every step."""
    if etc.is_symlink() or not etc.is_dir():
        return
    for file in (etc / path.name for path in FILES_OF_THE_MACHINE):
        if file.is_symlink():
            file.unlink()
        file.touch()
