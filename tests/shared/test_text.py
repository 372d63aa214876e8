"""The small helpers for text, paths and steps that several packages share."""

import pytest

from takeback.plan.v1.decision_pb2 import RUN_STATUS_FAILED, RunStatus
from takeback_shared.contracts.steps import choose_resource, is_variable_name
from takeback_shared.enums import enum_word, words_by_number
from takeback_shared.excerpts import head, head_to_line_end, tail
from takeback_shared.ids import new_id, short_id
from takeback_shared.paths import ancestors, ancestors_and_top, full_path
from takeback_shared.text import and_more, one_line


def test_one_line_is_short_and_printable():
    assert one_line(" a\n\tb \x1b[0m") == "a b ?[0m"
    assert one_line("abcde", 5) == "abcde"
    assert one_line("abcdef", 5) == "abcd…"


def test_a_list_counts_what_it_does_not_show():
    assert and_more(["a", "b"], 2) == "a, b"
    assert and_more(["a", "b"], 1502) == "a, b and 1,500 more"


def test_only_an_id_is_shortened():
    identifier = new_id()
    assert short_id(identifier) == identifier[-8:]
    assert short_id("the-name-of-a-plan") == "the-name-of-a-plan"


@pytest.mark.parametrize("room", range(4, 12))
def test_an_excerpt_keeps_characters_whole(room):
    text = "aé€😀" * 3
    start = head(text.encode(), room)
    end = tail(text.encode(), room)
    assert text.startswith(start.decode())
    assert text.endswith(end.decode())
    assert room - 3 <= len(start) <= room <= len(end) <= room + 3


def test_an_excerpt_of_short_or_binary_data():
    assert head(b"ab", 2) == head_to_line_end(b"ab", 2) == tail(b"ab", 2) == b"ab"
    assert head(b"\x80" * 20, 7) == tail(b"\x80" * 20, 7) == b"\x80" * 7
    assert tail(b"ab", 0) == b""


def test_a_head_stops_at_a_line_end_only_if_one_is_near():
    assert head_to_line_end(b"123456\n89abc", 10) == b"123456\n"
    assert head_to_line_end(b"1\n3456789abc", 10) == b"1\n3456789a"


def test_an_enum_value_is_a_lower_case_word():
    assert enum_word(RunStatus, RUN_STATUS_FAILED) == "failed"
    assert enum_word(RunStatus, 0) == ""
    assert enum_word(RunStatus, 99) == "unknown_99"
    assert 0 not in words_by_number(RunStatus.DESCRIPTOR)


def test_the_top_folder_has_the_empty_path():
    assert full_path("app", b"a/b") == b"app/a/b"
    assert full_path("app", b"") == b"app"
    assert list(ancestors(b"a/b/c")) == [b"a/b", b"a"]
    assert list(ancestors_and_top(b"a/b/c")) == [b"a/b", b"a", b""]
    assert list(ancestors_and_top(b"")) == []


@pytest.mark.parametrize(
    ("asked", "fitting", "chosen"),
    [
        ("", ["local/app"], "app"),
        ("App", ["local/app", "local/docs"], "app"),
        ("local/app", ["local/app", "local/docs"], "app"),
        ("", ["local/app", "local/docs"], None),
        ("other/app", ["local/app"], None),
        ("", [], None),
    ],
)
def test_a_step_works_on_the_one_resource_that_matches(asked, fitting, chosen):
    assert choose_resource(asked, fitting) == chosen


def test_a_variable_name_is_one_that_a_shell_can_export():
    assert is_variable_name("_a1")
    assert not any(map(is_variable_name, ["", "1a", "A;B", "a\n"]))
