"""A plan as the sandbox of a Deep Agents agent. It needs the `deepagents` extra."""

from __future__ import annotations

import errno
import posixpath
from typing import Unpack

from takeback_client.integrations.extras import needs_extra
from takeback_client.integrations.outcomes import NOT_DONE_EXIT_CODE, NotDoneError
from takeback_client.integrations.runner import NO_TIMEOUT, Options, StepRunner
from takeback_client.integrations.sandbox_files import SandboxFiles
from takeback_client.integrations.threads import in_thread
from takeback_client.plans import Plan
from takeback_client.presentation.excerpts import excerpt
from takeback_client.values import as_text

with needs_extra("deepagents"):
    from deepagents.backends.protocol import (
        DeleteResult,
        EditResult,
        ExecuteResponse,
        FileDownloadResponse,
        FileUploadResponse,
        GlobResult,
        GrepResult,
        LsResult,
        ReadResult,
        WriteResult,
    )
    from deepagents.backends.sandbox import BaseSandbox

__all__ = ["TakebackSandbox"]

_MAX_OUTPUT_BYTES = 1 << 20
_COMMAND_NOT_FOUND = 127
# Deep Agents moves long results and old messages to these, but a sandbox's root is read-only.
_OWN_FOLDERS = ("/large_tool_results/", "/conversation_history/", "/blobs/")
_OWN_FOLDERS_PARENT = "/tmp/deepagents"
# What a model can be told about, and can act on.
_FAILURES = (NotDoneError, OSError, ValueError)
_ERROR_CODES: dict[int | None, str] = {
    errno.ENOENT: "file_not_found",
    errno.EACCES: "permission_denied",
    errno.EROFS: "permission_denied",
    errno.EISDIR: "is_directory",
    errno.ENOTDIR: "invalid_path",
}


class _Transfers(BaseSandbox):
    """All that a sandbox must have but `execute`."""

    def __init__(self, runner: StepRunner, files: SandboxFiles) -> None:
        self._runner = runner
        self._files = files

    @property
    def id(self) -> str:
        """The plan's."""
        return self._runner.plan.plan_id

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [self._upload(path, content) for path, content in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path) for path in paths]

    def _upload(self, path: str, content: bytes) -> FileUploadResponse:
        try:
            self._files.write(_located(path), content)
        except _FAILURES as failure:
            return FileUploadResponse(path, error=_error_code(failure))
        return FileUploadResponse(path)

    def _download(self, path: str) -> FileDownloadResponse:
        try:
            return FileDownloadResponse(path, content=self._files.read(_located(path)))
        except _FAILURES as failure:
            return FileDownloadResponse(path, error=_error_code(failure))


class _OwnScript(_Transfers):
    """Runs one of the framework's reading scripts under a plain name. Its parsers would take a refusal for output."""

    def __init__(self, runner: StepRunner, files: SandboxFiles, name: str) -> None:
        super().__init__(runner, files)
        self._name = name

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        finished = self._runner.command(command, name=self._name, separate_errors=False)
        if finished.exit_code == _COMMAND_NOT_FOUND:
            raise OSError(f"{as_text(finished.stdout).strip()}. The file tools of Deep Agents need it in the sandbox.")
        return ExecuteResponse(finished.stdout.decode(errors="replace"), finished.exit_code)


class TakebackSandbox(_Transfers):
    """The `backend` of `create_deep_agent`. Each command and each use of a file tool is a decision of the plan."""

    def __init__(self, plan: Plan, **options: Unpack[Options]) -> None:
        runner = StepRunner(plan, **options)
        super().__init__(runner, SandboxFiles(runner))

    @property
    def working_dir(self) -> str:
        """Where commands start. Tell the model, since the file tools take only absolute paths."""
        return self._files.top

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        """Without a `timeout`, the sandbox service's default applies. Zero means none."""
        limit = NO_TIMEOUT if timeout == 0 else timeout
        try:
            finished = self._runner.command(command, timeout=limit, separate_errors=False)
        except NotDoneError as failure:
            return ExecuteResponse(str(failure), NOT_DONE_EXIT_CODE)
        output = finished.stdout + finished.stderr
        return ExecuteResponse(excerpt(output, _MAX_OUTPUT_BYTES), finished.exit_code, len(output) > _MAX_OUTPUT_BYTES)

    def ls(self, path: str) -> LsResult:
        try:
            children = self._files.children(_located(path))
        except _FAILURES as failure:
            return LsResult(error=str(failure))
        return LsResult(entries=[{"path": posixpath.join(path, name), "is_dir": is_dir} for name, is_dir in children])

    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        try:
            return self._script("read", file_path).read(_located(file_path), offset, limit)
        except _FAILURES as failure:
            return ReadResult(error=str(failure))

    def grep(
        self, pattern: str, path: str | None = None, glob: str | None = None, *, max_count: int | None = None
    ) -> GrepResult:
        try:
            folder = self._folder_to_search(path)
            return self._script(f"grep {pattern} in", folder).grep(pattern, folder, glob, max_count=max_count)
        except _FAILURES as failure:
            return GrepResult(error=str(failure))

    def glob(self, pattern: str, path: str | None = None) -> GlobResult:
        try:
            folder = self._folder_to_search(path)
            return self._script(f"glob {pattern} in", folder).glob(pattern, folder)
        except _FAILURES as failure:
            return GlobResult(error=str(failure))

    def write(self, file_path: str, content: str) -> WriteResult:
        try:
            self._files.write(_located(file_path), content.encode())
        except _FAILURES as failure:
            return WriteResult(error=self._explain(failure))
        return WriteResult(path=file_path)

    def edit(self, file_path: str, old_string: str, new_string: str, replace_all: bool = False) -> EditResult:
        path = _located(file_path)
        try:
            with self._runner.turn:
                content = self._files.read(path)
                old, new = _with_matching_line_ends(content, old_string.encode(), new_string.encode())
                count = content.count(old)
                if count > 1 and not replace_all:
                    raise ValueError(f"The text occurs {count} times. Give more of it, or set replace_all.")
                self._files.replace(path, content, old, new)
        except _FAILURES as failure:
            return EditResult(error=self._explain(failure))
        return EditResult(path=file_path, occurrences=count)

    def delete(self, file_path: str) -> DeleteResult:
        try:
            self._files.remove(_located(file_path))
        except _FAILURES as failure:
            return DeleteResult(error=self._explain(failure))
        return DeleteResult(path=file_path)

    # The framework's own async methods go around those above, and do not stop a step when they are cancelled.

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return await in_thread(self.execute, command, timeout=timeout)

    async def als(self, path: str) -> LsResult:
        return await in_thread(self.ls, path)

    async def aread(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        return await in_thread(self.read, file_path, offset, limit)

    async def agrep(
        self, pattern: str, path: str | None = None, glob: str | None = None, *, max_count: int | None = None
    ) -> GrepResult:
        return await in_thread(self.grep, pattern, path, glob, max_count=max_count)

    async def aglob(self, pattern: str, path: str | None = None) -> GlobResult:
        return await in_thread(self.glob, pattern, path)

    async def awrite(self, file_path: str, content: str) -> WriteResult:
        return await in_thread(self.write, file_path, content)

    async def aedit(self, file_path: str, old_string: str, new_string: str, replace_all: bool = False) -> EditResult:
        return await in_thread(self.edit, file_path, old_string, new_string, replace_all)

    async def adelete(self, file_path: str) -> DeleteResult:
        return await in_thread(self.delete, file_path)

    def _script(self, verb: str, path: str) -> _OwnScript:
        return _OwnScript(self._runner, self._files, f"{verb} {self._files.shown(path)}")

    def _folder_to_search(self, path: str | None) -> str:
        """The framework's own default for `glob` is all of the machine that the sandbox shows."""
        return posixpath.join(self.working_dir, _located(path)) if path else self.working_dir

    def _explain(self, failure: Exception) -> str:
        # The framework puts a slash before a relative path, which then leads into the sandbox's read-only root.
        if isinstance(failure, OSError) and failure.errno in (errno.EROFS, errno.EACCES, errno.ENOENT):
            return f"Error: {failure}. The project's files are in {self.working_dir}."
        return f"Error: {failure}"


def _located(path: str) -> str:
    return _OWN_FOLDERS_PARENT + path if f"{path}/".startswith(_OWN_FOLDERS) else path


def _error_code(failure: Exception) -> str:
    return _ERROR_CODES.get(failure.errno if isinstance(failure, OSError) else None, str(failure))


def _with_matching_line_ends(content: bytes, old: bytes, new: bytes) -> tuple[bytes, bytes]:
    """`read` shows the model every file with plain line ends."""
    if not old:
        raise ValueError("There is no text to replace. Give some, or write the whole file.")
    if old in content:
        return old, new
    for line_end in (b"\r\n", b"\n"):
        other_old, other_new = (text.replace(b"\r\n", b"\n").replace(b"\n", line_end) for text in (old, new))
        if other_old in content:
            return other_old, other_new
    raise ValueError("The file does not hold the text to replace. Read it again.")
