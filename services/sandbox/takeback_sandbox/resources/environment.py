"""Checks the environment that a resource is registered with."""

from __future__ import annotations

import os
from pathlib import Path

from takeback.sandbox.v1 import resource_pb2 as pb
from takeback.type.v1.environment_pb2 import (
    ENVIRONMENT_KIND_HOST,
    ENVIRONMENT_KIND_MINIMAL,
    Environment,
    EnvironmentKind,
    Image,
)
from takeback_sandbox.host.git_command import Git, GitError
from takeback_sandbox.resources.allowed_locations import AllowedLocations
from takeback_sandbox.resources.image_reference import ImageReference
from takeback_sandbox.resources.resolved import ResolvedResource
from takeback_shared.contracts.steps import is_variable_name
from takeback_shared.contracts.variables import SEARCH_VARIABLES, variable_problem
from takeback_shared.errors import InvalidArgumentError, PermissionDeniedError
from takeback_shared.reasons import Reason


def check_variables(environment: Environment) -> None:
    for name, value in environment.variables.items():
        if problem := variable_problem(name, value):
            raise _invalid(f"The variable {name!r} {problem}. Leave it out, and give a step `env` or `secrets`.")
    if environment.kind == ENVIRONMENT_KIND_HOST and not all(map(environment.variables.get, SEARCH_VARIABLES)):
        raise _invalid("The host environment needs the user's PATH and HOME. Put them in its `variables`.")


def checked_environment(given: pb.Resource, resource: ResolvedResource, allowed: AllowedLocations) -> Environment:
    asked = given.environment
    if asked.kind not in EnvironmentKind.values():
        raise _invalid(f"There is no environment {asked.kind}. Use one of the enum's values.")
    check_variables(asked)
    if asked.HasField("image"):
        return Environment(kind=ENVIRONMENT_KIND_MINIMAL, image=_checked_image(asked, resource))
    if asked.kind != ENVIRONMENT_KIND_HOST:
        kept = {name: asked.variables[name] for name in SEARCH_VARIABLES if name in asked.variables}
        return Environment(kind=ENVIRONMENT_KIND_MINIMAL, variables=kept)
    if resource.is_database:
        raise _invalid("A database runs no commands. Leave out environment.")
    environment = Environment(kind=asked.kind, variables=asked.variables)
    if not resource.is_folder:
        return environment
    reached_at = asked.reached_at or given.location
    if not reached_at.startswith("/") or "\0" in reached_at or os.path.realpath(reached_at) != resource.location:
        raise _invalid(f"`reached_at` does not lead to {resource.location!r}. Give an absolute path that does.")
    if reached_at != resource.location:
        environment.reached_at = reached_at
    if not resource.is_git:
        homes = (Path(os.path.realpath(asked.variables["HOME"])), Path.home().resolve())
        environment.repository = _repository_around(Path(resource.location), homes, allowed)
    return environment


def _checked_image(asked: Environment, resource: ResolvedResource) -> Image:
    if resource.is_database:
        raise _invalid("A database runs no commands. Leave out the image.")
    if asked.kind == ENVIRONMENT_KIND_HOST:
        raise _invalid("An image takes the place of the machine's toolchains. Leave out either it or `host`.")
    try:
        reference = ImageReference.parse(asked.image.reference)
    except ValueError as mistake:
        raise _invalid(
            f"{mistake}. Give one such as python:3.12 or registry.example/acme/build:v2, with no scheme."
        ) from None
    if asked.image.secret and not is_variable_name(asked.image.secret):
        raise _invalid("The image's `secret` is not a secret's name. Give the name, and never the login itself.")
    return Image(reference=str(reference), secret=asked.image.secret)


def _repository_around(folder: Path, homes: tuple[Path, ...], allowed: AllowedLocations) -> str:
    """Commands see all of it, so one that holds a home folder, as for dotfiles, does not count."""
    for top in folder.parents:
        if not allowed.may_show(top) or any(home.is_relative_to(top) for home in homes):
            break
        if os.path.exists(top / ".git/HEAD") or os.path.isfile(top / ".git"):
            try:
                allowed.check(str(top))
            except PermissionDeniedError:
                break
            return str(top) if _is_part_of(top, folder) else ""
    return ""


def _is_part_of(top: Path, folder: Path) -> bool:
    """Of a folder that the repository ignores, Apply would leave out every change."""
    inside = folder.relative_to(top)
    if ".git" in inside.parts:
        return False
    try:
        return not Git(top).line("check-ignore", "--no-index", f"./{inside}")
    except GitError as failure:
        raise _invalid(
            f"Git cannot read the repository {str(top)!r} around the folder ({failure.cause}). "
            "Repair it, or leave out environment."
        ) from None


def _invalid(problem: str) -> InvalidArgumentError:
    return InvalidArgumentError(Reason.INVALID_RESOURCE, problem)
