"""The error for stored data that is missing or does not match its hash."""

from __future__ import annotations

from takeback_shared.errors import DataLossError
from takeback_shared.paths import path_in_message
from takeback_shared.reasons import Reason


class DamagedError(DataLossError):
    """`problem` is a phrase such as "is missing". The store knows no paths, so its callers add one with `at`."""

    def __init__(self, problem: str, path: bytes = b"") -> None:
        what = f"The stored copy of {path_in_message(path)}" if path else "A stored object"
        super().__init__(
            Reason.CONTENT_DAMAGED,
            f"{what} {problem}. Run `takeback checkpoint verify` to see all the damage, and use another checkpoint.",
        )
        self.problem = problem

    def at(self, path: bytes) -> DamagedError:
        return DamagedError(self.problem, path)
