"""The file formats, and the API's messages that they stand for. The docstrings become the schemas' help."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterable
from typing import Annotated, Any, Self

from pydantic import ConfigDict, Field, ValidationInfo, field_validator, model_validator

from takeback.invariant.v1 import invariant_pb2
from takeback.plan.v1 import action_pb2, plan_pb2, profile_pb2
from takeback.type.v1 import step_pb2
from takeback_client.files.fields import (
    Count,
    Duration,
    Flag,
    Fraction,
    Glob,
    HostName,
    Name,
    Prose,
    Query,
    Script,
    Several,
    Text,
    Variable,
    Word,
    one_of,
    read_flag,
)
from takeback_client.files.sections import Section
from takeback_client.files.tool_keys import tool_step, with_tool_keys
from takeback_client.values import duration, enum_value, enum_words
from takeback_shared.contracts.limits import MAX_STEPS
from takeback_shared.contracts.tools import TOOLS

_CHECKS = ("protect", "cel", "command", "sql")
ToolName = Annotated[str, one_of(*TOOLS)]


class _StepLabels(Section):
    name: Prose = ""
    """A short name for people."""
    resource: Name = ""
    """Needed only where the tool fits more than one resource."""


class Step(with_tool_keys(_StepLabels)):  # type: ignore[misc]
    """One use of a tool. It has the key of exactly one tool."""

    model_config = ConfigDict(json_schema_extra={"oneOf": [{"required": [tool]} for tool in TOOLS]})

    reads: Several[Glob] | None = None
    """Globs for all that a shell step reads. Without them it reads everything, and reruns after any correction."""
    folder: Prose = ""
    """The folder that a shell step runs in, from the top of its resource."""
    timeout: Duration | None = None
    """Such as 90s or 5m."""
    network: Flag = False
    """Whether it may use the network, and so have effects that no rollback undoes."""
    allow_hosts: Several[HostName] = Field(default_factory=list)
    """The only hosts that a shell step may reach beside its resources', such as example.org or "*.example.com:443"."""
    env: dict[Variable, Text] = Field(default_factory=dict)
    secrets: Several[Variable] = Field(default_factory=list)
    """Variables set from the sandbox service's TAKEBACK_SECRET_NAME, and masked in output."""
    allow_failure: Flag = False
    """Whether the plan goes on, and keeps the step's changes, after a non-zero exit."""
    confidence: Fraction | None = None
    background: Flag = False
    """In a live plan: whether the step ends once its command has started, and leaves that running."""

    @classmethod
    def keys_needing_a_value(cls) -> Iterable[str]:
        return TOOLS

    @model_validator(mode="after")
    def _one_tool(self) -> Self:
        tools = self.given(*TOOLS)
        if len(tools) != 1:
            found = " and ".join(tools) or "no tool"
            raise ValueError(f"has {found}. Give a step exactly one of {', '.join(TOOLS)}")
        return self

    def message(self) -> step_pb2.Step:
        [tool] = self.given(*TOOLS)
        step = tool_step(tool, getattr(self, tool))
        settings = step_pb2.Step(
            **self.model_dump(exclude={*TOOLS, "reads", "folder", "timeout"}),
            folder=os.fsencode(self.folder),
            reads=None if self.reads is None else step_pb2.Reads(globs=self.reads),
            timeout=duration(self.timeout),
        )
        step.MergeFrom(settings)
        return step


class Invariant(Section):
    """A rule, with at most one of protect, cel, command and sql. With none it is guidance, and is not checked."""

    model_config = ConfigDict(
        json_schema_extra={"not": {"anyOf": [{"required": [*pair]} for pair in itertools.combinations(_CHECKS, 2)]}}
    )

    name: Name
    text: Prose = ""
    """The rule in words."""
    severity: Annotated[str, one_of(*enum_words(invariant_pb2.Severity))] | None = None
    when: Annotated[str, one_of(*enum_words(invariant_pb2.CheckTime))] | None = None
    non_overridable: Flag = False
    """Whether it beats rules of the same name in narrower scopes."""
    protect: Several[Glob] | None = None
    """Globs, in gitignore syntax, for paths that must not change."""
    cel: Query | None = None
    """A CEL expression over the change, which must be true."""
    command: Script | None = None
    """A script for /bin/sh, which must exit with 0."""
    sql: Query | None = None
    """A query, which must return no rows."""
    resource: Name = ""
    timeout: Duration | None = None

    @classmethod
    def keys_needing_a_value(cls) -> Iterable[str]:
        # An empty check would quietly turn the rule into guidance.
        return ("name", *_CHECKS)

    @model_validator(mode="after")
    def _one_check(self) -> Self:
        checks = self.given(*_CHECKS)
        if len(checks) > 1:
            raise ValueError(f"has {' and '.join(checks)}. Give each check a rule of its own")
        return self

    def message(self) -> invariant_pb2.Invariant:
        return invariant_pb2.Invariant(
            **self.model_dump(exclude={"severity", "when", "protect", "timeout"}),
            severity=enum_value(invariant_pb2.Severity, self.severity),
            time=enum_value(invariant_pb2.CheckTime, self.when),
            protect=None if self.protect is None else invariant_pb2.Protect(globs=self.protect),
            timeout=duration(self.timeout),
        )


class Argument(Section):
    name: Variable
    type: Annotated[str, one_of(*enum_words(action_pb2.ArgumentType))] | None = None
    required: Flag = False
    default: Text | None = None
    description: Prose = ""

    @field_validator("default", mode="wrap")
    @classmethod
    def _read_as_its_type(cls, value: Any, as_text: Callable[[Any], str], info: ValidationInfo) -> str:
        kind = info.data.get("type")
        if kind == "boolean":
            return "true" if read_flag(value) else "false"
        if kind in ("integer", "number"):
            return as_text(value).strip()
        return as_text(value)

    def message(self) -> action_pb2.Argument:
        kind = enum_value(action_pb2.ArgumentType, self.type)
        return action_pb2.Argument(
            **self.model_dump(exclude={"type", "default"}), type=kind, default_value=self.default
        )


class Actor(Section):
    type: Annotated[str, one_of(*enum_words(action_pb2.ActorType))]
    model: Word = ""
    """For llm: the model, as provider:name."""

    def message(self) -> action_pb2.Actor:
        return action_pb2.Actor(type=enum_value(action_pb2.ActorType, self.type), model=self.model)


class Action(Section):
    """A template for plans: either steps, or an actor and a prompt."""

    name: Name
    description: Prose = ""
    automation_profile: Name = ""
    arguments: list[Argument] = Field(default_factory=list)
    steps: list[Step] = Field(default_factory=list, max_length=MAX_STEPS)
    actor: Actor | None = None
    prompt: Prose = ""
    """The task in words, for the llm actor."""
    invariants: list[Invariant] = Field(default_factory=list)
    live: Flag = False
    """Whether its steps share loopback and /tmp, and what they leave running goes on."""

    def message(self) -> action_pb2.Action:
        return action_pb2.Action(
            **self.model_dump(include={"name", "description", "automation_profile", "prompt", "live"}),
            arguments=[argument.message() for argument in self.arguments],
            steps=[step.message() for step in self.steps],
            actor=self.actor.message() if self.actor else None,
            invariants=[invariant.message() for invariant in self.invariants],
        )


class Config(Section):
    """`takeback.yaml`, at the top of a repository or folder. It has the rules for `takeback do`."""

    invariants: list[Invariant] = Field(default_factory=list)

    def message(self) -> plan_pb2.OpenPlanRequest:
        return plan_pb2.OpenPlanRequest(invariants=[invariant.message() for invariant in self.invariants])


class Gates(Section):
    """At 0 a gate always passes, at 1 it always asks, and in between it passes when the confidence reaches it."""

    strategize: Fraction | None = None
    execute: Fraction | None = None
    decision: Fraction | None = None
    side_effects: Fraction | None = None
    fix: Fraction | None = None
    apply: Fraction | None = None


class Limits(Section):
    max_retries_per_step: Count | None = None
    max_decisions: Count | None = None
    max_tokens: Count | None = None


class Guards(Section):
    allow_tools: Annotated[Several[ToolName], Field(min_length=1)] | None = None
    """The only tools that may be used."""
    deny_tools: Several[ToolName] | None = None

    @classmethod
    def keys_needing_a_value(cls) -> Iterable[str]:
        # Left out, it allows every tool, which is the opposite of a list with nothing in it.
        return ("allow_tools",)


class Profile(Section):
    """When a plan asks a person, and what its actor may do. A gate that is left out asks."""

    name: Name
    description: Prose = ""
    gates: Gates | None = None
    limits: Limits | None = None
    guards: Guards | None = None

    def message(self) -> profile_pb2.Profile:
        return profile_pb2.Profile(**self.model_dump(exclude_none=True))
