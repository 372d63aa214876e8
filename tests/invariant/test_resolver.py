import itertools

import pytest

from takeback.invariant.v1 import invariant_pb2 as pb
from takeback_invariant.resolver import resolve, resources_by_project
from takeback_shared.errors import FailedPreconditionError
from tests.invariant.builders import project, rule

SCOPES = [pb.SCOPE_GLOBAL, pb.SCOPE_PROJECT, pb.SCOPE_ACTION, pb.SCOPE_PLAN]
ONE = resources_by_project([project("web", "app", "prod/db")])
TWO = resources_by_project([project("web", "app", "prod/db"), project("site", "docs")])


def at(scope, owner="web", **fields):
    return rule(scope=scope, project=f"local/{owner}" if scope == pb.SCOPE_PROJECT else "", **{"text": "t"} | fields)


def test_the_narrowest_rule_wins_unless_a_wider_one_is_non_overridable():
    for states in itertools.product([None, False, True], repeat=4):
        rules = [
            at(scope, non_overridable=firm) for scope, firm in zip(SCOPES, states, strict=True) if firm is not None
        ]
        if not rules:
            assert resolve(ONE, rules) == []
            continue
        winner = SCOPES[states.index(True)] if True in states else rules[-1].scope
        (effective,) = resolve(ONE, reversed(rules))
        assert effective.invariant.scope == winner
        assert list(effective.overridden) == [each for each in rules if each.scope != winner]


@pytest.mark.parametrize(
    ("given", "covered"),
    [
        (at(pb.SCOPE_GLOBAL, protect=["a"]), ["app", "docs"]),
        (at(pb.SCOPE_GLOBAL, command="true"), ["app", "docs"]),
        (at(pb.SCOPE_GLOBAL, sql="SELECT 1"), ["db"]),
        (at(pb.SCOPE_GLOBAL, cel="true"), ["app", "db", "docs"]),
        (at(pb.SCOPE_PROJECT, command="true"), ["app"]),
        (at(pb.SCOPE_PROJECT, "site", cel="true"), ["docs"]),
        (at(pb.SCOPE_ACTION, protect=["a"], resource="local/docs"), ["docs"]),
        (at(pb.SCOPE_ACTION, sql="SELECT 1", resource="db"), ["db"]),
        (at(pb.SCOPE_ACTION, sql="SELECT 1", resource="prod/db"), ["db"]),
    ],
)
def test_a_rule_covers_the_resources_of_its_scope_that_its_check_fits(given, covered):
    assert list(resolve(TWO, [given])[0].resources) == covered


def test_a_global_rule_with_nothing_to_check_is_left_out_and_overrides_nothing():
    elsewhere = at(pb.SCOPE_GLOBAL, sql="SELECT 1", resource="staging/db", non_overridable=True)
    assert resolve(ONE, [elsewhere]) == []
    assert resolve(ONE, [elsewhere, at(pb.SCOPE_PLAN)])[0].invariant.scope == pb.SCOPE_PLAN


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (at(pb.SCOPE_ACTION, protect=["a"], resource="ap"), "of the action needs a file resource named ap"),
        (at(pb.SCOPE_PLAN, protect=["a"], resource="db"), "of the plan needs a file resource named db"),
        (at(pb.SCOPE_PROJECT, "site", sql="SELECT 1"), "local/site needs a database, and there is none among: docs"),
        (at(pb.SCOPE_PROJECT, "site", cel="true", resource="app"), "needs a resource named app"),
    ],
)
def test_any_other_rule_with_nothing_to_check_is_refused(given, cause):
    with pytest.raises(FailedPreconditionError, match=cause) as failure:
        resolve(TWO, [given])
    assert failure.value.reason == "INVARIANT_RESOURCE_MISSING"


def test_projects_that_agree_share_one_rule():
    rules = [
        at(pb.SCOPE_PROJECT, owner, protect=["a"], update_time={"seconds": len(owner)}) for owner in ("web", "site")
    ]
    (effective,) = resolve(TWO, [*rules, at(pb.SCOPE_GLOBAL, protect=["b"])])
    assert list(effective.projects) == ["local/site", "local/web"]
    assert list(effective.resources) == ["app", "docs"]
    assert [each.scope for each in effective.overridden] == [pb.SCOPE_GLOBAL]


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        (
            [at(pb.SCOPE_PROJECT, protect=["a"]), at(pb.SCOPE_PROJECT, "site", protect=["b"])],
            "project local/site and project local/web define it differently",
        ),
        (
            [at(pb.SCOPE_PROJECT, non_overridable=True), at(pb.SCOPE_PROJECT, "site"), at(pb.SCOPE_PLAN)],
            "define it differently",
        ),
        (
            [at(pb.SCOPE_GLOBAL, protect=["a"]), at(pb.SCOPE_PROJECT)],
            "local/web overrides the one from the global scope, which also covers docs",
        ),
        (
            [at(pb.SCOPE_PROJECT, non_overridable=True), at(pb.SCOPE_ACTION, protect=["a"])],
            "overrides the one from the action, which also covers docs",
        ),
    ],
)
def test_projects_that_disagree_are_refused(rules, cause):
    with pytest.raises(FailedPreconditionError, match=cause) as failure:
        resolve(TWO, rules)
    assert failure.value.reason == "INVARIANT_CONFLICT"
    assert failure.value.metadata == {"invariant": "keep"}


@pytest.mark.parametrize("settling", [at(pb.SCOPE_PLAN), at(pb.SCOPE_GLOBAL, non_overridable=True)])
def test_a_rule_that_beats_both_projects_settles_their_disagreement(settling):
    rivals = [at(pb.SCOPE_PROJECT, "site", text="one"), at(pb.SCOPE_PROJECT, text="another")]
    (effective,) = resolve(TWO, [*rivals, settling])
    assert effective.invariant == settling
    assert list(effective.overridden) == rivals
