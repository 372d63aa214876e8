"""The current plan: the open one of the working directory's repository, or else of the folder."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from takeback_client.cli.folder_database import GivenDatabase
from takeback_client.cli.own_names import own_name
from takeback_client.client import Client
from takeback_client.locations import name_for
from takeback_client.plans import Plan
from takeback_client.presentation.plans import file_resources
from takeback_shared.errors import FailedPreconditionError, InvalidArgumentError
from takeback_shared.ids import short_id
from takeback_shared.reasons import Reason

CONFIG_NAME = "takeback.yaml"
_OPEN_STATES = ("queued", "processing", "waiting", "complete", "errored", "constrained")


class CurrentPlan(NamedTuple):
    plan: Plan
    top: Path
    """The folder that it works on."""

    def has_older_rules(self) -> bool:
        """Whether the file of rules has changed since the plan froze them."""
        config = self.top / CONFIG_NAME
        return config.is_file() and config.stat().st_ctime_ns > self.plan.latest.create_time.ToNanoseconds()

    def full_paths(self, given: Iterable[str]) -> list[bytes]:
        """As `resource/path`, for paths that were typed in the working directory."""
        return [self._full_path(each) for each in given]

    def _full_path(self, given: str) -> bytes:
        # The last part is not followed, since a symlink can be what has changed.
        typed = Path(os.path.abspath(given))
        path = typed if typed.is_relative_to(self.top) else typed.parent.resolve() / typed.name
        if not given or not path.is_relative_to(self.top):
            raise InvalidArgumentError(
                Reason.PATH_OUTSIDE_SANDBOX, f"{given!r} is not a path inside {self.top}. Give one that is."
            )
        return os.fsencode(file_resources(self.plan.latest)[0] / path.relative_to(self.top))


class NewPlan(NamedTuple):
    purpose: str
    read_only: Sequence[str]
    exclude: Sequence[str]
    anywhere: bool
    """Whether it may be in the home folder, unasked."""
    database: GivenDatabase | None


def project_for(client: Client, top: Path) -> str:
    """The name of the resource too. No other plan's project has it, so no other plan can be the current one."""
    return own_name(client, name_for(str(top), prefix="do"))


def top_for_new_plan() -> Path:
    here = Path.cwd()
    return _repository_around(here) or here


def find_current_plan(client: Client) -> CurrentPlan | None:
    """Outside a repository, a folder further up counts too. Of several open plans, such as forks, it is the newest."""
    here = Path.cwd()
    repository = _repository_around(here)
    for top in [repository] if repository else [here, *here.parents]:
        if plan := open_plan_on(client, top):
            return CurrentPlan(plan, top)
    return None


def open_plan_on(client: Client, top: Path) -> Plan | None:
    return next(client.plans(project=project_for(client, top), states=_OPEN_STATES), None)


def current_plan(client: Client) -> CurrentPlan:
    found = find_current_plan(client)
    if found is None:
        top = top_for_new_plan()
        ended = next(client.plans(project=project_for(client, top)), None)
        last = f" The last one, {short_id(ended.plan_id)}, is {ended.state}." if ended else ""
        raise FailedPreconditionError(
            Reason.NO_CURRENT_PLAN,
            f"There is no open plan for {top}.{last} Start one with `takeback do -- COMMAND`.",
        )
    return found


def _repository_around(folder: Path) -> Path | None:
    return next((each for each in (folder, *folder.parents) if _is_repository(each)), None)


def _is_repository(folder: Path) -> bool:
    """In a linked worktree and in a submodule, `.git` is a file."""
    return (folder / ".git/HEAD").is_file() or (folder / ".git").is_file()
