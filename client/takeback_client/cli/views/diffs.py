"""A diff as coloured text, as raw bytes for `git apply`, as a list of paths, and as JSON."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from takeback.type.v1.change_pb2 import ENTRY_KIND_FOLDER, LAYOUT_STATEMENTS, Change
from takeback_client.checkpoints import Diff
from takeback_client.cli.screen import Screen, Styled
from takeback_client.cli.session import Session
from takeback_client.cli.views.words import count
from takeback_client.values import as_json, as_text
from takeback_shared.paths import path_to_text

_KIND_STYLES = {"added": "green", "deleted": "red", "modified": "yellow"}
_LINE_STYLES = {"+": "green", "-": "red", "@": "cyan", "\\": "dim", " ": ""}
_MAX_IGNORED_PLACES = 5


def _path(change: Change) -> str:
    return f"{change.resource}/{path_to_text(change.path)}"


def kind_of(change: Change) -> str:
    if not change.HasField("old_entry"):
        return "added"
    return "modified" if change.HasField("new_entry") else "deleted"


def _telling(changes: Iterable[Change]) -> list[Change]:
    """Leaves out each folder that only comes or goes with something listed inside it."""
    changes = list(changes)
    parents = {(change.resource, change.path.rpartition(b"/")[0]) for change in changes}
    return [each for each in changes if kind_of(each) == "modified" or (each.resource, each.path) not in parents]


def _split(diff: Diff, include_ignored: bool) -> tuple[list[Change], list[Change]]:
    """The changes that Apply would write, and those that it would leave out."""
    kept: list[Change] = []
    ignored: list[Change] = []
    for change in diff.changes():
        (ignored if change.ignored and not include_ignored else kept).append(change)
    return _telling(kept), ignored


def diff_json(session: Session, diff: Diff, include_ignored: bool) -> dict[str, Any]:
    def value(change: Change) -> dict[str, Any]:
        fields = {**as_json(change), "kind": kind_of(change)}
        if change.layout == LAYOUT_STATEMENTS and change.new_entry.content_id:
            fields["statement"] = _statement(b"".join(session.client.checkpoints.content(change.new_entry.content_id)))
        return fields

    kept, ignored = _split(diff, include_ignored)
    return {
        "checkpoint_id": diff.checkpoint_id or None,
        "base_checkpoint_id": diff.from_checkpoint_id or None,
        "changes": list(map(value, kept)),
        "ignored": [{"path": _path(change), "kind": kind_of(change)} for change in _telling(ignored)],
    }


def _statement(stored: bytes) -> dict[str, Any]:
    from google.protobuf.json_format import ParseDict

    from takeback.type.v1.statement_pb2 import Statement

    return as_json(ParseDict(json.loads(stored), Statement(), ignore_unknown_fields=True))


def show_changed_paths(screen: Screen, notes: Screen, diff: Diff, include_ignored: bool) -> None:
    kept, ignored = _split(diff, include_ignored)
    screen.table(
        (Styled(kind_of(change), _KIND_STYLES[kind_of(change)]), _path(change) + "/" * is_folder(change))
        for change in kept
    )
    _summarise(screen, notes, bool(kept), [], ignored)


def show_patch(screen: Screen, notes: Screen, diff: Diff, include_ignored: bool, *, raw: bool) -> None:
    kept: list[Change] = []
    ignored: list[Change] = []

    def texts() -> Iterator[bytes]:
        for piece in diff.pieces(include_ignored=include_ignored, binary=raw):
            if piece.HasField("change"):
                (ignored if piece.change.ignored and not include_ignored else kept).append(piece.change)
            yield piece.text

    if raw:
        screen.stream.flush()
        screen.stream.buffer.writelines(texts())
    else:
        _draw(screen, _lines(texts()))
    # A patch has no way to speak of a folder, yet Apply writes it.
    _summarise(screen, notes, bool(kept), list(filter(is_folder, _telling(kept))), ignored)


def is_folder(change: Change) -> bool:
    return {change.old_entry.kind, change.new_entry.kind} - {0} == {ENTRY_KIND_FOLDER}


def _lines(pieces: Iterable[bytes]) -> Iterator[str]:
    rest = b""
    for piece in pieces:
        *lines, rest = (rest + piece).split(b"\n")
        yield from map(as_text, lines)
    if rest:
        yield as_text(rest)


def _draw(screen: Screen, lines: Iterable[str]) -> None:
    in_header = False
    for line in lines:
        in_header = line.startswith("diff --git ") or (in_header and line[:1] not in ("@", "#"))
        # A database's lines are comments, which `git apply` passes over.
        lead = line.lstrip("# ")[:1] if line.startswith("#") else line[:1]
        screen.line(Styled(line, "bold" if in_header else _LINE_STYLES.get(lead, "")))


def _summarise(screen: Screen, notes: Screen, changed: bool, folders: list[Change], ignored: list[Change]) -> None:
    screen.stream.flush()
    for folder in folders:
        modes = f"mode {folder.old_entry.mode:o} to {folder.new_entry.mode:o}"
        what = modes if kind_of(folder) == "modified" else f"empty, {kind_of(folder)}"
        notes.line(Styled(f"Folder {_path(folder)}/: {what}", "bold"))
    if ignored:
        places = Counter("/".join(_path(change).split("/")[:2]) for change in ignored)
        named = [place + (f" ({n:,})" if n > 1 else "") for place, n in places.most_common(_MAX_IGNORED_PLACES)]
        listed = ", ".join(named) + (" and others" if len(places) > len(named) else "")
        left_out = f"Left out without --include-ignored: {count(len(ignored), 'change')} that git ignores, in {listed}."
        notes.line(Styled(left_out, "dim"))
    if not changed:
        notes.line("No changes.")
