"""Single patterns, compared with git's own answers."""

import itertools
import random

from takeback_checkpoint.changes.gitignore import GitignorePatterns
from tests.checkpoint.driver import ignored_by_git
from tests.support.sandboxes import git

NAMES = [
    b"a",
    b"b",
    b"ab",
    b"a.c",
    b"A",
    b"1",
    b"a b",
    b"a ",
    b"#a",
    b"!a",
    b"*",
    b"[",
    b"]",
    b"-",
    b"\\",
    b"\xe9",
    b"a\nb",
]
FOLDERS = [b"d", b"d/d", b"d/e", b"d/e/d", b"e"]
PATTERNS = (
    rb"""
a|/a|d/a|d/|/d/|d/e/|*|/*|*/|d/*|*/a|**|**/|**/a|d/**|d/**/|d/**/a|**/e/**|**/**/a|a**|**b|d/***|a*b|*.c|?|a?|?/a
[ab]|[!a]|[^a]|[a-b]|[b-a]|[]]|[!]]|[a-]|[-a]|[\]]|[a|[|[[]|[[:alpha:]]|[[:digit:][:punct:]]|[![:lower:]]|[[:nope:]]
d[/]a|d[!a]a|\#a|#a|\!a|!a|\*|\\|a\|a b|a  |a\ |a\  | a|a\b|/|!|//a|d//a|d\/a|./a|*a*|a*b*|d/*/d|[\a-\b]
""".strip()
    .replace(b"\n", b"|")
    .split(b"|")
)
PATTERNS += [b"a\r", b"a\t", b"\xe9", b"\xef\xbb\xbfa"]


def ignored_here(text, paths):
    patterns = GitignorePatterns(text)

    def ignored(path):
        above = itertools.accumulate(path.split(b"/"), lambda head, name: head + b"/" + name)
        return any(patterns.ignores(one, is_folder=one in FOLDERS) for one in above)

    return set(filter(ignored, paths))


def test_patterns_match_as_in_git(tmp_path):
    git(tmp_path, "init")
    for folder in FOLDERS:
        (tmp_path / folder.decode()).mkdir()
    paths = FOLDERS + [folder + name for folder in (b"", *(one + b"/" for one in FOLDERS)) for name in NAMES]
    chance = random.Random(0)
    mixes = [b"\n".join(chance.choice([b"", b"!"]) + one for one in chance.sample(PATTERNS, 6)) for _ in range(60)]
    for text in PATTERNS + mixes:
        (tmp_path / ".gitignore").write_bytes(text + b"\n")
        assert ignored_here(text + b"\n", paths) == ignored_by_git(tmp_path, paths), text


def test_many_stars_do_not_backtrack():
    patterns = GitignorePatterns(b"*a" * 40 + b"*b\n" + b"**/a/" * 40 + b"b\n")
    assert patterns.ignores(b"a/" * 200 + b"a" * 200, is_folder=False) is None
