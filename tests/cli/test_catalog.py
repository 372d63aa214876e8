import pytest

from tests.support.cli import ROOT, make_app

EXAMPLES = ROOT / "examples"


def names(cli, kind):
    return [each["name"] for each in cli.json(kind, "list")]


def test_resources_and_projects(cli, tmp_path):
    assert "no resources" in cli("resource", "list").err
    make_app(tmp_path / "one", repository=False)
    make_app(tmp_path / "two")
    added = cli.json("resource", "add", "one", "one", "--strategy", "Copy-On-Write", "--exclude", "*.log")
    assert (added["location"], added["strategy"], added["exclude"]) == (f"{tmp_path}/one", "copy_on_write", ["*.log"])
    assert cli.json("resource", "show", "one") == added
    cli("resource", "add", "two", "two")
    assert cli("resource", "list").out.splitlines()[2].split() == [
        "local/two",
        "git_checkout",
        "auto",
        f"{tmp_path}/two",
    ]

    for resources in (["--resource", "one", "two"], ["--resource", "one", "--resource", "two"]):
        project = cli.json("project", "create", "both", *resources, "--allowed-profile", "manual", "--update")
        assert project["resources"] == ["local/one", "local/two"]
    assert "local/one, local/two" in cli("project", "list").out
    assert "allowed_profiles:\n- manual\n" in cli("project", "show", "both").out

    cli("project", "remove", "both")
    assert cli.json("resource", "remove", "one") == {"name": "one", "removed": True}
    assert names(cli, "project") == []
    assert names(cli, "resource") == ["local/two"]


def test_actions(cli):
    file = EXAMPLES / "rename-module.yaml"
    assert "--arg new_name=VALUE" in cli("action", "create", "--config", file).err
    assert "local/rename-module" in cli.refusal("action", "create", "--config", file)
    cli("action", "create", "--config", "-", "--update", stdin=file.read_bytes().replace(b"Rename a", b"Move a"))
    assert "3 steps  new_name, old_name  Move a Python module" in cli("action", "list").out
    assert "    command: |\n      set -eu\n" in cli("action", "show", "rename-module").out
    cli("action", "remove", "rename-module")
    assert names(cli, "action") == []


@pytest.mark.usefixtures("stack")
def test_profiles_and_the_snapshot_that_a_plan_keeps(cli, app):
    stored = cli.json("profile", "create", "--config", EXAMPLES / "careful-profile.yaml")
    assert cli.json("profile", "default") == {"name": "supervised"}
    assert cli.json("profile", "default", "careful") == {"name": "local/careful"}
    rows = [line.split() for line in cli("profile", "list").out.splitlines()]
    assert ["local/careful", "(default)", "0", "0", "0.8", "1", "1", "1"] in rows
    assert "  execute: 0.0\n" in cli("profile", "show", "careful").out
    plan = cli.json("plan", "open", "app")
    assert plan["automation_profile"] == {"name": "local/careful", "provenance": "global"}

    cli("profile", "default", "--unset")
    cli("profile", "remove", "careful")
    assert len(names(cli, "profile")) == 8
    assert cli.json("plan", "status", plan["plan_id"])["effective_profile_snapshot"] == stored
    assert cli.json("plan", "open", "app")["effective_profile_snapshot"] == {}
    assert "Warning: " in cli("plan", "open", "app").err


def test_invariants_by_scope_and_as_they_bind_a_plan(cli, app, file_of):
    licence = EXAMPLES / "keep-licence.yaml"
    assert "typo" in cli.refusal("invariant", "create", "--config", licence, "--project", "typo")
    cli("invariant", "create", "--config", licence)
    cli("invariant", "create", "--config", file_of(name="keep-licence", text="Be kind"), "--project", "app")
    listed = cli("invariant", "list").out
    assert "protect: LICENSE, COPYING*" in listed
    assert "unchecked: Be kind" in listed
    assert cli.json("invariant", "show", "keep-licence", "--project", "app")["text"] == "Be kind"

    plan = cli.json("plan", "open", "app", "--invariant", file_of(name="own", command="true"))["plan_id"]
    effective = cli.json("invariant", "list", "--effective", plan)
    assert [(each["name"], each["scope"]) for each in effective] == [("keep-licence", "global"), ("own", "plan")]
    assert cli("invariant", "list", "--effective", plan).out.splitlines()[1].endswith("project local/app")
    cli("invariant", "remove", "keep-licence")
    assert [each["scope"] for each in cli.json("invariant", "list")] == ["project"]


@pytest.mark.usefixtures("stack")
def test_names_that_differ_only_in_letter_case_are_one(cli, app, file_of):
    cli("profile", "create", "--config", file_of(name="Careful", gates={"strategize": 0}))
    cli("invariant", "create", "--project", "APP", "--config", file_of(name="keep-licence", protect=["LICENSE"]))
    cli("invariant", "create", "--config", file_of(name="keep-main", protect=["main.py"], resource="App"))
    action = {"steps": [{"shell": "true"}], "invariants": [{"name": "Keep-Licence", "text": "Mind it"}]}
    cli("action", "create", "--config", file_of(name="Local/Tidy", automation_profile="CAREFUL", **action))
    assert "local/tidy exists" in cli.refusal("action", "create", "--config", file_of(name="tidy", **action))
    assert "exists" in cli.refusal("project", "create", "App", "--resource", "app")
    assert "already a resource local/app" in cli.refusal("resource", "add", "App", app)
    assert cli.json("resource", "show", "Local/APP")["name"] == "local/app"
    assert "built-in" in cli.refusal("profile", "create", "--config", file_of(name="Manual", gates={"fix": 0}))

    plan = cli.json("plan", "use", "TIDY", "App")
    assert plan["automation_profile"]["name"] == "local/careful"
    rules = cli.json("invariant", "list", "--effective", plan["plan_id"])
    assert [(each["name"], each["scope"]) for each in rules] == [("keep-licence", "action"), ("keep-main", "global")]
    assert len(cli.json("plan", "list", "--project", "APP")) == 1


def test_a_services_refusal_of_a_file_has_its_line(cli, plan, tmp_path):
    decision = cli.json("plan", "step", plan, "--", "true")["decision_id"]
    (tmp_path / "fine.yaml").write_text("{name: fine, protect: [a]}")
    action = "name: a\nsteps:\n- shell: make\n"
    outside = "name: a\ndelete_file: ../x # <-"
    odd = "name: odd\ntext: Odd\nCEL: 1 + # <-"
    for command, text in [
        ("action create --config -", f"{action}- delete_file: ../x # <-"),
        ("action create --config -", f"{action}- shell: make\n  reads: ['#'] # <-"),
        ("action create --config -", f"{action}arguments:\n- name: n\n  type: integer\n  default: many # <-"),
        ("action create --config -", f"{action}invariants:\n- {{name: a, text: b}}\n- name: B\n  protect: ./x # <-"),
        ("action create --config -", f"{action}invariants:\n- {{name: a, text: b}}\n- {{name: A, text: c}} # <-"),
        ("action create --config -", "name: a\nprompt: b\nactor:\n  type: llm\n  model: gpt # <-"),
        ("run - app", f"{action}- shell: make\n  resource: other # <-"),
        ("run - app", f"{action}invariants:\n- name: a\n  protect: b\n  resource: other # <-"),
        ("run - app", f"{action}automation_profile: nobodys # <-"),
        ("profile create --config -", "gates: {fix: 0}\nname: Manual # <-"),
        ("invariant create --config -", odd),
        ("plan open app --invariant fine.yaml --invariant -", odd),
        (f"plan step {plan} --step -", outside),
        (f"plan correct {decision} --mode revert --step -", outside),
    ]:
        line = text.partition("# <-")[0].count("\n") + 1
        refusal = cli.refusal(*command.split(), stdin=text.encode())
        assert refusal.startswith(f"standard input, line {line}: "), (refusal, text)
    assert cli.refusal("plan", "step", plan, "--resource", "db", "--", "true").startswith("The step names")
    assert cli.refusal("run", "-", "missing", stdin=action.encode()).startswith("Cannot use the folder")
    assert cli.json("plan", "step", plan, "--step", "-", stdin=b"{shell: 'true', resource: APP}")["exit_code"] == 0


def test_an_update_says_which_settings_it_has_dropped(cli, tmp_path):
    add = ("resource", "add", "updated", tmp_path, "--update")
    assert "earlier" not in cli(*add, "--exclude", "*.log", "--exclude", "out", "--environment", "host").err
    assert cli(*add, "--exclude", "out").err.endswith("add: --exclude '*.log' --environment host\n")


def test_an_update_of_a_project_says_what_it_drops(cli, app):
    update = ("project", "create", "app", "--resource", "app", "--update")
    settings = "--automation-profile manual --allowed-profile manual --description ours"
    assert "Warning" not in cli(*update, *settings.split()).err
    assert "Warning" not in cli(*update, *settings.replace("manual", "review").split()).err
    assert f"add: {settings.replace('manual', 'review')}\n" in cli(*update).err


def test_an_update_from_a_file_says_what_it_drops(cli, app, file_of):
    def warning(kind, *options, **content):
        notes = cli(kind, "create", "--update", "--config", file_of(**content), *options).err
        return notes.partition("no longer has: ")[2].partition("\n")[0]

    rule = {"name": "keep", "protect": ["LICENSE"]}
    assert warning("invariant", "--project", "app", **rule, non_overridable=True) == ""
    assert warning("invariant", "--project", "app", **rule) == "non_overridable"
    action = {"name": "tidy", "steps": [{"shell": "true"}]}
    assert warning("action", **action, invariants=[rule, rule | {"name": "other"}]) == ""
    assert warning("action", **action, invariants=[rule]) == "invariants.other"
    profile = {"name": "wary", "gates": {"decision": 0}}
    assert warning("profile", **profile, guards={"deny_tools": ["sql"]}) == ""
    assert warning("profile", **profile) == "guards"

    cli("project", "create", "app", "--resource", "app", "--allowed-profile", "wary", "--update")
    assert "local/wary is still named by the project local/app." in cli("profile", "remove", "wary").err


def test_removing_a_resource_says_which_projects_name_it(cli, app):
    cli("resource", "add", "spare", app)
    assert cli("resource", "remove", "spare").err == ""
    assert "local/app is still named by the project local/app." in cli("resource", "remove", "App").err
