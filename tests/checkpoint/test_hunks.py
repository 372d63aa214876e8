"""Line diffs: right for any input, short for usual input, and bounded in work."""

import re

from hypothesis import given, settings
from hypothesis import strategies as st

from takeback_checkpoint.patch import hunks
from takeback_checkpoint.patch.hunks import unified


def patched(old, patch):
    """Applies hunks strictly, checking their headers and context."""
    lines, result, at = old.splitlines(keepends=True), [], 0
    for header, body in re.findall(rb"(?m)^@@ (.*) @@\n((?:[^@].*\n)*)", patch):
        marked = re.findall(rb"(?m)^([ +-])(.*)\n(\\.*\n)?", body)
        sides = [[text + b"\n" * (not cut) for mark, text, cut in marked if mark != other] for other in (b"+", b"-")]
        (old_start, old_count), (new_start, new_count) = (
            (int(start), int(count or 1)) for start, count in re.findall(rb"(\d+),?(\d*)", header)
        )
        start = old_start - bool(old_count)
        result += lines[at:start]
        assert (start >= at, new_start - bool(new_count), new_count) == (True, len(result), len(sides[1]))
        at = start + old_count
        assert lines[start:at] == sides[0]
        result += sides[1]
    return b"".join(result + lines[at:])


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
    seen, anchors = [], hunks._anchors
    monkeypatch.setattr(hunks, "_anchors", lambda a, b: seen.append(len(a) + len(b)) or anchors(a, b))

    assert patched(old, b"".join(unified(old, new))) == new
    assert sum(seen) < 30 * 30_000
