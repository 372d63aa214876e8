"""Files as a plan's commands see them, with Python's own errors for paths.

A file tool does the work where it can, since its decision shows and replays what it wrote. Otherwise a command does.
"""

from __future__ import annotations

import errno
import os
import posixpath
import stat
from typing import NamedTuple

from takeback.type.v1.process_pb2 import PathStatus
from takeback.type.v1.step_pb2 import Step
from takeback_client import steps
from takeback_client.integrations import threads
from takeback_client.integrations.outcomes import NotDoneError
from takeback_client.integrations.runner import StepRunner
from takeback_client.values import as_text

# What `read_file` returns at once, and what leaves room in a step for the text that `edit_file` replaces.
_MAX_READ_BYTES = 1 << 20
_MAX_WRITE_BYTES = 3 << 20
_POLL_SECONDS = 0.1
_TEMPORARY_FOLDERS = ("/tmp/", "/dev/shm/")
_ERRORS = {os.strerror(number): number for number in errno.errorcode}

_STAT = 'stat -L -c "%f %s" -- "$1"'
_REALPATH = 'realpath -m -- "$1"'
# Opening a FIFO would wait for its other end.
_REGULAR = 'if [ -e "$1" ] && [ ! -f "$1" ] && [ ! -d "$1" ]; then echo "not a regular file" >&2; exit 1; fi'
_READ = f'{_REGULAR}; cat -- "$1"'
_MAKE_PARENT = 'mkdir -p -- "${1%/*}/."'
# The file is touched only once all its content has come.
_WRITE = f"""{_REGULAR}
staged=$(mktemp) && trap 'rm -f "$staged"' EXIT && cat > "$staged" || exit
[ "$(wc -c < "$staged")" -eq "$2" ] || {{ echo "the content did not arrive whole" >&2; exit 1; }}
{_MAKE_PARENT} && tee -- "$1" < "$staged" > /dev/null"""
_LIST = r"""ls -f -- "$1/." > /dev/null && cd -- "$1" || exit
for name in * .[!.]* ..?*; do
  if [ -d "$name" ]; then printf 'd%s\0' "$name"; elif [ -e "$name" ] || [ -L "$name" ]; then printf 'f%s\0' "$name"; fi
done"""
_REMOVE = 'ls -d -- "$1" > /dev/null && rm -rf -- "$1"'
_MOVE = f'{_MAKE_PARENT} && mv -fT -- "$2" "$1"'
_COPY = f'{_MAKE_PARENT} && cp -RPT --preserve=mode --remove-destination -- "$2" "$1"'


class Status(NamedTuple):
    mode: int
    size: int

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)


class Child(NamedTuple):
    name: str
    is_folder: bool


class SandboxFiles:
    """A path is absolute, or relative to `top`. Beside OSError, methods raise what the runner does."""

    def __init__(self, runner: StepRunner) -> None:
        self._runner = runner
        # Not `cached_property`: in Python 3.11 that holds a lock, and this may have to wait for the runner's turn.
        self._top = ""

    @property
    def top(self) -> str:
        """The resource's top folder, where commands start."""
        if not self._top:
            self._top = self.realpath(".")
        return self._top

    def realpath(self, path: str) -> str:
        found = self._probe_or_run(path, _REALPATH, f"resolve {path}")
        return os.fsdecode(found.removesuffix(b"\n") if isinstance(found, bytes) else found.real_path)

    def stat(self, path: str) -> Status:
        """It follows symlinks."""
        found = self._probe_or_run(path, _STAT, f"stat {path}")
        if isinstance(found, bytes):
            mode, size = found.split()
            return Status(int(mode, 16), int(size))
        if not found.mode:
            raise _error(errno.ENOENT, path)
        return Status(found.mode, found.size)

    def exists(self, path: str) -> bool:
        try:
            self.stat(path)
        except OSError as failure:
            if failure.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                raise
            return False
        return True

    def children(self, path: str) -> list[Child]:
        listing = self._script(_LIST, f"list {self.shown(path)}", path)
        return sorted(Child(os.fsdecode(each[1:]), each.startswith(b"d")) for each in listing.split(b"\0")[:-1])

    def read(self, path: str) -> bytes:
        name = f"read {self.shown(path)}"
        with self._runner.turn:
            found = self._runner.probe_path(path)
            if found is not None and not found.mode:
                raise _error(errno.ENOENT, path)
            if found is not None and _is_file(found, stat.S_IRUSR) and found.size < _MAX_READ_BYTES:
                content = self._file_tool(steps.read_file(self.shown(path)), name)
                if len(content) < _MAX_READ_BYTES:  # Otherwise a process has just made it longer.
                    return content
            return self._script(_READ, name, path)

    def write(self, path: str, content: bytes) -> None:
        """It makes missing folders, writes through a symlink, and keeps a file's mode."""
        name = f"write {self.shown(path)}"
        with self._runner.turn:
            if len(content) <= _MAX_WRITE_BYTES and self._file_tool_can_write(path):
                self._file_tool(steps.write_file(self.shown(path), content), name)
            else:
                self._check_lasts(path)
                self._script(_WRITE, name, path, str(len(content)), data=content)

    def replace(self, path: str, content: bytes, old: bytes, new: bytes) -> None:
        """Replaces each `old`. The caller has read `content` from the file, and has held the turn since."""
        edited = content.replace(old, new)
        if max(len(content), len(edited)) <= _MAX_WRITE_BYTES and self._file_tool_can_write(path):
            shown = self.shown(path)
            self._file_tool(steps.edit_file(shown, old, new, replace_all=content.count(old) > 1), f"edit {shown}")
        else:
            self.write(path, edited)

    def make_folder(self, path: str, *, parents: bool = True) -> None:
        """With `parents`, one that is there already takes no step."""
        found = self._runner.probe_path(path)
        if parents and found is not None and stat.S_ISDIR(found.mode):
            return
        self._check_lasts(path)
        self._script('mkdir -p -- "$1"' if parents else 'mkdir -- "$1"', f"mkdir {self.shown(path)}", path)

    def remove(self, path: str) -> None:
        """A file, a symlink itself, or a folder with all that it holds. ValueError for `top` and what is above it."""
        parent, name = posixpath.split(self._absolute(path))
        target = posixpath.join(self.realpath(parent), name)
        if posixpath.commonpath([target, self.top]) == target:
            raise ValueError(f"{path} holds the whole workspace, and cannot be removed. Remove what is in it.")
        self._script(_REMOVE, f"delete {self.shown(path)}", path)

    def move(self, source: str, destination: str) -> None:
        self._transfer(_MOVE, "move", source, destination)

    def copy(self, source: str, destination: str) -> None:
        self._transfer(_COPY, "copy", source, destination)

    def shown(self, path: str) -> str:
        """Relative if it is inside the resource, so that a decision reads and replays the same anywhere."""
        absolute = self._absolute(path)
        return "." if absolute == self.top else absolute.removeprefix(self.top + "/")

    def _absolute(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self.top, path))

    def _transfer(self, script: str, verb: str, source: str, destination: str) -> None:
        self._check_lasts(destination)
        name = f"{verb} {self.shown(source)} to {self.shown(destination)}"
        self._script(script, name, destination, self._absolute(source))

    def _check_lasts(self, path: str) -> None:
        if self._runner.plan.latest.live or not self.shown(path).startswith(_TEMPORARY_FOLDERS):
            return
        if self._runner.probe_path(path) is None and not self._is_in_another_resource(path):
            raise NotDoneError(
                f"Takeback did not write {path}: in a plan that is not live, that folder ends with each step. "
                f"Use a path inside {self.top}."
            )

    def _is_in_another_resource(self, path: str) -> bool:
        resources = self._runner.plan.definition().resources
        return any(self._absolute(path).startswith(resource.location + "/") for resource in resources)

    def _file_tool_can_write(self, path: str) -> bool:
        found = self._runner.probe_path(path)
        return found is not None and (not found.mode or _is_file(found, stat.S_IWUSR))

    def _probe_or_run(self, path: str, script: str, name: str) -> PathStatus | bytes:
        """While another call has the turn, it probes again: once that call's command runs, a probe is answered."""
        while (found := self._runner.probe_path(path)) is None:
            threads.raise_if_cancelled()
            if self._runner.turn.acquire(timeout=_POLL_SECONDS):
                try:
                    return self._run(script, name, path)
                finally:
                    self._runner.turn.release()
        return found

    def _file_tool(self, step: Step, name: str) -> bytes:
        finished = self._runner.run(step, name)
        if finished.exit_code:
            raise OSError(as_text(finished.stdout).strip())
        return finished.stdout

    def _script(self, script: str, name: str, path: str, *arguments: str, data: bytes | None = None) -> bytes:
        return self._run(script, name, self._absolute(path), *arguments, data=data)

    def _run(self, script: str, name: str, path: str, *arguments: str, data: bytes | None = None) -> bytes:
        command = ["/bin/sh", "-c", script, "sh", path, *arguments]
        finished = self._runner.command(command, name=name, env={"LC_ALL": "C"}, data=data)
        if finished.exit_code == 0:
            return finished.stdout
        # Each utility ends its message with the system's words for the error.
        message = as_text(finished.stderr).strip()
        if number := _ERRORS.get(message.partition("\n")[0].rpartition(": ")[2]):
            raise _error(number, path)
        raise OSError(f"{path}: {message}")


def _is_file(found: PathStatus, permission: int) -> bool:
    """File tools pass over permissions, so without this one a command must try, and get the error."""
    return stat.S_ISREG(found.mode) and bool(found.mode & permission)


def _error(number: int, path: str) -> OSError:
    return OSError(number, os.strerror(number), path)
