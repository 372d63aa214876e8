"""Says what to add when a command has failed for want of something that the machine has, and the sandbox hides."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from takeback.type.v1 import notice_pb2
from takeback.type.v1.notice_pb2 import Notice
from takeback_sandbox.environment.editable_installs import editable_sources, holds_module
from takeback_sandbox.environment.paths import is_inside, real_path, text_of
from takeback_sandbox.environment.project import needs_of
from takeback_sandbox.environment.selection import KERNEL_FOLDERS, Selector
from takeback_sandbox.environment.toolchains import CREDENTIAL_NAMES, TOOLCHAINS
from takeback_sandbox.files.mount import Mount, MountRole
from takeback_sandbox.process.mounts import SYSTEM_FOLDERS, SYSTEM_PATH
from takeback_sandbox.resources.allowed_locations import AllowedLocations
from takeback_sandbox.resources.resolved import ResolvedResource

_TAIL_BYTES = 8192
_MOST_CANDIDATES = 20
_COMPLAINT = re.compile(
    r"not found|no such file|ENOENT|does not exist|can(?:no|')t (?:open|cd|find|access)|not a git repository"
    r"|No module named",
    re.IGNORECASE,
)
_WORD = r"[^\s:'\"`\u2018\u2019(),]{1,1000}"
# As shells, env, make, Python, Node and Go name a program that they cannot start.
_PROGRAM = re.compile(
    rf"(?<![^\s'\"\u2018])({_WORD})['\"\u2019]?: (?:(?:command |executable file )?not found|No such file|cannot exec)"
    rf"|command not found: ({_WORD})|No such file or directory: '({_WORD})'|spawn(?:Sync)? ({_WORD}) ENOENT"
)
_ABSOLUTE_PATH = re.compile(rf"(?<=['\"\u2018])/[^'\"\u2019]{{1,1000}}(?=['\"\u2019])|(?<![\w./-])/{_WORD}")
_IN_SYS = re.compile(r"(?<![\w./-])/sys/")
_MODULE = re.compile(r"No module named '?(\w{1,200})")
_SHEBANG = re.compile(r"#! *(/\S+)")


class HintFinder:
    """A command's output is its own word, so on a server it gets no answer about what is outside the allowed roots."""

    def __init__(self, allowed: AllowedLocations, resource: ResolvedResource, mounts: Sequence[Mount]) -> None:
        self._allowed = allowed
        self._resource = resource
        self._is_host = any(mount.variables for mount in mounts)
        self._variables = {"PATH": "", "HOME": str(Path.home()), **resource.definition.environment.variables}
        self._home = Path(self._variables["HOME"])
        self._sandboxes = [mount.seen_at for mount in mounts if mount.role is MountRole.SANDBOX]
        self._visible = [*SYSTEM_FOLDERS, *KERNEL_FOLDERS]
        for mount in mounts:
            self._visible += [shown.seen_at for shown in (*mount.read_only, *mount.shown_if_there)]
            if mount.role is not MountRole.EMPTY:
                self._visible.append(mount.seen_at)

    def find(self, output: bytes) -> Notice | None:
        lines = [line for line in os.fsdecode(output[-_TAIL_BYTES:]).splitlines() if _COMPLAINT.search(line)]
        for line in lines[-_MOST_CANDIDATES:]:
            if found := next(self._notices_for(line.replace("\0", "")), None):
                return found
        return None

    def _notices_for(self, line: str) -> Iterator[Notice]:
        if not self._is_host and "not a git repository" in line and self._is_in_repository():
            yield self._needs_host("The repository around the folder")
        if not self._is_host and _IN_SYS.search(line):
            yield self._needs_host("/sys")
        if module := _MODULE.search(line):
            yield from self._for_module(module[1])
        for groups in _PROGRAM.findall(line):
            word = "".join(groups)
            yield from self._for_script(word) if "/" in word else self._for_program(word)
        # A message often starts with the path of the program that prints it, so the last path is the likeliest.
        for path in reversed(_ABSOLUTE_PATH.findall(line)[-_MOST_CANDIDATES:]):
            yield from self._for_path(Path(path))

    def _for_program(self, name: str) -> Iterator[Notice]:
        on_users_path = self._which(name, self._variables["PATH"].split(":"))
        if on_users_path is not None:
            if not self._is_host and not (self._is_visible(on_users_path) and shutil.which(name, path=SYSTEM_PATH)):
                yield self._needs_host(repr(str(on_users_path)))
            return
        usual = [toolchain.folder(self._variables, self._home) / "bin" for toolchain in TOOLCHAINS]
        elsewhere = self._which(name, [*os.get_exec_path(), *map(str, usual), str(self._home / ".local/bin")])
        if elsewhere is not None and not is_inside(elsewhere, SYSTEM_FOLDERS):
            yield self._notice(
                notice_pb2.NOTICE_KIND_NEEDS_HOST_ENVIRONMENT,
                f"{str(elsewhere)!r} was not on PATH when the resource was added. Put its folder there, "
                "add the resource again with the `environment` host, and start a new plan.",
            )

    def _for_module(self, module: str) -> Iterator[Notice]:
        """What the resource's own virtual environments name is a repository's word, so it is never shown unasked."""
        for source in self._editable_sources:
            if self._is_on_machine(source) and holds_module(source, module):
                yield from self._for_path(source)

    @cached_property
    def _editable_sources(self) -> list[Path]:
        if self._resource.path is None:
            return []
        return [
            source for each in needs_of(self._resource.path).virtual_environments for source in editable_sources(each)
        ]

    def _for_script(self, word: str) -> Iterator[Notice]:
        """A shell says "not found" of a script whose interpreter is missing, and of a link that leads nowhere."""
        if self._resource.path is None:
            return
        script = real_path(self._resource.path / word)
        if not script.is_relative_to(self._resource.path):
            if not word.startswith("/"):
                yield from self._for_path(script)
        elif interpreter := _SHEBANG.match(text_of(script)):
            yield from self._for_path(Path(interpreter[1]))

    def _for_path(self, named: Path) -> Iterator[Notice]:
        if not self._is_host and named.is_relative_to("/tmp") and not self._is_on_machine(named):
            named = self._home / named.relative_to("/tmp")  # That is where `~` leads in `minimal`.
        if named.is_relative_to(self._home) and not set(CREDENTIAL_NAMES).isdisjoint(named.parts):
            if not self._is_visible(named):
                yield self._notice(
                    notice_pb2.NOTICE_KIND_CREDENTIALS_HIDDEN,
                    f"{str(named)!r} is a place for credentials, which commands never see. "
                    "Give the step what it needs in `secrets`.",
                )
            return
        if not self._is_on_machine(named) or (self._is_visible(named) and self._is_visible(real_path(named))):
            return
        real = real_path(named)
        selector = Selector(self._allowed, str(self._home), self._sandboxes)
        selector.add_terminal(self._variables)
        leads_into_sandbox = is_inside(real_path(named.parent), self._sandboxes) and not self._is_visible(named)
        if not self._is_host and (leads_into_sandbox or selector.finish().shows(real)):
            yield self._needs_host(repr(str(named)))
            return
        hidden = real if self._is_visible(named) else named
        folder = hidden if os.path.isdir(hidden) else selector.installation_of(hidden.parent)[0]
        if selector.may_show(real_path(folder)):
            message = f"{str(named)!r} is on the machine, and hidden from commands. "
            message += f"Add {str(folder)!r} to the resource's `read_only`, and start a new plan."
            yield self._notice(notice_pb2.NOTICE_KIND_NEEDS_READ_ONLY, message, folder)
        elif os.path.isfile(real):
            message = f"{str(named)!r} is on the machine, and hidden from commands. Move it into the resource, "
            message += "or into a folder of its own for the resource's `read_only`, and start a new plan."
            yield self._notice(notice_pb2.NOTICE_KIND_NEEDS_READ_ONLY, message)

    def _which(self, name: str, folders: Sequence[str]) -> Path | None:
        for file in (Path(folder, name) for folder in folders if folder.startswith("/")):
            if self._is_on_machine(file) and os.path.isfile(file) and os.access(file, os.X_OK):
                return file
        return None

    def _is_on_machine(self, path: Path) -> bool:
        return self._allowed.may_show(path) and os.path.exists(path)

    def _is_visible(self, path: Path) -> bool:
        return is_inside(Path(os.path.normpath(path)), self._visible)

    def _is_in_repository(self) -> bool:
        folder = self._resource.path
        if folder is None or self._resource.is_git:
            return False
        above = [parent for parent in folder.parents if not self._home.is_relative_to(parent)]
        return any(self._is_on_machine(parent / ".git") for parent in above)

    def _needs_host(self, what: str) -> Notice:
        return self._notice(
            notice_pb2.NOTICE_KIND_NEEDS_HOST_ENVIRONMENT,
            f"{what} is on the machine, and the minimal environment leaves it out. "
            "Set the resource's `environment` to host, and start a new plan.",
        )

    def _notice(self, kind: notice_pb2.NoticeKind.ValueType, message: str, *paths: Path) -> Notice:
        return Notice(
            kind=kind, resource=self._resource.name, paths=map(bytes, paths), path_count=len(paths), message=message
        )
