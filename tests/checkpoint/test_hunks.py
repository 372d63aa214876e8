"""Line diffs: right for any input, short for usual input, and bounded in work."""

import re

from hypothesis import given, settings
from hypothesis import strategies as st

from takeback_checkpoint.patch import hunks
from takeback_checkpoint.patch.hunks import unified
from tests.checkpoint.driver import record_calls


def side_of(body, other_mark):
    """The lines of one side of a hunk."""
    lines = []
    for mark, text, no_newline in re.findall(rb"(?m)^([ +-])(.*)\n(\\.*\n)?", body):
        if mark != other_mark:
            lines.append(text if no_newline else text + b"\n")
    return lines


def range_of(text):
    """The index of a range's first line, and its length."""
    first, _, length = text.partition(b",")
    if length == b"0":
        return int(first), 0
    return int(first) - 1, int(length or 1)


def patched(old, patch):
    """Applies hunks strictly, checking their headers and context."""
    lines = old.splitlines(keepends=True)
    result = []
    position = 0
    for old_range, new_range, body in re.findall(rb"(?m)^@@ -(.*) \+(.*) @@\n((?:[^@].*\n)*)", patch):
        start, length = range_of(old_range)
        assert start >= position
        result += lines[position:start]
        position = start + length
        assert lines[start:position] == side_of(body, b"+")
        new_lines = side_of(body, b"-")
        assert range_of(new_range) == (len(result), len(new_lines))
        result += new_lines
    return b"".join(result + lines[position:])


TEXTS = st.lists(st.sampled_from([b"a\n", b"b\n", b"c", b"\n", b"".join(b"%d\n" % n for n in range(9))])).map(b"".join)


@settings(max_examples=200)
@given(TEXTS, TEXTS)
def test_hunks_turn_the_old_text_into_the_new(old, new):
    assert patched(old, b"".join(unified(old, new))) == new


def test_scattered_edits_to_a_long_file_stay_small():
    old = [b"line %d\n}\n" % number for number in range(20_000)]
    new = [b"changed\n}\n" if number % 1000 == 500 else line for number, line in enumerate(old)]
    patch = list(unified(b"".join(old), b"".join(new)))
    assert [sum(line.startswith(mark) for line in patch) for mark in (b"@", b"-", b"+")] == [20, 20, 20]


def test_work_stays_linear_when_each_round_finds_one_anchor(monkeypatch):
    # Each line occurs twice, and becomes unique only once its later copy has been cut off.
    old = b"".join(b"%d\n%d\nold\n" % (number + 1, number) for number in range(5000))
    new = old.replace(b"old", b"new")
    searches = record_calls(monkeypatch, hunks, "unique_matches")

    assert patched(old, b"".join(unified(old, new))) == new
    assert sum(len(old_lines) + len(new_lines) for old_lines, new_lines in searches) < 30 * 30_000
