"""The errors that several parts of the checkpoint service raise."""

from __future__ import annotations

from takeback_shared.errors import AbortedError, DataLossError, InternalError
from takeback_shared.paths import path_in_message
from takeback_shared.reasons import Reason


class DamagedError(DataLossError):
    """Stored data is missing, or does not match its hash.

    `problem` is a phrase such as "is missing". The store knows no paths, so its callers add one with `at`.
    """

    def __init__(self, problem: str, path: bytes = b"") -> None:
        what = f"The stored copy of {path_in_message(path)}" if path else "A stored object"
        super().__init__(
            Reason.CONTENT_DAMAGED,
            f"{what} {problem}. Run `takeback checkpoint verify` to see all the damage, and use another checkpoint.",
        )
        self.problem = problem

    def at(self, path: bytes) -> DamagedError:
        return DamagedError(self.problem, path)


class OvertakenError(AbortedError):
    """What a writer read before its transaction no longer holds."""

    def __init__(self, by: str) -> None:
        super().__init__(Reason.OVERTAKEN, f"The work was overtaken by {by}, and nothing was recorded. Try again.")


def bad_listing(what: str) -> InternalError:
    return InternalError(
        Reason.BAD_LISTING,
        f"The sandbox service sent {what}, so no checkpoint was made. Check that its version matches.",
    )
