"""What belongs to which namespace, and what a token of one can do in it."""

from contextlib import closing
from pathlib import Path

import pytest

from takeback.invariant.v1.invariant_pb2 import Invariant
from takeback.plan.v1.profile_pb2 import Profile
from takeback_client import Client, Credentials
from takeback_plan.domain.profiles import built_in_profiles
from takeback_plan.runtime import namespace_backfill
from takeback_shared.auth import tokens
from takeback_shared.auth.principal import Principal, Role, RoleBinding
from takeback_shared.ids import BUILT_IN_PROFILES
from tests.compatibility.released import Release
from tests.support.cli import Cli
from tests.support.pki import environment
from tests.support.plans import PlanApi, eventually, refused, write
from tests.support.stack import Stack
from tests.tenants.teams import Installation


def become(installation, monkeypatch, token):
    for name, value in (installation.environment("viewer") | environment({"token": token})).items():
        monkeypatch.setenv(name, value)


def test_a_team_works_from_the_command_line_with_bare_names(installation, monkeypatch):
    installation.add_team("search")
    become(installation, monkeypatch, installation.pki.token("operator", namespaces=["search"]))
    cli = Cli()
    plan = cli.json("plan", "open", "shop", "--automation-profile", "trusted")
    assert plan["projects"] == ["search/shop"]
    plan_id = plan["plan_id"][-8:]
    step = cli.json("plan", "step", plan_id, "--", "sh", "-c", "echo new > file")
    assert "+new" in cli("plan", "diff", plan_id).out
    for reading in ("status", "tree", "audit"):
        cli("plan", reading, plan_id)
    fork = cli.json("plan", "fork", plan_id, step["run"]["after_checkpoint_id"])["plan_id"]
    assert "+new" in cli("plan", "diff", fork).out
    cli("plan", "apply", plan_id, "--yes")
    assert (installation.resources / "search/shop/file").read_text() == "new\n"
    assert "-new" in cli("plan", "diff", cli.json("plan", "revert", plan_id)["plan_id"]).out
    assert "not examined" in cli("doctor").out


def test_a_caller_has_in_each_namespace_the_role_that_it_holds_there(installation, monkeypatch):
    plans = {name: installation.add_team(name).open_plan("shop").plan_id for name in ("owned", "watched", "hidden")}
    ada = Principal.checked("ada", [RoleBinding(Role.ADMIN, "owned"), RoleBinding(Role.VIEWER, "watched")])
    become(installation, monkeypatch, tokens.issue(Path(installation.pki.signing_key_file).read_bytes(), ada, 600)[0])
    with Client() as client:
        assert {plan.plan_id for plan in client.plans()} == {plans["owned"], plans["watched"]}
        with refused("PLAN_NOT_FOUND"):
            client.plan(plans["watched"]).cancel()
        with refused("NAMESPACE_NOT_ALLOWED", "in owned, and not in the namespace watched"):
            client.projects.remove("watched/shop")
        with refused("NAMESPACE_NOT_ALLOWED", "Write names as owned/NAME"):
            client.projects.get("shop")
        client.plan(plans["owned"]).cancel()


def test_an_agents_token_is_held_to_its_namespace_as_well_as_its_plan(installation):
    plan_id = installation.add_team("robots").open_plan("shop").plan_id

    def agent_of(namespace):
        settings = installation.pki.client_settings("agent", None, plan_id, [namespace])
        return Client(installation.address("plan"), credentials=Credentials(**settings))

    with agent_of("robots") as inside, agent_of("elsewhere") as outside:
        assert inside.plan(plan_id[-8:]).plan_id == plan_id
        with refused("PLAN_NOT_FOUND"):
            outside.plan(plan_id)


def test_not_even_an_admin_of_two_teams_ties_one_to_the_other(installation):
    installation.add_team("north")
    installation.add_team("south", "depot").profiles.create(Profile(name="lax"))
    both = installation.client_for("admin", "north", "south")
    for attempt in (
        lambda: both.projects.create("north/mixed", ["south/depot"]),
        lambda: both.projects.create("north/mixed", ["shop"], allowed_profiles=["south/lax"]),
        lambda: both.open_plan("north/shop", "south/depot"),
    ):
        with refused("NAMESPACE_NOT_ALLOWED", "north and south"):
            attempt()
    assert list(both.projects.create("north/mixed", ["shop"]).resources) == ["north/shop"]


def test_a_plan_that_spans_teams_is_for_neither(installation):
    east = installation.add_team("east")
    installation.add_team("west", "depot")
    everyones = installation.client_for("admin")
    everyones.projects.create("east/borrowing", ["west/depot"])
    for projects in (["east/shop", "west/depot"], ["east/borrowing"]):
        plan = everyones.open_plan(*projects)
        with refused("PLAN_NOT_FOUND"):
            east.plan(plan.plan_id)
        with refused("CHECKPOINT_NOT_FOUND"):
            east.checkpoints.get(plan.diff().checkpoint_id)
    with refused("NAMESPACE_NOT_ALLOWED", "east and west"):
        east.open_plan("borrowing")
    assert list(east.plans()) == []


def test_every_team_has_the_built_in_profiles_and_reads_the_global_rules(installation):
    team = installation.client_for("viewer", "readers")
    assert set(built_in_profiles()) == BUILT_IN_PROFILES == {profile.name for profile in team.profiles.list()}
    assert team.profiles.get(" Trusted ").name == "trusted"
    everyones = installation.client_for("admin")
    everyones.invariants.create(Invariant(name="shared", text="Be brief."))
    assert [rule.name for rule in team.invariants.list()] == [team.invariants.get("shared").name]
    everyones.invariants.remove("shared")


def test_two_teams_may_choose_the_same_request_id(installation):
    teams = [installation.add_team(name) for name in ("one", "two")]
    first, second, first_again = (team.open_plan("shop", request_id="1").plan_id for team in (*teams, teams[0]))
    assert first == first_again != second


def test_a_team_reads_a_file_through_its_checkpoint(installation):
    team = installation.add_team("files")
    checkpoint_id = team.open_plan("shop").diff().checkpoint_id
    assert team.checkpoints.read(checkpoint_id[-8:], "shop/file") == b"of files\n"


@pytest.mark.slow
def test_plans_of_the_first_release_come_to_their_teams(postgres, tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(namespace_backfill, "PAUSE_SECONDS", 0.05)
    release = Release(tmp_path_factory.mktemp("release"))
    with closing(Installation(tmp_path, postgres)) as new, closing(Stack(new.home, None)) as old:
        old._urls = {"sandbox": new.database_url("sandbox"), "invariant": new.database_url("invariant")}
        old._urls |= {name: postgres.new_database() for name in ("checkpoint", "plan")}
        old.start("sandbox", "invariant")
        with (
            release.serving("checkpoint", old.settings_of("checkpoint")),
            release.serving("plan", old.settings_of("plan")),
        ):
            api = PlanApi(old, new.resources)
            ours, theirs = api.run(write("a", "ours")), api.run(write("a", "theirs"))
            their_head = theirs.view.head_checkpoint_id
        old.stop()

        urls = iter([old.database_url("checkpoint"), old.database_url("plan")])
        new._new_database_url = lambda _name: next(urls)
        new.database_url("checkpoint")
        new.start("sandbox", "invariant", "plan")
        team = new.client_for("operator", ours.project.partition("/")[0])
        assert list(team.plans()) == [], "The checkpoint service has not been told yet."
        new.start("checkpoint")
        eventually(lambda: [plan.plan_id for plan in team.plans()] == [ours.id])
        assert b"+ours" in team.plan(ours.id).diff().patch()
        with refused("CHECKPOINT_NOT_FOUND"):
            team.checkpoints.get(their_head)
