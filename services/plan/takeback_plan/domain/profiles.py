"""Automation profiles: the built-in ones, which one a plan gets, and what its gates and guards say."""

from __future__ import annotations

from collections.abc import Sequence

from google.protobuf.unknown_fields import UnknownFieldSet

from takeback.plan.v1.plan_pb2 import (
    PROVENANCE_ACTION,
    PROVENANCE_GLOBAL,
    PROVENANCE_PLAN,
    PROVENANCE_PROJECT,
    Failure,
    ProfileChoice,
)
from takeback.plan.v1.profile_pb2 import GATE_DECISION, GATE_FIX, GATE_SIDE_EFFECTS, Gate, Gates, Profile
from takeback.plan.v1.project_pb2 import Project
from takeback_plan.domain.records import RunRecord
from takeback_plan.domain.steps import tool_of
from takeback_shared.contracts.tools import TOOLS
from takeback_shared.enums import enum_word
from takeback_shared.errors import FailedPreconditionError, InvalidArgumentError
from takeback_shared.ids import full_name
from takeback_shared.reasons import Reason

FIRST_DEFAULT = "supervised"
MAX_DECISIONS = 100_000  # A rollback names each decision that it supersedes, in one message.
_GATES = ("strategize", "execute", "decision", "side_effects", "fix", "apply")
_BUILT_IN = {
    "manual": ((1, 1, 1, 1, 1, 1), "Asks at every gate."),
    "review": ((0, 0, 1, 1, 1, 1), "Asks before each step."),
    "supervised": ((0, 1, 0, 1, 1, 1), "Asks before it starts, uses the network, fixes a failure or applies."),
    "cautious": ((0, 0.7, 0.8, 1, 0.8, 1), "Asks when the actor is unsure, and before it uses the network or applies."),
    "trusted": ((0, 0, 0, 1, 0, 1), "Asks before it uses the network or applies."),
    "auto": ((0, 0, 0, 0, 0, 1), "Asks only before it applies."),
    "ci": ((0, 0, 0, 1, 0, 0), "Applies by itself, but asks before it uses the network."),
    "full-auto": ((0, 0, 0, 0, 0, 0), "Never asks."),
}


def built_in_profiles() -> dict[str, Profile]:
    return {
        name: Profile(name=name, description=description, gates=Gates(**dict(zip(_GATES, levels, strict=True))))
        for name, (levels, description) in _BUILT_IN.items()
    }


def profile_name(name: str) -> str:
    """The full form of a profile's name. Empty stays empty."""
    plain = name.strip().lower()
    if not name or plain in _BUILT_IN:
        return plain
    return full_name(name, "profile")


def checked_profile(given: Profile) -> Profile:
    """The profile as it is stored: with its full name, and every gate set."""
    if profile_name(given.name) in _BUILT_IN:
        raise InvalidArgumentError(
            Reason.INVALID_PROFILE, f"{given.name} is a built-in profile. Choose another name.", field="name"
        )
    if any(len(UnknownFieldSet(part)) for part in (given, given.gates, given.limits, given.guards)):
        # It may be a gate or a guard of a newer release, which this one would not enforce.
        raise InvalidArgumentError(
            Reason.INVALID_PROFILE, "The profile has a field that this server does not know. Upgrade the server."
        )
    profile = Profile()
    profile.CopyFrom(given)
    profile.name = full_name(given.name, "profile")
    for gate in _GATES:
        level = _threshold(profile, gate)
        if not 0 <= level <= 1:
            raise InvalidArgumentError(
                Reason.INVALID_PROFILE,
                f"The {gate} gate is {level}. Give a number from 0 (never asks) to 1 (always asks).",
                field=f"gates.{gate}",
            )
        setattr(profile.gates, gate, level)
    for field, tools in profile.guards.ListFields():
        if unknown := [tool for tool in tools if tool not in TOOLS]:
            message = f"There is no tool {unknown[0]!r}. Use {', '.join(TOOLS)}."
            raise InvalidArgumentError(Reason.INVALID_PROFILE, message, field=f"guards.{field.name}")
    return profile


def choose_profile(for_plan: str, for_action: str, projects: Sequence[Project], default: str) -> ProfileChoice:
    """Plan beats action, which beats project, which beats the global default."""
    for_projects = sorted({project.automation_profile for project in projects} - {""})
    if for_plan:
        return ProfileChoice(name=profile_name(for_plan), provenance=PROVENANCE_PLAN)
    if for_action:
        return ProfileChoice(name=for_action, provenance=PROVENANCE_ACTION)
    if len(for_projects) > 1:
        raise FailedPreconditionError(
            Reason.PROFILE_CONFLICT,
            f"The projects name different profiles ({', '.join(for_projects)}). Choose one as `automation_profile`.",
        )
    if for_projects:
        return ProfileChoice(name=for_projects[0], provenance=PROVENANCE_PROJECT)
    if default:
        return ProfileChoice(name=default, provenance=PROVENANCE_GLOBAL)
    return ProfileChoice()


def check_allowed(name: str, projects: Sequence[Project]) -> None:
    for project in projects:
        if project.allowed_profiles and name not in project.allowed_profiles:
            asked = f"the profile {name}" if name else "a plan with no profile"
            raise FailedPreconditionError(
                Reason.PROFILE_NOT_ALLOWED,
                f"Project {project.name} does not allow {asked}. "
                f"Set `automation_profile` to one of {', '.join(project.allowed_profiles)}.",
            )


def gate_name(gate: Gate.ValueType) -> str:
    return enum_word(Gate, gate)


def asks(profile: Profile, gate: Gate.ValueType, confidence: float) -> bool:
    level = _threshold(profile, gate_name(gate))
    return level >= 1 or confidence < level


def asking_gate(profile: Profile, record: RunRecord) -> Gate.ValueType | None:
    """The gate that asks before this tool call, if any. One answer covers them all, so the gravest is named."""
    gates = []
    if record.asks_for_side_effects:
        gates.append(GATE_SIDE_EFFECTS)
    if record.decision_state.fixing:
        gates.append(GATE_FIX)
    gates.append(GATE_DECISION)
    for gate in gates:
        if asks(profile, gate, record.decision.confidence):
            return gate
    return None


def allows_tool(profile: Profile, tool: str) -> bool:
    return tool not in profile.guards.deny_tools and tool in (profile.guards.allow_tools or TOOLS)


def refusal(profile: Profile, record: RunRecord) -> Failure | None:
    """Why the guards or limits do not let this tool call run, if they do not."""
    step = record.decision.step
    tool = "shell" if step.HasField("call") else tool_of(step)  # Its program is a command, and does as it likes.
    limits = profile.limits
    if not allows_tool(profile, tool):
        return Failure(reason=Reason.TOOL_DENIED, message=f"profile {profile.name} does not allow the {tool} tool")
    if record.decision_state.ordinal > MAX_DECISIONS:
        return Failure(
            reason=Reason.LIMIT_REACHED, message=f"a plan may have {MAX_DECISIONS:,} steps. Apply it, and start another"
        )
    if limits.HasField("max_decisions") and record.decision_state.ordinal > limits.max_decisions:
        return Failure(
            reason=Reason.LIMIT_REACHED, message=f"profile {profile.name} has max_decisions: {limits.max_decisions}"
        )
    if limits.HasField("max_retries_per_step") and record.run.retry > limits.max_retries_per_step:
        return Failure(
            reason=Reason.LIMIT_REACHED,
            message=f"profile {profile.name} has max_retries_per_step: {limits.max_retries_per_step}",
        )
    return None


def _threshold(profile: Profile, gate: str) -> float:
    """A gate that is not set always asks."""
    levels: dict[str, float] = {field.name: level for field, level in profile.gates.ListFields()}
    return levels.get(gate, 1.0)
