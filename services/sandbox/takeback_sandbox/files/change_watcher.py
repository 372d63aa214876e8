"""Learns from inotify which paths were touched, and whether those are sure to be all.

A write through a hard link is reported under that link's name alone. A link that outlives the command shows in
its link count, so the doubtful cases are the links that could have come and gone unseen: a file that was made
and is gone again, and anything to do with a folder that was not being watched under its present name.
"""

from __future__ import annotations

import errno
import logging
import os
from collections.abc import Iterable
from contextlib import suppress

from inotify_simple import INotify, flags

from takeback_sandbox.entries import join

log = logging.getLogger(__name__)
# Plain integers: arithmetic on the enum costs a microsecond each time.
_CREATE = int(flags.CREATE)
_DELETE = int(flags.DELETE)
_FROM = int(flags.MOVED_FROM)
_TO = int(flags.MOVED_TO)
_IS_FOLDER = int(flags.ISDIR)
_OVERFLOW = int(flags.Q_OVERFLOW)
_NAME_EVENTS = _CREATE | _DELETE | _FROM | _TO
_MASK = int(_NAME_EVENTS | flags.MODIFY | flags.ATTRIB | flags.CLOSE_WRITE | flags.ONLYDIR | flags.DONT_FOLLOW)
_MOST_FOLDERS_TO_REWATCH = 64


class ChangeWatcher:
    """Watches nothing until `watch` is called, and trusts itself only while it watches every folder."""

    def __init__(self, top: bytes) -> None:
        self._top = top
        self._inotify: INotify | None = None
        self._at_limit = False
        self.event_count = 0
        self._watches: dict[bytes, int] = {}
        self._folders: dict[int, bytes] = {}
        self._clear()

    def _clear(self) -> None:
        self._touched: set[bytes] = set()
        self._made: set[bytes] = set()
        self._moving: set[int] = set()
        self._renamed_folders: set[bytes] = set()
        self._doubtful = False

    @property
    def is_watching(self) -> bool:
        """False once it has lost events or met a limit, until `watch` succeeds again."""
        return self._inotify is not None

    def watch(self, folders: Iterable[bytes]) -> None:
        """Adds watches for those of these folders that have none."""
        if self._at_limit:
            return
        try:
            if self._inotify is None:
                self._inotify = INotify(nonblocking=True)
            for folder in [folder for folder in folders if folder not in self._watches]:
                watch = self._inotify.add_watch(join(self._top, folder or b"."), _MASK)
                self._watches[folder] = watch
                self._folders[watch] = folder
        except OSError as failure:
            self.close()
            self._at_limit = failure.errno in (errno.ENOSPC, errno.EMFILE)
            log.warning("Changes cannot be watched (%s), so checkpoints scan. See `takeback doctor`.", failure.strerror)

    def drain(self) -> None:
        """Empties the kernel's queue. Called often while a command runs, so that the queue does not overflow."""
        if self._inotify is None:
            return
        for watch, mask, cookie, name in self._inotify.read(timeout=0):
            if mask & _OVERFLOW:
                self.close()
                return
            if name and watch in self._folders:
                self._note(join(self._folders[watch], os.fsencode(name)), mask, cookie)

    def add_unreported(self, paths: Iterable[bytes], *, are_all: bool) -> None:
        """Counts these as touched, although inotify has not said so."""
        self._touched.update(paths)
        if not are_all:
            self._doubtful = True

    def peek(self) -> tuple[set[bytes], bool]:
        """The paths touched since the last `take`, and whether they are sure to be all."""
        self.drain()
        return self._touched, self.is_watching and not self._doubtful and not self._moving

    def take(self) -> tuple[set[bytes], bool]:
        """As `peek`, and starts anew. Call `watch` again if the paths may not be all."""
        touched, complete = self.peek()
        self._unwatch(self._renamed_folders)
        self._clear()
        return touched, complete

    def close(self) -> None:
        if self._inotify is not None:
            self._inotify.close()
        self._inotify = None
        self._watches = {}
        self._folders = {}

    def _note(self, path: bytes, mask: int, cookie: int) -> None:
        self.event_count += 1
        self._touched.add(path)
        if not mask & _NAME_EVENTS:
            return
        if mask & _IS_FOLDER:
            self._renamed_folders.add(path)
            self._doubtful = True
        elif mask & _CREATE:
            self._made.add(path)
        elif mask & _FROM:
            if path in self._made:
                self._made.remove(path)
                self._moving.add(cookie)
        elif path in self._made:  # Deleted, or replaced by a rename.
            self._doubtful = True
        elif mask & _TO and cookie in self._moving:
            self._moving.remove(cookie)
            self._made.add(path)

    def _unwatch(self, tops: set[bytes]) -> None:
        """A watch follows its folder through renames, while its events are still reported under the old path."""
        tops = {top for top in tops if top in self._watches}  # Below a folder that has no watch, none has.
        if len(tops) > _MOST_FOLDERS_TO_REWATCH:
            self.close()
        elif tops and self._inotify is not None:
            inside = tuple(top + b"/" for top in tops)
            for folder in [folder for folder in self._watches if folder in tops or folder.startswith(inside)]:
                watch = self._watches.pop(folder)
                del self._folders[watch]
                with suppress(OSError):  # The kernel has already dropped the watch of a deleted folder.
                    self._inotify.rm_watch(watch)
