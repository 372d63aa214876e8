"""A plan as the sandbox of the OpenAI Agents SDK. It needs the `openai-agents` extra."""

from __future__ import annotations

import contextvars
import io
import re
import shlex
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, TypeVar, Unpack

from takeback_client.integrations.extras import needs_extra
from takeback_client.integrations.outcomes import NOT_DONE_EXIT_CODE, NotDoneError, PlanEndedError
from takeback_client.integrations.runner import ENDED_STATES, NO_TIMEOUT, Options, StepRunner
from takeback_client.integrations.sandbox_files import SandboxFiles
from takeback_client.integrations.threads import in_thread
from takeback_client.plans import Plan
from takeback_client.values import as_text

with needs_extra("openai-agents"):
    from agents.sandbox import Manifest, errors
    from agents.sandbox.files import FileEntry
    from agents.sandbox.session import BaseSandboxSession, SandboxSession, SandboxSessionState
    from agents.sandbox.session.sandbox_client import BaseSandboxClient
    from agents.sandbox.session.tar_workspace import workspace_tar_exclude_args
    from agents.sandbox.session.workspace_payloads import coerce_write_payload
    from agents.sandbox.snapshot import LocalSnapshotSpec, SnapshotBase, SnapshotSpec, resolve_snapshot
    from agents.sandbox.snapshot_defaults import default_local_snapshot_base_dir
    from agents.sandbox.types import ExecResult, User
    from agents.sandbox.util.tar_utils import UnsafeTarMemberError, validate_tar_bytes

__all__ = ["TakebackSandboxClient", "TakebackSessionState"]

Result = TypeVar("Result")
_DEFAULT_ROOT = Manifest().root
# What the SDK's shell tool puts before a command that has a `workdir`.
_CHANGE_OF_FOLDER = re.compile(
    r"""cd (?P<folder>/[\w@%+=:,./-]*|'/(?:[^']|'"'"')*') \|\| exit\n(?P<script>.*)""", re.DOTALL
)
_ERROR_CODES = {
    "start": errors.ErrorCode.WORKSPACE_START_ERROR,
    "exec": errors.ErrorCode.EXEC_TRANSPORT_ERROR,
    "read": errors.ErrorCode.WORKSPACE_ARCHIVE_READ_ERROR,
    "write": errors.ErrorCode.WORKSPACE_ARCHIVE_WRITE_ERROR,
    "persist_workspace": errors.ErrorCode.WORKSPACE_ARCHIVE_READ_ERROR,
    "hydrate_workspace": errors.ErrorCode.WORKSPACE_ARCHIVE_WRITE_ERROR,
}
_step_name = contextvars.ContextVar("step_name", default="")


class TakebackSessionState(SandboxSessionState):
    type: Literal["takeback"] = "takeback"
    plan_id: str


class TakebackSandboxClient(BaseSandboxClient[None]):
    """The `client` of a `SandboxRunConfig`. All its sessions work in one plan, which outlives them."""

    backend_id = "takeback"
    supports_default_options = True

    def __init__(self, plan: Plan, **options: Unpack[Options]) -> None:
        self._runner = StepRunner(plan, **options)
        self._files = SandboxFiles(self._runner)

    async def create(
        self,
        *,
        snapshot: SnapshotSpec | SnapshotBase | None = None,
        manifest: Manifest | None = None,
        options: None = None,
    ) -> SandboxSession:
        """The workspace's root is the resource's top folder. The manifest's entries are written there, as decisions."""
        manifest = self._validate_manifest_for_create(manifest or Manifest())
        root = await _call("start", lambda: self._files.top)
        if manifest.root not in (_DEFAULT_ROOT, root):
            raise ValueError(
                f"The plan's files are at {root}, not at {manifest.root}. Leave out the manifest's `root`."
            )
        if manifest.users or manifest.groups:
            raise _one_user_only()
        # The SDK asks for this one unless told otherwise. It would copy all that the plan keeps anyway, after each run.
        if isinstance(snapshot, LocalSnapshotSpec) and snapshot.base_path == default_local_snapshot_base_dir():
            snapshot = None
        session_id = uuid.uuid4()
        state = TakebackSessionState(
            session_id=session_id,
            plan_id=self._runner.plan.plan_id,
            manifest=manifest.model_copy(update={"root": root}),
            snapshot=resolve_snapshot(snapshot, str(session_id)),
        )
        return self._wrap_session(_Session(state, self._runner, self._files))

    async def delete(self, session: SandboxSession) -> SandboxSession:
        """The plan stays open, to be reviewed. The SDK calls this at the end of every run."""
        return session

    async def resume(self, state: SandboxSessionState) -> SandboxSession:
        """It goes on with the plan as that is now, so a rollback that a person made meanwhile holds."""
        plan_id = self._runner.plan.plan_id
        if not isinstance(state, TakebackSessionState) or state.plan_id != plan_id:
            raise ValueError(f"This session is not of plan {plan_id}. Resume it with a client of its own plan.")
        await _call("start", self._runner.raise_if_ended)
        session = _Session(state, self._runner, self._files)
        session._set_start_state_preserved(True)
        return self._wrap_session(session)

    def deserialize_session_state(self, payload: dict[str, object]) -> SandboxSessionState:
        return self._deserialize_session_state_payload(payload, TakebackSessionState)


class _Session(BaseSandboxSession):
    def __init__(self, state: TakebackSessionState, runner: StepRunner, files: SandboxFiles) -> None:
        self.state = state
        self._runner = runner
        self._files = files

    async def running(self) -> bool:
        plan = await in_thread(self._runner.plan.refresh)
        return plan.state not in ENDED_STATES

    def _prepare_exec_command(
        self, *command: str | Path, shell: bool | list[str], user: str | User | None
    ) -> list[str]:
        _check_user(user)
        # The SDK's default is a login shell, whose profile would replace the PATH of the plan's environment.
        return super()._prepare_exec_command(*command, shell=["sh", "-c"] if shell is True else shell, user=None)

    async def _exec_internal(self, *command: str | Path, timeout: float | None = None) -> ExecResult:
        words = [str(word) for word in command]
        env = await self.state.manifest.environment.resolve()
        limit = NO_TIMEOUT if timeout is None else max(timeout, 0.001)

        def run() -> ExecResult:
            try:
                step, folder = self._plain_form(words)
                finished = self._runner.command(step, name=_step_name.get(), folder=folder, env=env, timeout=limit)
            except NotDoneError as failure:
                return ExecResult(stdout=b"", stderr=str(failure).encode(), exit_code=NOT_DONE_EXIT_CODE)
            if finished.timed_out:
                raise errors.ExecTimeoutError(command=words, timeout_s=timeout)
            return ExecResult(stdout=finished.stdout, stderr=finished.stderr, exit_code=finished.exit_code)

        return await _call("exec", run)

    def _plain_form(self, words: list[str]) -> tuple[str | list[str], str]:
        """The command as the model wrote it, and its folder."""
        if len(words) != 3 or words[1] not in ("-c", "-lc"):
            return words, ""
        script = words[2]
        folder = ""
        if match := _CHANGE_OF_FOLDER.fullmatch(script):
            script = match["script"]
            folder = self._files.shown(shlex.split(match["folder"])[0])
        return (script if words[:2] == ["sh", "-c"] else [*words[:2], script]), folder

    async def read(self, path: Path, *, user: str | User | None = None) -> io.IOBase:
        _check_user(user)
        located = self.normalize_path(path)

        def read() -> bytes:
            try:
                return self._files.read(str(located))
            except FileNotFoundError as failure:
                raise errors.WorkspaceReadNotFoundError(path=located, cause=failure) from failure

        return io.BytesIO(await _call("read", read))

    async def write(self, path: Path, data: io.IOBase, *, user: str | User | None = None) -> None:
        _check_user(user)
        located = self.normalize_path(path, for_write=True)
        await _call("write", lambda: self._files.write(str(located), _bytes_of(located, data)))

    async def _write_new_file(
        self, path: Path, data: io.IOBase, *, user: str | User | None = None, owner_only: bool = False
    ) -> None:
        """The SDK's own would replace a file, and take a second step for its folder."""
        located = str(self.normalize_path(path, for_write=True))
        if await _call("write", lambda: self._files.exists(located)):
            raise FileExistsError(located)
        if owner_only:
            raise NotImplementedError("These two paths are links to one file. Rename it with a command.")
        await self.write(path, data, user=user)

    async def mkdir(self, path: Path | str, *, parents: bool = False, user: str | User | None = None) -> None:
        _check_user(user)
        located = str(self.normalize_path(path, for_write=True))
        await _call("write", lambda: self._files.make_folder(located, parents=parents))

    async def ls(self, path: Path | str, *, user: str | User | None = None) -> list[FileEntry]:
        with self._named("list {}", path):
            return await super().ls(path, user=user)

    async def rm(self, path: Path | str, *, recursive: bool = False, user: str | User | None = None) -> None:
        with self._named("delete {}", path):
            await super().rm(path, recursive=recursive, user=user)

    async def mv(self, source: Path | str, destination: Path | str, *, user: str | User | None = None) -> None:
        with self._named("move {} to {}", source, destination):
            await super().mv(source, destination, user=user)

    async def same_file(
        self, left: Path | str, right: Path | str, *, follow_symlinks: bool = True, user: str | User | None = None
    ) -> bool:
        # A patch that moves a file asks this first. A command would be a decision, and a failed one.
        if not await _call("read", lambda: self._files.exists(str(self.normalize_path(right)))):
            return False
        with self._named("compare {} with {}", left, right):
            return await super().same_file(left, right, follow_symlinks=follow_symlinks, user=user)

    async def persist_workspace(self) -> io.IOBase:
        excluded = shlex.split(" ".join(workspace_tar_exclude_args(self)))
        archive = await _call("persist_workspace", lambda: self._tar("archive the workspace", "-c", *excluded, "."))
        return io.BytesIO(archive)

    async def hydrate_workspace(self, data: io.IOBase) -> None:
        root = Path(self.state.manifest.root)

        def unpack() -> None:
            archive = _bytes_of(root, data)
            try:
                validate_tar_bytes(archive)
            except UnsafeTarMemberError as failure:
                message = f"The archive was not unpacked: {failure}"
                raise errors.WorkspaceArchiveWriteError(path=root, message=message, cause=failure) from failure
            self._tar("unpack an archive", "-x", data=archive)

        await _call("hydrate_workspace", unpack)

    def _should_compute_snapshot_fingerprint_on_persist(self) -> bool:
        return False

    async def _can_skip_snapshot_restore_on_resume(self, *, is_running: bool) -> bool:
        """The plan is newer than any snapshot of it."""
        return True

    def _tar(self, name: str, *arguments: str, data: bytes | None = None) -> bytes:
        finished = self._runner.command(["tar", "-f", "-", *arguments], name=name, data=data)
        if finished.exit_code:
            raise OSError(f"Could not {name}: {as_text(finished.stderr).strip()}")
        return finished.stdout

    @contextmanager
    def _named(self, template: str, *paths: Path | str) -> Iterator[None]:
        """Names the commands that the SDK's own file methods run."""
        root = self.state.manifest.root
        token = _step_name.set(template.format(*(str(path).removeprefix(f"{root}/") for path in paths)))
        try:
            yield
        finally:
            _step_name.reset(token)


async def _call(operation: errors.OpName, work: Callable[[], Result]) -> Result:
    """The SDK's own errors for reads and writes have fixed messages, which would hide the cause from the model."""
    try:
        return await in_thread(work)
    except (NotDoneError, PlanEndedError, OSError) as failure:
        raise errors.SandboxRuntimeError(
            message=str(failure),
            error_code=_ERROR_CODES[operation],
            op=operation,
            context={},
            cause=failure,
            retryable=False,
        ) from failure


def _bytes_of(path: Path, data: io.IOBase) -> bytes:
    return bytes(coerce_write_payload(path=path, data=data).stream.read())


def _check_user(user: str | User | None) -> None:
    if user is not None:
        raise _one_user_only()


def _one_user_only() -> ValueError:
    return ValueError("All of a plan's steps run as one user. Leave out `run_as`, `user`, `users` and `groups`.")
