"""How an Apply that can be neither finished nor undone is reported."""

from __future__ import annotations

from collections.abc import Sequence

from takeback.sandbox.v1.transfer_pb2 import InDoubt
from takeback.type.v1.change_pb2 import Conflict
from takeback_shared.errors import (
    AbortedError,
    ResourceExhaustedError,
    TakebackError,
    UnavailableError,
)
from takeback_shared.paths import full_path, paths_in_message
from takeback_shared.reasons import Reason

_MOST_PATHS = 1000
_MOST_CAUSE_CHARACTERS = 400
# No retry helps with these.
_NEEDS_A_PERSON = (Reason.PATH_UNWRITABLE, Reason.STAGING_DELETED)


class InDoubtError(Exception):
    """An attempt can be neither finished nor undone yet. `paths` has those that may be written, by resource."""

    def __init__(self, cause: TakebackError, paths: Sequence[tuple[str, bytes]]) -> None:
        names = paths_in_message([full_path(resource, path) for resource, path in paths])
        what = f"it may have changed {names}" if paths else "it may or may not have committed"
        super().__init__(f"Apply is in doubt: {what}. {cause}")
        self._cause = cause
        self._paths = paths

    def as_status(self) -> TakebackError:
        """The plan service of release 0.1.0 takes most other codes to mean that nothing was written."""
        cause = self._cause.message[:_MOST_CAUSE_CHARACTERS]
        if self._cause.reason == Reason.DISK_FULL:
            return ResourceExhaustedError(Reason.DISK_FULL, str(self), cause=cause)
        if self._cause.reason in _NEEDS_A_PERSON:
            return AbortedError(Reason.APPLY_IN_DOUBT, str(self), cause=cause)
        return UnavailableError(Reason.APPLY_IN_DOUBT, str(self), cause=cause)

    def as_outcome(self) -> InDoubt:
        paths = [
            Conflict(resource=resource, path=path, reason="may hold what Apply wrote")
            for resource, path in self._paths[:_MOST_PATHS]
        ]
        return InDoubt(message=str(self), paths=paths)
