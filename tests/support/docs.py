"""Reads the manual's examples, and replays its terminal sessions."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.support.cli import ROOT
from tests.support.daemon import COMMAND

# A terminal session, or a block that the line before it says to save "as `NAME`:".
_EXAMPLE = re.compile(r"(?:^```console|as `(?P<file>[^`\n]+)`:\n\n```\w+)\n(?P<body>.*?)^```", re.DOTALL | re.MULTILINE)
# A whole id, or its last eight characters.
_ID = r"\b(?:[0-9A-HJKMNP-TV-Z]{18})?[0-9A-HJKMNP-TV-Z]{8}\b"
_TIME = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d"
_FOLDER_HASH = r"run-[0-9a-f]{8}"
# Stands for the folder that the reader works in.
_READERS_FOLDER = "/home/ada"
_LEFT_OUT = "..."
# Whatever takes over two seconds says so, and on a slow machine anything may.
_PROGRESS = re.compile(r"^\S.* \.\.\.\n", re.MULTILINE)


@dataclass(frozen=True)
class SavedFile:
    name: str
    content: str


@dataclass(frozen=True)
class ShownCommand:
    command: str
    output: str


def blocks(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
    assert found
    return found


def saved_files(text):
    return [SavedFile(block["file"], block["body"]) for block in _EXAMPLE.finditer(text) if block["file"]]


def run_script(script):
    """Runs shell commands in the present folder. The result's `stdout` has standard error too, less progress."""
    environment = {**os.environ, "PATH": f"{COMMAND.parent}:{os.environ['PATH']}", "NO_COLOR": "1"}
    environment["GIT_CONFIG_GLOBAL"] = os.devnull
    for role in ("AUTHOR", "COMMITTER"):
        environment[f"GIT_{role}_NAME"] = "Ada"
        environment[f"GIT_{role}_EMAIL"] = "ada@example.com"
    done = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", script],
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    done.stdout = _PROGRESS.sub("", done.stdout)
    return done


def replay(page):
    """Saves the page's files and runs its commands, each of which must print what the page shows.

    Ids and times may differ, and a line of three dots stands for any lines. Where a command has an id that the page's
    earlier output showed, it gets the one that was printed in that place.
    """
    real_ids = {}
    start = os.getcwd()
    for example in _examples(page):
        if isinstance(example, SavedFile):
            Path(example.name).write_text(example.content)
            continue
        if example.command.startswith("cd "):
            os.chdir(example.command.removeprefix("cd "))
            continue
        command = re.sub(_ID, lambda shown: real_ids[shown[0][-8:]], example.command)
        printed = run_script(command).stdout.replace(start, _READERS_FOLDER)
        match = re.fullmatch(_pattern(example.output), re.sub(r" +\n", "\n", printed))
        assert match, f"$ {example.command}\n{page} shows:\n{example.output}\nIt printed:\n{printed}"
        for shown, real in zip(re.findall(_ID, example.output), match.groups(), strict=True):
            real_ids[shown[-8:]] = real[-8:]


def _examples(page):
    for block in _EXAMPLE.finditer((ROOT / page).read_text()):
        if block["file"]:
            yield SavedFile(block["file"], block["body"])
            continue
        for entry in re.split(r"^\$ ", block["body"], flags=re.MULTILINE)[1:]:
            command, _, output = entry.partition("\n")
            yield ShownCommand(command, output)


def _pattern(output):
    """Matches the shown output, with a group for each of its ids."""
    pattern = ""
    for line in output.splitlines():
        if line.strip() == _LEFT_OUT:
            pattern += r"(?:.*\n)*?"
            continue
        for piece in re.split(f"({_ID}|{_TIME}|{_FOLDER_HASH})", line):
            pattern += _piece_pattern(piece)
        pattern += "\n"
    return pattern


def _piece_pattern(piece):
    if re.fullmatch(_ID, piece):
        return f"({_ID})"
    for varying in (_TIME, _FOLDER_HASH):
        if re.fullmatch(varying, piece):
            return varying
    return re.escape(piece)
