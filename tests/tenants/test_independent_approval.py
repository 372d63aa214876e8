"""A project that has someone other than the proposers approve and apply."""

import pytest

from takeback.plan.v1.action_pb2 import Action
from takeback_client import steps
from tests.support.cli import Cli
from tests.support.plans import refused


@pytest.fixture(scope="module")
def people(installation):
    installation.add_team("audited", independent_approval=True)
    return [installation.client_for("operator", "audited", subject=name) for name in ("ada", "bob", "cy")]


def test_whoever_made_a_plan_or_proposed_in_it_neither_approves_nor_applies(installation, people):
    ada, bob, cy = people
    plan_id = ada.open_plan("shop", automation_profile="review").plan_id
    waiting = bob.plan(plan_id).shell("echo reviewed > one").decision.decision_id
    for proposer in (ada, bob):
        with refused("OWN_PROPOSAL", "Ask someone else to approve the step"):
            proposer.decisions.approve(waiting)
    cy.decisions.approve(waiting)
    bob.decisions.reject(bob.plan(plan_id).shell("false").decision.decision_id)
    for proposer in (ada, bob):
        with refused("OWN_PROPOSAL", "Ask someone else to apply it"):
            proposer.plan(plan_id).apply()
        with refused("OWN_PROPOSAL"):
            proposer.plan(plan_id).apply_part(paths=["shop/one"])
    assert not (installation.resources / "audited/shop/one").exists()
    applying = cy.plan(plan_id)
    applying.apply()
    assert applying.latest.receipt.applied_by == "cy"
    assert (installation.resources / "audited/shop/one").read_text() == "reviewed\n"


def test_a_correction_is_a_proposal_and_a_fork_keeps_its_sources_proposers(people):
    ada, bob, cy = people
    plan = ada.open_plan("shop", automation_profile="auto")
    decision = plan.shell("echo 1 > two").decision
    bob.decisions.correct(decision.decision_id, "revert", step=steps.shell("echo 2 > two"))
    fork_id = cy.plan(plan.plan_id).fork(plan.refresh().diff().checkpoint_id).plan_id
    for proposer in people:
        with refused("OWN_PROPOSAL"):
            proposer.plan(fork_id).apply()
    with refused("OWN_PROPOSAL"):
        bob.plan(plan.plan_id).apply()


def test_no_profile_and_no_strategy_is_a_way_round(installation, people):
    ada, bob, _ = people
    ada.actions.create(Action(name="touch", steps=[steps.shell("touch three")]))
    assert ada.use_action("touch", "shop", automation_profile="full-auto").state == "complete"
    assert not (installation.resources / "audited/shop/three").exists()
    with refused("INVALID_PLAN", "no plan may work in place"):
        ada.open_plan("shop", strategy="snapshot")
    at_gate = ada.use_action("touch", "shop", automation_profile="supervised")
    with refused("OWN_PROPOSAL", "pass the gate"):
        at_gate.execute()
    assert bob.plan(at_gate.plan_id).execute()


@pytest.mark.usefixtures("people")
def test_the_command_line_sets_it(installation, monkeypatch):
    for name, value in installation.environment("admin", None, "", ["audited"]).items():
        monkeypatch.setenv(name, value)
    created = Cli().json("project", "create", "second", "--resource", "shop", "--independent-approval")
    assert created["independent_approval"] is True
    update = ("project", "create", "second", "--resource", "shop", "--update")
    assert Cli().json(*update, "--description", "ours")["independent_approval"] is True
    assert Cli().json("project", "show", "second")["independent_approval"] is True
    assert Cli().json(*update, "--no-independent-approval")["independent_approval"] is False
    assert Cli().json(*update)["independent_approval"] is False


@pytest.mark.usefixtures("people")
def test_another_spelling_of_a_proposers_name_is_not_someone_else(installation):
    plan = installation.client_for("operator", "audited", subject="zo\u00eb@a.test").open_plan("shop")
    for spelling in ("ZO\u00cb@A.test", "zoe\u0308@a.test", "zo\u00eb@a.test "):
        with refused("OWN_PROPOSAL"):
            installation.client_for("operator", "audited", subject=spelling).plan(plan.plan_id).apply()


def test_the_next_commands_say_which_are_for_someone_else(installation, people, monkeypatch):
    plan = people[0].open_plan("shop", automation_profile="review")
    for name, value in installation.environment("operator", "ada", "", ["audited"]).items():
        monkeypatch.setenv(name, value)
    lines = Cli()("plan", "step", plan.plan_id, "--", "true").err.splitlines()
    assert [line.split()[2] for line in lines if "someone who proposed none" in line] == ["approve"]
