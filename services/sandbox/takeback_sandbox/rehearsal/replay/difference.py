"""How a replay says that the real database answers otherwise than the copy did."""

from __future__ import annotations

import math

from takeback.sandbox.v1.recording_pb2 import RecordedRequest
from takeback_sandbox.databases.output import brief


class DifferenceError(Exception):
    """Carries a phrase that follows the journal entry's name."""

    @classmethod
    def at(cls, request: RecordedRequest, problem: str) -> DifferenceError:
        return cls(f"(`{brief(request.sql.decode(errors='replace'))}`) {problem}")


def drift_problem(rehearsed: int, found: int, allowed_percent: float) -> str:
    """The end of a phrase that has given `found`. Empty if that is near enough."""
    percent = abs(found - rehearsed) * 100 / max(rehearsed, 1)
    if percent <= allowed_percent:
        return ""
    return f"not {rehearsed:,} (a drift of {math.ceil(percent):,}%)"
