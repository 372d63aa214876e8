"""What a scripted model does in one turn, in words that fit any agent."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Shell:
    command: str


@dataclass(frozen=True)
class Background:
    """Starts a command that outlives its call, in the way that the agent has for that."""

    command: str


@dataclass(frozen=True)
class Read:
    path: str


@dataclass(frozen=True)
class Edit:
    """Replaces one whole line with the agent's editing tool. Claude Code wants a `Read` of the file first."""

    path: str
    old: str
    new: str


@dataclass(frozen=True)
class Delegate:
    """Has a subagent of Claude Code run a command. Its turns use up no step."""

    command: str


@dataclass(frozen=True)
class Call:
    """Calls a tool by the agent's own name for it, whether or not the agent offers it."""

    name: str
    arguments: dict | str
    """Text for a tool that takes no JSON."""
    namespace: str = ""


class Together:
    """Several calls in one turn."""

    def __init__(self, *steps):
        self.steps = steps


@dataclass(frozen=True)
class Answer:
    """Ends the agent's work on a prompt."""

    text: str = "Done."


def parts_of(step):
    return step.steps if isinstance(step, Together) else [step]
