"""A diff as coloured text, as raw bytes for `git apply`, as a list of paths, as counts of lines, and as JSON.

Each form gives what Apply would write, and apart from that what it leaves out and what no checkpoint holds.
"""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from takeback.plan.v1.history_pb2 import Author, ReviewNotice
from takeback.type.v1.change_pb2 import LAYOUT_STATEMENTS, LEFT_OUT_IGNORED, Change, LeftOut
from takeback.type.v1.statement_pb2 import Statement
from takeback_client.checkpoints import Diff, by_change
from takeback_client.cli.screen import Screen
from takeback_client.cli.views.rehearsals import show_outlooks
from takeback_client.cli.views.statements import show_statement
from takeback_client.cli.views.stats import draw_stats
from takeback_client.client import Client
from takeback_client.hunks import ChangeStat, stat_of
from takeback_client.json_form import as_json
from takeback_client.presentation.changes import change_kind, change_path, is_folder
from takeback_client.presentation.left_out import ChangeSorter
from takeback_client.presentation.statements import RehearsedEntries, parse_statement
from takeback_client.presentation.text import Styled, fit_line
from takeback_client.presentation.words import counted
from takeback_client.reviews import Review, authors_by_path
from takeback_client.values import as_text
from takeback_shared.contracts.rehearsals import describe_totals
from takeback_shared.contracts.statements import count_rows
from takeback_shared.enums import enum_word
from takeback_shared.ids import short_id
from takeback_shared.paths import parent_of, path_to_text

_KIND_STYLES = {"added": "green", "deleted": "red", "modified": "yellow", "renamed": "cyan"}
_LINE_STYLES = {"+": "green", "-": "red", "@": "cyan", "\\": "dim", " ": ""}
_MAX_NAMED = 5
_NAME_WIDTH = 40


def diff_json(client: Client, diff: Diff, include_ignored: bool, *, stat: bool = False) -> dict[str, Any]:
    stats = _stats_by_path(diff, include_ignored) if stat else {}
    authors = authors_by_path(diff, include_ignored=include_ignored) if isinstance(diff, Review) else None

    def change_json(change: Change) -> dict[str, Any]:
        fields = {**as_json(change), "kind": change_kind(change)}
        if authors is not None:
            fields["authors"] = [as_json(author) for author in authors.get(change_path(change), ())]
        if counts := stats.get(change_path(change)):
            fields |= {
                "added_lines": counts.added_lines,
                "removed_lines": counts.removed_lines,
                "binary": counts.binary,
            }
        if change.layout == LAYOUT_STATEMENTS and change.new_entry.content_id:
            content_id = change.new_entry.content_id
            pieces = client.checkpoints.content(content_id, checkpoint_id=diff.checkpoint_id, path=change_path(change))
            statement = parse_statement(b"".join(pieces))
            fields["statement"] = as_json(statement)
            fields["row_counts"] = count_rows(statement.tables)._asdict()
        return fields

    sorter = ChangeSorter(include_ignored=include_ignored)
    written = _written_changes(diff, sorter, include_ignored)
    result: dict[str, Any] = {
        "checkpoint_id": diff.checkpoint_id or None,
        "base_checkpoint_id": diff.from_checkpoint_id or None,
        "changes": list(map(change_json, written)),
        "ignored": [],
    }
    if stat:
        result["added_lines"] = sum(each.added_lines for each in stats.values())
        result["removed_lines"] = sum(each.removed_lines for each in stats.values())
    if not diff.checkpoint_id:
        return result
    result["left_out"] = []
    for reason, changes in sorter.left_out():
        if reason == LEFT_OUT_IGNORED:
            result["ignored"] = [
                {"path": _path_text(change), "kind": change_kind(change)}
                for change in _without_implied_folders(changes)
            ]
        else:
            why = enum_word(LeftOut, reason)
            result["left_out"] += [
                {"path": _path_text(each), "kind": change_kind(each), "reason": why} for each in changes
            ]
    result["notices"] = [{**as_json(each.notice), "decision_ids": list(each.decision_ids)} for each in _notices(diff)]
    return result


def show_changed_paths(screen: Screen, notes: Screen, diff: Diff, include_ignored: bool) -> None:
    sorter = ChangeSorter(include_ignored=include_ignored)
    written = _written_changes(diff, sorter, include_ignored)
    screen.table(
        (Styled(change_kind(change), _KIND_STYLES[change_kind(change)]), _listed_path(change)) for change in written
    )
    screen.stream.flush()
    show_what_is_not_written(notes, diff, sorter, has_changes=bool(written))


def show_names(screen: Screen, notes: Screen, diff: Diff, include_ignored: bool, seen_from: bytes) -> None:
    """Only the paths, as they would be typed in that folder."""
    sorter = ChangeSorter(include_ignored=include_ignored)
    written = _written_changes(diff, sorter, include_ignored)
    for change in written:
        screen.line(_listed_path(change, seen_from))
    screen.stream.flush()
    show_what_is_not_written(notes, diff, sorter, has_changes=bool(written))


def show_stat(screen: Screen, notes: Screen, diff: Diff, include_ignored: bool, seen_from: bytes = b"") -> None:
    sorter = ChangeSorter(include_ignored=include_ignored)
    stats = {}
    in_words = {}
    rehearsed = RehearsedEntries()
    pieces = diff.pieces(include_ignored=include_ignored, binary=False, structured_statements=True)
    for change, text in by_change(pieces):
        stats[change_path(change)] = stat_of(change, text)
        if change.layout == LAYOUT_STATEMENTS and change.HasField("new_entry") and text:
            statement = parse_statement(text)
            rehearsed.add(change, statement)
            if statement.HasField("rehearsal"):
                in_words[change_path(change)] = describe_totals([statement])
    written = _without_implied_folders(each.change for each in stats.values() if sorter.add(each.change))
    draw_stats(screen, [(_listed_path(change, seen_from), stats[change_path(change)]) for change in written], in_words)
    show_outlooks(screen, rehearsed.outlooks(), in_brief=True)
    screen.stream.flush()
    show_what_is_not_written(notes, diff, sorter, has_changes=bool(written))


def show_patch(
    screen: Screen, notes: Screen, diff: Diff, include_ignored: bool, *, raw: bool, with_outlooks: bool = True
) -> None:
    sorter = ChangeSorter(include_ignored=include_ignored)
    rehearsed = RehearsedEntries()
    if raw:
        written = _write_patch(screen, diff, sorter, include_ignored)
    else:
        written = _draw_patch(screen, diff, sorter, rehearsed, include_ignored)
    if with_outlooks:
        show_outlooks(screen, rehearsed.outlooks())
    screen.stream.flush()
    # A patch has no way to speak of a folder, yet Apply writes it.
    for folder in filter(is_folder, _without_implied_folders(written)):
        if change_kind(folder) == "modified":
            what = f"mode {folder.old_entry.mode:o} to {folder.new_entry.mode:o}"
        else:
            what = f"empty, {change_kind(folder)}"
        notes.line(Styled(f"Folder {_path_text(folder)}/: {what}", "bold"))
    show_what_is_not_written(notes, diff, sorter, has_changes=bool(written))


def _stats_by_path(diff: Diff, include_ignored: bool) -> dict[bytes, ChangeStat]:
    return {change_path(each.change): each for each in diff.stats(include_ignored=include_ignored)}


def _path_text(change: Change) -> str:
    return path_to_text(change_path(change))


def _listed_path(change: Change, seen_from: bytes = b"") -> str:
    """In full, or from the folder with the full path `seen_from`."""
    if change.old_path:
        return f"{change.resource}/{path_to_text(change.old_path)} -> {_path_text(change)}"
    if change.layout == LAYOUT_STATEMENTS:
        return _path_text(change)
    path = posixpath.relpath(b"/" + change_path(change), b"/" + seen_from)
    return path_to_text(path) + ("/" if is_folder(change) else "")


def _without_implied_folders(changes: Iterable[Change]) -> list[Change]:
    """Leaves out each folder that only comes or goes with something listed inside it."""
    changes = list(changes)
    parents = {(each.resource, parent_of(path)) for each in changes for path in (each.path, each.old_path)}
    return [each for each in changes if change_kind(each) == "modified" or (each.resource, each.path) not in parents]


def _written_changes(diff: Diff, sorter: ChangeSorter, include_ignored: bool) -> list[Change]:
    written = [change for change in diff.changes(include_ignored=include_ignored) if sorter.add(change)]
    return _without_implied_folders(written)


def _notices(diff: Diff) -> Sequence[ReviewNotice]:
    return diff.notices if isinstance(diff, Review) else ()


def _write_patch(screen: Screen, diff: Diff, sorter: ChangeSorter, include_ignored: bool) -> list[Change]:
    written = []
    screen.stream.flush()
    for piece in diff.pieces(include_ignored=include_ignored, binary=True):
        if piece.HasField("change") and sorter.add(piece.change):
            written.append(piece.change)
        screen.stream.buffer.write(piece.text)
    return written


def _draw_patch(
    screen: Screen, diff: Diff, sorter: ChangeSorter, rehearsed: RehearsedEntries, include_ignored: bool
) -> list[Change]:
    written = []
    authors: Mapping[bytes, Sequence[Author]] = {}
    if isinstance(diff, Review):
        authors = authors_by_path(diff, include_ignored=include_ignored) or {}
    pieces = diff.pieces(include_ignored=include_ignored, binary=False, structured_statements=True)
    for change, text in by_change(pieces):
        if not sorter.add(change):
            continue
        written.append(change)
        if found := authors.get(change_path(change)):
            names = [f"{fit_line(author.name, _NAME_WIDTH)} ({short_id(author.decision_id)})" for author in found]
            screen.line(Styled(f"# By {_latest_names(names)}", "dim"))
        draw_change(screen, change, text, rehearsed)
    return written


def entries_of(diff: Diff) -> Iterator[tuple[Change, Statement]]:
    """Only what it has of databases."""
    paths = [change_path(change) for change in diff.changes() if change.layout == LAYOUT_STATEMENTS]
    if paths:
        for change, text in by_change(diff.only(paths).pieces(structured_statements=True)):
            yield change, parse_statement(text)


def show_entries(screen: Screen, diff: Diff) -> None:
    rehearsed = RehearsedEntries()
    for change, statement in entries_of(diff):
        rehearsed.add(change, statement)
        screen.line()
        show_statement(screen, change, statement)
    show_outlooks(screen, rehearsed.outlooks())


def draw_change(screen: Screen, change: Change, text: bytes, rehearsed: RehearsedEntries) -> None:
    if change.layout == LAYOUT_STATEMENTS:
        statement = parse_statement(text)
        rehearsed.add(change, statement)
        show_statement(screen, change, statement)
    else:
        draw_patch_text(screen, text)


def draw_patch_text(screen: Screen, text: bytes) -> None:
    in_header = False
    for line in map(as_text, text.split(b"\n")[:-1]):
        if line.startswith("diff --git "):
            in_header = True
        elif line.startswith(("@", "#")):
            in_header = False
        # A patch that git would refuse, such as one inside a `.git`, comes as comments.
        lead = line.removeprefix("# ")[:1]
        screen.line(Styled(line, "bold" if in_header else _LINE_STYLES.get(lead, "")))


def _latest_names(names: Sequence[str]) -> str:
    latest = ", ".join(names[-_MAX_NAMED:])
    if len(names) <= _MAX_NAMED:
        return latest
    return f"{counted(len(names) - _MAX_NAMED, 'earlier decision')}, {latest}"


def show_what_is_not_written(notes: Screen, diff: Diff, sorter: ChangeSorter, *, has_changes: bool) -> None:
    for group in sorter.left_out():
        if group.reason == LEFT_OUT_IGNORED:
            what = f"Left out without --include-ignored: {counted(len(group.changes), 'change')} that git ignores"
        else:
            what = f"Left out: {group.description}"
        notes.line(Styled(f"{what}, in {group.places}.", "dim"))
    for found in _notices(diff):
        notes.warning(f"{found.notice.message} By {_latest_names([short_id(each) for each in found.decision_ids])}.")
    if not has_changes:
        notes.line("No changes.")
