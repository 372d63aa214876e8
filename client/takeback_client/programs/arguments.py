"""Looks into another program's arguments."""

from __future__ import annotations

from collections.abc import Container, Sequence


def has_option(argv: Sequence[str], *names: str) -> bool:
    return any(word.partition("=")[0] in names for word in _before_dashes(argv))


def option_values(argv: Sequence[str], *names: str) -> list[str]:
    words = _before_dashes(argv)
    values = []
    for word, following in zip(words, [*words[1:], ""], strict=True):
        name, equals, value = word.partition("=")
        if name in names:
            values.append(value if equals else following)
    return values


def without_option(argv: Sequence[str], *names: str) -> list[str]:
    """Less each use of an option that takes a value."""
    words = _before_dashes(argv)
    pairs = zip(["", *words], words, strict=False)
    kept = [word for before, word in pairs if before not in names and word.partition("=")[0] not in names]
    return [*kept, *argv[len(words) :]]


def next_operand(argv: Sequence[str], start: int, options_with_values: Container[str]) -> int:
    """The index of the first word from `start` that is no option or option's value, or else the length."""
    index = start
    while index < len(argv) and argv[index].startswith("-") and argv[index] not in ("-", "--"):
        index += 2 if argv[index] in options_with_values else 1
    return min(index, len(argv))


def inserted(argv: Sequence[str], index: int, *words: str) -> list[str]:
    return [*argv[:index], *words, *argv[index:]]


def _before_dashes(argv: Sequence[str]) -> Sequence[str]:
    return argv[: argv.index("--")] if "--" in argv else argv
