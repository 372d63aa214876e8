"""Each servicer's status codes and error details, and the catalog's life cycle."""

from contextlib import ExitStack, closing

import grpc
import pytest
from google.rpc import error_details_pb2, status_pb2
from grpc_testing._server._servicer_context import ServicerContext

from takeback.plan.v1.profile_pb2 import Guards
from takeback_plan import app
from takeback_shared.db.migrations import open_database
from takeback_shared.errors import TakebackError
from takeback_shared.rpc.paging import encode_token
from takeback_shared.telemetry.providers import Telemetry
from tests.support.plans import METHODS, refused, sh, sql, write
from tests.support.servicers import server_of

Code = grpc.StatusCode
NOTHING = "01ARZ3NDEKTSV4RRFFQ69G5FAV"
NEWER = Guards.FromString(b"\xfa\x01\x01x")
LONG = "é" * 140_000
LLM = {"actor": {"type": "ACTOR_TYPE_LLM", "model": "any:model"}, "prompt": "Do it"}


@pytest.fixture(scope="module")
def invoke(shared_stack, tmp_path_factory):
    url = f"sqlite:///{tmp_path_factory.mktemp('statuses')}/plan.db"
    settings = app.Settings.load(**{**shared_stack.settings_of("plan"), "database_url": url})
    with ExitStack() as stack:
        database = stack.enter_context(closing(open_database(settings.database_url, app.MIGRATIONS)))
        servicers, _ = app.assemble(settings, database, stack.enter_context(closing(Telemetry("plan"))), stack)
        by_service = {
            method.containing_service: each
            for each in servicers
            for name, (_, _, method) in METHODS.items()
            if hasattr(each, name)
        }
        server = server_of(by_service)

        def call(name, fields):
            _, kind, method = METHODS[name]
            return server.invoke_unary_unary(method, (), kind(**fields), 60).termination()

        assert call("CreateAction", action(sh("true")))[2] is Code.OK
        yield call


def action(*steps, **more):
    return {"action": {"name": "taken", "steps": steps, **more}}


INVALID = {
    "INVALID_STEP": [
        action(step)
        for step in (
            {},
            sh(" "),
            sh("a\0"),
            sh("a", confidence=2),
            sh("a", confidence=float("nan")),
            sh("a", timeout={}),
            sh("a", timeout={"seconds": 2**62}),
            sh("a", env={"A B": ""}),
            sh("a", reads=["#"]),
            sh("a", reads=["a\\"]),
            sql(""),
            write("", ""),
            write("a", "x" * (9 << 20)),
            {"edit_file": {"path": b"a"}},
        )
    ],
    "PATH_OUTSIDE_SANDBOX": [action(write("/etc/x", "")), action(write("a/../../x", ""))],
    "INVALID_INVARIANT": [action(sh("a"), invariants=[{"name": "r", "cel": "1 +"}])],
    "INVALID_NAME": [action(sh("a"), name="a b")],
    "INVALID_ACTION": [
        action(),
        action(actor={"type": 9}),
        action(sh("a"), **LLM),
        action(actor=LLM["actor"]),
        action(sh("a"), arguments=[{"name": "1"}]),
        action(sh("a"), arguments=[{"name": "a"}, {"name": "A"}]),
        action(sh("a"), arguments=[{"name": "a", "type": 9}]),
        action(sh("a"), arguments=[{"name": "a", "type": "ARGUMENT_TYPE_NUMBER", "default_value": "x"}]),
    ],
}
OF_A_PLAN = "GetPlan GetPlanDefinition ExecutePlan CancelPlan ListDecisions CreateCheckpoint RollbackPlan RebasePlan "
OF_A_PLAN += "ForkPlan RevertPlan ListEvents BlameFile"
OF_A_DECISION = "ApproveDecision RejectDecision GetDecision CorrectDecision UndoDecision"
CASES = [
    *(("CreateAction", each, Code.INVALID_ARGUMENT, reason) for reason, cases in INVALID.items() for each in cases),
    *((name, {"plan_id": NOTHING}, Code.NOT_FOUND, "PLAN_NOT_FOUND") for name in OF_A_PLAN.split()),
    *((name, {"decision_id": "\0"}, Code.NOT_FOUND, "DECISION_NOT_FOUND") for name in OF_A_DECISION.split()),
    ("CreateAction", action(sh("a")), Code.ALREADY_EXISTS, "ACTION_EXISTS"),
    ("CreateAction", action(sh("a"), automation_profile="nope"), Code.NOT_FOUND, "PROFILE_NOT_FOUND"),
    ("DeleteAction", {"name": "nope"}, Code.NOT_FOUND, "ACTION_NOT_FOUND"),
    ("CreateProject", {"project": {"name": "p"}}, Code.INVALID_ARGUMENT, "INVALID_PROJECT"),
    (
        "CreateProject",
        {"project": {"name": "p", "resources": ["r"], "automation_profile": "ci", "allowed_profiles": ["auto"]}},
        Code.INVALID_ARGUMENT,
        "INVALID_PROJECT",
    ),
    ("CreateProject", {"project": {"name": "p", "resources": ["nope"]}}, Code.NOT_FOUND, "RESOURCE_NOT_FOUND"),
    ("CreateProfile", {"profile": {"name": "manual"}}, Code.INVALID_ARGUMENT, "INVALID_PROFILE"),
    ("CreateProfile", {"profile": {"name": "p", "gates": {"fix": 2}}}, Code.INVALID_ARGUMENT, "INVALID_PROFILE"),
    (
        "CreateProfile",
        {"profile": {"name": "p", "guards": {"deny_tools": ["x"]}}},
        Code.INVALID_ARGUMENT,
        "INVALID_PROFILE",
    ),
    ("CreateProfile", {"profile": {"name": "p", "guards": NEWER}}, Code.INVALID_ARGUMENT, "INVALID_PROFILE"),
    ("DeleteProfile", {"name": "manual"}, Code.FAILED_PRECONDITION, "PROFILE_BUILT_IN"),
    ("CreatePlan", {"action": "taken"}, Code.INVALID_ARGUMENT, "INVALID_PLAN"),
    ("OpenPlan", {"projects": ["nope"]}, Code.NOT_FOUND, "PROJECT_NOT_FOUND"),
    ("ApplyPlan", {"plan_id": NOTHING}, Code.INVALID_ARGUMENT, "NOT_REVIEWED"),
    ("ListPlans", {"page_token": "?"}, Code.INVALID_ARGUMENT, "INVALID_PAGE_TOKEN"),
    ("ListActions", {"page_token": encode_token("\0")}, Code.INVALID_ARGUMENT, "INVALID_PAGE_TOKEN"),
    ("ListPlans", {"created_before": {"seconds": 1_800_000_000_000}}, Code.INVALID_ARGUMENT, "INVALID_TIME"),
    ("SubmitStep", {"step": sh("a"), "reasoning": {"rationale": LONG}}, Code.INVALID_ARGUMENT, "TEXT_TOO_LONG"),
    ("CorrectDecision", {"guidance": LONG}, Code.INVALID_ARGUMENT, "TEXT_TOO_LONG"),
    ("ApplyPlan", {"head": True, "commit_message": LONG}, Code.INVALID_ARGUMENT, "TEXT_TOO_LONG"),
]


@pytest.mark.parametrize(("method", "fields", "code", "reason"), CASES, ids=[f"{c[0]}-{c[3]}" for c in CASES])
def test_a_refusal_has_its_code_its_reason_and_one_line(invoke, monkeypatch, method, fields, code, reason):
    trailers = []  # An abort in grpcio-testing loses them.
    monkeypatch.setattr(ServicerContext, "set_trailing_metadata", lambda _context, given: trailers.extend(given))
    _, _, actual, message = invoke(method, fields)
    info = error_details_pb2.ErrorInfo()
    status_pb2.Status.FromString(dict(trailers)["grpc-status-details-bin"]).details[0].Unpack(info)
    assert (actual, info.reason, info.domain, "\n" in message) == (code, reason, "takeback.dev", False)


def test_a_plan_whose_parts_do_not_fit_is_refused_before_anything_is_made(api):
    project, folder = api.project()
    for step in (sql("SELECT 1"), sh("true", resource="other")):
        with refused("INVALID_STEP", "Step 1"):
            api.run(step, on=(project, folder))
    with refused("INVALID_PLAN"):
        api.OpenPlan(projects=[project], strategy="STRATEGY_TRANSACTION_ROLLBACK")
    with refused("TEXT_TOO_LONG", "256 KiB"):
        api.OpenPlan(projects=[project], prompt=LONG)
    assert api.ListPlans(project=project).plans == []
    assert api.OpenPlan(projects=[project], strategy="STRATEGY_SNAPSHOT").plan.sandboxes[0].in_place


def test_a_refusal_of_a_definition_names_its_field(api):
    for call, given, field in [
        (api.CreateAction, action(sh("a"), automation_profile="nope"), "automation_profile"),
        (api.CreateAction, action(sh("a"), invariants=[{"name": "r", "cel": "1 +"}]), "cel"),
        (api.CreateProfile, {"profile": {"name": "p", "gates": {"fix": 2}}}, "gates.fix"),
        (api.CreateProfile, {"profile": {"name": "p", "guards": {"deny_tools": ["x"]}}}, "guards.deny_tools"),
    ]:
        with pytest.raises(TakebackError) as caught:
            call(**given)
        assert caught.value.metadata["field"] == field


def test_the_catalog_is_paged_replaced_and_emptied_durably(api_on_each_database):
    api = api_on_each_database
    project, _ = api.project()
    first = api.CreateAction(request_id="once", **action(sh("1")))
    assert api.CreateAction(request_id="once", **action(sh("1"))) == first
    replaced = api.CreateAction(update=True, **action(**LLM)).action
    api.CreateProfile(profile={"name": "mine"})
    api.services.restart("plan")
    assert [api.GetAction(name="taken").action] == list(api.ListActions().actions) == [replaced]
    assert [each.name for each in api.ListProjects().projects] == [project]
    page = api.ListProfiles(page_size=4)
    names = [each.name for each in (*page.profiles, *api.ListProfiles(page_token=page.next_page_token).profiles)]
    assert names[3:6] == ["full-auto", "local/mine", "manual"]
    assert len(names) == 9
    assert page.default_profile == "supervised"
    api.DeleteAction(name="taken")
    assert api.ListActions().actions == []
