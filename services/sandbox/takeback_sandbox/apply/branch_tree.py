"""Makes the tree that a branch delivers. The user's index and working files play no part."""

from __future__ import annotations

import os
from collections.abc import Container, Mapping
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from takeback_sandbox.entries import FILE, FOLDER, Change, Conflict, ConflictError, Entry, is_kind, not_folder
from takeback_sandbox.files.folder import Folder
from takeback_sandbox.files.merge import FileMerge, TargetChangesNeededError
from takeback_sandbox.files.writing import write_changes
from takeback_sandbox.git.config import as_variables
from takeback_sandbox.git.filters import Drivers, filters_of, is_lfs, read_drivers, running_in
from takeback_sandbox.host.git_command import Git, as_owner
from takeback_sandbox.host.temporary import temporary_folder
from takeback_sandbox.sandbox import Content, Incoming
from takeback_shared.contracts.writable import mode_in_commit
from takeback_shared.paths import ancestors

_SUBMODULE = b"160000"


def make_tree(checkout: Path, parent: str, incoming: Incoming, to_push: bool) -> str:
    """Merges changes onto the commit `parent`, and returns the resulting tree.

    The affected paths are checked out to a scratch folder, so that line ends and filters work as in `git add`.
    """
    git = as_owner(checkout)
    changes = as_git_sees_them(incoming.changes)
    if incoming.can_ask_for_target_changes and any(change.old is None for change in changes):
        raise TargetChangesNeededError  # A partial checkout cannot show that a folder was renamed, or added to.
    renamed_to = {change.path for change in incoming.target_changes if not_folder(change.new) and not change.old}
    git_dir = git.line("rev-parse", "--absolute-git-dir")
    drivers = read_drivers(git)
    settings = [("core.sparseCheckout", "false"), *running_in(checkout, drivers)]
    with temporary_folder() as scratch:
        tree = scratch / "tree"
        tree.mkdir()
        if git.user is not None:
            os.chown(scratch, *git.user)
            os.chown(tree, *git.user)
        env = {"GIT_DIR": git_dir, "GIT_WORK_TREE": str(tree), "GIT_INDEX_FILE": f"{scratch}/index"}
        git = replace(git, folder=tree, env=env | as_variables(settings))
        git("read-tree", parent or "--empty")
        _check_out(git, {change.path for change in changes}, renamed_to)
        unused = _unused_filters(git, drivers, changes)
        with Folder(tree) as folder, Folder(checkout) as real:
            _take_working_form(git, folder, _BaseContent(changes, incoming.content, real))
            removed = {change.path for change in incoming.changes if is_kind(change.old, FOLDER)}
            merge = FileMerge(replace(incoming, changes=_with_folders(changes, removed, folder)), folder)
            if merge.conflicts:
                raise ConflictError(
                    [Conflict(path, f"{reason} (the branch starts at HEAD)") for path, reason in merge.conflicts]
                )
            write_changes(folder, merge.writes, merge)
        writes = as_git_sees_them(merge.writes)
        # Removals come first, since git falls back on the index for a `.gitattributes` that is gone.
        _update_index(git, "--force-remove", [write.path for write in writes if write.new is None])
        filters = filters_of(git, [write.path for write in writes if is_kind(write.new, FILE)])
        _refuse_new_filters(filters, unused)
        if to_push:
            _refuse_lfs(filters)
        _update_index(git, "--add", [write.path for write in writes if write.new is not None])
        # Git passes over a name that it refuses, such as `git~1`, and still succeeds.
        added = {write.path for write in merge.writes if write.new is not None and write.new.kind != FOLDER}
        if refused := added.difference(git("ls-files", "-z").split(b"\0")):
            raise ConflictError([Conflict(path, "has a name that git refuses") for path in sorted(refused)])
        return git.line("write-tree", "--missing-ok")  # A partial clone lacks the files outside its checkout.


def _update_index(git: Git, flag: str, paths: list[bytes]) -> None:
    git("update-index", flag, "--replace", "-z", "--stdin", stdin=b"".join(path + b"\0" for path in paths))


def as_git_sees_them(changes: list[Change]) -> list[Change]:
    return [change for change in map(_as_git_sees_it, changes) if change.old != change.new]


def _as_git_sees_it(change: Change) -> Change:
    """Git keeps no folders, and of a mode only whether it is executable."""

    def seen(entry: Entry | None) -> Entry | None:
        if entry is not None and entry.kind == FILE:
            return entry._replace(mode=mode_in_commit(entry.mode))
        return not_folder(entry)

    return Change(change.path, seen(change.old), seen(change.new))


def _check_out(git: Git, paths: set[bytes], renamed_to: set[bytes]) -> None:
    """Checks out the changed paths, whatever in HEAD is above or below one of them, and where they may have gone."""
    above = {ancestor for path in paths for ancestor in ancestors(path)}
    conflicts = [Conflict(path, "is in a nested repository") for path in paths if b".git" in path.lower().split(b"/")]
    wanted = []
    for line in git("ls-files", "-z", "--stage").split(b"\0")[:-1]:
        path = line.partition(b"\t")[2]
        if path in paths or path in above or not paths.isdisjoint(ancestors(path)):
            wanted.append(path + b"\0")
            if line.startswith(_SUBMODULE):
                conflicts.append(Conflict(path, "is a submodule, whose files a commit here cannot hold"))
        elif path in renamed_to and not line.startswith(_SUBMODULE):
            wanted.append(path + b"\0")
    if conflicts:
        raise ConflictError(sorted(conflicts))
    git("checkout-index", "-z", "--stdin", stdin=b"".join(wanted))


def _refuse_lfs(filters: Mapping[bytes, str]) -> None:
    """Git LFS uploads from a hook, and none runs, so the branch would point at content that the server lacks."""
    if stored := [path for path, name in filters.items() if name == "lfs"]:
        reason = "is stored in Git LFS, which is not uploaded to a URL; use a checkout as the resource"
        raise ConflictError([Conflict(path, reason) for path in stored])


def _unused_filters(git: Git, drivers: Drivers, changes: list[Change]) -> set[str]:
    """Those that HEAD's attributes give to no file of HEAD or of the plan. Git LFS only stores what it is given."""
    names = {name for name, commands in drivers.items() if not is_lfs(commands)}
    if not names:
        return names
    paths = [*git("ls-files", "-z").split(b"\0")[:-1], *(change.path for change in changes)]
    return names.difference(filters_of(git, paths).values())


def _refuse_new_filters(filters: Mapping[bytes, str], unused: Container[str]) -> None:
    """A filter runs outside the sandbox, so a step may not call on one by writing a `.gitattributes`."""
    reason = "would go through the filter {!r}, which only the plan's .gitattributes asks for; commit that yourself"
    if conflicts := [Conflict(path, reason.format(name)) for path, name in filters.items() if name in unused]:
        raise ConflictError(conflicts)


class _BaseContent:
    """The files that changes start from. One that was deleted is not sent, so the real folder is asked for it."""

    def __init__(self, changes: list[Change], sent: Content, real: Folder) -> None:
        self._sent = sent
        self._real = real
        self._unsent: dict[bytes, bytes] = {}
        self.entries: dict[bytes, Entry] = {}
        for path, old, new in changes:
            if old is not None and old.kind == FILE:
                if is_kind(new, FILE):
                    self.entries[path] = old
                elif (found := real.entry(path)) and found.data == old.data:
                    self.entries[path] = old
                    self._unsent[old.data] = path

    def open(self, content_id: bytes) -> BinaryIO:
        return self._real.open(self._unsent[content_id]) if content_id in self._unsent else self._sent.open(content_id)


def _take_working_form(git: Git, folder: Folder, base: _BaseContent) -> None:
    """A working file can equal HEAD for git, yet differ from a fresh checkout in line ends or mode. It then counts."""
    found = (Change(path, folder.entry(path), old) for path, old in base.entries.items())
    if differing := [change for change in found if is_kind(change.old, FILE) and change.old != change.new]:
        write_changes(folder, differing, base)
        modified = set(git("ls-files", "-z", "--modified").split(b"\0"))
        again = b"".join(change.path + b"\0" for change in differing if change.path in modified)
        git("checkout-index", "--force", "-z", "--stdin", stdin=again)


def _with_folders(changes: list[Change], removed: set[bytes], checkout: Folder) -> list[Change]:
    """Adds the folders that files need, and removes those that they leave, as git implies them."""
    plain = Entry(FOLDER, 0o755, 0, b"")
    needed = {ancestor for change in changes if change.new for ancestor in ancestors(change.path)}
    left = {ancestor for change in changes if not change.new for ancestor in ancestors(change.path)} - needed
    whole = {change.path: change for change in changes}
    for path in needed:
        whole[path] = whole.get(path, Change(path, None, None))._replace(new=plain)
    for path in left & removed:
        if checkout.entry(path) == plain:
            whole[path] = whole.get(path, Change(path, None, None))._replace(old=plain)
    return list(whole.values())
