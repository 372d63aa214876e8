"""The command line inside the test's process, talking to a `stack`."""

import io
import json
import os
import sys
from pathlib import Path
from typing import NamedTuple

from takeback_local.main import main
from tests.support.sandboxes import make_folder, walk
from tests.support.stack import SERVICES

ROOT = Path(__file__).parents[2]


class Outcome(NamedTuple):
    status: int
    raw: bytes
    err: str

    @property
    def out(self):
        return self.raw.decode()


class Stream(io.TextIOWrapper):
    def __init__(self, content=b"", terminal=False):
        super().__init__(open(os.memfd_create("stream"), "r+b"), encoding="utf-8", newline="")  # noqa: SIM115
        os.pwrite(self.fileno(), content, 0)
        self.isatty = lambda: terminal

    def written(self):
        self.flush()
        return os.pread(self.fileno(), os.fstat(self.fileno()).st_size, 0)


def point_at(stack, monkeypatch):
    """Makes a `Client`, and so every command, use the stack's services."""
    monkeypatch.setenv("TAKEBACK_HOME", str(stack.home))
    monkeypatch.setenv("TAKEBACK_USER", "tester")
    for service in SERVICES:
        monkeypatch.setenv(f"TAKEBACK_{service.upper()}_ADDRESS", stack.address(service))


class Cli:
    def __call__(self, *arguments, status=0, stdin=b"", terminal=False):
        """Runs a command, and checks its exit status unless `status` is None."""
        streams = Stream(stdin, terminal), Stream(terminal=terminal), Stream(terminal=terminal)
        before = sys.stdin, sys.stdout, sys.stderr
        sys.stdin, sys.stdout, sys.stderr = streams
        try:
            exit_status = main([str(argument) for argument in arguments])
        finally:
            sys.stdin, sys.stdout, sys.stderr = before
        outcome = Outcome(exit_status, streams[1].written(), streams[2].written().decode())
        assert status in (None, exit_status), outcome
        return outcome

    def json(self, *arguments, **options):
        return json.loads(self(*with_json_format(arguments), **options).raw)

    def refusal(self, *arguments, status=1, **options):
        """The one line with which a command is refused."""
        [line] = self(*arguments, status=status, **options).err.splitlines()
        assert line.startswith("Error: ")
        return line.removeprefix("Error: ")


def with_json_format(arguments):
    end = arguments.index("--") if "--" in arguments else len(arguments)
    return (*arguments[:end], "--format", "json", *arguments[end:])


def make_app(folder, *, repository=True):
    """A small project that the examples fit."""
    files = {
        "util.py": "def double(n):\n    return 2 * n\n",
        "main.py": "import util\n\nprint(util.double(21))\n",
        "LICENSE": "All rights reserved.\n",
    }
    return make_folder(folder, {**files, ".gitignore": "build/\n"} if repository else files, repository)


def files_in(folder):
    return {os.fsdecode(path): content for path, (kind, _, content) in walk(folder).items() if kind == "file"}
