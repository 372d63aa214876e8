"""Prepares a coding agent by its profile, or any other program without one."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import replace

from takeback.type.v1.program_pb2 import Wrapping
from takeback_client.programs.agents import PROFILES, other
from takeback_client.programs.instructions import copy_imports
from takeback_client.programs.models import ModelChoice
from takeback_client.programs.profile import AgentProfile, Launch
from takeback_client.running_program import Program
from takeback_shared.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError
from takeback_shared.reasons import Reason
from takeback_shared.text import one_line

_LONGEST_NAME = 63
# Servers that check no key are given a word such as `ollama` for one.
_SHORTEST_REAL_KEY = 12


def agent(
    argv: Sequence[str],
    *,
    profile: str = "",
    project_folders: Sequence[str] = (),
    model: ModelChoice | None = None,
    share_login: bool = False,
    remote: bool = False,
) -> Program:
    """Reads this process's variables and the user's settings. `profile` is for an agent under another name.

    The agent does not ask whether to trust `project_folders`. With `remote`, the services are on other machines: no
    key of this one is sent, and the gateway takes it from a secret.
    """
    launch = Launch(
        profile=_profile_for(argv, profile),
        argv=list(argv),
        project_folders=project_folders,
        choice=model or ModelChoice(),
        remote=remote,
        share_login=share_login,
    )
    found = launch.profile
    setup = launch.setup
    if not remote:
        check_installed(argv[0], found.install)
    if share_login:
        _check_that_login_can_be_shared(launch)
    setup.copy(launch.users_folder, f"~/{found.folder}", found.copied)
    if found.instructions:
        copy_imports(launch)
    setup.pass_variables(os.environ, found.passed_variables)
    setup.env |= found.env
    found.configure(launch)
    setup.left_out -= setup.env.keys()
    _check_that_no_key_is_typed(launch)
    if share_login:
        _share_login(launch)
    elif found.login_file:
        setup.deleted_files.append(found.login_file)
    wrapping = Wrapping(
        name=found.name,
        has_hooks=found.has_hooks,
        models=[provider.to_message() for provider in launch.providers],
        conversation_folders=found.conversation_folders,
        resume_argv=map(os.fsencode, found.resume(launch.argv)),
    )
    hosts = [f"{host}:443" for host in found.login_hosts] if share_login else []
    return Program(launch.argv, wrapping, setup.build(), hosts, setup.warnings())


def check_installed(command: str, how_to_install: str = "") -> None:
    """A relative path is left to the sandbox, since a step may have made it."""
    is_relative_path = "/" in command and not os.path.isabs(command)
    if is_relative_path or shutil.which(command):
        return
    remedy = f"Install it with `{how_to_install}`" if how_to_install else "Install it"
    raise NotFoundError(
        Reason.PROGRAM_MISSING, f"There is no program {one_line(command)!r}. {remedy}, or put its folder on PATH."
    )


def _profile_for(argv: Sequence[str], given: str) -> AgentProfile:
    if isinstance(argv, str) or not argv:
        raise InvalidArgumentError(Reason.INVALID_STEP, "Give the program and its arguments as a list.")
    if given and given not in PROFILES:
        raise InvalidArgumentError(
            Reason.INVALID_CHOICE, f"There is no profile for {given!r}. Use one of {', '.join(PROFILES)}."
        )
    name = given or os.path.basename(argv[0])
    if name in PROFILES:
        return PROFILES[name]
    plain_name = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:_LONGEST_NAME]
    return replace(other.PROFILE, name=plain_name or other.PROFILE.name)


def _check_that_no_key_is_typed(launch: Launch) -> None:
    keys = [key for key in launch.setup.keys.values() if len(key) >= _SHORTEST_REAL_KEY]
    has_key = any(key in word for key in keys for word in launch.argv)
    flags = [word.partition("=")[0] for word in launch.argv if word.startswith("--")]
    has_key_flag = any(flag.endswith("api-key") for flag in flags) and launch.profile.name in PROFILES
    if has_key or has_key_flag:
        raise InvalidArgumentError(
            Reason.INVALID_STEP,
            "The command holds a key, and commands are recorded. Put the key in the provider's variable instead.",
        )


def _check_that_login_can_be_shared(launch: Launch) -> None:
    if not launch.profile.login_file:
        problem = f"Takeback knows of no login for {launch.profile.name}"
    elif launch.remote:
        problem = "A login is never sent to another machine"
    elif launch.choice != ModelChoice():
        problem = "A shared login uses no gateway, so it goes with no choice of model or key"
    else:
        return
    raise InvalidArgumentError(Reason.LOGIN_NOT_SHARED, f"{problem}. Use a key instead of sharing a login.")


def _share_login(launch: Launch) -> None:
    profile = launch.profile
    file = launch.users_folder / os.path.basename(profile.login_file)
    login = launch.login or (file.read_bytes() if profile.folder and file.is_file() else b"")
    if not login:
        raise FailedPreconditionError(
            Reason.LOGIN_NOT_SHARED,
            f"{profile.name} has no login in a file to share. Log in with it outside Takeback first, or use a key.",
        )
    launch.setup.write(f"~/{profile.login_file}", login)
    launch.setup.warn(
        f"Your {profile.name} login is in the sandbox, where every tool and every later step of this plan can read it."
    )
