"""Sorts a diff's changes into those that Apply writes and those that it leaves out, as the service has marked them."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import NamedTuple

from takeback.type.v1 import change_pb2 as pb
from takeback_client.presentation.words import counted
from takeback_shared.paths import parent_of, path_in_message

_MAX_PLACES = 5


class _Wording(NamedTuple):
    noun: str
    phrase: str
    """`{}` stands for the counted noun."""


_WORDING_BY_REASON = {
    pb.LEFT_OUT_IGNORED: _Wording(
        "change", "{} to paths that git ignores, which Apply writes only with --include-ignored"
    ),
    pb.LEFT_OUT_INSIDE_GIT: _Wording(
        "change", "{} inside a nested repository's existing .git, which Apply never writes to"
    ),
    pb.LEFT_OUT_SETID: _Wording("file", "the setuid or setgid bit of {}, which Apply never sets"),
    pb.LEFT_OUT_FOLDER_NOT_EMPTY: _Wording("folder", "the removal of {} in which something stays"),
    pb.LEFT_OUT_NOT_IN_A_COMMIT: _Wording("change", "{} to empty folders and modes, which a commit cannot hold"),
}
_UNKNOWN_REASON = _Wording("change", "{}, for a reason that a newer Takeback knows")


class LeftOutGroup(NamedTuple):
    """What Apply leaves out for one reason."""

    reason: pb.LeftOut.ValueType
    changes: list[pb.Change]

    @property
    def description(self) -> str:
        wording = _WORDING_BY_REASON.get(self.reason, _UNKNOWN_REASON)
        return wording.phrase.format(counted(len(self.changes), wording.noun))

    @property
    def places(self) -> str:
        """Where most of the changes are, by the first part of their paths."""
        counts = Counter(self._place(change) for change in self.changes)
        named = [f"{place} ({count:,})" if count > 1 else place for place, count in counts.most_common(_MAX_PLACES)]
        others = " and others" if len(counts) > len(named) else ""
        return ", ".join(named) + others

    def _place(self, change: pb.Change) -> str:
        path = change.path if len(self.changes) == 1 else change.path.partition(b"/")[0]
        return f"{change.resource}/{path_in_message(path)}"


class ChangeSorter:
    """Give it each change of a diff in turn, then ask for what is left out."""

    def __init__(self, *, include_ignored: bool) -> None:
        self._include_ignored = include_ignored
        self._left_out: defaultdict[pb.LeftOut.ValueType, list[pb.Change]] = defaultdict(list)
        self._parents: set[tuple[str, bytes]] = set()

    def add(self, change: pb.Change) -> bool:
        """Returns whether Apply writes the change, even if without its setuid or setgid bit."""
        self._parents.add((change.resource, parent_of(change.path)))
        reason = change.left_out
        # One step's diff is no preview of Apply, and marks only what git ignores.
        if change.ignored and not self._include_ignored:
            reason = pb.LEFT_OUT_IGNORED
        if reason:
            self._left_out[reason].append(change)
            return False
        if change.left_out_mode:
            self._left_out[pb.LEFT_OUT_SETID].append(change)
        return True

    def left_out(self) -> list[LeftOutGroup]:
        groups = []
        for reason, changes in sorted(self._left_out.items()):
            worth_listing = [change for change in changes if not self._follows_from_its_files(change)]
            if worth_listing:
                groups.append(LeftOutGroup(reason, worth_listing))
        return groups

    def _follows_from_its_files(self, change: pb.Change) -> bool:
        """A commit holds no folder, yet one comes and goes with the files in it."""
        comes_or_goes = change.HasField("old_entry") != change.HasField("new_entry")
        has_changes_inside = (change.resource, change.path) in self._parents
        return change.left_out == pb.LEFT_OUT_NOT_IN_A_COMMIT and comes_or_goes and has_changes_inside
