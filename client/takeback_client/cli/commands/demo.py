"""`takeback demo`: a real plan on a scratch repository. It checks each thing that it claims."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

from takeback.invariant.v1.invariant_pb2 import Invariant, Protect
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.own_names import own_name, require_may_register
from takeback_client.cli.progress import with_progress
from takeback_client.cli.screen import NextCommand, Screen
from takeback_client.cli.views.diffs import show_patch
from takeback_client.cli.views.tree import show_tree
from takeback_client.decisions import StepResult
from takeback_client.json_form import as_json
from takeback_client.plans import Plan
from takeback_client.presentation.decisions import decision_outcome
from takeback_client.presentation.statuses import status_mark
from takeback_client.presentation.text import Styled
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.ids import short_id
from takeback_shared.paths import path_to_text
from takeback_shared.reasons import Reason

_FILES = {
    ".gitignore": ".env\n",
    ".env": "TOKEN=not-in-git\n",
    "LICENSE": "Copyright 2020. All rights reserved.\n",
    "greet.py": 'def greet(name):\n    return "Helo, " + name\n',
    "main.py": 'from greet import greet\n\nYEAR = 2020\nprint(greet("world"), YEAR)\n',
}
_RULE = Invariant(name="keep-licence", text="The licence stays as it is", protect=Protect(globs=["LICENSE"]))


@command("takeback demo")
def demo(invocation: Invocation) -> None:
    """Watch a real plan run on a scratch repository.

    A step breaks a rule and is reverted, a checkpoint is restored, one decision is undone, and the result is applied.
    The repository and the plan are kept, for you to try other commands on.
    """
    screen = invocation.notes if invocation.wants_json else invocation.out
    with ExitStack() as unless_done:
        scratch = Path(tempfile.mkdtemp(prefix="takeback-demo-"))
        unless_done.callback(shutil.rmtree, scratch)
        repository = _make_repository(scratch / "app")
        screen.line("A scratch git repository is in ", Styled(str(repository), "cyan"), ".")
        plan = with_progress(invocation, "Opening a plan", lambda: _open_plan(invocation, repository))
        unless_done.callback(plan.cancel)
        screen.line(f"Plan {short_id(plan.plan_id)} works in a sandbox of it, under one rule: LICENSE must not change.")
        _play(invocation, screen, plan, repository)
        unless_done.pop_all()
    if invocation.wants_json:
        invocation.print_json({**as_json(plan.latest), "repository": str(repository)})
    invocation.suggest(
        NextCommand(f"plan audit {short_id(plan.plan_id)}", "see who did what and when"),
        NextCommand(f"plan blame {short_id(plan.plan_id)} greet.py", "see which decision wrote each line"),
        NextCommand(f"plan revert {short_id(plan.plan_id)}", "take back the whole plan"),
    )


def _make_repository(folder: Path) -> Path:
    folder.mkdir()
    for name, content in _FILES.items():
        (folder / name).write_text(content)
    # The user's own git settings, hooks and repository must play no part.
    environment = {"PATH": os.environ.get("PATH", os.defpath), "GIT_CONFIG_NOSYSTEM": "1"}
    git = ["git", "-c", "user.name=Takeback demo", "-c", "user.email=demo@takeback.invalid"]
    for arguments in (["init", "--initial-branch=main"], ["add", "."], ["commit", "-m", "Say hello"]):
        done = subprocess.run([*git, *arguments], cwd=folder, env=environment, capture_output=True, check=False)
        _expect(done.returncode == 0, f"git failed: {done.stderr.decode(errors='replace').strip()}")
    return folder


def _open_plan(invocation: Invocation, repository: Path) -> Plan:
    client = invocation.client
    require_may_register(client)
    name = own_name(client, f"demo-{os.urandom(3).hex()}/app")
    # A plan freezes its resources, so the names are needed only for a moment.
    with ExitStack() as names:
        client.resources.add(name, repository)
        names.callback(client.resources.remove, name)
        client.projects.create(name, [name])
        names.callback(client.projects.remove, name)
        plan = client.open_plan(name, automation_profile="trusted", invariants=[_RULE], prompt="Tidy the greeter")
    _expect(plan.state == "waiting", plan.latest.error.message)
    return plan


def _play(invocation: Invocation, screen: Screen, plan: Plan, repository: Path) -> None:
    def step(name: str, script: str, expected: str = "succeeded") -> StepResult:
        result = plan.shell(script, name=name)
        screen.line(Styled("   $ ", "dim"), script)
        screen.line("   ", status_mark(result.decision.status), " ", decision_outcome(result.decision))
        _expect(result.status == expected, result.decision.run.error.message or f"`{script}` is {result.status}")
        return result

    def in_sandbox(name: str) -> str:
        path = f"{plan.latest.sandboxes[0].resource}/{name}"
        return invocation.client.checkpoints.read(plan.diff().checkpoint_id, path).decode()

    def real_files() -> dict[str, str]:
        return {name: (repository / name).read_text() for name in _FILES}

    screen.heading("1. Each step is a decision, with a checkpoint before it")
    shout = step("shout", "sed -i 's/world/WORLD/' main.py")
    step("fix the typo", "sed -i 's/Helo/Hello/' greet.py")

    screen.heading("2. Rules check what a step changed, however it did so")
    broke = step("update the year", "sed -i 's/2020/2030/' *", expected="reverted")
    _expect(in_sandbox("LICENSE") == _FILES["LICENSE"], "LICENSE was not put back")
    screen.line("   ", next(verdict.summary for verdict in broke.decision.run.verdicts if verdict.blocking))

    screen.heading("3. A rollback is exact, even for files that git ignores")
    cleaned = step("clean up", "rm .env greet.py")
    restored = plan.rollback(cleaned.decision.run.before_checkpoint_id)
    _expect(in_sandbox(".env") == _FILES[".env"], ".env did not come back")
    paths = " and ".join(map(path_to_text, restored.changed_paths))
    screen.line(f"   Rolled back to checkpoint {short_id(restored.checkpoint_id)}, which restored {paths}.")

    screen.heading("4. One decision can be undone, and later work stays")
    plan.latest = invocation.client.decisions.undo(shout.decision_id).plan
    _expect(in_sandbox("main.py") == _FILES["main.py"], "the first step was not undone")
    show_tree(screen, list(plan.decisions(include_superseded=True)))

    screen.heading("5. Nothing real has changed yet. This is the diff to review")
    _expect(real_files() == _FILES, "the repository changed before Apply")
    reviewed = plan.diff()
    show_patch(screen, screen, reviewed, include_ignored=False, raw=False)

    screen.heading("6. Apply writes exactly that")
    plan.apply(reviewed.checkpoint_id)
    _expect(plan.state == "applied", plan.latest.error.message)
    _expect(real_files() == {**_FILES, "greet.py": _FILES["greet.py"].replace("Helo", "Hello")}, "other files changed")
    screen.line("   ", Styled("✓", "green"), f" Applied: {repository}/greet.py now says Hello.")


def _expect(holds: bool, otherwise: str) -> None:
    if not holds:
        raise FailedPreconditionError(
            Reason.DEMO_FAILED, f"The demo stopped: {otherwise.rstrip('.')}. Run `takeback doctor`."
        )
