"""Lists the strategies, and chooses a resource's. One that was asked for by name never becomes another."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from takeback.type.v1 import workspace_pb2
from takeback_sandbox import databases
from takeback_sandbox.git.remote import Remote
from takeback_sandbox.host.capabilities import HostCapabilities
from takeback_sandbox.rehearsal.library import RehearsalLibrary
from takeback_sandbox.resources.location import check_folder, overlap
from takeback_sandbox.resources.resolved import ResolvedResource
from takeback_sandbox.strategies.common.folder_maker import FolderMaker
from takeback_sandbox.strategies.copy_on_write import CopyOnWrite
from takeback_sandbox.strategies.git_worktree import GitWorktree
from takeback_sandbox.strategies.overlay import Overlay
from takeback_sandbox.strategies.protocol import Strategy, StrategyNumber
from takeback_sandbox.strategies.rehearsal import Rehearsal
from takeback_sandbox.strategies.snapshot import Snapshot
from takeback_sandbox.strategies.transaction_rollback import TransactionRollback
from takeback_shared.enums import enum_word
from takeback_shared.errors import FailedPreconditionError, InvalidArgumentError
from takeback_shared.reasons import Reason


def all_strategies(
    maker: FolderMaker, capabilities: HostCapabilities, commit_proofs: Path, rehearsals: RehearsalLibrary
) -> list[Strategy]:
    """In the order in which `auto` considers them."""
    return [
        TransactionRollback(commit_proofs),
        Rehearsal(rehearsals),
        GitWorktree(maker, capabilities),
        Overlay(maker, capabilities),
        CopyOnWrite(maker),
        Snapshot(maker, capabilities),
    ]


class StrategyChooser:
    def __init__(self, strategies: Sequence[Strategy], private_folders: Sequence[Path]) -> None:
        self._by_number = {strategy.number: strategy for strategy in strategies}
        self._private_folders = private_folders

    def numbered(self, number: StrategyNumber) -> Strategy:
        if number not in self._by_number:
            raise InvalidArgumentError(
                Reason.INVALID_STRATEGY, f"There is no strategy {number}. Use one of the enum's values."
            )
        return self._by_number[number]

    def choose(
        self,
        resource: ResolvedResource,
        asked: StrategyNumber,
        *,
        for_scratch: bool,
        for_fork: bool = False,
        for_restore: bool = False,
    ) -> Strategy:
        """Comes before anything is made. If no strategy is `asked` for, the resource's own counts.

        A fork may share its source's base, so its URL is not tried here. If it has to fetch, that reports any failure.
        """
        number = asked or resource.definition.strategy
        is_auto = number in (workspace_pb2.STRATEGY_UNSPECIFIED, workspace_pb2.STRATEGY_AUTO)
        chosen = None if is_auto else self.numbered(number)
        if for_restore and chosen is not None and not chosen.needs_source_to_restore:
            return chosen
        if not (for_fork and resource.is_url):
            self._check_reachable(resource)
        default = next(strategy for strategy in self._by_number.values() if strategy.is_default_for(resource))
        if chosen is None or (for_scratch and not chosen.can_be_scratch):
            chosen = default
        if cause := chosen.unavailable_reason(resource):
            instead = CopyOnWrite.number if chosen is default else default.number
            has_own_remedy = ". " in cause
            otherwise = "Or use" if has_own_remedy else "Use"
            raise FailedPreconditionError(
                Reason.STRATEGY_UNAVAILABLE,
                f"The {_name(chosen.number)} strategy cannot be used: {cause}. "
                f"{otherwise} the strategy {_name(instead)}.",
            )
        return chosen

    def check_usable(self, resource: ResolvedResource) -> None:
        self.choose(resource, workspace_pb2.STRATEGY_UNSPECIFIED, for_scratch=False)

    def _check_reachable(self, resource: ResolvedResource) -> None:
        for private in self._private_folders:
            if resource.path is not None and overlap(private, resource.path):
                raise InvalidArgumentError(
                    Reason.INVALID_LOCATION,
                    f"{str(resource.path)!r} overlaps Takeback's own data in {str(private)!r}. "
                    "Choose another folder, or move TAKEBACK_HOME out of it.",
                )
        if resource.is_database:
            databases.check_database(resource.location)
        elif resource.is_url:
            Remote.of(resource).check()
        else:
            check_folder(Path(resource.location))


def _name(number: StrategyNumber) -> str:
    return enum_word(workspace_pb2.Strategy, number)
