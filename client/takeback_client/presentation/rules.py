"""A rule's check as text."""

from __future__ import annotations

from takeback.invariant.v1.invariant_pb2 import Invariant


def check_text(rule: Invariant) -> str:
    """Its globs, expression, script or query. Empty for a rule that is only guidance."""
    kind = rule.WhichOneof("check")
    if kind is None:
        return ""
    if kind == "protect":
        return ", ".join(rule.protect.globs)
    return str(getattr(rule, kind))
