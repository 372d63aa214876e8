"""Protects an agent loop of your own with a sandbox and checkpoints. It needs no plan or invariant service.

    python examples/own_agent_loop.py ./app 'python3 main.py'

Each command that the agent proposes runs in a private copy of the folder. One that fails, or after which the check
fails, is rolled back. The folder changes only if you accept the diff at the end.
"""

import sys
import uuid
from collections.abc import Generator

from takeback_client import Client, Workspace

Agent = Generator[str, str, None]


def scripted_agent() -> Agent:
    """Stands where your model would: it proposes a command, and is sent what came of it."""
    result = yield "mv util.py helpers.py"
    if result.startswith("Rolled back"):
        yield "mv util.py helpers.py && sed -i 's/util/helpers/g' main.py"


def show(text: str) -> None:
    """Prints control characters as escapes, so that the agent's text cannot act on the terminal."""
    print("".join(map(visible, text)))


def visible(character: str) -> str:
    if character.isprintable() or character in "\n\t":
        return character
    return character.encode("unicode_escape").decode()


def attempt(workspace: Workspace, command: str, check: str) -> str:
    before = workspace.checkpoint(note=command, type="before_decision")
    ran = workspace.shell(command, timeout=60)
    # Whatever the check writes is discarded.
    outcome = ran if ran.exit_code else workspace.check(check, timeout=60)
    if outcome.exit_code:
        workspace.rollback(before.checkpoint_id)
        return f"Rolled back: {outcome.output.decode(errors='replace')}"
    return f"Kept. {ran.output.decode(errors='replace')}"


def protect(workspace: Workspace, agent: Agent, check: str) -> int:
    command: str | None = next(agent)
    while command is not None:
        result = attempt(workspace, command, check)
        show(f"$ {command}\n{result}")
        try:
            command = agent.send(result)
        except StopIteration:
            command = None

    diff = workspace.diff()
    show(diff.patch().decode(errors="replace"))
    print("Apply this? [y/N] ", end="", flush=True)
    if sys.stdin.readline().strip().lower() != "y":
        return 1
    applied = workspace.apply(diff.checkpoint_id)
    for conflict in applied.conflicts:
        show(f"Nothing was written: {conflict.path.decode(errors='replace')} {conflict.reason}")
    return 0 if applied.HasField("receipt") else 1


def main(folder: str, check: str) -> int:
    with Client() as takeback:
        resource = takeback.resources.add(f"loop-{uuid.uuid4().hex}/work", folder)
        try:
            with takeback.open_workspace(resource.name) as workspace:
                return protect(workspace, scripted_agent(), check)
        finally:
            takeback.resources.remove(resource.name)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    sys.exit(main(folder=sys.argv[1], check=sys.argv[2]))
