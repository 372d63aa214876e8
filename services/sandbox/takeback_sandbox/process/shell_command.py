"""A step's or a check's command, checked and with its secrets looked up."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from takeback.type.v1.process_pb2 import Terminal
from takeback.type.v1.step_pb2 import Step
from takeback_sandbox.process.database_ports import DatabaseEndpoint
from takeback_sandbox.resources.access import ResourceAccess
from takeback_shared.contracts.hosts import Host
from takeback_shared.contracts.steps import folder_problem, is_variable_name, reads_input
from takeback_shared.errors import InvalidArgumentError
from takeback_shared.reasons import Reason

_MAX_WORD_BYTES = 128 * 1024 - 1  # The kernel's limit on one argument or variable.
# A shell finds the program, and says in its usual words and exit codes why it cannot be run.
_STARTER = (b"/bin/sh", b"-c", b'cd "$1" && shift && unset OLDPWD && exec "$@"; exit 126', b"/bin/sh")
_PREPARER = (b"/bin/sh", b"-c", b'/bin/sh /etc/takeback/prepare </dev/null && exec "$@"; exit 126', b"/bin/sh")


def _invalid(problem: str) -> InvalidArgumentError:
    return InvalidArgumentError(Reason.INVALID_STEP, problem)


@dataclass(frozen=True)
class Wrapper:
    """What a wrapped program has beyond a background command."""

    etc: bytes
    """A folder of the sandbox, whose entries it also sees in /etc. `takeback/prepare` is a script to run first."""
    is_abandoned: Callable[[], bool]
    on_gone: Callable[[], None]


@dataclass(frozen=True)
class ShellCommand:
    argv: tuple[bytes, ...]
    env: Mapping[str, bytes]
    secrets: tuple[bytes, ...]
    timeout: float
    network: bool
    background: bool
    reads_input: bool
    separate_errors: bool
    subfolder: bytes
    terminal: Terminal | None
    hosts: Sequence[Host]
    """Those that it may reach through the proxy."""
    access: ResourceAccess
    """Its resource's."""
    wrapper: Wrapper | None = None
    databases: Sequence[DatabaseEndpoint] = ()
    """The rehearsal copies that it can connect to."""

    @classmethod
    def of(cls, step: Step, timeout: float, access: ResourceAccess, hosts: Sequence[Host] = ()) -> ShellCommand:
        shell = step.shell
        if bool(shell.command) == bool(shell.argv):
            raise _invalid("A shell step needs either a command or a list of arguments. Give one of them.")
        argv = tuple(shell.argv) or (b"/bin/sh", b"-c", shell.command.encode())
        for name in [*step.env, *step.secrets]:
            if not is_variable_name(name):
                raise _invalid(f"{name!r} is not a variable's name. Use letters, digits and underscores.")
        if problem := folder_problem(step):
            raise _invalid(f"The step {problem}.")
        terminal = step.terminal if step.HasField("terminal") else None
        if step.own_secrets_only:
            access = access.without_servers_secrets()
        secrets = {name: access.secrets.for_step(name) for name in step.secrets}
        variables = {} if terminal is None else {"TERM": terminal.type.encode() or b"xterm-256color"}
        variables |= {name: value.encode() for name, value in step.env.items()}
        variables |= secrets
        for word in [*argv, *(name.encode() + b"=" + value for name, value in variables.items())]:
            if b"\0" in word or len(word) > _MAX_WORD_BYTES:
                raise _invalid("A command or variable holds a NUL byte or is over 128 KiB. Put that data in a file.")
        return cls(
            argv=argv,
            env=variables,
            secrets=tuple(secrets.values()),
            timeout=timeout,
            network=step.network,
            background=step.background,
            reads_input=reads_input(step),
            separate_errors=step.separate_errors,
            subfolder=step.folder,
            terminal=terminal,
            hosts=hosts,
            access=access,
        )

    def argv_in(self, top: bytes) -> tuple[bytes, ...]:
        folder = os.path.join(top, self.subfolder) if self.subfolder else top
        # `env` finds the program whatever its name, where the shell's `exec` would read a dash as an option.
        finder = (b"/usr/bin/env", b"--") if self.argv[0].startswith(b"-") else ()
        preparer = _PREPARER if self.wrapper else ()
        return (*preparer, *_STARTER, folder, *finder, *self.argv)
