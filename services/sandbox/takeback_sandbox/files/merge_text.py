"""Merges texts line by line, exactly as `git merge` does.

`git merge-file` lines the versions up with another algorithm, and has no option for this one before git 2.44. So the
texts become the files of three commits in a scratch repository, and are all merged at once. The branches'
names become the labels of the conflict markers.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from takeback_sandbox.host.git_command import Git, GitError
from takeback_sandbox.host.temporary import temporary_folder
from takeback_shared.contracts.conflict_markers import OURS_LABEL, THEIRS_LABEL

# The user's settings could change line ends, or the style of the markers.
_NO_SETTINGS = {"GIT_CONFIG_GLOBAL": "/dev/null", "GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"}
_THROWAWAY = ("core.fsync=none", "core.compression=0")


class TextVersions(NamedTuple):
    base: bytes
    ours: bytes
    theirs: bytes


class MergedText(NamedTuple):
    text: bytes
    """With conflict markers, unless it is clean."""
    clean: bool


def merge_texts(texts: Sequence[TextVersions]) -> list[MergedText]:
    with temporary_folder() as scratch:
        git = Git(scratch, env={**_NO_SETTINGS, "XDG_CONFIG_HOME": str(scratch)}, settings=_THROWAWAY)
        git("init", "--quiet", "--template=")
        commits = (
            _commit("base", [versions.base for versions in texts]),
            _commit(OURS_LABEL, [versions.ours for versions in texts]),
            _commit(THEIRS_LABEL, [versions.theirs for versions in texts]),
        )
        git("fast-import", "--quiet", stdin=b"".join(commits))
        git("read-tree", "--reset", "-u", OURS_LABEL)
        done = git.attempt("merge-recursive", "--histogram", "base", "--", OURS_LABEL, THEIRS_LABEL, accept=(0, 1))
        unmerged = {int(line.rpartition(b"\t")[2]) for line in git("ls-files", "--unmerged").splitlines()}
        if done.returncode and not unmerged:
            raise GitError("merge-recursive", done.stderr.decode(errors="replace").strip())
        return [MergedText((scratch / str(n)).read_bytes(), clean=n not in unmerged) for n in range(len(texts))]


def _commit(branch: str, texts: Sequence[bytes]) -> bytes:
    """In the format of `git fast-import`. Each text is a file, named by its number."""
    header = f"commit refs/heads/{branch}\ncommitter Takeback <takeback@localhost> 0 +0000\ndata 0\n".encode()
    files = (b"M 644 inline %d\ndata %d\n%b\n" % (number, len(text), text) for number, text in enumerate(texts))
    return header + b"".join(files)
