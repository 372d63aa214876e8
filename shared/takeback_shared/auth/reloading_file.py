"""Keys, certificates and tokens that are read from files, and read again when those change."""

from __future__ import annotations

import codecs
import logging
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from takeback_shared.errors import SettingsError

Value = TypeVar("Value")
RECHECK_SECONDS = 1.0
_MAX_BYTES = 16 << 20
log = logging.getLogger(__name__)


class ReloadingFile(Generic[Value]):
    """What `parse` makes of some files, each given by its setting's name. For an empty setting, `parse` gets None."""

    def __init__(self, parse: Callable[..., Value], **files: str) -> None:
        self._parse = parse
        self._files = files
        self._contents = self._read()
        self._value = parse(*self._contents)
        self._checked = time.monotonic()
        self._problem = ""
        self._lock = threading.Lock()

    def get(self) -> Value:
        """The same object until the files change. A bad file, perhaps half written, leaves the last good value."""
        with self._lock:
            if time.monotonic() - self._checked >= RECHECK_SECONDS:
                self._checked = time.monotonic()
                self._refresh()
            return self._value

    def _refresh(self) -> None:
        try:
            contents = self._read()
            if contents != self._contents:
                self._value = self._parse(*contents)
                self._contents = contents
                log.info("Loaded the new %s", ", ".join(filter(None, self._files.values())))
            self._problem = ""
        except SettingsError as error:
            if error.message != self._problem:
                log.error("The file's earlier content stays in use. %s", error.message)
            self._problem = error.message

    def _read(self) -> list[bytes | None]:
        return [_read_file(setting, path) if path else None for setting, path in self._files.items()]


def _read_file(setting: str, path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(_MAX_BYTES).removeprefix(codecs.BOM_UTF8)
    except OSError as failure:
        # The path is left out, because a common slip is to give the secret itself in its place.
        raise SettingsError(setting, f"the file that it names cannot be read ({failure.strerror})") from None
