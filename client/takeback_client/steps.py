"""Builds the tool calls that plans and workspaces run."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, TypeAlias, TypedDict, Unpack

from takeback.type.v1 import step_pb2 as pb
from takeback.type.v1.process_pb2 import Terminal
from takeback_client.values import duration, listed

__all__ = ["Options", "Terminal", "delete_file", "edit_file", "list_files", "read_file", "shell", "sql", "write_file"]

AnyPath: TypeAlias = str | bytes | os.PathLike[str]
Command: TypeAlias = str | Sequence[AnyPath]


class Options(TypedDict, total=False):
    """What any step may have beside its tool. A timeout given as a number is in seconds."""

    name: str
    resource: str
    reads: Sequence[str] | None
    timeout: float | timedelta | None
    network: bool
    allow_hosts: Sequence[str]
    env: Mapping[str, str]
    secrets: Sequence[str]
    allow_failure: bool
    confidence: float | None
    background: bool
    stdin: bool
    terminal: Terminal | None
    folder: AnyPath
    separate_errors: bool


def command_message(command: Command) -> pb.Shell:
    """Text is a script for `/bin/sh`. A list is a program and its arguments, which no shell interprets."""
    if isinstance(command, str):
        return pb.Shell(command=command)
    return pb.Shell(argv=map(os.fsencode, command))


def shell(command: Command, **options: Unpack[Options]) -> pb.Step:
    return _step(options, shell=command_message(command))


def write_file(path: AnyPath, content: str | bytes, **options: Unpack[Options]) -> pb.Step:
    return _step(options, write_file=pb.WriteFile(path=os.fsencode(path), content=_bytes(content)))


def edit_file(
    path: AnyPath,
    old_text: str | bytes,
    new_text: str | bytes,
    *,
    replace_all: bool = False,
    **options: Unpack[Options],
) -> pb.Step:
    edit = pb.EditFile(
        path=os.fsencode(path), old_text=_bytes(old_text), new_text=_bytes(new_text), replace_all=replace_all
    )
    return _step(options, edit_file=edit)


def delete_file(path: AnyPath, **options: Unpack[Options]) -> pb.Step:
    return _step(options, delete_file=pb.DeleteFile(path=os.fsencode(path)))


def read_file(path: AnyPath, *, offset: int = 0, **options: Unpack[Options]) -> pb.Step:
    return _step(options, read_file=pb.ReadFile(path=os.fsencode(path), offset=offset))


def list_files(path: AnyPath = "", *, recursive: bool = False, **options: Unpack[Options]) -> pb.Step:
    return _step(options, list_files=pb.ListFiles(path=os.fsencode(path), recursive=recursive))


def sql(statement: str, **options: Unpack[Options]) -> pb.Step:
    return _step(options, sql=pb.Sql(statement=statement))


def _step(options: Options, **tool: Any) -> pb.Step:
    reads = options.get("reads")
    fields: dict[str, Any] = {
        **options,
        "reads": None if reads is None else pb.Reads(globs=listed(reads)),
        "allow_hosts": listed(options.get("allow_hosts", ())),
        "secrets": listed(options.get("secrets", ())),
        "folder": os.fsencode(options.get("folder", "")),
        "timeout": duration(options.get("timeout")),
    }
    return pb.Step(**fields, **tool)


def _bytes(text: str | bytes) -> bytes:
    return text if isinstance(text, bytes) else text.encode(errors="surrogateescape")
