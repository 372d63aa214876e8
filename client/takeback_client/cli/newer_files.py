"""Looks for a file that the user has changed since the plan's base was taken, and that its commands do not see."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from pathlib import Path

from takeback.plan.v1.plan_pb2 import Plan
from takeback_client.cli.current_plan import CONFIG_NAME
from takeback_shared.ids import made_at

_EXTRA_SECONDS = 0.03


class NewerFileSearch:
    """It runs beside a command, and is given up a moment after that has ended, so that it costs no time."""

    def __init__(self, top: Path, plan: Plan) -> None:
        self._top = os.fsencode(top)
        # What an Apply of a part has written is newer than the base that it led to.
        applied = [receipt.apply_time.ToMilliseconds() / 1000 for receipt in plan.partial_receipts]
        self._since = max([made_at(plan.base_checkpoint_id), *applied])
        self._found: bytes | None = None
        self._thread = threading.Thread(target=self._search, daemon=True)
        self._thread.start()

    def result(self) -> bytes | None:
        """Its path from the top."""
        self._thread.join(_EXTRA_SECONDS)
        return self._found

    def _search(self) -> None:
        paths = self._unignored_files() if os.path.exists(self._top + b"/.git") else self._all_files()
        self._found = next(filter(self._is_newer, paths), None)

    def _is_newer(self, path: bytes) -> bool:
        if os.path.basename(path).endswith((b".swp", b"~")):  # An editor's own files.
            return False
        if path == CONFIG_NAME.encode():  # No rebase brings its rules in, so it has a warning of its own.
            return False
        try:
            return os.lstat(os.path.join(self._top, path)).st_ctime > self._since
        except OSError:
            return self._was_removed_since(path)

    def _was_removed_since(self, path: bytes) -> bool:
        folder = os.path.join(self._top, os.path.dirname(path))
        return os.path.isdir(folder) and os.lstat(folder).st_ctime > self._since

    def _unignored_files(self) -> list[bytes]:
        import subprocess  # Imported on this thread, while the main one waits for the command.

        command = [b"git", b"-C", self._top, *b"ls-files -z --cached --others --exclude-standard".split()]
        listed = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False).stdout
        return listed.split(b"\0")[:-1]

    def _all_files(self) -> Iterator[bytes]:
        for folder, _, names in os.walk(self._top):
            yield from (os.path.relpath(os.path.join(folder, name), self._top) for name in names)
