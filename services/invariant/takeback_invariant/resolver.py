"""Decides which rules bind a plan, and which of its resources each covers. No I/O."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from takeback.invariant.v1 import invariant_pb2 as pb
from takeback.type.v1.change_pb2 import LAYOUT_FILES, LAYOUT_STATEMENTS, Layout
from takeback_shared.errors import FailedPreconditionError, InvalidArgumentError
from takeback_shared.ids import full_name, short_name
from takeback_shared.reasons import Reason

# By the kind of check. Any other kind fits every resource.
_NEEDED_LAYOUTS = {"protect": LAYOUT_FILES, "command": LAYOUT_FILES, "sql": LAYOUT_STATEMENTS}
_LAYOUT_WORDS = {LAYOUT_FILES: "file resource", LAYOUT_STATEMENTS: "database"}


@dataclass(frozen=True)
class _Candidate:
    rule: pb.Invariant
    in_scope: frozenset[str]
    """The resources of its project, or all of the plan's."""
    covers: frozenset[str]
    """Those of them that its check fits."""


def resources_by_project(projects: Sequence[pb.PlanProject]) -> dict[str, Sequence[pb.PlanResource]]:
    resources = [resource for project in projects for resource in project.resources]
    if not resources or any(resource.layout not in (LAYOUT_FILES, LAYOUT_STATEMENTS) for resource in resources):
        raise InvalidArgumentError(
            Reason.INVALID_PROJECTS, "Rules are resolved against resources. Give each project's, with their layouts."
        )
    return {full_name(project.name, "project"): project.resources for project in projects}


def resolve(
    projects: dict[str, Sequence[pb.PlanResource]], rules: Iterable[pb.Invariant]
) -> list[pb.EffectiveInvariant]:
    """Takes the rules of every scope, in any order."""
    everything = [resource for resources in projects.values() for resource in resources]
    by_name: dict[str, list[_Candidate]] = defaultdict(list)
    for rule in sorted(rules, key=lambda rule: (rule.name, rule.scope, rule.project)):
        resources = projects[rule.project] if rule.project else everything
        candidate = _Candidate(
            rule,
            in_scope=frozenset(short_name(resource.name) for resource in resources),
            covers=frozenset(short_name(resource.name) for resource in resources if _fits(rule, resource)),
        )
        # A global rule is written for all plans, and some have nothing for it. Anywhere else that is a mistake.
        if candidate.covers or rule.scope != pb.SCOPE_GLOBAL:
            by_name[rule.name].append(candidate)
    return [_choose_among(candidates) for candidates in by_name.values()]


def _needed_layout(rule: pb.Invariant) -> Layout.ValueType | None:
    return _NEEDED_LAYOUTS.get(rule.WhichOneof("check") or "")


def _fits(rule: pb.Invariant, resource: pb.PlanResource) -> bool:
    layout = _needed_layout(rule)
    if layout is not None and resource.layout != layout:
        return False
    # A global rule that missed its resource by letter case would bind nothing, and nobody would be told.
    wanted = rule.resource.lower()
    name = resource.name.lower()
    if "/" in wanted and "/" in name:
        return wanted == name
    return not wanted or short_name(wanted) == short_name(name)


def _choose_among(candidates: list[_Candidate]) -> pb.EffectiveInvariant:
    """Picks among the rules of one name, which come from the widest scope to the narrowest."""
    decisive = next((candidate for candidate in candidates if candidate.rule.non_overridable), candidates[-1])
    winners = [candidate for candidate in candidates if candidate.rule.scope == decisive.rule.scope]
    losers = [candidate for candidate in candidates if candidate.rule.scope != decisive.rule.scope]
    rule = winners[0].rule
    for other in winners[1:]:
        if _definition(other.rule) != _definition(rule):
            raise _conflict(rule, f"{_origin(rule)} and {_origin(other.rule)} define it differently")
    in_scope = frozenset().union(*(winner.in_scope for winner in winners))
    for loser in losers:
        # One project must not lift a rule from another project's resources.
        if exposed := loser.covers - in_scope:
            raise _conflict(
                rule, f"{_origin(rule)} overrides the one from {_origin(loser.rule)}, which also covers {min(exposed)}"
            )
    covers = frozenset().union(*(winner.covers for winner in winners))
    if not covers:
        raise _nothing_to_check(rule, in_scope)
    return pb.EffectiveInvariant(
        invariant=rule,
        resources=sorted(covers),
        overridden=[loser.rule for loser in losers],
        projects=[winner.rule.project for winner in winners if winner.rule.project],
    )


def _definition(rule: pb.Invariant) -> list[tuple[str, object]]:
    return [(field.name, value) for field, value in rule.ListFields() if field.name not in ("project", "update_time")]


def _origin(rule: pb.Invariant) -> str:
    names = {pb.SCOPE_GLOBAL: "the global scope", pb.SCOPE_ACTION: "the action", pb.SCOPE_PLAN: "the plan"}
    return names.get(rule.scope, f"project {rule.project}")


def _conflict(rule: pb.Invariant, cause: str) -> FailedPreconditionError:
    return FailedPreconditionError(
        Reason.INVARIANT_CONFLICT,
        f"The plan's projects disagree about rule {rule.name}: {cause}. Rename one rule, or define it alike in each "
        "project.",
        invariant=rule.name,
    )


def _nothing_to_check(rule: pb.Invariant, in_scope: frozenset[str]) -> FailedPreconditionError:
    layout = _needed_layout(rule)
    kind = "resource" if layout is None else _LAYOUT_WORDS[layout]
    check = rule.WhichOneof("check") or "name"
    names = ", ".join(sorted(in_scope))
    wanted = f"{kind} named {rule.resource}" if rule.resource else kind
    return FailedPreconditionError(
        Reason.INVARIANT_RESOURCE_MISSING,
        f"Rule {rule.name} of {_origin(rule)} needs a {wanted}, and there is none among: {names}. "
        "Change the rule, or add the resource to the project.",
        invariant=rule.name,
        field="resource" if rule.resource else check,
    )
