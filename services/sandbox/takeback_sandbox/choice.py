"""Decides a resource's strategy before anything is made. One that was asked for by name never becomes another."""

from __future__ import annotations

from pathlib import Path

from takeback.type.v1 import workspace_pb2 as types
from takeback_sandbox import databases
from takeback_sandbox.git.command import GitError
from takeback_sandbox.git.remote import Remote
from takeback_sandbox.git.repository import Repository
from takeback_sandbox.locations import check_folder, overlap
from takeback_sandbox.machine import Machine
from takeback_sandbox.problems import strategy_unavailable, unreachable
from takeback_sandbox.source import Source, StrategyName
from takeback_shared.errors import InvalidArgumentError
from takeback_shared.reasons import Reason


def choose_strategy(source: Source, asked: StrategyName, machine: Machine) -> StrategyName:
    if asked not in types.Strategy.values():
        raise InvalidArgumentError(
            Reason.INVALID_STRATEGY, f"There is no strategy {asked}. Use one of the enum's values."
        )
    _check_reachable(source, machine)
    if source.is_database:
        best = types.STRATEGY_TRANSACTION_ROLLBACK
    elif source.is_git:
        best = types.STRATEGY_GIT_WORKTREE
    else:
        best = types.STRATEGY_COPY_ON_WRITE if machine.overlay_obstacle else types.STRATEGY_OVERLAY
    chosen = best if asked in (types.STRATEGY_UNSPECIFIED, types.STRATEGY_AUTO) else asked
    if obstacle := _obstacle(source, chosen, machine):
        instead = types.STRATEGY_COPY_ON_WRITE if chosen == best else best
        raise strategy_unavailable(strategy_word(chosen), obstacle, strategy_word(instead))
    return chosen


def strategy_word(strategy: StrategyName) -> str:
    return types.Strategy.Name(strategy).removeprefix("STRATEGY_").lower()


def _check_reachable(source: Source, machine: Machine) -> None:
    path = source.path
    if path is not None and (private := next((p for p in machine.private if overlap(p, path)), None)):
        raise InvalidArgumentError(
            Reason.INVALID_LOCATION,
            f"{str(path)!r} overlaps Takeback's own data in {str(private)!r}. "
            "Choose another folder, or move TAKEBACK_HOME out of it.",
        )
    if source.is_database:
        databases.check_database(source.location)
    elif source.is_url:
        Remote(source.location).check()
    else:
        check_folder(Path(source.location))


def _obstacle(source: Source, strategy: StrategyName, machine: Machine) -> str:
    if source.is_database != (strategy == types.STRATEGY_TRANSACTION_ROLLBACK):
        return f"{source.name} is {'a' if source.is_database else 'not a'} database"
    if source.is_url:
        return "" if strategy == types.STRATEGY_GIT_WORKTREE else f"{source.name} is a git URL, not a folder"
    if strategy == types.STRATEGY_GIT_WORKTREE and not source.is_git:
        return f"{source.location!r} is not the top folder of a git repository"
    if source.is_git and strategy != types.STRATEGY_SNAPSHOT:
        try:
            repository = Repository(Path(source.location))
        except GitError as failure:
            raise unreachable(f"the git repository {source.location!r}", failure.cause) from None
        if strategy == types.STRATEGY_GIT_WORKTREE:
            return repository.obstacle()
    if strategy == types.STRATEGY_OVERLAY:
        return machine.overlay_obstacle
    return machine.lending_obstacle(Path(source.location)) if strategy == types.STRATEGY_SNAPSHOT else ""
