"""All four services over real TLS, called with each role."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from google.protobuf import descriptor_pool, message_factory
from grpc_reflection.v1alpha import reflection_pb2

from takeback_shared import errors
from takeback_shared.auth.permissions import PERMISSIONS, Role, as_markdown
from takeback_shared.ids import new_id
from tests.support.cli import ROOT, Cli
from tests.support.secured import SecuredStack
from tests.support.stack import SERVICES


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    """Two plans with a step each, and every RPC that the services list by reflection."""
    stack = SecuredStack(tmp_path_factory.mktemp("secured")).start()
    try:
        with pytest.MonkeyPatch.context() as patch:
            admin = stack.client(patch, "admin", "ada")
            plans = {}
            for name in ("own", "other"):
                stack.add_project(admin, name)
                plan = admin.open_plan(name, automation_profile="trusted")
                decision = plan.shell(f"echo {name} | tee made").decision
                ids = {"plan": plan.plan_id, "decision": decision.decision_id, "run": decision.run.run_id}
                plans[name] = ids | {"checkpoint": decision.run.after_checkpoint_id}
        rpcs = [rpc for name in SERVICES for rpc in served_by(stack, name, stack.pki.client_settings("viewer"))]
        yield SimpleNamespace(stack=stack, admin=admin, rpcs=rpcs, **plans)
    finally:
        stack.close()


def served_by(stack, name, settings):
    channel = stack.channel(name, settings)
    request = reflection_pb2.ServerReflectionRequest(list_services="")
    [response] = channel.unary_stream(
        f"/{reflection_pb2.DESCRIPTOR.package}.ServerReflection/ServerReflectionInfo",
        request_serializer=type(request).SerializeToString,
        response_deserializer=reflection_pb2.ServerReflectionResponse.FromString,
    )(request)
    names = [each.name for each in response.list_services_response.service if each.name.startswith("takeback.")]
    return [rpc for each in names for rpc in descriptor_pool.Default().FindServiceByName(each).methods]


def path_of(rpc):
    return f"/{rpc.containing_service.full_name}/{rpc.name}"


def calling(deployment, settings):
    """Gives a function that makes any RPC, and returns the error that it ends with, if any."""
    channels = {name: deployment.stack.channel(name, settings) for name in SERVICES}

    def call(rpc, **fields):
        channel = channels[rpc.full_name.split(".")[1]]
        kind = message_factory.GetMessageClass(rpc.input_type)
        request = kind(**fields)
        try:
            if rpc.client_streaming:
                channel.stream_unary(path_of(rpc), kind.SerializeToString)(iter([request]))
            else:
                next(channel.unary_stream(path_of(rpc), kind.SerializeToString)(request), None)
        except errors.TakebackError as error:
            return error
        return None

    return call


def id_fields(rpc):
    """Each of a request's ids, with the kind of thing that it names."""
    names = [field.name for field in rpc.input_type.fields if field.name.endswith("_id") and field.name != "request_id"]
    return {name: name.split("_")[-2] for name in names}


def test_the_table_has_exactly_the_rpcs_that_are_served(deployment):
    assert {path_of(rpc) for rpc in deployment.rpcs} == {name for name in PERMISSIONS if name.startswith("/takeback.")}


def test_the_docs_show_the_table():
    table = Path(ROOT, "docs/reference/roles.md").read_text().partition("\n## Every RPC\n\n")[2]
    assert table == as_markdown(), "Run scripts/generate-role-table."


@pytest.mark.parametrize("role", Role)
def test_each_role_may_call_what_the_table_says(deployment, role):
    call = calling(
        deployment, deployment.stack.pki.client_settings(role, None, deployment.own["plan"] if role == "agent" else "")
    )
    for rpc in deployment.rpcs:
        permission = PERMISSIONS[path_of(rpc)]
        own = {field: deployment.own[id_fields(rpc)[field]] for field in permission.agent_fields if role == "agent"}
        error = call(rpc, **own)
        if (role, rpc.name) == ("agent", "WriteInput"):
            assert error.reason == "NOT_YOUR_STEP"
        elif role in permission.roles:
            refused = errors.PermissionDeniedError | errors.UnauthenticatedError | errors.UnavailableError
            assert not isinstance(error, refused | errors.InternalError), rpc.name
        else:
            assert isinstance(error, errors.PermissionDeniedError), rpc.name
            assert error.reason == "ROLE_NOT_ALLOWED"


def test_nothing_is_served_without_a_token(deployment):
    settings = deployment.stack.pki.client_settings("admin") | {"token": ""}
    call = calling(deployment, settings)
    assert {call(rpc).reason for rpc in deployment.rpcs} == {"TOKEN_MISSING"}
    with pytest.raises(errors.UnauthenticatedError):
        served_by(deployment.stack, "plan", settings)


def test_what_the_roles_must_never_do():
    def allowed(role):
        return {name.rpartition("/")[2] for name, permission in PERMISSIONS.items() if role in permission.roles}

    def changes(role):
        reading = ("Get", "List", "Read", "Watch", "Follow", "Blame", "Export", "Resolve", "ServerReflection")
        reading += ("ProbePath", "StreamEvents")
        return {name for name in allowed(role) if not name.startswith(reading)}

    assert changes("viewer") == set()
    assert changes("agent") == {"SubmitStep", "WriteInput", "StopDecision", "CreateCheckpoint", "RollbackPlan"}
    definitions = ("Invariant", "Profile", "Project", "Resource")
    # A refresh only makes the next plan copy the database anew, as a rebase does.
    assert [name for name in changes("operator") if name.endswith(definitions)] == ["RefreshResource"]
    assert not allowed("admin") & {"RunTool", "Apply", "ApplyCheckpoint", "RestoreCheckpoint", "ReadFiles"}
    assert not allowed("service") & {"ApproveDecision", "ApplyPlan", "CreateInvariant", "CreateResource"}


def test_no_id_of_another_plan_gets_an_agent_anything(deployment):
    call = calling(deployment, deployment.stack.pki.client_settings("agent", None, deployment.own["plan"]))
    # These are looked up or filtered within the plan or the checkpoint that the request's other ids name.
    narrowing = {("RollbackPlan", "checkpoint_id"), ("GetCheckpoint", "plan_id")}
    narrowing |= {("ListCheckpoints", "decision_id"), ("ListVerdicts", "decision_id"), ("FollowOutput", "run_id")}
    for rpc in (rpc for rpc in deployment.rpcs if "agent" in PERMISSIONS[path_of(rpc)].roles):
        fields = id_fields(rpc)
        assert fields, rpc.name
        for field, kind in fields.items():
            if (rpc.name, field) in narrowing:
                continue
            own = {name: deployment.own[each] for name, each in fields.items()}
            other = deployment.other[kind]
            refusals = [
                call(rpc, **own | {field: given}) for given in (other, other[-8:].lower(), other[:20], new_id())
            ]
            assert [error and error.reason for error in refusals] == ["OUTSIDE_PLAN"] * 4, (rpc.name, field)
            assert len({error.message for error in refusals}) == 1


def test_an_agents_filters_stay_within_its_plan(deployment, monkeypatch):
    agent = deployment.stack.client(monkeypatch, "agent", "fixer", deployment.own["plan"])
    assert {each.plan_id for each in agent.checkpoints.list("")} == {deployment.own["plan"]}
    assert list(agent.checkpoints.list("", decision_id=deployment.other["decision"])) == []
    with pytest.raises(errors.NotFoundError):
        agent.plan(deployment.own["plan"]).rollback(deployment.other["checkpoint"])
    # "0" begins every id of both plans.
    assert agent.plan("0").plan_id == deployment.own["plan"]
    with pytest.raises(errors.InvalidArgumentError, match="more than one") as caught:
        agent.checkpoints.get("0")
    assert not [
        each
        for each in deployment.admin.checkpoints.list(deployment.other["plan"])
        if each.checkpoint_id in str(caught)
    ]


def test_a_step_may_have_secrets_unless_an_agent_submits_it(deployment, monkeypatch):
    monkeypatch.setenv("TAKEBACK_SECRET_DEPLOY", "dummy")
    agent = deployment.stack.client(monkeypatch, "agent", "fixer", deployment.own["plan"]).plan(deployment.own["plan"])
    with pytest.raises(errors.PermissionDeniedError, match="cannot have secrets"):
        agent.shell("echo $DEPLOY", secrets=["DEPLOY"])
    assert (
        deployment.admin.plan(deployment.own["plan"]).shell("echo $DEPLOY", secrets=["DEPLOY"]).decision.output
        == b"***\n"
    )


def test_a_forks_agent_reads_what_it_inherited_and_nothing_later(deployment, monkeypatch):
    source = deployment.admin.plan(deployment.other["plan"])
    later = source.shell("echo later > made").decision.run.after_checkpoint_id
    fork = source.fork(deployment.other["checkpoint"])
    agent = deployment.stack.client(monkeypatch, "agent", "fixer", fork.plan_id)
    assert b"+other\n" in agent.plan(fork.plan_id).diff().patch()
    with pytest.raises(errors.PermissionDeniedError):
        agent.checkpoints.get(later)


def test_an_agent_proposes_and_a_person_approves_and_applies(deployment, monkeypatch):
    stack = deployment.stack
    cli = Cli()
    stack.add_project(deployment.admin, "reviewed")
    plan_id = deployment.admin.open_plan("reviewed", automation_profile="review").plan_id

    def become(*grant):
        for name, value in {**stack.environment(*grant), "TAKEBACK_USER": "the boss"}.items():
            monkeypatch.setenv(name, value)

    become("agent", "fixer", plan_id)
    decision_id = cli.json("plan", "step", plan_id[-8:], "--", "sh", "-c", "echo new | tee file")["decision_id"]
    assert cli.refusal("plan", "approve", decision_id).endswith("Use a token with the role operator or admin.")
    become("operator", "olga")
    cli("plan", "approve", decision_id)
    become("agent", "fixer", plan_id)
    decision = cli.json("plan", "explain", decision_id[-8:])
    assert decision["created_by"] == "fixer"
    assert decision["run"]["answered_by"] == "olga"
    assert decision["output"] == "new\n"
    assert "+new" in cli("plan", "diff", plan_id).out
    for reading in ("status", "tree", "audit"):
        cli("plan", reading, plan_id)
    assert "may not call ApplyPlan" in cli("plan", "apply", plan_id, "--yes", status=1).err
    assert (stack.resources / "reviewed/file").read_text() == "of reviewed\n"
    become("operator", "olga")
    assert cli.json("plan", "apply", plan_id, "--yes")["receipt"]["applied_by"] == "olga"
    assert (stack.resources / "reviewed/file").read_text() == "new\n"
