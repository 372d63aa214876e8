"""The file tools. Each works out its changes and its output, and writes nothing itself."""

from __future__ import annotations

import io
import os
import stat
from dataclasses import dataclass, field
from typing import BinaryIO

from blake3 import blake3

from takeback.type.v1.step_pb2 import DeleteFile, EditFile, ListFiles, ReadFile, Step, WriteFile
from takeback_sandbox.entries import FILE, FOLDER, Change, Entry, is_kind, join
from takeback_sandbox.files.folder import Folder
from takeback_shared.contracts.limits import PATH_LIMIT, is_too_long
from takeback_shared.contracts.renames import is_text
from takeback_shared.errors import InvalidArgumentError
from takeback_shared.paths import parent_of, path_in_message
from takeback_shared.reasons import Reason

MAX_OUTPUT_BYTES = 1 << 20
_MAX_EDIT_BYTES = 64 << 20
_MAX_SYMLINKS = 40


class ToolFailedError(Exception):
    """The tool cannot do what was asked. The phrase follows the path."""


@dataclass
class ToolPlan:
    touched: list[bytes] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    output: bytes = b""
    failed: bool = False
    text: bytes = b""

    def open(self, content_id: bytes) -> BinaryIO:
        return io.BytesIO(self.text)


def plan_tool(step: Step, folder: Folder, mounted_at: bytes, real_git: bool) -> ToolPlan:
    """`mounted_at` is where commands see the folder: absolute paths and symlinks below it are inside too.

    `real_git` says that the folder's `.git` is the user's own, which no tool writes to.
    """
    tool = getattr(step, step.WhichOneof("tool") or "")
    plan = ToolPlan()
    try:
        path = resolve_path(folder, tool.path, mounted_at, not isinstance(tool, DeleteFile), plan.touched)
        plan.touched.append(path)
        match tool:
            case WriteFile():
                _write(plan, folder, path, tool.content)
            case EditFile():
                _write(plan, folder, path, _edited(folder, path, tool))
            case DeleteFile():
                _delete(plan, folder, path)
            case ReadFile():
                with _open(folder, path) as file:
                    file.seek(min(tool.offset, os.fstat(file.fileno()).st_size))
                    plan.output = file.read(MAX_OUTPUT_BYTES + 1)
            case ListFiles():
                plan.output = _list(folder, path, tool.recursive)
        if plan.changes and real_git and path.partition(b"/")[0] == b".git":
            raise ToolFailedError("is in the repository's own .git, which is read-only")
    except (ToolFailedError, OSError) as failure:
        cause = f"cannot be used: {failure.strerror}" if isinstance(failure, OSError) else failure
        plan.output = f"{path_in_message(tool.path) or '.'} {cause}.\n".encode()
        plan.failed = True
        plan.changes = []
    return plan


def resolve_path(folder: Folder, given: bytes, mounted_at: bytes, follow_last: bool, links: list[bytes]) -> bytes:
    """Follows symlinks as a command would, as long as they stay inside."""
    outside = InvalidArgumentError(
        Reason.PATH_OUTSIDE_SANDBOX,
        f"The path {path_in_message(given)} leads outside the sandbox. Give a path inside the resource.",
    )
    if b"\0" in given:
        raise InvalidArgumentError(Reason.INVALID_STEP, "A path cannot hold a NUL byte. Remove it.")
    path = b""
    waiting: list[bytes] = []

    def enter(target: bytes) -> None:
        nonlocal path
        if target.startswith(b"/"):
            if not (target + b"/").startswith(mounted_at + b"/"):
                raise outside
            path = b""
            target = target[len(mounted_at) :]
        waiting.extend(part for part in target.split(b"/")[::-1] if part not in (b"", b"."))

    enter(given)
    while waiting:
        name = waiting.pop()
        if name == b"..":
            if not path:
                raise outside
            links.append(path)
            path = parent_of(path)
            continue
        child = join(path, name)
        status = folder.stat(child)
        if status is None or not stat.S_ISLNK(status.st_mode) or not (waiting or follow_last):
            path = child
        elif len(links) > _MAX_SYMLINKS:
            raise ToolFailedError("goes through too many symlinks")
        else:
            links.append(child)
            enter(folder.link_target(child))
    return path


def _open(folder: Folder, path: bytes) -> BinaryIO:
    status = folder.stat(path)
    if status is None:
        raise ToolFailedError("does not exist")
    if not stat.S_ISREG(status.st_mode):
        raise ToolFailedError("is not a file")
    return folder.open(path)


def _write(plan: ToolPlan, folder: Folder, path: bytes, text: bytes) -> None:
    if is_too_long(path) or any(len(name) > 255 for name in path.split(b"/")):
        raise ToolFailedError(f"is too long a name. {PATH_LIMIT}")
    old = folder.entry(path)
    if old is not None and old.kind != FILE:
        raise ToolFailedError("is not a file")
    plan.text = text
    mode = old.mode if old else 0o644
    plan.changes.append(Change(path, old, Entry(FILE, mode, len(text), blake3(text).digest())))
    parent = parent_of(path)
    while (above := folder.entry(parent)) is None:
        plan.changes.append(Change(parent, None, Entry(FOLDER, 0o755, 0, b"")))
        parent = parent_of(parent)
    if above.kind != FOLDER:
        raise ToolFailedError(f"is below {path_in_message(parent)}, which is not a folder")


def _edited(folder: Folder, path: bytes, edit: EditFile) -> bytes:
    if not edit.old_text:
        raise InvalidArgumentError(Reason.INVALID_STEP, "edit_file has no text to replace. Give it, or use write_file.")
    with _open(folder, path) as file:
        text = file.read(min(os.fstat(file.fileno()).st_size, _MAX_EDIT_BYTES) + 1)
    old_text, new_text = _with_line_ends_of(text, edit.old_text, edit.new_text)
    count = text.count(old_text)
    if max(len(text), len(text) + count * (len(new_text) - len(old_text))) > _MAX_EDIT_BYTES:
        raise ToolFailedError(f"is too large to edit: the limit is {_MAX_EDIT_BYTES >> 20} MiB. Use a shell step")
    if count == 0:
        raise ToolFailedError("does not hold the text to replace")
    if count > 1 and not edit.replace_all:
        raise ToolFailedError(f"holds the text {count} times. Give more of it, or set replace_all")
    return text.replace(old_text, new_text)


def _with_line_ends_of(text: bytes, old_text: bytes, new_text: bytes) -> tuple[bytes, bytes]:
    """An edit takes the file's own line ends, if it has only one kind, unless changing them is all that it does."""
    plain_old = old_text.replace(b"\r\n", b"\n")
    plain_new = new_text.replace(b"\r\n", b"\n")
    lines = text.count(b"\n")
    crlf_lines = text.count(b"\r\n")
    if plain_old == plain_new or not lines or 0 < crlf_lines < lines or not is_text(text):
        return old_text, new_text
    line_end = b"\r\n" if crlf_lines else b"\n"
    return plain_old.replace(b"\n", line_end), plain_new.replace(b"\n", line_end)


def _delete(plan: ToolPlan, folder: Folder, path: bytes) -> None:
    old = folder.entry(path)
    if old is None:
        raise ToolFailedError("does not exist")
    if not path:
        raise ToolFailedError("is the top folder")
    if is_kind(old, FOLDER) and folder.names(path):
        raise ToolFailedError("is a folder that is not empty")
    plan.changes.append(Change(path, old, None))


def _list(folder: Folder, top: bytes, recursive: bool) -> bytes:
    if not is_kind(folder.entry(top), FOLDER):
        raise ToolFailedError("is not a folder")
    output = bytearray()
    waiting = [join(top, name) for name in sorted(folder.names(top), reverse=True)]
    while waiting and len(output) <= MAX_OUTPUT_BYTES:
        path = waiting.pop()
        status = folder.stat(path)
        is_folder = status is not None and stat.S_ISDIR(status.st_mode)
        output += path_in_message(path).encode() + (b"/\n" if is_folder else b"\n")
        if is_folder and recursive and path != b".git":
            waiting += [join(path, name) for name in sorted(folder.names(path), reverse=True)]
    return bytes(output)
