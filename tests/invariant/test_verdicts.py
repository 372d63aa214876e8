"""Checks on changes that the caller brings, so that no other service has to run."""

import pytest

from takeback.invariant.v1 import verdict_pb2 as pb
from takeback.invariant.v1.invariant_pb2 import SCOPE_ACTION, SEVERITY_INFORMATIONAL, SEVERITY_REQUIRED
from takeback.invariant.v1.verdict_pb2_grpc import VerdictServiceStub
from takeback_shared import clock
from takeback_shared.errors import UnavailableError
from tests.invariant.builders import BEFORE_APPLY, EACH_DECISION, check_request, edit, effective_rule
from tests.support.sqlite_trace import traced_statements

TREES = {"from_tree_id": "aa", "to_tree_id": "bb"}


def check(verdicts, *args, **fields):
    return list(verdicts.CheckInvariants(check_request(*args, **fields)).verdicts)


def test_a_violation_names_the_rule_the_decision_and_the_paths(verdicts):
    rule = effective_rule("keep-licence", ["LICENSE*"], text="The licence\nstays.", scope=SCOPE_ACTION)
    (verdict,) = check(verdicts, [rule], [edit("LICENSE"), edit(b"LICENSE\n\xff"), edit("a"), edit("LICENSE", "docs")])
    assert verdict == pb.Verdict(
        verdict_id=verdict.verdict_id,
        invariant="keep-licence",
        scope=SCOPE_ACTION,
        severity=SEVERITY_REQUIRED,
        outcome=pb.OUTCOME_VIOLATED,
        blocking=True,
        summary=r"rule keep-licence was broken: app/LICENSE, app/LICENSE\x0a\xff changed (The licence stays)",
        paths=[b"app/LICENSE", b"app/LICENSE\n\xff"],
        path_count=2,
        plan_id="plan",
        decision_id="decision",
        time=EACH_DECISION,
        from_checkpoint_id="before",
        to_checkpoint_id="after",
        create_time=verdict.create_time,
    )


def test_a_long_list_of_paths_is_cut_and_counted(verdicts):
    (verdict,) = check(verdicts, [effective_rule(protect=["*"])], [edit(f"{number}") for number in range(150)])
    assert len(verdict.paths) == 100
    assert verdict.path_count == 150
    assert verdict.summary == "rule keep was broken: app/0, app/1, app/2 and 147 more changed"


def test_time_decides_which_rules_apply_and_severity_which_block(verdicts):
    rules = [
        effective_rule("kept", ["b"]),
        effective_rule("noted", ["a"], severity=SEVERITY_INFORMATIONAL),
        effective_rule("late", ["a"], time=BEFORE_APPLY),
        effective_rule("guidance", text="Be brief"),
        effective_rule("malformed", ["["]),
    ]
    expected = [
        ("kept", pb.OUTCOME_PASSED, False),
        ("noted", pb.OUTCOME_VIOLATED, False),
        ("late", pb.OUTCOME_VIOLATED, True),
        ("guidance", pb.OUTCOME_UNCHECKED, False),
        ("malformed", pb.OUTCOME_ERRORED, True),
    ]
    for time, due in [(BEFORE_APPLY, expected), (EACH_DECISION, [*expected[:2], expected[4]])]:
        found = check(verdicts, rules, [edit("a")], time=time)
        assert [(each.invariant, each.outcome, each.blocking) for each in found] == due
    assert check(verdicts, rules[2:4], [edit("a")]) == []


def test_verdicts_are_recorded_once_and_read_back_after_a_restart(stack_on_each_database):
    service = stack_on_each_database.start("invariant").stub(VerdictServiceStub)
    rules = [effective_rule("one", ["a"]), effective_rule("two", ["b"])]
    first = check(service, rules, [edit(b"a/\xff")], request_id="first", decision_id="1", **TREES)
    second = check(service, rules, [edit("b")], decision_id="2")
    check(service, rules, plan_id="another")

    stack_on_each_database.restart()
    assert check(service, rules, [edit(b"a/\xff")], request_id="first", decision_id="1", **TREES) == first
    assert check(service, rules, None, request_id="first", decision_id="1", workspace={"epoch": 2}, **TREES) == first
    (reused,) = check(service, rules[1:], None, decision_id="3", **TREES)
    assert reused.reused_verdict_id == first[1].verdict_id
    page = service.ListVerdicts(pb.ListVerdictsRequest(plan_id="plan", page_size=3))
    rest = service.ListVerdicts(pb.ListVerdictsRequest(plan_id="plan", page_token=page.next_page_token))
    assert [*page.verdicts, *rest.verdicts] == [*first, *second, reused]
    assert rest.next_page_token == ""
    assert list(service.ListVerdicts(pb.ListVerdictsRequest(plan_id="plan", decision_id="2")).verdicts) == second


def test_a_protect_check_is_one_transaction_of_three_statements(verdicts):
    check(verdicts, [effective_rule(protect=["LICENSE"])])
    with traced_statements() as statements:
        (verdict,) = check(verdicts, [effective_rule(protect=["LICENSE"])], [edit("a"), edit("b"), edit("c")], **TREES)
    work = [statement.split()[0] for statement, file in statements if file.endswith("invariant.db")]
    assert verdict.outcome == pb.OUTCOME_PASSED
    assert work == ["BEGIN", "SELECT", "INSERT", "INSERT", "COMMIT"]


@pytest.mark.parametrize(
    ("other_rule", "other_request", "reused"),
    [
        ({}, {}, True),
        ({"name": "renamed", "text": "Reworded"}, {"time": BEFORE_APPLY}, True),
        ({"cel": "total.paths < 8"}, {}, False),
        ({"on": ["app", "docs"]}, {}, False),
        ({"timeout": {"seconds": 5}}, {}, False),
        ({}, {"from_tree_id": "cc"}, False),
        ({}, {"to_tree_id": "cc"}, False),
        ({}, {"plan_id": "another"}, False),
    ],
)
def test_a_pass_stands_only_for_the_same_check_and_trees(verdicts, request, other_rule, other_request, reused):
    rule = {"cel": "total.paths < 9"}
    fields = {**TREES, "plan_id": request.node.callspec.id}
    (first,) = check(verdicts, [effective_rule(**rule)], **fields)
    (second,) = check(verdicts, [effective_rule(**rule | other_rule)], **fields | other_request)
    assert second.outcome == pb.OUTCOME_PASSED
    assert second.reused_verdict_id == (first.verdict_id if reused else "")


def test_nothing_is_reused_without_tree_ids(verdicts):
    rules = [effective_rule(cel="total.paths == 0")]
    assert check(verdicts, rules)[0].outcome == pb.OUTCOME_PASSED
    assert check(verdicts, rules, [edit("a")])[0].outcome == pb.OUTCOME_VIOLATED


def test_a_pass_stands_for_an_hour_however_often_it_is_reused(verdicts, monkeypatch):
    start = clock.now()
    reused = []
    for minutes in (0, 40, 80):
        monkeypatch.setattr(clock, "now", lambda minutes=minutes: start + minutes * 60_000_000)
        (verdict,) = check(verdicts, [effective_rule(cel="true")], plan_id="hour", **TREES)
        reused.append(bool(verdict.reused_verdict_id))
    assert reused == [False, True, False]


def test_a_verdict_is_deleted_once_it_is_older_than_the_retention_time(stack_on_each_database, monkeypatch):
    stack_on_each_database.settings["invariant"]["verdict_retention_days"] = 10
    service = stack_on_each_database.start("invariant").stub(VerdictServiceStub)
    start = clock.now()
    for day in (0, 2, 11):
        monkeypatch.setattr(clock, "now", lambda day=day: start + day * 86400 * 1_000_000)
        check(service, [effective_rule(protect=["a"])], decision_id=f"day {day}")
    listed = service.ListVerdicts(pb.ListVerdictsRequest(plan_id="plan")).verdicts
    assert [each.decision_id for each in listed] == ["day 2", "day 11"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "peer"),
    [
        (effective_rule("paths", ["a"]), "checkpoint"),
        (effective_rule("size", cel="total.paths < 9"), "checkpoint"),
        (effective_rule("tests", command="true"), "sandbox"),
    ],
)
def test_a_service_that_cannot_be_reached_fails_the_call_so_that_it_can_be_repeated(
    verdicts, quick_retries, rule, peer
):
    with pytest.raises(UnavailableError) as caught:
        check(verdicts, [rule], first_page=pb.ChangePage(changes=[edit("b")], next_page_token="more"))
    assert caught.value.metadata["service"] == peer
