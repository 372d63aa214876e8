"""Looks secrets up by name. The service stores only the names, and reads a value each time that it is needed."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from takeback_shared.contracts.steps import is_variable_name
from takeback_shared.errors import FailedPreconditionError, InvalidArgumentError
from takeback_shared.reasons import Reason


@dataclass(frozen=True)
class Secrets:
    """Those of one resource: its own, then its namespace's, then perhaps the server's."""

    folder: Path | None
    """Has a folder for each namespace."""
    resource: str
    """Its full name."""
    includes_servers: bool

    def value(self, name: str) -> bytes:
        if not is_variable_name(name):  # It becomes part of a path.
            raise InvalidArgumentError(
                Reason.INVALID_STEP, f"{name!r} is not a secret's name. Use letters, digits and underscores."
            )
        own = self._from_file(name)
        if own is not None:
            return own
        servers = os.environb.get(f"TAKEBACK_SECRET_{name}".encode())
        if self.includes_servers and servers is not None:
            return servers
        raise self._missing(name)

    def _from_file(self, name: str) -> bytes | None:
        if self.folder is None:
            return None
        of_resource = self.folder / self.resource
        for file in (of_resource / name, of_resource.parent / name):
            try:
                return file.read_bytes().removesuffix(b"\n")
            except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
                continue
            except OSError as failure:
                raise FailedPreconditionError(
                    Reason.SECRET_MISSING,
                    f"The secret {name} cannot be read: {failure.strerror}. Ask the server's operator.",
                ) from None
        return None

    def _missing(self, name: str) -> FailedPreconditionError:
        if self.includes_servers:
            message = (
                f"The secret {name} is not set. Set TAKEBACK_SECRET_{name} where the sandbox service starts "
                "(on one machine: export it, then run `takeback daemon stop`)."
            )
        else:
            namespace = self.resource.partition("/")[0]
            message = (
                f"Neither {self.resource} nor its namespace has a secret {name}. Ask the server's operator for the "
                f"file {namespace}/{name} in TAKEBACK_NAMESPACE_SECRETS_DIR."
            )
        return FailedPreconditionError(Reason.SECRET_MISSING, message)
