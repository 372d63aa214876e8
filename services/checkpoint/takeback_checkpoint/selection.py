"""Works out what each path holds once only the selected changes are made."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from takeback.type.v1.change_pb2 import LAYOUT_STATEMENTS, LEFT_OUT_IGNORED
from takeback.type.v1.selection_pb2 import Hunk, Selection
from takeback_checkpoint.changes.compare import PathChange
from takeback_checkpoint.patch.chosen_hunks import with_hunks
from takeback_checkpoint.patch.files import text_of
from takeback_checkpoint.store.content import ContentReader, StoredFile
from takeback_checkpoint.tree import entries
from takeback_checkpoint.tree.entries import ABSENT, FILE, FOLDER, Entry, kind_of
from takeback_shared.contracts import selections
from takeback_shared.contracts.writable import setid_bits_left_out
from takeback_shared.errors import AbortedError, InvalidArgumentError, NotFoundError
from takeback_shared.paths import ancestors, path_in_message, paths_in_message
from takeback_shared.reasons import Reason


class SelectedChanges:
    """All paths here are full ones."""

    def __init__(
        self, content: ContentReader, previewed: Iterable[PathChange], store: Callable[[bytes], bytes]
    ) -> None:
        """`store` keeps a file's content, and returns its id."""
        self._content = content
        self._store = store
        self.written: dict[bytes, PathChange] = {}
        """What a whole Apply would write."""
        self._left_out: dict[bytes, PathChange] = {}
        for change in previewed:
            among = self._left_out if change.left_out else self.written
            among[change.full_path] = change

    def entries_after(self, selection: Selection) -> dict[bytes, Entry]:
        """For each path that the selection changes."""
        hunks: dict[bytes, list[Hunk]] = defaultdict(list)
        for hunk in selection.hunks:
            hunks[hunk.path].append(hunk)
        self._require_written([*selection.paths, *hunks, *selection.modes])
        after = {path: self._with_hunks(path, its_hunks) for path, its_hunks in hunks.items()}
        for path in selection.modes:
            after[path] = self._with_new_mode(path, after)
        shapes = {path: _shape_of(change) for path, change in self.written.items()}
        for path in selections.chosen_by(selection.paths, shapes):
            after[path] = self.written[path].new
        self._require_whole_journals(after)
        self._require_nothing_left_out_is_replaced(after)
        return after

    def _require_written(self, paths: Sequence[bytes]) -> None:
        selections.require_matches(paths, [*self.written, *self._left_out])
        if not (missing := selections.unmatched(paths, self.written)):
            return
        below = [self._left_out[path] for path in selections.at_or_below(self._left_out, set(missing))]
        is_ignored = any(change.left_out == LEFT_OUT_IGNORED for change in below)
        remedy = "Set `include_ignored` to write what git ignores" if is_ignored else "The diff says why"
        raise NotFoundError(
            Reason.PATH_NOT_CHANGED, f"Apply leaves out every change at or below {paths_in_message(missing)}. {remedy}."
        )

    def _with_hunks(self, path: bytes, hunks: Sequence[Hunk]) -> Entry:
        change = self.written.get(path)
        if change is None or change.layout == LAYOUT_STATEMENTS or not _stays(change, FILE):
            raise _invalid(f"{path_in_message(path)} is not an edited file, so it has no hunks. Choose it by its path")
        content_ids = (entries.object_id(change.old), entries.object_id(change.new))
        if any((hunk.old_content_id, hunk.new_content_id) != content_ids for hunk in hunks):
            raise AbortedError(
                Reason.PLAN_MOVED,
                f"The hunks of {path_in_message(path)} are from an earlier diff. Nothing was written. Choose again.",
            )

        def read(entry: Entry) -> Iterable[bytes]:
            return self._content.stream(StoredFile.of(entry, path))

        old_text = text_of(change.old, read)
        new_text = text_of(change.new, read)
        if old_text is None or new_text is None:
            raise _invalid(f"{path_in_message(path)} is binary, so it has no hunks. Choose it by its path")
        text = with_hunks(old_text, new_text, hunks)
        mode = entries.mode(change.old)
        mode &= ~setid_bits_left_out(mode, mode, same_content=False)
        return entries.file(mode, len(text), self._store(text))

    def _with_new_mode(self, path: bytes, with_hunks_made: Mapping[bytes, Entry]) -> Entry:
        change = self.written.get(path)
        has_two_modes = change is not None and (_stays(change, FILE) or _stays(change, FOLDER))
        if change is None or not has_two_modes or entries.mode(change.old) == entries.mode(change.new):
            raise _invalid(f"The mode of {path_in_message(path)} does not change. Choose it by its path")
        if kind_of(change.new) == FOLDER:
            return change.new
        file = with_hunks_made.get(path, change.old)
        return entries.file(entries.mode(change.new), entries.size(file), entries.object_id(file))

    def _require_whole_journals(self, after: Mapping[bytes, Entry]) -> None:
        statements = [change for change in self.written.values() if change.layout == LAYOUT_STATEMENTS]
        chosen = {change.resource for change in statements if change.full_path in after}
        for change in statements:
            if change.resource in chosen and change.full_path not in after:
                database = change.resource
                raise _invalid(
                    f"The statements of {database} cannot be split. Choose them all, with the path {database}"
                )

    def _require_nothing_left_out_is_replaced(self, after: Mapping[bytes, Entry]) -> None:
        for path in self._left_out:
            for folder in ancestors(path):
                if folder in after and kind_of(after[folder]) != FOLDER:
                    raise _invalid(
                        f"The folder {path_in_message(folder)} cannot be replaced while Apply leaves out the removal "
                        f"of {path_in_message(path)}. If git ignores that, set `include_ignored`"
                    )


def _stays(change: PathChange, kind: int) -> bool:
    return kind_of(change.old) == kind == kind_of(change.new)


def _shape_of(change: PathChange) -> selections.Shape:
    return selections.Shape(kind_of(change.old) == FOLDER, kind_of(change.new) == FOLDER, change.new == ABSENT)


def _invalid(message: str) -> InvalidArgumentError:
    return InvalidArgumentError(Reason.INVALID_SELECTION, f"{message}.")
