"""Which gates ask, which profile and rules a plan gets, and which commands each state allows."""

import pytest

from takeback.plan.v1.decision_pb2 import Decision, Run
from takeback.plan.v1.profile_pb2 import GATE_FIX, Gate, Profile
from takeback_plan.domain.position import Position
from takeback_plan.domain.profiles import asking_gate, built_in_profiles
from takeback_plan.domain.records import RunRecord
from takeback_plan.domain.state import DecisionState, RunState
from takeback_plan.operations import create
from takeback_shared.errors import TakebackError
from tests.support.plans import PlanHandle, refused, sh, standing, status, word, write

# The gates that ask about a scripted plan with one plain step and one that has the network, at a confidence.
ASKED = [
    ("manual", 1, "strategize execute decision side_effects apply"),
    ("review", 1, "decision side_effects apply"),
    ("supervised", 1, "execute side_effects apply"),
    ("cautious", 0.8, "side_effects apply"),
    ("cautious", 0.79, "decision side_effects apply"),
    ("trusted", 0, "side_effects apply"),
    ("auto", 0, "apply"),
    ("ci", 0, "side_effects"),
    ("full-auto", 0, ""),
]


def gates_that_ask(plan):
    asked = []
    while plan.standing != "apply applied":
        if plan.standing == "execute complete":
            asked.append("apply")
            plan.apply()
        elif plan.standing == "execute waiting approval":
            asked.append(word(Gate, plan.view.waiting_for.gate))
            assert len(plan.events("run_started")) == len(plan.steps()) - 1
            plan.approve()
        else:
            asked.append({"strategize waiting gate": "strategize", "strategize complete": "execute"}[plan.standing])
            assert plan.checkpoints() == []
            plan.execute()
    return " ".join(asked)


@pytest.mark.parametrize(("profile", "confidence", "asked"), ASKED)
def test_each_built_in_profile_asks_at_its_gates(api, profile, confidence, asked):
    plan = api.run(write("a", "1", confidence=confidence), sh("true", network=True), profile=profile)
    assert gates_that_ask(plan) == asked


@pytest.mark.parametrize(("confidence", "asking"), [(0.8, {"cautious"}), (0.79, set())])
def test_the_fix_gate_of_each_built_in_profile(confidence, asking):
    notes = RunState(decision=DecisionState(fixing=True), before=Position())
    record = RunRecord(Run(), Decision(confidence=confidence), notes, live=True)
    passing = {name for name, profile in built_in_profiles().items() if asking_gate(profile, record) != GATE_FIX}
    assert passing == {"trusted", "auto", "ci", "full-auto", *asking}


def test_a_phase_gate_uses_the_lowest_confidence_so_far(api):
    profile = api.profile(gates={"apply": 0.5})
    plans = [api.run(sh("true", confidence=level), sh("true"), profile=profile) for level in (0.5, 0.4)]
    assert [plan.standing for plan in plans] == ["apply applied", "execute complete"]


def test_an_external_step_without_confidence_counts_as_zero(api):
    plan = api.run(profile="cautious")
    assert status(plan.step(sh("touch a", confidence=0.9))) == "succeeded"
    assert status(plan.step("touch b")) == "waiting"
    assert plan.reject(comment="No.") == "execute waiting input"
    assert plan.files() == {"a": ""}
    assert plan.steps()[-1].run.error.message.endswith("was rejected by tester: No.")
    with refused("NOT_WAITING"):
        api.ApproveDecision(decision_id=plan.steps()[-1].decision_id)


@pytest.mark.slow
def test_approvals_survive_restarts_and_resuming_never_repeats_a_step(api_on_each_database):
    api = api_on_each_database
    plan = api.run(sh("echo line >> log"), sh("touch done"), profile="review")
    plan.approve()
    for restart in (False, True, False):
        if restart:
            api.services.restart()
        assert api.ExecutePlan(plan_id=plan.id).nothing_to_do
        assert plan.standing == "execute waiting approval"
        assert plan.files() == {"log": "line\n"}
    assert plan.reject() == "execute errored"
    assert plan.execute() == "execute waiting approval"
    assert plan.approve() == "execute complete"
    assert plan.files() == {"log": "line\n", "done": ""}
    assert [each.actor for each in plan.events("approved")] == ["tester"] * 2


def test_a_correction_passes_the_gates_and_guards_too(api):
    profile = api.profile(gates={"decision": 1}, guards={"deny_tools": ["delete_file"]})
    plan = api.run(write("a", "1", "it"), sh("cp a b"), profile=profile)
    plan.correct("it", write("a", "2", "it"))
    assert plan.standing == "execute waiting approval"
    assert plan.files() == {}
    assert plan.approve() == "execute waiting approval"
    assert plan.approve() == "execute complete"
    plan.correct("it", write("a", "3", "it"))
    assert plan.approve() == "execute waiting approval"
    assert plan.files() == {"a": "3"}
    plan.correct("it", {"delete_file": {"path": b"a"}}, mode="append")
    assert plan.view.error.reason == "TOOL_DENIED"
    assert plan.files() == {"a": "3"}


def test_guards_and_limits_refuse_steps(api):
    plan = api.run(profile=api.profile(guards={"allow_tools": ["write_file"]}, limits={"max_decisions": 2}))
    outcomes = [plan.step(step) for step in ("touch a", write("b", ""), write("c", ""))]
    assert [each.run.error.reason for each in outcomes] == ["TOOL_DENIED", "", "LIMIT_REACHED"]
    assert plan.standing == "execute waiting input"
    assert plan.files() == {"b": ""}
    assert len(plan.checkpoints("before_decision")) == 1


@pytest.mark.slow
def test_the_snapshot_is_whole_and_outlives_its_profile(api_on_each_database):
    api = api_on_each_database
    name = api.profile(gates={"execute": 1, "decision": 1}, limits={"max_tokens": 0}, guards={"deny_tools": ["sql"]})
    frozen = api.GetProfile(name=name).profile
    assert len(frozen.gates.ListFields()) == 6
    plan = api.run(sh("true"), profile=name)
    everything_passes = dict.fromkeys(("strategize", "execute", "decision", "apply"), 0)
    api.CreateProfile(profile={"name": name, "gates": everything_passes}, update=True)
    assert plan.execute() == "execute waiting approval"
    api.DeleteProfile(name=name)
    api.services.restart("plan")
    assert plan.view.effective_profile_snapshot == frozen
    assert gates_that_ask(plan) == "decision apply"


def test_with_no_profile_the_snapshot_is_empty_and_every_gate_asks(own_api, caplog):
    own_api.SetDefaultProfile(name="")
    plan = own_api.run(sh("true"), profile="")
    assert "No automation profile" in caplog.text
    assert len(plan.view.warnings) == 1
    mine = own_api.SetDefaultProfile(name=own_api.profile()).name
    with refused("PROFILE_IS_DEFAULT"):
        own_api.DeleteProfile(name=mine)
    assert gates_that_ask(plan) == "strategize execute decision apply"
    assert (plan.view.HasField("effective_profile_snapshot"), plan.view.effective_profile_snapshot) == (True, Profile())


def test_the_profile_resolves_from_the_plan_to_the_global_default(api):
    plain = api.project()[0]
    trusting = api.project(automation_profile="trusted")[0]
    resources = api.GetProject(name=trusting).project.resources
    strict = {"name": "strict", "resources": resources, "automation_profile": "manual", "allowed_profiles": ["manual"]}
    api.CreateProject(project=strict)
    bare = api.action(sh("true"))
    reviewing = api.action(sh("true"), automation_profile="review")

    def chosen(action, projects, profile=""):
        choice = api.CreatePlan(action=action, projects=projects, automation_profile=profile).plan.automation_profile
        return choice.name, choice.provenance

    assert chosen(reviewing, [trusting], "manual") == ("manual", 1)
    assert chosen(reviewing, [trusting]) == ("review", 2)
    assert chosen(bare, [trusting]) == ("trusted", 3)
    assert chosen(bare, [plain]) == ("supervised", 4)
    for reason, projects, profile in [
        ("PROFILE_CONFLICT", [trusting, "strict"], ""),
        ("PROFILE_NOT_ALLOWED", [trusting, "strict"], "auto"),
        ("PROFILE_NOT_FOUND", [plain], "nope"),
        ("RESOURCE_NAME_CLASH", [plain, trusting], ""),
    ]:
        with refused(reason):
            chosen(bare, projects, profile)
    assert api.ListPlans(project="strict").plans == []


def test_rules_are_frozen_with_the_plan_and_go_with_their_project(api):
    project, folder = api.project()
    api.CreateInvariant(invariant={"name": "keep", "project": project, "protect": {"globs": ["a"]}})
    action = api.action(
        actor={"type": "ACTOR_TYPE_EXTERNAL"}, invariants=[{"name": "keep", "protect": {"globs": ["b"]}}]
    )
    plan = api.run(on=(project, folder))
    overriding = PlanHandle(api, api.CreatePlan(action=action, projects=[project]).plan.plan_id, project, folder)
    api.DeleteProject(name=project)
    assert api.ListInvariants(project=project).invariants == []
    assert overriding.execute() == "execute waiting input"
    assert [status(each.step("touch a")) for each in (plan, overriding)] == ["reverted", "succeeded"]


def test_a_project_that_is_deleted_while_a_plan_is_made_gives_no_plan_without_its_rules(api, monkeypatch):
    project, _ = api.project()
    api.CreateInvariant(invariant={"name": "keep", "project": project, "protect": {"globs": ["a"]}})
    monkeypatch.setattr(create, "check_short_names", lambda _names: api.DeleteProject(name=project))
    with refused("PROJECT_NOT_FOUND"):
        api.OpenPlan(projects=[project])


def reach(api, situation):
    first = write("a", "1", "it")
    profile = {"gate": "manual", "strategy": "supervised"}.get(situation, "trusted")
    second = {"approval": sh("true", network=True), "errored": sh("false"), "running": sh("sleep 600")}
    steps = () if situation == "input" else (first, second.get(situation, write("b", "1")))
    plan = api.run(*steps, profile=profile, detach=situation == "running")
    if situation == "running":
        plan.await_running(2)
    elif situation == "input":
        plan.step(first)
    elif situation == "rolled_back":
        plan.rollback(plan["it"].run.after_checkpoint_id)
    elif situation == "cancelled":
        plan.cancel()
    elif situation in ("constrained", "applied"):
        (plan.folder / ("a" if situation == "constrained" else "other")).write_text("theirs")
        plan.apply()
    return plan


COMMANDS = {
    "step": lambda plan: plan.step(write("c", "1"), detach=True),
    "rollback": lambda plan: plan.rollback(plan.view.base_checkpoint_id),
    "correct": lambda plan: plan.correct(plan.decisions()[:2][-1].name, guidance="Otherwise"),
    "undo": lambda plan: plan.undo("it" if plan.steps() else plan.view.action),
    "checkpoint": lambda plan: plan.checkpoint(deadline=2 if plan.standing == "execute processing" else 60),
    "rebase": PlanHandle.rebase,
    "apply": PlanHandle.apply,
    "revert": PlanHandle.revert,
    "execute": lambda plan: plan.execute(detach=True),
    "cancel": PlanHandle.cancel,
}
AT_REST = "rollback correct undo checkpoint rebase execute cancel"
ALLOWED = {
    "gate": "execute cancel",
    "strategy": "correct execute cancel",
    "running": "execute cancel",
    "approval": "rollback correct checkpoint execute cancel",
    "rolled_back": AT_REST,
    "errored": AT_REST,
    "input": f"step apply {AT_REST}",
    "complete": f"step apply {AT_REST}",
    "constrained": f"step apply {AT_REST}",
    "applied": "apply revert execute",
    "cancelled": "cancel",
}


@pytest.mark.slow
@pytest.mark.parametrize("situation", ALLOWED)
def test_each_state_allows_only_its_commands(api, situation):
    accepted = set()
    plan = reach(api, situation)
    for name, command in COMMANDS.items():
        before = plan.view
        try:
            command(plan)
        except TakebackError as error:
            assert (error.reason, "`takeback plan " in error.message) == ("ILLEGAL_TRANSITION", True), name  # noqa: PT017
            assert plan.view == before
        else:
            accepted.add(name)
            if name != "cancel" and (plan.view.head_run_id, plan.standing) != (before.head_run_id, standing(before)):
                plan = reach(api, situation)
    assert accepted == set(ALLOWED[situation].split())
