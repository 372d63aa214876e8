"""A plan as the workspace of a Pydantic AI agent. It needs the `pydantic-ai` extra."""

from __future__ import annotations

import math
import posixpath
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeVar, Unpack

from takeback_client.client import Client
from takeback_client.integrations.extras import needs_extra
from takeback_client.integrations.outcomes import Finished, NotDoneError, PlanEndedError
from takeback_client.integrations.runner import NO_TIMEOUT, Options, StepRunner, check_options
from takeback_client.integrations.sandbox_files import SandboxFiles
from takeback_client.integrations.threads import in_thread
from takeback_client.plans import Plan
from takeback_shared.errors import NotFoundError
from takeback_shared.reasons import Reason

with needs_extra("pydantic-ai"):
    from pydantic_ai import RunContext
    from pydantic_ai.capabilities import AbstractCapability
    from pydantic_ai.exceptions import ToolFailed
    from pydantic_ai.workspaces import (
        CommandResult,
        FileEntry,
        WorkspaceCommand,
        WorkspaceError,
        WorkspaceRef,
        WorkspaceTimeoutError,
        WorkspaceUnavailableError,
    )

__all__ = ["StepNotDoneError", "TakebackBackend", "TakebackWorkspace"]

Result = TypeVar("Result")
_PROVIDER = "takeback"


class StepNotDoneError(WorkspaceError, PermissionError):
    """A step was reverted, was refused or waits for a person. The message says why, for the model."""


class _Opened(NamedTuple):
    runner: StepRunner
    files: SandboxFiles


class TakebackBackend:
    """A `WorkspaceBackend` on a plan, or on the one that a function opens at the first operation."""

    def __init__(self, plan: Plan | Callable[[], Plan], **options: Unpack[Options]) -> None:
        check_options(options)
        self._source = plan
        self._options = options
        self._ref = _ref_to(plan) if isinstance(plan, Plan) else None
        self._opened: _Opened | None = None
        self._opening = threading.Lock()

    @classmethod
    def attach(cls, client: Client, ref: WorkspaceRef, **options: Unpack[Options]) -> Self:
        """A backend on the plan of another backend's `ref`."""
        if ref.provider != _PROVIDER:
            raise ValueError(f"This ref is of the provider {ref.provider!r}. Give one of a Takeback backend.")
        backend = cls(lambda: client.plan(ref.id), **options)
        backend._ref = ref
        return backend

    @property
    def ref(self) -> WorkspaceRef | None:
        """Its `id` is the plan's."""
        return self._ref

    async def working_dir(self) -> str:
        return await self._with_files(lambda files: files.top)

    async def run(
        self,
        command: WorkspaceCommand,
        *,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> CommandResult:
        _check_command(command, shell, timeout)
        return await self._run(command, "", env, timeout)

    async def run_in_directory(
        self,
        command: WorkspaceCommand,
        *,
        cwd: str,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> CommandResult:
        _check_command(command, shell, timeout)
        return await self._run(command, cwd, env, timeout)

    async def read_bytes(self, path: str) -> bytes:
        return await self._with_files(lambda files: files.read(path))

    async def write_bytes(self, path: str, data: bytes) -> None:
        await self._with_files(lambda files: files.write(path, data))

    async def stat(self, path: str) -> FileEntry:
        status = await self._with_files(lambda files: files.stat(path))
        size = None if status.is_folder else status.size
        return FileEntry(name=posixpath.basename(path), path=path, is_dir=status.is_folder, size=size)

    async def list_dir(self, path: str) -> Sequence[FileEntry]:
        children = await self._with_files(lambda files: files.children(path))
        return [
            FileEntry(name=child.name, path=posixpath.join(path, child.name), is_dir=child.is_folder, size=None)
            for child in children
        ]

    async def make_dir(self, path: str) -> None:
        await self._with_files(lambda files: files.make_folder(path))

    async def remove(self, path: str) -> None:
        await self._with_files(lambda files: files.remove(path))

    async def exists(self, path: str) -> bool:
        return await self._with_files(lambda files: files.exists(path))

    async def realpath(self, path: str) -> str:
        return await self._with_files(lambda files: files.realpath(path))

    async def move(self, src: str, dst: str) -> None:
        await self._with_files(lambda files: files.move(src, dst))

    async def copy(self, src: str, dst: str) -> None:
        await self._with_files(lambda files: files.copy(src, dst))

    async def _run(
        self, command: WorkspaceCommand, cwd: str, env: Mapping[str, str] | None, timeout: float | None
    ) -> CommandResult:
        def run(opened: _Opened) -> Finished:
            folder = opened.files.shown(cwd) if cwd else ""
            return opened.runner.command(command, folder=folder, env=env, timeout=timeout or NO_TIMEOUT)

        finished = await self._call(run)
        stdout = finished.stdout.decode(errors="replace")
        stderr = finished.stderr.decode(errors="replace")
        if finished.timed_out:
            raise WorkspaceTimeoutError(f"The command was ended after {timeout} s.", stdout=stdout, stderr=stderr)
        return CommandResult(exit_code=finished.exit_code, stdout=stdout, stderr=stderr)

    async def _with_files(self, work: Callable[[SandboxFiles], Result]) -> Result:
        return await self._call(lambda opened: work(opened.files))

    async def _call(self, work: Callable[[_Opened], Result]) -> Result:
        try:
            return await in_thread(lambda: work(self._open()))
        except NotDoneError as failure:
            raise StepNotDoneError(str(failure)) from None
        except PlanEndedError as failure:
            raise WorkspaceUnavailableError(str(failure)) from None
        except NotFoundError as failure:
            if failure.reason != Reason.PLAN_NOT_FOUND:
                raise
            raise WorkspaceUnavailableError(failure.message) from None

    def _open(self) -> _Opened:
        with self._opening:
            if self._opened is None:
                plan = self._source if isinstance(self._source, Plan) else self._source()
                self._ref = self._ref or _ref_to(plan)
                runner = StepRunner(plan, **self._options)
                self._opened = _Opened(runner, SandboxFiles(runner))
            return self._opened


class TakebackWorkspace(AbstractCapability[Any]):
    """Gives each of an agent's runs the plan as `ctx.workspace`, and shows the model why a step was not done."""

    def __init__(self, plan: Plan, **options: Unpack[Options]) -> None:
        super().__init__()
        self.backend = TakebackBackend(plan, **options)

    @classmethod
    def get_serialization_name(cls) -> None:
        """It holds a connection, so no agent spec can describe it."""

    def get_workspace(self, ctx: RunContext[Any], *, ref: WorkspaceRef | None) -> TakebackBackend | None:
        # A ref in a message history must not lead to another plan than the one that was given.
        return self.backend if ref in (None, self.backend.ref) else None

    async def on_tool_execute_error(self, ctx: RunContext[Any], *, error: Exception, **_: Any) -> Any:
        if isinstance(error, StepNotDoneError):
            raise ToolFailed(str(error)) from error
        raise error


def _ref_to(plan: Plan) -> WorkspaceRef:
    return WorkspaceRef(provider=_PROVIDER, id=plan.plan_id)


def _check_command(command: WorkspaceCommand, shell: bool, timeout: float | None) -> None:
    if isinstance(command, str) != shell:
        raise TypeError("Give text with `shell=True`, or a list of arguments without it.")
    if timeout is not None and not 0 < timeout < math.inf:
        raise ValueError("The timeout must be a positive, finite number of seconds, or None.")
