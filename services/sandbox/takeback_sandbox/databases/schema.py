"""Describes the difference between two listings of a schema, a line for each change."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

_PARTS = ("column", "constraint", "default", "comment", "enum value", "definition")


class SchemaObject(NamedTuple):
    kind: str
    name: str
    parent: str
    """The identity of what it is part of, if anything."""
    fingerprint: str
    """Differs if its definition does."""
    detail: str
    """Its definition, for people."""


@dataclass
class SchemaChange:
    lines: list[str] = field(default_factory=list)
    dropped_with_parent: set[str] = field(default_factory=set)
    """Those of `lines` that name an index, trigger or the like that went with its table."""
    added_columns: set[str] = field(default_factory=set)
    """Those of tables that were there before, whose rows take the column's default."""
    renames: list[tuple[str, str]] = field(default_factory=list)
    """The old and new names of schemas, tables and columns."""
    dropped: set[str] = field(default_factory=set)
    """The names of the tables and columns that are gone."""


def describe(before: Mapping[str, SchemaObject], after: Mapping[str, SchemaObject]) -> SchemaChange:
    """Both listings are keyed by an identity that a rename keeps."""
    change = SchemaChange()
    dropped = before.keys() - after.keys()
    change.dropped = {before[identity].name for identity in dropped if before[identity].kind in ("table", "column")}
    # A part's name holds its parent's, so it needs no line of its own when that is renamed or dropped.
    renamed = {identity for identity in before.keys() & after.keys() if before[identity].name != after[identity].name}
    gone = [before[identity] for identity in dropped]
    change.lines += sorted(f"dropped {old.kind} {old.name}" for old in gone if old.parent not in dropped)
    change.dropped_with_parent = {
        f"dropped {old.kind} {old.name}" for old in gone if old.parent in dropped and old.kind not in _PARTS
    }
    change.lines += sorted(change.dropped_with_parent)
    for identity, new in after.items():
        old = before.get(identity)
        detail = f" {new.detail}" if new.detail else ""
        if old is None:
            verb = "added" if new.kind in _PARTS else "created"
            change.lines.append(f"{verb} {new.kind} {new.name}{detail}")
            if new.kind == "column" and (new.parent in before or new.parent not in after):
                change.added_columns.add(new.name)
            continue
        if identity in renamed and new.parent not in renamed:
            change.lines.append(f"renamed {new.kind} {old.name} to {new.name}")
            if new.kind in ("schema", "table", "column"):
                change.renames.append((old.name, new.name))
        if old.fingerprint != new.fingerprint:
            to_what = f" to {new.detail}" if new.detail else ""
            change.lines.append(f"changed {new.kind} {new.name}{to_what}")
    return change
