"""Turns the paths that a person gives for a plan into full ones, which start with their resource."""

from __future__ import annotations

import posixpath
import shlex
from collections.abc import Iterable

import click

from takeback_client.client import Client
from takeback_client.plans import Plan
from takeback_client.presentation.plans import file_resources
from takeback_shared.errors import InvalidArgumentError
from takeback_shared.paths import full_path, path_from_text, path_in_message
from takeback_shared.reasons import Reason

path_option = click.option(
    "--path",
    "paths",
    metavar="PATH",
    multiple=True,
    help="Only this file or folder, inside the resource or as RESOURCE/PATH.",
)


def path_options(given: Iterable[str]) -> str:
    """The same paths, for the end of a command that is suggested."""
    return "".join(f" --path {shlex.quote(path)}" for path in given)


def full_paths(client: Client, plan: Plan, given: Iterable[str]) -> list[bytes]:
    """`./PATH` is always inside the plan's one file resource, and `/RESOURCE/PATH` always names its resource."""
    return [_full_path(client, plan, path_from_text(text)) for text in given]


def _full_path(client: Client, plan: Plan, given: bytes) -> bytes:
    path = posixpath.normpath(given)
    first_name = path.lstrip(b"/").partition(b"/")[0]
    if not given or first_name == b"..":
        raise _invalid(given, "names nothing in the plan's resources. Start at a resource's top, which is `.`")
    sandboxes = plan.latest.sandboxes
    names_a_resource = any(first_name == each.resource.encode() for each in sandboxes)
    if given.startswith(b"/") and names_a_resource:
        return path.lstrip(b"/")
    with_files = file_resources(plan.latest)
    if given.startswith(b"/") or len(with_files) != 1:
        if not names_a_resource:
            resources = ", ".join(each.resource for each in sandboxes)
            raise _invalid(given, f"does not start with a resource of the plan. Start it with one of: {resources}")
        return path
    inside = full_path(with_files[0], b"" if path == b"." else path)
    if given.startswith(b"./") or not names_a_resource:
        return inside
    if not _exists(client, plan, inside):
        return path
    if b"/" in path and not _exists(client, plan, path):
        return inside
    shown = path_in_message(path)
    raise _invalid(given, f"can mean two things. Write ./{shown} for {path_in_message(inside)}, or else /{shown}")


def _exists(client: Client, plan: Plan, path: bytes) -> bool:
    states = {plan.latest.base_checkpoint_id, plan.latest.head_checkpoint_id} - {""}
    return any(client.checkpoints.entry(state, path) for state in states)


def _invalid(given: bytes, problem: str) -> InvalidArgumentError:
    return InvalidArgumentError(Reason.INVALID_SELECTION, f"The path '{path_in_message(given)}' {problem}.")
