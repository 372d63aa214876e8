"""Globs in gitignore syntax, and the changes that they forbid. No I/O."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from typing import Any

from pathspec import GitIgnoreSpec
from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

from takeback.type.v1.change_pb2 import ENTRY_KIND_FOLDER, ENTRY_KIND_SYMLINK, Change, Entry

# What gitignore accepts but nobody means. A rule with such a glob would look like protection and give none.
_MISTAKES = (
    (r"[\x00-\x1f]", "has a control character. Give each glob as an item of its own"),
    (r"\A!?/?\s*\Z", "names nothing. Use `*` for everything"),
    (r"\A!?\s", "starts with a space. Remove it, or escape it with a backslash"),
    (r"\A#", "is a comment. Write `\\#` for a name that starts with `#`"),
    (r"(\A!?|/)\.\.?(/|\s*\Z)|//", "has an empty, `.` or `..` part, which no path has. Start at the resource's top"),
    (r"(?<!\\)\{[^}]*,[^}]*\}", "has braces, which gitignore syntax does not expand. Give one glob for each choice"),
    (r"(?<!\\)\\\w", "has a backslash that escapes nothing. Separate folders with `/`"),
    (
        r"(?<!\\)\[[^\]]*[\[\\]",
        "has `[` or a backslash inside brackets. List plain characters or ranges, as in `[0-9]`",
    ),
    # Matching backtracks, at a cost that is a power of the number of stars.
    (r"(\*[^*/]*){5}", "has more than four `*` in one name. Use fewer"),
)


class GlobError(ValueError):
    """Says which glob is wrong, why, and what to write."""


class _Pattern(GitIgnoreSpecPattern):
    """pathspec's pattern, with a newline in a path as a character like any other."""

    @classmethod
    def pattern_to_regex(cls, pattern: Any) -> tuple[Any, bool | None]:
        regex, include = super().pattern_to_regex(pattern)
        if regex is None:
            raise ValueError(pattern)
        return "(?s)" + re.sub(r"\|\$\)\Z", r"|\\Z)", regex), include


class Protection:
    def __init__(self, globs: tuple[str, ...]) -> None:
        patterns = [_parse(glob) for glob in globs]
        if not patterns:
            raise GlobError("`protect` has no glob. List the paths that must not change")
        if not patterns[0].include:
            raise GlobError(f"the glob {globs[0]!r} is an exception to nothing. Put what is protected before it")
        self._spec = GitIgnoreSpec(patterns, backend="simple")
        self._parents = [parent for glob in globs if not glob.startswith("!") for parent in _parents(glob)]

    def forbids(self, change: Change) -> bool:
        # Bytes that are not UTF-8 become lone surrogates, which only a wildcard matches.
        path = change.path.decode(errors="surrogateescape")
        entries = [entry for entry in (change.old_entry, change.new_entry) if entry.kind]
        names = {f"{path}/" if entry.kind == ENTRY_KIND_FOLDER else path for entry in entries}
        if any(self._spec.match_file(name) for name in names):
            return True
        if not _alters_what_is_below(entries):
            return False
        # A symlink can stand where a protected folder would be, so here it counts as one.
        return not path or self._spec.match_file(f"{path}/") or any(parent.match(path) for parent in self._parents)


@functools.lru_cache(maxsize=256)
def protection(globs: tuple[str, ...]) -> Protection:
    """Raises `GlobError` for a glob that is invalid or can never match."""
    return Protection(globs)


def _parse(glob: str) -> _Pattern:
    for mistake, problem in _MISTAKES:
        if re.search(mistake, glob):
            raise GlobError(f"the glob {glob!r} {problem}")
    try:
        return _Pattern(glob)
    except (ValueError, re.error):
        raise GlobError(
            f"the glob {glob!r} has an unclosed `[`, a backward range or a last backslash. Complete or escape it"
        ) from None


def _parents(glob: str) -> Iterator[re.Pattern[str]]:
    """Matches each folder that the glob spells out on the way to its last name."""
    names = glob.rstrip().strip("/").split("/")
    for depth, name in enumerate(names[:-1], start=1):
        if name != "**":
            regex, _ = _Pattern.pattern_to_regex("/" + "/".join(names[:depth]))
            yield re.compile(rf"{regex}(?<!/)\Z")


def _alters_what_is_below(entries: list[Entry]) -> bool:
    """A folder's new mode and a symlink do so without any path below them being listed as changed."""
    kinds = [entry.kind for entry in entries]
    return ENTRY_KIND_SYMLINK in kinds or kinds == [ENTRY_KIND_FOLDER, ENTRY_KIND_FOLDER]
