"""Describes the caller's terminal to the sandbox service, which may have been started from another one."""

from __future__ import annotations

import os

from takeback.type.v1.environment_pb2 import ENVIRONMENT_KIND_HOST, Environment, EnvironmentKind
from takeback_client.locations import absolute_location
from takeback_client.values import enum_value
from takeback_shared.contracts.variables import SEARCH_VARIABLES, variable_problem


def callers_environment(kind: str | None, location: str | os.PathLike[str] = "") -> Environment:
    present = {"PATH": os.defpath, **os.environ, "HOME": os.path.expanduser("~")}
    environment = Environment(kind=enum_value(EnvironmentKind, kind))
    is_host = environment.kind == ENVIRONMENT_KIND_HOST
    for name, value in present.items():
        if (is_host or name in SEARCH_VARIABLES) and not variable_problem(name, value):
            environment.variables[name] = _as_utf8(value)
    if is_host:
        environment.reached_at = _as_utf8(_path_in_shell(os.fspath(location)))
    return environment


def _path_in_shell(location: str) -> str:
    """The working folder that the kernel reports has lost its symlinks, and a shell keeps them in `PWD`."""
    if not absolute_location(location).startswith("/"):
        return ""
    path = os.path.normpath(os.path.join(os.environ.get("PWD", ""), os.path.expanduser(location)))
    leads_there = os.path.realpath(path) == os.path.realpath(absolute_location(location))
    return path if os.path.isabs(path) and leads_there else ""


def _as_utf8(text: str) -> str:
    return os.fsencode(text).decode(errors="replace")
