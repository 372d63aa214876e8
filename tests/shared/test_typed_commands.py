import shlex
import subprocess

from hypothesis import given
from hypothesis import strategies as st
from ulid import ULID

from takeback_shared.ids import made_at
from takeback_shared.text import as_typed


def test_a_command_has_no_more_quotes_than_a_person_would_type():
    words = ["sed", "-i", "s/a/b/", "café.py", "print('a')", "$HOME", "it's $5", ""]
    assert as_typed(words) == r"""sed -i s/a/b/ café.py "print('a')" '$HOME' 'it'\''s $5' ''"""
    assert shlex.split(as_typed(words)) == words


@given(st.lists(st.text("a'\"\\$`! \n*~#é", max_size=6), min_size=1, max_size=20))
def test_a_shell_reads_the_same_words(words):
    printed = subprocess.check_output(["sh", "-c", f"printf '%s\\0' {as_typed(words)}"], text=True)
    assert printed.split("\0")[:-1] == words


@given(st.integers(0, 2**45))
def test_an_id_tells_when_it_was_made(milliseconds):
    assert made_at(str(ULID.from_timestamp(milliseconds))) == milliseconds / 1000
