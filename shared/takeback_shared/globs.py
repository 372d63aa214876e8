"""The globs that users write, in gitignore syntax: a rule's `protect`, a step's `reads` and a resource's `exclude`."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from pathspec import GitIgnoreSpec
from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

# What gitignore accepts but nobody means. Such a glob would seem to name paths, and match none of them.
_MISTAKES = (
    (r"[\x00-\x1f]", "has a control character. Give each glob as an item of its own"),
    (r"\A!?/?\s*\Z", "names nothing. Use `*` for everything"),
    (r"\A!?\s", "starts with a space. Remove it, or escape it with a backslash"),
    (r"\A#", "is a comment. Write `\\#` for a name that starts with `#`"),
    (r"(\A!?|/)\.\.?(/|\s*\Z)|//", "has an empty, `.` or `..` part, which no path has. Start at the resource's top"),
    (r"(?<!\\)\{[^}]*,[^}]*\}", "has braces, which gitignore syntax does not expand. Give one glob for each choice"),
    (r"(?<!\\)\\\w", "has a backslash that escapes nothing. Separate folders with `/`"),
    (
        r"(?<!\\)\[[^\]]*(\[:|\\)|(?<!\\)\[:\w+:\]",
        "has a named class or a backslash inside brackets. List plain characters or ranges, as in `[0-9]`",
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
            return None, None
        # `.` must match a newline, and `$` must not match before one.
        return "(?s)" + re.sub(r"\|\$\)\Z", r"|\\Z)", regex), include


class Globs:
    """Takes whatever a release has stored. Globs that come from a user go through `check_globs` first."""

    def __init__(self, globs: Sequence[str]) -> None:
        self._globs = globs
        self._spec = GitIgnoreSpec([_Pattern(glob) for glob in globs], backend="simple")

    def match(self, path: bytes, *, is_folder: bool = False) -> bool:
        """Whether the globs name a path of a resource, or a folder above it."""
        text = _text(path)
        if is_folder:
            text += "/"
        return self._spec.match_file(text)

    def lead_through(self, path: bytes) -> bool:
        """Whether a glob spells this folder out on the way to its last name, as `conf/key` does `conf`."""
        text = _text(path)
        return any(parent.match(text) for parent in self._parents)

    @functools.cached_property
    def _parents(self) -> list[re.Pattern[str]]:
        parents: list[re.Pattern[str]] = []
        for glob in self._globs:
            if not glob.startswith("!"):
                parents += _parent_patterns(glob)
        return parents


def check_globs(globs: Sequence[str]) -> None:
    """Raises `GlobError` for the first that is invalid or can never match."""
    for glob in globs:
        for mistake, problem in _MISTAKES:
            if re.search(mistake, glob):
                raise GlobError(f"the glob {glob!r} {problem}")
        if not _is_complete(glob):
            raise GlobError(
                f"the glob {glob!r} has an unclosed `[`, a backward range or a last backslash. Complete or escape it"
            )
    if globs and globs[0].startswith("!"):
        raise GlobError(f"the glob {globs[0]!r} is an exception to nothing. Put what it excepts from before it")


def _is_complete(glob: str) -> bool:
    try:
        return _Pattern(glob).include is not None
    except (ValueError, re.error):
        return False


def _parent_patterns(glob: str) -> Iterator[re.Pattern[str]]:
    """For `a/*/c`, patterns that match exactly `a` and `a/*`."""
    names = glob.rstrip().strip("/").split("/")
    for depth, name in enumerate(names[:-1], start=1):
        if name != "**":
            regex, _ = _Pattern.pattern_to_regex("/" + "/".join(names[:depth]))
            if regex is not None:
                yield re.compile(rf"{regex}(?<!/)\Z")


def _text(path: bytes) -> str:
    """Bytes that are not UTF-8 become lone surrogates, which only a wildcard matches."""
    return path.decode(errors="surrogateescape")
