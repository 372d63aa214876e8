"""Builds the part of a verdict that says what a check found. No I/O."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import islice

from takeback.invariant.v1 import verdict_pb2 as pb
from takeback.invariant.v1.invariant_pb2 import Invariant
from takeback_shared.paths import path_in_message
from takeback_shared.text import and_more, shorten

_KEPT_PATHS = 100
_NAMED_PATHS = 3
_UNPRINTABLE = re.compile(r"[\s\x00-\x1f\x7f-\x9f]+")


def passed(rule: Invariant) -> pb.Verdict:
    return pb.Verdict(outcome=pb.OUTCOME_PASSED, summary=f"rule {rule.name} was kept")


def unchecked(rule: Invariant) -> pb.Verdict:
    return pb.Verdict(outcome=pb.OUTCOME_UNCHECKED, summary=f"rule {rule.name} has no check{_in_words(rule)}")


def errored(rule: Invariant, cause: str) -> pb.Verdict:
    summary = f"rule {rule.name} could not be checked: {quote(cause, 500).removesuffix('.')}"
    return pb.Verdict(outcome=pb.OUTCOME_ERRORED, summary=summary)


def violated(rule: Invariant, how: str) -> pb.Verdict:
    return pb.Verdict(outcome=pb.OUTCOME_VIOLATED, summary=f"rule {rule.name} was broken: {how}{_in_words(rule)}")


def from_paths(rule: Invariant, offenders: Iterable[bytes]) -> pb.Verdict:
    """A pass if there are no offenders."""
    remaining = iter(offenders)
    paths = list(islice(remaining, _KEPT_PATHS))
    if not paths:
        return passed(rule)
    count = len(paths) + sum(1 for _ in remaining)
    named = [path_in_message(path) for path in paths[:_NAMED_PATHS]]
    verdict = violated(rule, f"{and_more(named, count)} changed")
    verdict.paths.extend(paths)
    verdict.path_count = count
    return verdict


def quote(text: str, limit: int) -> str:
    """Fits a rule's text or a command's output into a summary. Control characters count as white space."""
    return shorten(_UNPRINTABLE.sub(" ", text).strip(), limit)


def _in_words(rule: Invariant) -> str:
    if not rule.text:
        return ""
    return f" ({quote(rule.text, 200).removesuffix('.')})"
