"""Expressions on changes that are too large to be looped over or listed."""

from takeback.invariant.v1 import verdict_pb2 as pb
from takeback_invariant.cel.evaluator_pool import EvaluatorPool
from takeback_invariant.checks import expression
from tests.invariant.builders import check_request, edit, effective_rule


def summaries(verdicts, count, *expressions):
    request = check_request([effective_rule(cel=each) for each in expressions], [edit(f"{n}") for n in range(count)])
    found = verdicts.CheckInvariants(request).verdicts
    return ["" if verdict.outcome == pb.OUTCOME_PASSED else verdict.summary for verdict in found]


def test_totals_are_counted_without_sending_a_worker_the_changes(verdicts, monkeypatch):
    sent = []
    real = EvaluatorPool.failures

    def failures(evaluators, source, facts, seconds):
        sent.append(len(facts.changes))
        return real(evaluators, source, facts, seconds)

    monkeypatch.setattr(EvaluatorPool, "failures", failures)
    assert summaries(verdicts, 50, "total.modified == 50 && total.growth == 50", "size(changes) == 50") == ["", ""]
    assert sent == [0, 50]


def test_the_list_of_changes_has_a_limit_which_change_and_total_do_not(verdicts, monkeypatch):
    monkeypatch.setattr(expression, "MAX_LISTED", 50)
    assert summaries(verdicts, 50, "size(changes) > 0") == [""]
    assert summaries(verdicts, 51, "size(changes) > 0", "total.paths == 51", "change.modified") == [
        "rule keep could not be checked: `changes` holds at most 50 paths; use `change` or `total` instead",
        "",
        "",
    ]
