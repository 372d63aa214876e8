"""A diff as coloured text, as raw bytes for `git apply`, as a list of paths, and as JSON.

Each form gives what Apply would write, and apart from that what it leaves out and what no checkpoint holds.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from takeback.plan.v1.history_pb2 import Author, ReviewNotice
from takeback.type.v1.change_pb2 import ENTRY_KIND_FOLDER, LAYOUT_STATEMENTS, LEFT_OUT_IGNORED, Change
from takeback.type.v1.change_pb2 import LeftOut as Reason
from takeback_client.checkpoints import Diff, by_change
from takeback_client.cli.screen import Screen, Styled, shorten
from takeback_client.cli.session import Session
from takeback_client.cli.views.statements import show_statement
from takeback_client.cli.views.words import count, short
from takeback_client.left_out import LeftOut, full_path
from takeback_client.reviews import Review, authors_by_path
from takeback_client.rows import parse_statement, title_of
from takeback_client.values import as_json, as_text, word
from takeback_shared.paths import path_to_text
from takeback_shared.statements import count_rows

_KIND_STYLES = {"added": "green", "deleted": "red", "modified": "yellow", "renamed": "cyan"}
_LINE_STYLES = {"+": "green", "-": "red", "@": "cyan", "\\": "dim", " ": ""}
_MAX_NAMED = 5
_NAME_WIDTH = 40


def kind_of(change: Change) -> str:
    if change.old_path:
        return "renamed"
    if not change.HasField("old_entry"):
        return "added"
    return "modified" if change.HasField("new_entry") else "deleted"


def is_folder(change: Change) -> bool:
    return {change.old_entry.kind, change.new_entry.kind} - {0} == {ENTRY_KIND_FOLDER}


def diff_json(session: Session, diff: Diff, include_ignored: bool) -> dict[str, Any]:
    authors = authors_by_path(diff, include_ignored=include_ignored) if isinstance(diff, Review) else None

    def value(change: Change) -> dict[str, Any]:
        fields = {**as_json(change), "kind": kind_of(change)}
        if authors is not None:
            fields["authors"] = [as_json(author) for author in authors.get(full_path(change), ())]
        if change.layout == LAYOUT_STATEMENTS and change.new_entry.content_id:
            statement = parse_statement(b"".join(session.client.checkpoints.content(change.new_entry.content_id)))
            fields["statement"] = as_json(statement)
            fields["row_counts"] = count_rows(statement.tables)._asdict()
        return fields

    kept, left_out = _split(diff, include_ignored)
    result: dict[str, Any] = {
        "checkpoint_id": diff.checkpoint_id or None,
        "base_checkpoint_id": diff.from_checkpoint_id or None,
        "changes": list(map(value, kept)),
        "ignored": [],
    }
    if not diff.checkpoint_id:
        return result
    result["left_out"] = []
    for reason, changes in left_out.groups():
        if reason == LEFT_OUT_IGNORED:
            result["ignored"] = [{"path": _path(change), "kind": kind_of(change)} for change in _telling(changes)]
        else:
            why = word(Reason, reason)
            result["left_out"] += [{"path": _path(each), "kind": kind_of(each), "reason": why} for each in changes]
    result["notices"] = [{**as_json(each.notice), "decision_ids": list(each.decision_ids)} for each in _notices(diff)]
    return result


def show_changed_paths(screen: Screen, notes: Screen, diff: Diff, include_ignored: bool) -> None:
    kept, left_out = _split(diff, include_ignored)
    screen.table((Styled(kind_of(change), _KIND_STYLES[kind_of(change)]), _listed(change)) for change in kept)
    screen.stream.flush()
    _show_the_rest(notes, diff, left_out, has_changes=bool(kept))


def show_patch(screen: Screen, notes: Screen, diff: Diff, include_ignored: bool, *, raw: bool) -> None:
    left_out = LeftOut(include_ignored=include_ignored)
    if raw:
        kept = _write_patch(screen, diff, left_out, include_ignored)
    else:
        kept = _draw_patch(screen, diff, left_out, include_ignored)
    screen.stream.flush()
    # A patch has no way to speak of a folder, yet Apply writes it.
    for folder in filter(is_folder, _telling(kept)):
        modes = f"mode {folder.old_entry.mode:o} to {folder.new_entry.mode:o}"
        what = modes if kind_of(folder) == "modified" else f"empty, {kind_of(folder)}"
        notes.line(Styled(f"Folder {_path(folder)}/: {what}", "bold"))
    _show_the_rest(notes, diff, left_out, has_changes=bool(kept))


def _path(change: Change) -> str:
    return path_to_text(full_path(change))


def _listed(change: Change) -> str:
    if change.old_path:
        return f"{change.resource}/{path_to_text(change.old_path)} -> {_path(change)}"
    return _path(change) + ("/" if is_folder(change) else "")


def _telling(changes: Iterable[Change]) -> list[Change]:
    """Leaves out each folder that only comes or goes with something listed inside it."""
    changes = list(changes)
    parents = {(each.resource, path.rpartition(b"/")[0]) for each in changes for path in (each.path, each.old_path)}
    return [each for each in changes if kind_of(each) == "modified" or (each.resource, each.path) not in parents]


def _split(diff: Diff, include_ignored: bool) -> tuple[list[Change], LeftOut]:
    left_out = LeftOut(include_ignored=include_ignored)
    kept = [change for change in diff.changes(include_ignored=include_ignored) if not left_out.takes(change)]
    return _telling(kept), left_out


def _notices(diff: Diff) -> Sequence[ReviewNotice]:
    return diff.notices if isinstance(diff, Review) else ()


def _write_patch(screen: Screen, diff: Diff, left_out: LeftOut, include_ignored: bool) -> list[Change]:
    kept = []
    screen.stream.flush()
    for piece in diff.pieces(include_ignored=include_ignored, binary=True):
        if piece.HasField("change") and not left_out.takes(piece.change):
            kept.append(piece.change)
        screen.stream.buffer.write(piece.text)
    return kept


def _draw_patch(screen: Screen, diff: Diff, left_out: LeftOut, include_ignored: bool) -> list[Change]:
    kept = []
    authors: Mapping[bytes, Sequence[Author]] = {}
    if isinstance(diff, Review):
        authors = authors_by_path(diff, include_ignored=include_ignored) or {}
    pieces = diff.pieces(include_ignored=include_ignored, binary=False, structured_statements=True)
    for change, text in by_change(pieces):
        if left_out.takes(change):
            continue
        kept.append(change)
        if found := authors.get(full_path(change)):
            names = [f"{shorten(author.name, _NAME_WIDTH)} ({short(author.decision_id)})" for author in found]
            screen.line(Styled(f"# By {_latest(names)}", "dim"))
        if change.layout == LAYOUT_STATEMENTS:
            screen.line(Styled(title_of(change), "bold"))
            show_statement(screen, parse_statement(text))
        else:
            _draw_lines(screen, map(as_text, text.split(b"\n")[:-1]))
    return kept


def _draw_lines(screen: Screen, lines: Iterable[str]) -> None:
    in_header = False
    for line in lines:
        in_header = line.startswith("diff --git ") or (in_header and line[:1] not in ("@", "#"))
        # A patch that git would refuse, such as one inside a `.git`, comes as comments.
        lead = line.removeprefix("# ")[:1]
        screen.line(Styled(line, "bold" if in_header else _LINE_STYLES.get(lead, "")))


def _latest(names: Sequence[str]) -> str:
    earlier = len(names) - _MAX_NAMED
    return (f"{count(earlier, 'earlier decision')}, " if earlier > 0 else "") + ", ".join(names[-_MAX_NAMED:])


def _show_the_rest(notes: Screen, diff: Diff, left_out: LeftOut, *, has_changes: bool) -> None:
    for group in left_out.groups():
        if group.reason == LEFT_OUT_IGNORED:
            what = f"Left out without --include-ignored: {count(len(group.changes), 'change')} that git ignores"
        else:
            what = f"Left out: {group.description}"
        notes.line(Styled(f"{what}, in {group.places}.", "dim"))
    for found in _notices(diff):
        notes.warning(f"{found.notice.message} By {_latest([short(each) for each in found.decision_ids])}.")
    if not has_changes:
        notes.line("No changes.")
