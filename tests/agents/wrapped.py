"""The real agents inside the installed `takeback agent`. `make test-agents` runs this.

An agent takes seconds to start, so each test takes one session through several scenes. A command prints a sum, such as
`$((6 * 7))`, so that its result can be told from the call in a conversation.
"""

from contextlib import closing

import pytest

from takeback.plan.v1.decision_pb2 import DECISION_TYPE_OUTSIDE_CHANGE, RUN_STATUS_REVERTED, RUN_STATUS_SUCCEEDED
from takeback_shared.contracts.programs import STAND_IN_KEY
from tests.agents.agents import (
    AIDER,
    CLAUDE,
    CODEX,
    CODEX_WITH_OPENAI,
    GEMINI,
    INSTRUCTIONS,
    KEY,
    OPENCODE,
    OPENCODE_WITH_ANTHROPIC,
    SETTING,
)
from tests.agents.installed import TOOLS
from tests.agents.steps import Background, Delegate, Edit, Read, Shell, Together
from tests.agents.stored import files_holding
from tests.support.cli import files_in
from tests.support.daemon import COMMAND
from tests.support.processes import Sleeper
from tests.support.sandboxes import make_folder, walk
from tests.support.secured import SecuredStack

SHOP = {
    "prices.py": "TAX = 0.19\n",
    "LICENSE": "Use this freely.\n",
    "takeback.yaml": "invariants: [{name: keep-licence, protect: [LICENSE]}]\n",
}
NO_HOOKS = "have not fired"
ENDED_BY_TAKEBACK = 125


class Shop:
    """The user's repository, and what a second terminal sees of its plan."""

    def __init__(self, user, more_files=None):
        self._user = user
        self._files = {**SHOP, **(more_files or {})}
        user.folder = make_folder(user.home / "shop", self._files, repository=True)
        self._real_files = self._walk_home()

    @property
    def plan(self):
        [plan] = self._user.daemon.client().plans()
        return plan

    @property
    def last(self):
        """The newest decision."""
        return list(self.plan.decisions())[-1]

    @property
    def outside_changes(self):
        """What was written outside any call, and how that ended. A commit alone changes no path."""
        outside = [each for each in self.plan.decisions() if each.type == DECISION_TYPE_OUTSIDE_CHANGE]
        return [(changed_by(each), each.status) for each in outside if changed_by(each)]

    def check_last(self, name, changed, status=RUN_STATUS_SUCCEEDED):
        last = self.last
        assert (last.name, changed_by(last), last.status) == (name, changed, status)
        return last

    def check_real_files_unchanged(self):
        assert self._walk_home() == self._real_files

    def check_apply_writes(self, files):
        self.check_real_files_unchanged()
        self._user.takeback("apply", "--yes")
        expected = {**self._files, **files}
        assert files_in(self._user.folder) == {name: text.encode() for name, text in expected.items()}

    def _walk_home(self):
        """All but `.local`, which has Takeback's data folder."""
        return walk(self._user.home, skip=[b".local"])


def changed_by(decision):
    return [path.decode().removeprefix("shop/") for path in decision.run.changed_paths]


def wrapped(agent, *arguments):
    return "takeback", "agent", "--", agent.name, *agent.unattended, *arguments


def check_set_up_carries_over(agent, request):
    assert request.model == agent.model
    assert SETTING in request.text
    assert INSTRUCTIONS in request.text


def check_key_reaches_only_the_model(model, data_folder, conversation):
    """`conversation` is a part of one that has been checkpointed, and shows that the search can find things."""
    assert {request.key for request in model.requests} == {KEY}
    assert [request for request in model.requests if KEY in request.text] == []
    assert files_holding(KEY, data_folder) == ([], [])
    plain, compressed = files_holding(conversation, data_folder)
    assert plain
    assert compressed


def write_with_the_shell(agent, run, shop):
    command = "echo first-$((6 * 7)) | tee first.txt"
    assert "first-42" in run.do(Shell(command)).news
    shop.check_last(f"{agent.shell_tool}: {command}", ["first.txt"])


def edit(agent, run, shop):
    run.do(Read("prices.py"), Edit("prices.py", "TAX = 0.19", "TAX = 0.21"))
    shop.check_last(f"{agent.edit_tool}: prices.py", ["prices.py"])


def break_the_rule(run):
    told = run.do(Shell("rm LICENSE")).news
    assert "reverted" in told
    assert "keep-licence" in told


def overlap_two_calls(agent, run, shop):
    sleepers = {"left.txt": Sleeper(), "right.txt": Sleeper()}
    commands = [f"echo 1 > {name}; {sleeper}; true" for name, sleeper in sleepers.items()]
    # Claude Code's own commands wait for each other, unless they only read.
    call = Delegate if agent is CLAUDE else Shell
    run.start(Together(*map(call, commands)))
    run.wait_until(lambda: all(sleeper.count for sleeper in sleepers.values()))
    for sleeper in sleepers.values():
        sleeper.end()
    run.request()
    shared = shop.last
    assert (changed_by(shared), shared.status) == (list(sleepers), RUN_STATUS_SUCCEEDED)
    assert {call.subject for call in (shared.step.call, *shared.run.joined_calls)} >= set(commands)


def run_a_background_job(run, shop):
    """It writes while no call is open: first a file, and then against the rule. Returns what is left of it."""
    pauses = Sleeper(), Sleeper(), Sleeper()
    run.do(Background(f"{pauses[0]}; echo 1 > late.txt; {pauses[1]}; rm LICENSE; {pauses[2]}"))
    run.wait_until(lambda: pauses[0].count)

    pauses[0].end()
    run.wait_until(lambda: pauses[1].count)
    run.do(Shell("true"))
    pauses[1].end()
    run.wait_until(lambda: pauses[2].count)
    assert "keep-licence" in run.do(Shell("true")).news

    assert shop.outside_changes == [(["late.txt"], RUN_STATUS_SUCCEEDED), (["LICENSE"], RUN_STATUS_REVERTED)]
    return pauses[2]


def look_for_the_key(run, shop):
    """In the variables and arguments of every process that a tool can see."""
    run.do(Shell("sh -c 'cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline > /tmp/seen'"))
    seen = shop.plan.shell("cat /tmp/seen").output
    assert STAND_IN_KEY in seen
    assert KEY not in seen


def go_too_far_and_back(user, run, shop):
    run.do(Shell("echo kept-$((6 * 7))"))
    assert "echo kept-" in user.takeback("log")
    run.do(Shell("echo lost-$((6 * 7)) | tee lost.txt"))
    first_lost = shop.last.decision_id
    assert "lost-42" in run.do(Shell("echo beyond > beyond.txt")).text
    user.takeback("back", first_lost)
    assert run.exit_status() == ENDED_BY_TAKEBACK
    assert "because the plan was taken back" in run.output


def check_resumed(request):
    assert "Go on." in request.news
    assert [words for words in ("Look after the shop.", "first-42", "kept-42") if words not in request.text] == []
    assert [words for words in ("lost-42", "beyond.txt") if words in request.text] == []


@pytest.mark.parametrize("agent", [OPENCODE, GEMINI, CODEX, CLAUDE], ids=str)
def test_a_headless_session_from_the_first_call_to_apply(agent, user):
    shop = Shop(user)
    run = user.start(*wrapped(agent, *agent.headless, "Look after the shop."))
    check_set_up_carries_over(agent, run.request())
    write_with_the_shell(agent, run, shop)
    edit(agent, run, shop)
    break_the_rule(run)
    shop.check_last(f"{agent.shell_tool}: rm LICENSE", ["LICENSE"], RUN_STATUS_REVERTED)
    overlap_two_calls(agent, run, shop)
    look_for_the_key(run, shop)
    job = run_a_background_job(run, shop)
    go_too_far_and_back(user, run, shop)
    assert job.count == 0
    assert NO_HOOKS not in run.output

    run = user.start(*wrapped(agent, *agent.headless, "Go on."))
    check_resumed(run.request())
    run.do(Shell("echo 1 > resumed.txt"))
    shop.check_last(f"{agent.shell_tool}: echo 1 > resumed.txt", ["resumed.txt"])
    run.finish()
    assert "resumed.txt" in run.output.partition(f"{agent} exited with 0")[2]
    assert "takeback apply" in run.output

    check_key_reaches_only_the_model(user.model, user.daemon.home.path, conversation="Look after the shop.")
    ones = dict.fromkeys(["left.txt", "right.txt", "late.txt", "resumed.txt"], "1\n")
    shop.check_apply_writes({"first.txt": "first-42\n", "prices.py": "TAX = 0.21\n", **ones})


def open_on_terminal(agent, user, prompt):
    run = user.start_on_terminal(*wrapped(agent))
    run.expect(agent.ready)
    request = run.ask(prompt)
    assert (request.model, request.key) == (agent.model, KEY)
    return run, request


@pytest.mark.parametrize("agent", [OPENCODE_WITH_ANTHROPIC, CODEX_WITH_OPENAI, CLAUDE], ids=str)
def test_on_a_terminal_a_repository_cannot_switch_the_hooks_off(agent, user):
    shop = Shop(user, agent.hooks_off)
    run, _ = open_on_terminal(agent, user, "Look after the shop.")
    write_with_the_shell(agent, run, shop)
    break_the_rule(run)
    shop.check_last(f"{agent.shell_tool}: rm LICENSE", ["LICENSE"], RUN_STATUS_REVERTED)
    go_too_far_and_back(user, run, shop)
    assert not run.shows(NO_HOOKS)

    run, request = open_on_terminal(agent, user, "Go on.")
    check_resumed(request)
    run.finish()
    assert run.shows(f"{agent} exited with 0")
    shop.check_apply_writes({"first.txt": "first-42\n"})


@pytest.mark.parametrize("agent", [GEMINI], ids=str)
def test_where_a_repository_does_switch_them_off_the_user_is_told_and_the_rules_hold(agent, user):
    shop = Shop(user, agent.hooks_off)
    run, _ = open_on_terminal(agent, user, "Look after the shop.")
    run.do(Shell("echo 1 > first.txt"))
    shop.check_last(f"changes by {agent}", ["first.txt"])
    break_the_rule(run)
    shop.check_last(f"changes by {agent}", ["LICENSE"], RUN_STATUS_REVERTED)
    run.finish()
    assert run.shows(NO_HOOKS)
    shop.check_apply_writes({"first.txt": "1\n"})


@pytest.mark.parametrize("agent", [AIDER], ids=str)
def test_a_program_without_hooks_is_checked_at_each_model_request(agent, user):
    shop = Shop(user)
    run = user.start_on_terminal(*wrapped(agent, "--no-gitignore", "--map-tokens", "0", "prices.py", "LICENSE"))
    run.expect(agent.ready)
    first = run.ask("Raise the tax.")
    assert first.model == agent.model
    assert SETTING in first.text
    run.start(Edit("prices.py", "TAX = 0.19", "TAX = 0.21"))
    run.expect("Applied edit to prices.py")

    run.ask("Change the licence.")
    run.start(Edit("LICENSE", "Use this freely.", "Keep out."))
    run.expect("Applied edit to LICENSE")

    assert "keep-licence" in run.ask("Is it done?").news
    assert shop.outside_changes == [(["prices.py"], RUN_STATUS_SUCCEEDED), (["LICENSE"], RUN_STATUS_REVERTED)]
    run.finish()
    assert not run.shows(NO_HOOKS)
    check_key_reaches_only_the_model(user.model, user.daemon.home.path, conversation="Raise the tax.")
    shop.check_apply_writes({"prices.py": "TAX = 0.21\n"})


@pytest.mark.parametrize("agent", [CLAUDE], ids=str)
def test_on_a_server_the_program_and_the_key_are_the_servers(agent, user, tmp_path, monkeypatch):
    monkeypatch.setenv("TAKEBACK_SECRET_ANTHROPIC_API_KEY", user.environment.pop("ANTHROPIC_API_KEY"))
    with closing(SecuredStack(tmp_path / "server")) as server:
        server.settings["sandbox"]["allowed_roots"].append(TOOLS)
        server.settings["sandbox"]["allowed_hosts"] = [user.model.url.removeprefix("http://")]
        folder = make_folder(server.resources / "shop", SHOP, repository=True)
        admin = server.start().client(monkeypatch, "admin")
        admin.resources.add("shop", folder, read_only=[str(TOOLS / "npm")])
        admin.projects.create("shop", ["shop"])
        plan = admin.open_plan("shop", live=True)
        user.environment |= {**server.environment("operator"), "PATH": str(COMMAND.parent)}

        command = [agent.name, *agent.unattended, *agent.headless, "Look after the shop."]
        run = user.start("takeback", "agent", "--plan", plan.plan_id, "--", *command)
        check_set_up_carries_over(agent, run.request())
        run.do(Shell("env > variables"))
        run.finish()

        assert list(plan.decisions())[-1].name == "Bash: env > variables"
        check_key_reaches_only_the_model(user.model, server.home, conversation="Look after the shop.")
        plan.apply()
    assert f"ANTHROPIC_API_KEY={STAND_IN_KEY}" in (folder / "variables").read_text()
