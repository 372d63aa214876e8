"""What Apply may write. The checkpoint service previews by these rules, and the sandbox service holds to them."""

from __future__ import annotations

import stat
from collections.abc import Iterator

SETID_BITS = stat.S_ISUID | stat.S_ISGID


def git_folders_of(path: bytes) -> Iterator[bytes]:
    """Each `.git`, in any letter case, that a path is or lies in. Apply writes to none that exists."""
    if b".git" not in path.lower():
        return
    names = path.split(b"/")
    for depth, name in enumerate(names, 1):
        if name.lower() == b".git":
            yield b"/".join(names[:depth])


def setid_bits_left_out(new_mode: int, old_mode: int, *, same_content: bool) -> int:
    """A file keeps a setuid or setgid bit only if it had that bit, with the same content."""
    allowed = old_mode if same_content else 0
    return new_mode & SETID_BITS & ~allowed


def mode_in_commit(mode: int) -> int:
    """Of a file's mode, git keeps only whether it is executable."""
    return 0o755 if mode & stat.S_IXUSR else 0o644
