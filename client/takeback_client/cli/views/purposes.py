"""What each plan in a list is for, and where it works."""

from __future__ import annotations

import itertools
import re

from takeback.plan.v1.action_pb2 import ACTOR_TYPE_EXTERNAL
from takeback_client.plans import Plan
from takeback_client.presentation.text import fit_line
from takeback_shared.ids import short_id

_WIDTH = 60
_FIRST_STEPS = 3
# The projects that `do` and `run` make are named for a hash of their folder, which tells a reader nothing.
_NAMED_FOR_A_FOLDER = re.compile(r"(do|run)-[0-9a-f]{8}/.*")


def purpose_of(plan: Plan) -> str:
    """Its action and its prompt, or else its first steps."""
    latest = plan.latest
    origin = f"fork of {short_id(latest.forked_from_plan_id)}" if latest.forked_from_plan_id else ""
    words = [each for each in (origin, latest.action, latest.prompt.strip()) if each]
    shown = 0
    if not (latest.action or latest.prompt.strip()):
        steps = (each.name for each in plan.decisions() if each.HasField("step")) if latest.decision_count else ()
        names = list(itertools.islice(steps, _FIRST_STEPS))
        words.append("; ".join(names) or "no steps yet")
        shown = len(names)
    text = fit_line(": ".join(words), _WIDTH)
    if latest.actor == ACTOR_TYPE_EXTERNAL and latest.decision_count > max(shown, 1):
        return f"{text} ({latest.decision_count:,} steps)"
    return text


class Places:
    """A plan's projects, with their folders where the names do not say enough."""

    def __init__(self) -> None:
        self._folders: dict[str, str] = {}

    def of(self, plan: Plan) -> str:
        projects = ", ".join(plan.latest.projects)
        if _NAMED_FOR_A_FOLDER.fullmatch(projects):
            if projects not in self._folders:
                self._folders[projects] = _locations(plan)
            return self._folders[projects]
        if plan.latest.action or plan.latest.prompt.strip():
            return projects
        return f"{projects} ({_locations(plan)})"


def _locations(plan: Plan) -> str:
    return ", ".join(resource.location for resource in plan.definition().resources)
