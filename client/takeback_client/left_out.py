"""Sorts a diff's changes into those that Apply writes and those that it leaves out, as the service has marked them."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import NamedTuple

from takeback.type.v1 import change_pb2 as pb
from takeback_client.cli.views.words import count
from takeback_shared.paths import path_in_message

_MAX_PLACES = 5
_DESCRIPTIONS = {
    pb.LEFT_OUT_IGNORED: ("change", "{} to paths that git ignores, which Apply writes only with --include-ignored"),
    pb.LEFT_OUT_INSIDE_GIT: ("change", "{} inside a nested repository's existing .git, which Apply never writes to"),
    pb.LEFT_OUT_SETID: ("file", "the setuid or setgid bit of {}, which Apply never sets"),
    pb.LEFT_OUT_FOLDER_NOT_EMPTY: ("folder", "the removal of {} in which something stays"),
    pb.LEFT_OUT_NOT_IN_A_COMMIT: ("change", "{} to empty folders and modes, which a commit cannot hold"),
}


class Group(NamedTuple):
    """What Apply leaves out for one reason."""

    reason: pb.LeftOut.ValueType
    changes: list[pb.Change]

    @property
    def description(self) -> str:
        noun, phrase = _DESCRIPTIONS.get(self.reason, ("change", "{}, for a reason that a newer Takeback knows"))
        return phrase.format(count(len(self.changes), noun))

    @property
    def places(self) -> str:
        """Where most of the changes are, by the first part of their paths."""
        places = Counter(self._place(change) for change in self.changes)
        named = [place + (f" ({n:,})" if n > 1 else "") for place, n in places.most_common(_MAX_PLACES)]
        return ", ".join(named) + (" and others" if len(places) > len(named) else "")

    def _place(self, change: pb.Change) -> str:
        path = change.path if len(self.changes) == 1 else change.path.partition(b"/")[0]
        return f"{change.resource}/{path_in_message(path)}"


class LeftOut:
    """It is shown each change of a diff in turn."""

    def __init__(self, *, include_ignored: bool) -> None:
        self._include_ignored = include_ignored
        self._changes: defaultdict[pb.LeftOut.ValueType, list[pb.Change]] = defaultdict(list)
        self._parents: set[tuple[str, bytes]] = set()

    def takes(self, change: pb.Change) -> bool:
        """Whether the whole change is left out."""
        self._parents.add((change.resource, change.path.rpartition(b"/")[0]))
        # One step's diff is no preview of Apply, and marks only what git ignores.
        reason = pb.LEFT_OUT_IGNORED if change.ignored and not self._include_ignored else change.left_out
        if reason or change.left_out_mode:
            self._changes[reason or pb.LEFT_OUT_SETID].append(change)
        return bool(reason)

    def groups(self) -> list[Group]:
        groups = []
        for reason, changes in sorted(self._changes.items()):
            told = [change for change in changes if not self._follows_from_its_files(change)]
            if told:
                groups.append(Group(reason, told))
        return groups

    def _follows_from_its_files(self, change: pb.Change) -> bool:
        """A commit holds no folder, yet one comes and goes with the files in it."""
        comes_or_goes = change.HasField("old_entry") != change.HasField("new_entry")
        has_changes_inside = (change.resource, change.path) in self._parents
        return change.left_out == pb.LEFT_OUT_NOT_IN_A_COMMIT and comes_or_goes and has_changes_inside


def full_path(change: pb.Change) -> bytes:
    return change.resource.encode() + b"/" + change.path
