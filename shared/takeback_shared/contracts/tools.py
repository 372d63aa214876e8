"""The tool catalogue: each tool's name, description and fields, and the `Step` that a call of it stands for.

The model's tools, the MCP server and the file formats are all made from it. The docstrings of the tools and of their
fields are what an agent, or a person in an editor, reads. To add a tool, add its class here and to `TOOLS`.
"""

from __future__ import annotations

import enum
from collections.abc import Mapping
from typing import Annotated, ClassVar, TypeVar, cast

from pydantic import BaseModel, ConfigDict, Field, create_model

from takeback.type.v1 import step_pb2
from takeback.type.v1.step_pb2 import Step
from takeback_shared.paths import path_from_text


class TextKind(enum.Enum):
    """What a text field holds. A file format reads each kind with its own checks."""

    PATH = enum.auto()
    CONTENT = enum.auto()
    SCRIPT = enum.auto()
    SQL = enum.auto()


PathText = Annotated[str, TextKind.PATH]
ContentText = Annotated[str, TextKind.CONTENT]
ScriptText = Annotated[str, TextKind.SCRIPT]
SqlText = Annotated[str, TextKind.SQL]


class Tool(BaseModel):
    """A subclass declares a tool, and an instance is one call of it."""

    # A misspelt argument is refused, since ignoring it would run something other than what was meant.
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    name: ClassVar[str]
    """Its field in the `tool` oneof of `Step`."""
    read_only: ClassVar[bool] = False
    needs_database: ClassVar[bool] = False
    """Whether it works on a database, and not on files."""

    resource: str = ""
    """The resource to work on. Needed only where the tool fits more than one."""

    def step(self) -> Step:
        step = self._step_without_resource()
        step.resource = self.resource
        return step

    def _step_without_resource(self) -> Step:
        raise NotImplementedError


class Shell(Tool):
    """Runs a script with /bin/sh in the resource's top folder. Only files last from one call to the next."""

    name = "shell"

    command: ScriptText
    network: bool = False
    """Whether it needs the network. A person may have to approve that, and no rollback undoes its effects."""
    allow_hosts: list[str] = []
    """The hosts that it needs, as HOST or HOST:PORT, through an HTTP proxy. Prefer this to `network`."""

    def _step_without_resource(self) -> Step:
        return Step(shell=step_pb2.Shell(command=self.command), network=self.network, allow_hosts=self.allow_hosts)


class WriteFile(Tool):
    """Creates or replaces a file, and makes the folders above it."""

    name = "write_file"

    path: PathText
    """Relative to the resource's top folder."""
    content: ContentText
    """The file's whole new content."""

    def _step_without_resource(self) -> Step:
        return Step(write_file=step_pb2.WriteFile(path=path_from_text(self.path), content=_encode(self.content)))


class EditFile(Tool):
    """Replaces text in a file."""

    name = "edit_file"

    path: PathText
    """Relative to the resource's top folder."""
    old_text: ContentText
    """The exact text to replace. It must occur exactly once, unless `replace_all` is set."""
    new_text: ContentText
    replace_all: bool = False

    def _step_without_resource(self) -> Step:
        edit = step_pb2.EditFile(
            path=path_from_text(self.path),
            old_text=_encode(self.old_text),
            new_text=_encode(self.new_text),
            replace_all=self.replace_all,
        )
        return Step(edit_file=edit)


class DeleteFile(Tool):
    """Deletes a file, a symlink or an empty folder."""

    name = "delete_file"

    path: PathText
    """Relative to the resource's top folder."""

    def _step_without_resource(self) -> Step:
        return Step(delete_file=step_pb2.DeleteFile(path=path_from_text(self.path)))


class ReadFile(Tool):
    """Reads a file. A long one comes in parts."""

    name = "read_file"
    read_only = True

    path: PathText
    """Relative to the resource's top folder."""
    offset: int = Field(0, ge=0, le=2**53)
    """The byte to start at."""

    def _step_without_resource(self) -> Step:
        return Step(read_file=step_pb2.ReadFile(path=path_from_text(self.path), offset=self.offset))


class ListFiles(Tool):
    """Lists a folder, one path a line, with `/` after each folder."""

    name = "list_files"
    read_only = True

    path: PathText = ""
    """Relative to the resource's top folder, which is the default."""
    recursive: bool = False

    def _step_without_resource(self) -> Step:
        return Step(list_files=step_pb2.ListFiles(path=path_from_text(self.path), recursive=self.recursive))


class Sql(Tool):
    """Runs SQL on the plan's database: one statement, or several as in a migration file. Only Apply commits it."""

    name = "sql"
    needs_database = True

    statement: SqlText
    """Separate statements with semicolons. If one fails, the rest do not run, and the output names it."""

    def _step_without_resource(self) -> Step:
        return Step(sql=step_pb2.Sql(statement=self.statement))


TOOLS: Mapping[str, type[Tool]] = {
    tool.name: tool for tool in (Shell, WriteFile, EditFile, DeleteFile, ReadFile, ListFiles, Sql)
}

Additions = TypeVar("Additions", bound=Tool)


def extend(tool: type[Tool], additions: type[Additions]) -> type[Additions]:
    """The tool, with the fields and methods that one user of the catalogue adds to it."""
    extended = create_model(tool.__name__, __base__=(tool, additions), __doc__=tool.__doc__)
    return cast(type[Additions], extended)


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
