"""Looks secrets up by name. The service stores only the names, and reads a value each time that it is needed.

A file's name says whom it is for: Takeback logs in only with those that end in `_LOGIN`, and gives steps only the rest.
So a login that works is one that no step could ever read, whichever resources name it, and since when.
"""

from __future__ import annotations

import codecs
import os
from dataclasses import dataclass
from pathlib import Path

from takeback_shared.contracts.steps import is_variable_name
from takeback_shared.errors import FailedPreconditionError, InvalidArgumentError
from takeback_shared.reasons import Reason

_LOGIN_ENDING = "_LOGIN"


@dataclass(frozen=True)
class Secrets:
    """Those of one resource: its own, then its namespace's, then perhaps the server's."""

    folder: Path | None
    """Has a folder for each namespace."""
    resource: str
    """Its full name."""
    includes_servers: bool

    def for_step(self, name: str) -> bytes:
        """A value that a step gets, or that is sent where a step says."""
        content = self._from_file(name)
        would_be_a_file = content is not None or not self.includes_servers
        if would_be_a_file and _is_login(name):
            raise _unusable(
                f"The secret {name} is a login, as its ending {_LOGIN_ENDING} says, and no step or program gets one. "
                "Give the step a secret of its own, under another name."
            )
        if content is None:
            return self._from_server(name, as_login=False)
        return _without_editors_marks(content)

    def login(self, name: str) -> bytes:
        """What Takeback itself logs in with, to git, a registry or a database. It is always text."""
        content = self._from_file(name)
        if content is None:
            content = self._from_server(name, as_login=True)
        elif not _is_login(name):
            raise _unusable(
                f"The secret {name} cannot be a login, since steps can read it. Ask the server's operator to move it "
                f"to the file {self._namespace}/{name}{_LOGIN_ENDING}, and give that name."
            )
        lines = content.removeprefix(codecs.BOM_UTF8).splitlines()
        login = b"\n".join(line for line in lines if line.strip())
        if not login:
            raise _unusable(f"The secret {name} is empty. Put the login in it.")
        return login

    @property
    def _namespace(self) -> str:
        return self.resource.partition("/")[0]

    def _from_file(self, name: str) -> bytes | None:
        if not is_variable_name(name):  # It becomes part of a path.
            raise InvalidArgumentError(
                Reason.INVALID_STEP, f"{name!r} is not a secret's name. Use letters, digits and underscores."
            )
        if self.folder is None:
            return None
        of_resource = self.folder / self.resource
        for file in (of_resource / name, of_resource.parent / name):
            try:
                content = file.read_bytes()
            except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
                continue
            except OSError as failure:
                raise _unusable(
                    f"The secret {name} cannot be read: {failure.strerror}. Ask the server's operator."
                ) from None
            if b"\0" in content:
                raise _unusable(
                    f"The secret {name} has a NUL byte, which no variable or login can hold. Ask the server's operator "
                    "to save it as UTF-8 if it is UTF-16, or as base64 if it is binary."
                )
            return content
        return None

    def _from_server(self, name: str, *, as_login: bool) -> bytes:
        if not self.includes_servers:
            message = f"Neither {self.resource} nor its namespace has a secret {name}."
            if as_login and not _is_login(name):
                raise _unusable(f"{message} A login's name must end in {_LOGIN_ENDING}, so check the spelling.")
            raise _unusable(
                f"{message} Ask the server's operator for the file {self._namespace}/{name} in "
                "TAKEBACK_NAMESPACE_SECRETS_DIR."
            )
        value = os.environb.get(f"TAKEBACK_SECRET_{name}".encode())
        if value is None:
            raise _unusable(
                f"The secret {name} is not set. Set TAKEBACK_SECRET_{name} where the sandbox service starts "
                "(on one machine: export it, then run `takeback daemon stop`)."
            )
        return value


def _is_login(name: str) -> bool:
    """In any case, since a file system may not tell cases apart."""
    return name.upper().endswith(_LOGIN_ENDING)


def _without_editors_marks(content: bytes) -> bytes:
    """Text loses a byte-order mark and one final line ending. In anything else, every byte may count."""
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return content
    return text.removesuffix("\n").removesuffix("\r").encode()


def _unusable(message: str) -> FailedPreconditionError:
    return FailedPreconditionError(Reason.SECRET_MISSING, message)
