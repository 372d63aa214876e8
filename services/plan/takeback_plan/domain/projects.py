"""Checks projects."""

from __future__ import annotations

from collections.abc import Sequence

from takeback.plan.v1.project_pb2 import Project
from takeback_plan.domain.profiles import profile_name
from takeback_shared.errors import InvalidArgumentError
from takeback_shared.ids import full_name, short_name
from takeback_shared.reasons import Reason


def checked_project(given: Project) -> Project:
    project = Project(
        name=full_name(given.name, "project"),
        resources=dict.fromkeys(full_name(name, "resource") for name in given.resources),
        automation_profile=profile_name(given.automation_profile),
        allowed_profiles=dict.fromkeys(profile_name(name) for name in given.allowed_profiles if name),
        description=given.description,
        independent_approval=given.independent_approval,
    )
    if not project.resources:
        raise InvalidArgumentError(
            Reason.INVALID_PROJECT, f"Project {project.name} has no resource. Name at least one.", field="resources"
        )
    if project.allowed_profiles and project.automation_profile not in ("", *project.allowed_profiles):
        raise InvalidArgumentError(
            Reason.INVALID_PROJECT,
            f"Project {project.name} does not allow its own profile. Add it to `allowed_profiles`.",
        )
    check_short_names(project.resources)
    return project


def check_short_names(names: Sequence[str]) -> None:
    seen: dict[str, str] = {}
    for name in names:
        other = seen.setdefault(short_name(name), name)
        if other != name:
            raise InvalidArgumentError(
                Reason.RESOURCE_NAME_CLASH,
                f"Resources {other} and {name} cannot share a plan, as paths would not tell them apart. Rename one.",
            )
