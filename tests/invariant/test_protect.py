import pytest
from hypothesis import given
from hypothesis import strategies as st

from takeback_invariant.checks.protect import protected_paths
from takeback_shared.globs import GlobError
from tests.invariant.builders import change, edit, file, folder, symlink


@pytest.mark.parametrize(
    ("globs", "protected", "free"),
    [
        (["LICENSE"], ["LICENSE", "sub/LICENSE", "LICENSE/inside"], ["LICENSE.md", "license", "LICENSE\n"]),
        (["/LICENSE"], ["LICENSE"], ["sub/LICENSE", "app/LICENSE"]),
        (["app/LICENSE"], ["app/LICENSE"], ["LICENSE"]),
        (["*.pem"], ["a.pem", ".pem", "x/y/z.pem", "new\nline/a.pem", b"\xff/\xfe.pem"], ["a.pem.txt"]),
        (["docs/"], ["docs/a", "x/docs/a/b"], ["docs", "docsx/a"]),
        (["a/**/z"], ["a/z", "a/b/c/z", "a/\n/z"], ["b/a/z"]),
        (["*"], ["a", "\n", b"\xff", "a/b"], []),
        (["docs/", "!docs/draft.md"], ["docs/a.md"], ["docs/draft.md"]),
        (["*", "!docs/**"], ["a.py", "src/a.py"], ["docs/a.md", "docs/x/a.md"]),
        (["*", "!*/", "!*.md"], ["a.py", "src/a.py"], ["a.md", "src/a.md"]),
        (["voilà", "日本?.txt"], ["voilà", "日本語.txt"], ["voil", "日本.txt"]),
        (["v[0-9].sql", "\\#x", "a\\*", "\\{a,b}"], ["v1.sql", "#x", "a*", "{a,b}"], ["vx.sql", "ab"]),
        (["\\[id\\].tsx", "a\\\\b"], ["[id].tsx", "a\\b"], ["i.tsx"]),
    ],
)
def test_globs_match_inside_a_resource(globs, protected, free):
    forbids = protected_paths(tuple(globs)).forbids
    assert [path for path in protected + free if forbids(edit(path))] == protected


@pytest.mark.parametrize(
    ("glob", "path", "old", "new", "forbidden"),
    [
        ("conf/key", "conf/key", None, file(), True),
        ("conf/key", "conf/key", file(), None, True),
        ("conf/key", "conf/key", file(), file(mode=0o755), True),
        ("conf/key", "conf/key", file(), symlink(), True),
        ("conf/key", "conf", folder(), folder(0o777), True),
        ("conf/key", "conf", folder(), symlink(), True),
        ("conf/key", "conf", None, symlink(), True),
        ("conf/key", "conf", symlink(), None, True),
        ("conf/key", "", folder(), folder(0o700), True),
        ("conf/key", "conf", None, folder(), False),
        ("conf/key", "conf", folder(), None, False),
        ("conf/key", "conf/other", None, symlink(), False),
        ("conf/key", "conf/sub", folder(), folder(0o700), False),
        ("conf/key", "other", folder(), folder(0o700), False),
        ("apps/*/conf/key", "apps/web", None, symlink(), True),
        ("**/conf/key", "a/b/conf", None, symlink(), True),
        ("**/conf/key", "a/b", None, symlink(), False),
        ("conf/", "conf", None, folder(), True),
        ("conf/", "conf", file(), folder(), True),
        ("conf/", "conf", None, symlink(), True),
        ("conf/", "conf", None, file(), False),
        ("*.pem", "link", None, symlink(), False),
    ],
)
def test_every_way_to_alter_a_protected_path_counts(glob, path, old, new, forbidden):
    assert protected_paths((glob,)).forbids(change(path, old, new)) is forbidden


@pytest.mark.parametrize(
    ("globs", "cause"),
    [
        ([], "has no glob"),
        ([""], "names nothing"),
        (["  "], "names nothing"),
        (["/"], "names nothing"),
        (["a", "!"], "names nothing"),
        ([" a"], "starts with a space"),
        (["#a"], "is a comment"),
        (["a\nb"], "control character"),
        (["a\0"], "control character"),
        (["./a"], "which no path has"),
        (["a/../b"], "which no path has"),
        (["a/."], "which no path has"),
        (["a//b"], "which no path has"),
        (["*.{pem,key}"], "braces"),
        (["src\\main.c"], "Separate folders with `/`"),
        (["[[:digit:]]"], "inside brackets"),
        (["a[b"], "unclosed"),
        (["[z-a]"], "backward range"),
        (["a\\"], "last backslash"),
        (["*a*a*a*a*a*b"], "more than four"),
        (["!a", "b"], "exception to nothing"),
    ],
)
def test_a_glob_that_is_invalid_or_can_never_match_is_refused(globs, cause):
    with pytest.raises(GlobError, match=cause):
        protected_paths(tuple(globs))


@given(st.lists(st.binary(min_size=1, max_size=4).filter(lambda name: b"/" not in name), max_size=3))
def test_no_folder_name_hides_a_protected_file(names):
    assert protected_paths(("key",)).forbids(edit(b"/".join([*names, b"key"])))
    assert protected_paths(("top/**/key",)).forbids(edit(b"/".join([b"top", *names, b"key"])))


@given(st.text("ab/*?[]!\\.- ^", max_size=8))
def test_any_glob_is_either_refused_or_usable(glob):
    try:
        forbids = protected_paths((glob,)).forbids
    except GlobError as failure:
        assert repr(glob) in str(failure)  # noqa: PT017
    else:
        assert forbids(change("", folder(), folder(0o700)))
