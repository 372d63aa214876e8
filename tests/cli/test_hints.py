"""The command line's own hints, after the message of a service or of the library."""

import ast
import re
import sqlite3

import pytest

from takeback_client.cli import hints
from takeback_client.cli.hints import Hint
from takeback_shared.reasons import Reason
from tests.compatibility.surface import surface
from tests.support.cli import ROOT


@pytest.fixture
def add_hints(monkeypatch):
    def add(reason, *entries):
        monkeypatch.setitem(hints.HINTS, reason, entries)

    return add


def test_a_hint_is_filled_from_the_errors_metadata_and_is_not_in_its_json(cli, plan):
    head = cli.json("plan", "status", plan)["head_checkpoint_id"]
    refused = cli("plan", "apply", plan, status=1)
    assert refused.err.endswith(f"ask on. Pass --checkpoint {head} to apply exactly this state, or --yes.\n")
    assert cli.json("plan", "apply", plan, status=1)["error"] == {
        "reason": "CONFIRMATION_NEEDED",
        "message": "Nothing was written, because there is no terminal to ask on.",
        "code": "failed_precondition",
    }


def test_a_hint_names_the_plan_that_the_command_was_given(cli, scripted):
    plan, _ = scripted({"shell": "true"}, profile="manual")
    assert cli.refusal("plan", "apply", plan).endswith(f"Start it with `takeback plan execute {plan[-8:]}`.")


def test_the_first_hint_that_fits_a_services_refusal_is_printed(cli, plan, add_hints):
    add_hints(
        Reason.INVALID_STEP,
        Hint("Not for this field.", when={"field": "timeout"}),
        Hint("This needs {something_unknown}."),
        Hint("Check --{field}.", when={"field": "resource"}),
        Hint("Too late."),
    )
    assert cli.refusal("plan", "step", plan, "--resource", "db", "--", "true").endswith(". Check --resource.")


def test_a_plans_failure_gets_its_hint(cli, scripted, add_hints):
    add_hints(Reason.STEP_FAILED, Hint("Look at {decision} of {plan}."))
    plan, [decision] = scripted({"shell": "false"}, status=1)
    message = cli.json("plan", "status", plan)["error"]["message"]
    assert f"Error: {message} Look at {decision[-8:]} of {plan[-8:]}.\n" in cli("plan", "status", plan).err


def test_a_runs_failure_gets_its_hint_at_the_step_and_in_its_explanation(cli, app, file_of, add_hints):
    add_hints(Reason.INVARIANT_VIOLATED, Hint("Look at {decision} of {plan}."))
    plan = cli.json("plan", "open", "app", "--invariant", file_of(name="keep", protect=["LICENSE"]))["plan_id"]
    shown = cli("plan", "step", plan, "--", "rm", "LICENSE", status=1)
    decision = cli.json("plan", "tree", plan)[-1]["decision_id"]
    hint = f"Look at {decision[-8:]} of {plan[-8:]}."
    assert hint in shown.err
    assert hint in cli("plan", "explain", decision).out


def messages_in(path):
    """Without docstrings, and without single words, which are arguments for other programs such as git."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    texts = [node.value for node in nodes if isinstance(node, ast.Constant) and node not in docstrings]
    return [text for text in texts if isinstance(text, str) and " " in text]


@pytest.mark.slow
def test_no_service_names_a_flag_of_the_command_line():
    flags = {
        flag for name, takes in surface().items() if name.startswith("takeback") for flag in takes.get("named", ())
    }
    in_prose = re.compile(r"(?:^|[ `])(--[a-z-]+)(?![a-z=-])")
    found = []
    for path in [*ROOT.glob("services/**/*.py"), *ROOT.glob("shared/**/*.py")]:
        for text in messages_in(path):
            found += [(path.name, flag) for flag in in_prose.findall(text) if flag in flags]
    assert "--checkpoint" in flags
    assert found == []


def test_a_refusal_that_names_a_field_gets_its_flag(cli, app):
    assert cli.refusal("project", "create", "app", "--resource", "app").endswith(
        "`update` it. Pass --update to replace it."
    )


def test_an_undo_that_conflicts_gets_a_command_with_its_decision(cli, scripted):
    _, [first, _] = scripted({"shell": "echo 1 > a"}, {"shell": "echo 2 > a"})
    assert cli.refusal("plan", "undo", first).endswith(f"`takeback plan undo {first[-8:]} --replay`.")


def test_revert_is_not_suggested_for_a_plan_that_changed_a_database(cli, tmp_path, file_of):
    sqlite3.connect(tmp_path / "shop.db", isolation_level=None).execute("CREATE TABLE items (id)").connection.close()
    cli("resource", "add", "shop", f"sqlite:///{tmp_path}/shop.db")
    assert cli.refusal("resource", "add", "shop", f"sqlite:///{tmp_path}/shop.db").endswith("--update to replace it.")
    cli("project", "create", "shop", "--resource", "shop")
    plan = cli.json("plan", "open", "shop")["plan_id"]
    cli("plan", "step", plan, "--step", file_of(sql="INSERT INTO items VALUES (1)"))
    applied = cli("plan", "apply", plan, "--yes")
    assert "Wrote" in applied.out
    assert "revert" not in applied.out + applied.err
