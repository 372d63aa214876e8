from concurrent.futures import ThreadPoolExecutor

import pytest

from takeback.invariant.v1 import invariant_pb2 as pb
from takeback.invariant.v1.invariant_pb2_grpc import InvariantServiceStub
from takeback_shared.errors import AlreadyExistsError, InvalidArgumentError, NotFoundError
from tests.invariant.builders import project, rule, rule_from_a_newer_release


@pytest.fixture
def service(stack_on_each_database):
    return stack_on_each_database.start("invariant").stub(InvariantServiceStub)


def create(service, given, **fields):
    return service.CreateInvariant(pb.CreateInvariantRequest(invariant=given, **fields)).invariant


def test_a_rule_is_created_replaced_and_deleted_durably(stack_on_each_database, service):
    first = create(service, rule("local/keep", ["LICENSE"], project="web"), request_id="create")
    assert first.name == "keep"
    assert first.scope == pb.SCOPE_PROJECT
    assert first.project == "local/web"
    assert first.severity == pb.SEVERITY_REQUIRED
    assert first.time == pb.CHECK_TIME_EACH_DECISION
    assert create(service, rule(text="The same name, globally")).scope == pb.SCOPE_GLOBAL
    with pytest.raises(AlreadyExistsError, match="rule keep in project local/web"):
        create(service, rule(command="true", project="web"))
    second = create(service, rule(command="true", project="web"), update=True)

    stack_on_each_database.restart()
    get = pb.GetInvariantRequest(name="keep", project="web")
    assert create(service, rule("local/keep", ["LICENSE"], project="web"), request_id="create") == first
    assert service.GetInvariant(get).invariant == second

    for _ in range(2):
        service.DeleteInvariant(pb.DeleteInvariantRequest(request_id="delete", name="keep", project="web"))
    with pytest.raises(NotFoundError):
        service.GetInvariant(get)
    assert service.GetInvariant(pb.GetInvariantRequest(name="keep")).invariant.text == "The same name, globally"


def test_stored_rules_are_listed_in_pages_and_resolved_with_inline_ones(service):
    stored = [("", "0"), ("", "a"), ("local/web", "a"), ("local/web", "c"), ("local/web-2", "a"), ("team/x", "z")]
    for owner, name in reversed(stored):
        create(service, rule(name, ["x"], project=owner))

    listed = []
    token = ""
    for _ in range(3):
        page = service.ListInvariants(pb.ListInvariantsRequest(page_size=2, page_token=token))
        listed += [(each.project, each.name) for each in page.invariants]
        token = page.next_page_token
    assert listed == stored
    assert token == ""
    own = service.ListInvariants(pb.ListInvariantsRequest(project="web")).invariants
    assert [each.name for each in own] == ["a", "c"]

    request = pb.ResolveInvariantsRequest(
        projects=[project("web", "app")],
        action_invariants=[rule("c", ["y"]), rule("d", ["y"])],
        plan_invariants=[rule("d", text="Guidance")],
    )
    assert [
        (each.invariant.name, each.invariant.scope, [lost.scope for lost in each.overridden])
        for each in service.ResolveInvariants(request).invariants
    ] == [
        ("0", pb.SCOPE_GLOBAL, []),
        ("a", pb.SCOPE_PROJECT, [pb.SCOPE_GLOBAL]),
        ("c", pb.SCOPE_ACTION, [pb.SCOPE_PROJECT]),
        ("d", pb.SCOPE_PLAN, [pb.SCOPE_ACTION]),
    ]


def test_of_concurrent_creators_exactly_one_succeeds(service):
    with ThreadPoolExecutor(6) as pool:
        attempts = [pool.submit(create, service, rule(text=f"Attempt {number}")) for number in range(6)]
    (winner,) = [each.result() for each in attempts if not isinstance(each.exception(), AlreadyExistsError)]
    assert service.GetInvariant(pb.GetInvariantRequest(name="keep")).invariant == winner


def test_large_rules_make_pages_that_any_client_can_receive(stack):
    service = stack.start("invariant").stub(InvariantServiceStub)
    for number in range(140):
        create(service, rule(f"rule-{number}", text="x" * 32_000))
    first = service.ListInvariants(pb.ListInvariantsRequest())
    rest = service.ListInvariants(pb.ListInvariantsRequest(page_token=first.next_page_token))
    assert first.ByteSize() < 4 << 20
    assert len({each.name for each in [*first.invariants, *rest.invariants]}) == 140


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (rule(), "neither a text nor a check"),
        (rule(text=" \n"), "neither a text nor a check"),
        (rule(protect=["./LICENSE"]), "the glob './LICENSE' has an empty"),
        (rule(protect=[]), "has no glob"),
        (rule(command=" "), "`command` is empty"),
        (rule(sql=""), "`sql` is empty"),
        (rule(command="a\0b"), "NUL"),
        (rule(text="x" * 40_000), "larger than 32 KiB"),
        (rule(text="t", severity=9), "severity is unknown"),
        (rule(text="t", time=9), "time is unknown"),
        (rule(protect=["a"], timeout={"seconds": 1}), "Remove `timeout`"),
        (rule(command="true", timeout={}), "out of range"),
        (rule(command="true", timeout={"seconds": -1}), "out of range"),
        (rule(command="true", timeout={"seconds": 1 << 62}), "out of range"),
        (rule_from_a_newer_release(), "does not know"),
        (rule(cel="total.paths <"), "at 1:14 of the expression, Syntax error"),
        (rule(cel="change.sise > 1"), "undefined field 'sise' not found in struct 'ChangeFacts'"),
        (rule(cel="chnage.added"), "undeclared reference to 'chnage.added'. Correct"),
        (rule(cel="change.path > 1"), "no matching overload"),
        (rule(cel="change.after != null"), "nothing is ever null"),
        (rule(cel="total.paths"), "gives int, not true or false"),
        (rule(cel="dyn(total.paths)"), "gives dyn"),
        (rule(cel="change.added && total.paths < 3"), "stand alone"),
        (rule(cel="change.added && change.path.matches('(')"), "invalid regular expression"),
        (rule(cel="matches(change.path, r'[')"), "invalid regular expression"),
        (rule(cel="(" * 300 + "true" + ")" * 300), "recursion limit"),
    ],
)
def test_an_invalid_rule_is_refused_in_one_line_wherever_it_is_written(invariants, given, cause):
    for call, request in [
        (invariants.CreateInvariant, pb.CreateInvariantRequest(invariant=given)),
        (invariants.ValidateInvariants, pb.ValidateInvariantsRequest(invariants=[given], scope=pb.SCOPE_ACTION)),
        (
            invariants.ResolveInvariants,
            pb.ResolveInvariantsRequest(projects=[project("web", "app")], plan_invariants=[given]),
        ),
    ]:
        with pytest.raises(InvalidArgumentError, match=r"\ARule keep is invalid: .*\.\Z") as failure:
            call(request)
        assert failure.value.reason == "INVALID_INVARIANT"
        assert cause in failure.value.message


def test_a_refusal_names_the_rule_and_the_field_at_fault(invariants):
    for field, given in {"protect": ["["], "cel": "1 +", "sql": " ", "text": "\0", "time": 9}.items():
        with pytest.raises(InvalidArgumentError) as failure:
            create(invariants, rule(**{field: given}))
        assert failure.value.metadata == {"invariant": "keep", "field": field}
    assert not invariants.ListInvariants(pb.ListInvariantsRequest()).invariants


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ([rule("a", text="t"), rule("local/a", text="t")], "the same name"),
        ([rule(text="t", project="web")], "has no project"),
        ([rule(f"r{number}", text="t") for number in range(101)], "the limit is 100"),
        ([rule("two words", text="t")], "not a valid rule name"),
        ([rule(text="t", resource="a/b/c")], "not a valid resource name"),
    ],
)
def test_inline_rules_are_checked_as_a_set(invariants, rules, cause):
    with pytest.raises(InvalidArgumentError, match=cause):
        invariants.ValidateInvariants(pb.ValidateInvariantsRequest(invariants=rules, scope=pb.SCOPE_PLAN))


def test_an_inline_rule_cannot_claim_another_scope(invariants):
    request = pb.ValidateInvariantsRequest(invariants=[rule(text="t", scope=pb.SCOPE_GLOBAL)], scope=pb.SCOPE_ACTION)
    assert list(invariants.ValidateInvariants(request).invariants) == [
        rule(text="t", scope=pb.SCOPE_ACTION, severity=pb.SEVERITY_REQUIRED, time=pb.CHECK_TIME_EACH_DECISION)
    ]
