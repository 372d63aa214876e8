"""A workspace's commands, by the ids that callers know them by, and the files that hold their output."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from blake3 import blake3

from takeback_sandbox.process.command import RunningCommand

_LOGS_FOLDER = "output"
_MOST_REMEMBERED = 1000


def log_path(workspace_folder: Path, process_id: str) -> Path:
    return workspace_folder / _LOGS_FOLDER / blake3(process_id.encode()).hexdigest(16)


class CommandTable:
    """Any thread may use it. Of the commands that are gone, it forgets the oldest when they have printed too much."""

    def __init__(self, workspace_folder: Path, kept_output_bytes: int) -> None:
        self._folder = workspace_folder
        self.kept_output_bytes = kept_output_bytes
        self._commands: dict[str, RunningCommand] = {}
        self._added = threading.Condition()
        self._statements: dict[str, threading.Event] = {}

    def log_path(self, process_id: str) -> Path:
        return log_path(self._folder, process_id)

    def add(self, process_id: str, command: RunningCommand) -> None:
        with self._added:
            self._forget_oldest()
            self._commands[process_id] = command
            self._added.notify_all()

    def find(self, process_id: str, wait_seconds: float = 0) -> RunningCommand | None:
        """A caller may learn of a command just before it starts, and so may want to wait."""
        with self._added:
            return self._added.wait_for(lambda: self._commands.get(process_id), wait_seconds)

    def running(self) -> dict[str, RunningCommand]:
        with self._added:
            return {process_id: command for process_id, command in self._commands.items() if not command.is_gone}

    @contextmanager
    def statement(self, process_id: str) -> Iterator[threading.Event]:
        """Lets a SQL statement be stopped as a command can. The event is set when that is asked for."""
        self._statements[process_id] = threading.Event()
        try:
            yield self._statements[process_id]
        finally:
            del self._statements[process_id]

    def stop_statement(self, process_id: str) -> bool:
        """False if it is not a running statement. It does not wait."""
        stop = self._statements.get(process_id)
        if stop is not None:
            stop.set()
        return stop is not None

    def _forget_oldest(self) -> None:
        gone = {process_id: command.output.size for process_id, command in self._commands.items() if command.is_gone}
        total = sum(gone.values())
        count = len(gone)
        for process_id, size in gone.items():
            if total <= self.kept_output_bytes and count < _MOST_REMEMBERED:
                return
            del self._commands[process_id]
            self.log_path(process_id).unlink(missing_ok=True)
            total -= size
            count -= 1
