"""The script that a confined process is given. It travels over a pipe, so secrets show in no process list."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from takeback.type.v1.step_pb2 import Shell
from takeback_shared.contracts.steps import is_variable_name
from takeback_shared.errors import FailedPreconditionError, InvalidArgumentError
from takeback_shared.reasons import Reason

_MAX_WORD_BYTES = 128 * 1024 - 1  # The kernel's limit on one argument or variable.


def _invalid(problem: str) -> InvalidArgumentError:
    return InvalidArgumentError(Reason.INVALID_STEP, problem)


@dataclass(frozen=True)
class ShellCommand:
    argv: tuple[bytes, ...]
    env: Mapping[str, bytes]
    secrets: tuple[bytes, ...]
    timeout: float
    network: bool

    @classmethod
    def of(
        cls, shell: Shell, timeout: float, env: Mapping[str, str], secrets: Iterable[str], network: bool
    ) -> ShellCommand:
        if bool(shell.command) == bool(shell.argv):
            raise _invalid("A shell step needs either a command or a list of arguments. Give one of them.")
        argv = tuple(shell.argv) or (b"/bin/sh", b"-c", shell.command.encode())
        for name in [*env, *secrets]:
            if not is_variable_name(name):
                raise _invalid(f"{name!r} is not a variable's name. Use letters, digits and underscores.")
        values = {name: _secret(name) for name in secrets}
        variables = {name: value.encode() for name, value in env.items()} | values
        for word in [*argv, *(name.encode() + b"=" + value for name, value in variables.items())]:
            if b"\0" in word or len(word) > _MAX_WORD_BYTES:
                raise _invalid("A command or variable holds a NUL byte or is over 128 KiB. Put that data in a file.")
        return cls(argv, variables, tuple(values.values()), timeout, network)

    def script(self, folder: bytes, search_path: bytes, home: bytes) -> bytes:
        defaults = {"PATH": search_path, "HOME": home, "TMPDIR": home, "LANG": b"C.UTF-8", "TERM": b"dumb"}
        exports = b" ".join(name.encode() + b"=" + _quote(value) for name, value in {**defaults, **self.env}.items())
        # `env` finds the program whatever its name, where the shell's `exec` would read a dash as an option.
        argv = (b"/usr/bin/env", b"--", *self.argv) if self.argv[0].startswith(b"-") else self.argv
        # The braces make the shell read all of this before any of it runs.
        return b"{ umask 022; cd %b && unset OLDPWD && export %b && exec %b; exit 126\n} </dev/null\n" % (
            _quote(folder),
            exports,
            b" ".join(map(_quote, argv)),
        )


def _secret(name: str) -> bytes:
    value = os.environb.get(f"TAKEBACK_SECRET_{name}".encode())
    if value is None:
        raise FailedPreconditionError(
            Reason.SECRET_MISSING,
            f"The secret {name} is not set. Set TAKEBACK_SECRET_{name} where the sandbox service starts "
            "(on one machine: export it, then run `takeback daemon stop`).",
        )
    return value


def _quote(word: bytes) -> bytes:
    return b"'" + word.replace(b"'", b"'\\''") + b"'"
