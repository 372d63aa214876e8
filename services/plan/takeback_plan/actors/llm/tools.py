"""The tools that a model is offered, and what its calls of them mean.

A step gets only the fields of the catalogue, and those named here. None of them is a secret or a variable.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from takeback.plan.v1.decision_pb2 import Reasoning
from takeback.plan.v1.profile_pb2 import Profile
from takeback.sandbox.v1.resource_pb2 import Resource
from takeback.type.v1.step_pb2 import Step
from takeback_plan.actors.proposals import HOW_QUESTION, ProposedApproach, ProposedStep
from takeback_plan.domain.profiles import allows_tool
from takeback_plan.domain.state import DecisionState
from takeback_plan.domain.steps import READING_TOOLS, check_step, is_database, resource_for
from takeback_plan.domain.turns import ToolCall
from takeback_plan.domain.wording import join_first
from takeback_shared.contracts.tools import TOOLS, Tool, extend
from takeback_shared.errors import InvalidArgumentError
from takeback_shared.text import one_line

RECORD_STRATEGY = "record_strategy"
GIVE_UP = "give_up"
_MAX_WORDS_CHARACTERS = 10_000
_MAX_ALTERNATIVES = 10


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)
    expected: ClassVar[tuple[str, ...]] = ()
    """Fields that the model is told are required, although a call without them is taken."""


class Choice(Arguments):
    expected: ClassVar[tuple[str, ...]] = ("rationale", "confidence")

    rationale: str = ""
    """Why you do this, in a sentence, for the person who reviews your work."""
    confidence: float = Field(0, ge=0, le=1)
    """How sure you are that this is right. A person may be asked when it is low."""
    alternatives: list[str] = Field(default_factory=list)
    """What else you considered, if anything."""

    def reasoning(self, question: str, chosen: str = "") -> Reasoning:
        return Reasoning(
            question=question,
            chosen_option=chosen[:_MAX_WORDS_CHARACTERS],
            rationale=self.rationale[:_MAX_WORDS_CHARACTERS],
            alternatives=[each[:_MAX_WORDS_CHARACTERS] for each in self.alternatives[:_MAX_ALTERNATIVES]],
        )


class RecordStrategy(Choice):
    """Records how you will do the task, and ends the Strategize phase."""

    expected = (*Choice.expected, "alternatives")

    strategy: str = Field(min_length=1)
    """The approach and its main steps."""


class GiveUp(Arguments):
    """Stops the plan for a person, because the task cannot be done, or not within the rules."""

    reason: str
    """What is in the way, and what would help."""


class StepCall(Choice, Tool):
    """What a model adds to each tool of the catalogue."""


class ShellCall(StepCall):
    timeout_seconds: int = Field(0, ge=0, le=3600)
    """How long it may take. 0 means the default."""

    def step(self) -> Step:
        step = super().step()
        if self.timeout_seconds:
            step.timeout.FromSeconds(self.timeout_seconds)
        return step


Tools = Mapping[str, type[Arguments]]
_STEPS: Tools = {name: extend(tool, ShellCall if name == "shell" else StepCall) for name, tool in TOOLS.items()}


def known_tools(*, strategizing: bool) -> Tools:
    """All that a phase has. The profile's guards are enforced when a decision begins, which records a refusal."""
    if strategizing:
        return {**{name: _STEPS[name] for name in READING_TOOLS}, RECORD_STRATEGY: RecordStrategy, GIVE_UP: GiveUp}
    return {**_STEPS, GIVE_UP: GiveUp}


def offered_tools(profile: Profile, resources: Sequence[Resource], *, strategizing: bool) -> dict[str, dict[str, Any]]:
    """The JSON schema of each tool that could run."""

    def usable(name: str) -> bool:
        return allows_tool(profile, name) and any(is_database(each) == TOOLS[name].needs_database for each in resources)

    known = known_tools(strategizing=strategizing)
    return {name: _schema(kind) for name, kind in known.items() if name not in _STEPS or usable(name)}


def understand(
    call: ToolCall, known: Tools, resources: Sequence[Resource], state: DecisionState
) -> ProposedStep | ProposedApproach | str:
    """What a call proposes or, in words for the model, why it cannot be run."""
    if call.tool not in known:
        return f"There is no tool {one_line(call.tool)!r} in this phase. Use one of those that you are offered."
    try:
        given = known[call.tool].model_validate_json(call.arguments)
    except ValidationError as failure:
        problems = [f"{'.'.join(map(str, each['loc'])) or 'arguments'}: {each['msg']}" for each in failure.errors()]
        return f"Its arguments are wrong: {join_first([one_line(each, 200) for each in problems], 5)}."
    if isinstance(given, RecordStrategy):
        return ProposedApproach(given.reasoning(HOW_QUESTION, given.strategy), given.confidence, state)
    if not isinstance(given, StepCall):
        return "You gave up, and a person has asked you to try again."
    step = given.step()
    step.confidence = given.confidence
    try:
        check_step(step)
        resource_for(step, resources)
    except InvalidArgumentError as error:
        return error.message
    return ProposedStep(step, given.reasoning("What is to be done next?"), state)


def reason_for_giving_up(call: ToolCall) -> str:
    try:
        return GiveUp.model_validate_json(call.arguments).reason
    except ValidationError:
        return call.arguments


def _schema(kind: type[Arguments]) -> dict[str, Any]:
    schema = kind.model_json_schema()
    schema["required"] = [*schema.get("required", ()), *kind.expected]
    for name in kind.expected:
        schema["properties"][name].pop("default", None)
    return schema
