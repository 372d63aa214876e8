"""What a live workspace keeps on disk for its wrapped programs, and how its commands see that."""

from __future__ import annotations

import os
from pathlib import Path

from takeback_sandbox.entries import Owner, Scope
from takeback_sandbox.files.index import Index
from takeback_sandbox.files.mount import Mount, MountRole, ReadOnlyMount
from takeback_sandbox.files.private_sandbox import PrivateSandbox
from takeback_sandbox.files.sandbox import SandboxFolder
from takeback_sandbox.files.workers import FileWorkers
from takeback_sandbox.host.trash import delete_tree
from takeback_shared.contracts.programs import CONVERSATION, CONVERSATIONS_FOLDER

_SEEN_AT = Path("/run/takeback")


class _Conversation(PrivateSandbox):
    def _watch(self) -> None:
        """It has few files, and a user has few inotify instances, so it is scanned."""


class ProgramFolders:
    """They are there from the start, since nothing can be mounted into namespaces that are in use."""

    def __init__(self, top: Path, user: Owner, workers: FileWorkers) -> None:
        self._restored = top / "restored"
        self.staged = ReadOnlyMount(top / "staged", _SEEN_AT / "programs")
        """A folder for each program that is running."""
        self.home = Mount(top / "home", _SEEN_AT / "home", (self.staged,), Scope(), role=MountRole.EMPTY)
        """For a workspace whose environment has none but `/tmp`."""
        self.conversations = Mount(top / "conversations", Path(CONVERSATIONS_FOLDER), (), Scope(), role=MountRole.EMPTY)
        """A folder for each name of a program."""
        if self.staged.path.exists():  # Its programs ended with an earlier run of the service.
            delete_tree(self.staged.path)
        for folder in (self.staged.path, self.home.folder, self.conversations.folder, self._restored):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.staged.path.chmod(0o755)
        if user is not None:
            os.chown(self.home.folder, *user)
            os.chown(self.conversations.folder, *user)
        index = Index(self.conversations.folder, Scope(), workers)
        opened = SandboxFolder(index, self.conversations, index.scan, lambda: None, (self.conversations.folder,), None)
        self._index = index
        self.conversation_sandbox = _Conversation(CONVERSATION, opened, real=None)

    def note_restored(self) -> None:
        """Has each program that has a conversation now resume it when it is next started."""
        for mark in self._restored.iterdir():
            mark.unlink()
        files = (listed.path for listed in self._index.listing() if listed.entry and listed.entry.size)
        for name in {path.partition(b"/")[0] for path in files}:
            (self._restored / os.fsdecode(name)).touch()

    def is_restored(self, name: str) -> bool:
        return (self._restored / name).exists()

    def note_resumed(self, name: str) -> None:
        (self._restored / name).unlink(missing_ok=True)
