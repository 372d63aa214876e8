"""Reads the files that commands are given.

Send each message inside its `with` block, so that a service's refusal names its line in the file. The formats are
imported late, to keep pydantic and YAML out of commands that read no file.
"""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext

import click

from takeback.invariant.v1.invariant_pb2 import Invariant
from takeback.plan.v1.action_pb2 import Action
from takeback.plan.v1.plan_pb2 import OpenPlanRequest
from takeback.plan.v1.profile_pb2 import Profile
from takeback.type.v1.step_pb2 import Step
from takeback_client import steps


def action_file(path: str) -> AbstractContextManager[Action]:
    from takeback_client.files import definition_file, formats

    return definition_file.DefinitionFile(formats.Action, path)


def profile_file(path: str) -> AbstractContextManager[Profile]:
    from takeback_client.files import definition_file, formats

    return definition_file.DefinitionFile(formats.Profile, path)


def invariant_file(path: str) -> AbstractContextManager[Invariant]:
    from takeback_client.files import definition_file, formats

    return definition_file.DefinitionFile(formats.Invariant, path)


def config_file(path: str) -> AbstractContextManager[OpenPlanRequest]:
    from takeback_client.files import definition_file, formats

    return definition_file.DefinitionFile(formats.Config, path)


def proposed_step(argv: tuple[str, ...], path: str | None) -> AbstractContextManager[Step]:
    """The command after `--`, or else the step in a file."""
    if argv and path is None:
        return nullcontext(steps.shell(argv))
    if argv or path is None:
        raise click.UsageError("Give either a command after `--`, or --step FILE.")
    from takeback_client.files import definition_file, formats

    return definition_file.DefinitionFile(formats.Step, path)
