"""One path's change in git's patch format. What git cannot express goes in `#` lines, which it passes over."""

from __future__ import annotations

import base64
import hashlib
import re
import string
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from takeback_checkpoint.patch.hunks import unified
from takeback_checkpoint.tree import entries
from takeback_checkpoint.tree.entries import ABSENT, FILE, FOLDER, SYMLINK, Entry, kind_of
from takeback_shared.contracts.writable import mode_in_commit

MAX_TEXT_BYTES = 16 << 20
_MAX_TEXT_LINES = 500_000
_GIT_FILE_MODES = {0o644, 0o755}
# A line of a binary patch starts with a letter that gives its length, from `A` for 1 to `z` for 52.
_LINE_LENGTHS = (string.ascii_uppercase + string.ascii_lowercase).encode()
_UNSAFE = re.compile(rb'[^ -~]|["\\]')
# git refuses a whole patch that writes to one of these.
_GITS_OWN = re.compile(rb"(?:^|[/\\])(?:\.git|git~1)[. ]*(?:[/\\:]|\Z)", re.IGNORECASE)
Reader = Callable[[Entry], Iterable[bytes]]


class RenameOrigin(NamedTuple):
    """Where a renamed file was."""

    path: bytes
    similarity: int


def file_patch(path: bytes, old: Entry, new: Entry, read: Reader, *, binary: bool) -> Iterator[bytes]:
    yield from _notes(path, old, new)
    if kind_of(old) == FOLDER:
        old = ABSENT
    if kind_of(new) == FOLDER:
        new = ABSENT
    if _GITS_OWN.search(path):
        yield from map(_as_comment, _replacement(path, old, new, read, binary=False))
    else:
        yield from _replacement(path, old, new, read, binary=binary)


def rename_patch(
    origin: RenameOrigin, path: bytes, old: Entry, new: Entry, read: Reader, *, binary: bool
) -> Iterator[bytes]:
    if _GITS_OWN.search(origin.path) or _GITS_OWN.search(path):
        yield from file_patch(origin.path, old, ABSENT, read, binary=binary)
        yield from file_patch(path, ABSENT, new, read, binary=binary)
    else:
        yield from _notes(path, old, new)
        yield from _git_patch(path, old, new, read, binary=binary, origin=origin)


def quoted(path: bytes) -> bytes:
    text = path.decode(errors="surrogateescape")
    if text.isprintable() and not re.search(r'["\\]| \Z', text):
        return path
    return b'"%s"' % _UNSAFE.sub(_escape, path)


def _escape(character: re.Match[bytes]) -> bytes:
    if character[0] in b'"\\':
        return b"\\" + character[0]
    return b"\\%03o" % ord(character[0])


def _as_comment(lines: bytes) -> bytes:
    return b"# " + lines.removesuffix(b"\n").replace(b"\n", b"\n# ") + b"\n"


def _replacement(path: bytes, old: Entry, new: Entry, read: Reader, *, binary: bool) -> Iterator[bytes]:
    """git has a path that changes its kind as a deletion and an addition."""
    if kind_of(old) == kind_of(new):
        yield from _git_patch(path, old, new, read, binary=binary)
    else:
        yield from _git_patch(path, old, ABSENT, read, binary=binary)
        yield from _git_patch(path, ABSENT, new, read, binary=binary)


def _notes(path: bytes, old: Entry, new: Entry) -> Iterator[bytes]:
    name = quoted(path)
    if kind_of(old) == FOLDER and kind_of(new) != FOLDER:
        yield b"# deleted folder %s\n" % name
    if kind_of(new) == FOLDER and kind_of(old) != FOLDER:
        yield b"# new folder %s, mode %04o\n" % (name, entries.mode(new))
    elif kind_of(new) == kind_of(old) and kind_of(new) != SYMLINK:
        old_mode = entries.mode(old)
        new_mode = entries.mode(new)
        git_shows_it = kind_of(new) == FILE and {old_mode, new_mode} == _GIT_FILE_MODES
        if old_mode != new_mode and not git_shows_it:
            yield b"# mode of %s: %04o -> %04o\n" % (name, old_mode, new_mode)
    elif kind_of(new) == FILE and entries.mode(new) not in _GIT_FILE_MODES:
        yield b"# mode of %s: %04o\n" % (name, entries.mode(new))


def _git_patch(
    path: bytes, old: Entry, new: Entry, read: Reader, *, binary: bool, origin: RenameOrigin | None = None
) -> Iterator[bytes]:
    both_are_files = kind_of(old) == FILE and kind_of(new) == FILE
    same_bytes = entries.object_id(old) == entries.object_id(new) if both_are_files else old == new
    if origin is None and same_bytes and _git_mode(old) == _git_mode(new):
        return
    old_name = quoted(b"a/" + (origin.path if origin else path))
    new_name = quoted(b"b/" + path)
    yield b"diff --git %s %s\n" % (old_name, new_name)
    if old == ABSENT:
        yield b"new file mode %s\n" % _git_mode(new)
    elif new == ABSENT:
        yield b"deleted file mode %s\n" % _git_mode(old)
    elif _git_mode(old) != _git_mode(new):
        yield b"old mode %s\nnew mode %s\n" % (_git_mode(old), _git_mode(new))
    if origin:
        yield b"similarity index %d%%\n" % origin.similarity
        yield b"rename from %s\nrename to %s\n" % (quoted(origin.path), quoted(path))
    if same_bytes:
        return
    source = b"/dev/null" if old == ABSENT else old_name
    target = b"/dev/null" if new == ABSENT else new_name
    old_text = text_of(old, read)
    new_text = None if old_text is None else text_of(new, read)
    if old_text is not None and new_text is not None:
        if old_text or new_text:
            yield b"--- %s\n+++ %s\n" % (_with_end_mark(source), _with_end_mark(target))
            yield from unified(old_text, new_text)
    elif binary:
        yield b"index %s..%s\nGIT binary patch\n" % (_git_id(old, read), _git_id(new, read))
        if new == ABSENT:
            yield from _literal(0, ())
        else:
            yield from _literal(entries.size(new), read(new))
    else:
        yield b"Binary files %s and %s differ\n" % (source, target)


def _with_end_mark(name: bytes) -> bytes:
    """A tab tells patch programs where a name with spaces ends."""
    return name + b"\t" if b" " in name else name


def _git_mode(entry: Entry) -> bytes:
    if kind_of(entry) == SYMLINK:
        return b"120000"
    return b"100%o" % mode_in_commit(entries.mode(entry))


def text_of(entry: Entry, read: Reader) -> bytes | None:
    """None for a file that counts as binary."""
    if kind_of(entry) == SYMLINK:
        return entries.link_target(entry)
    if kind_of(entry) != FILE:
        return b""
    if entries.size(entry) > MAX_TEXT_BYTES:
        return None
    data = b"".join(read(entry))
    if b"\0" in data or data.count(b"\n") > _MAX_TEXT_LINES:
        return None
    return data


def _git_id(entry: Entry, read: Reader) -> bytes:
    if entry == ABSENT:
        return b"0" * 40
    digest = hashlib.sha1(b"blob %d\0" % entries.size(entry), usedforsecurity=False)
    for data in read(entry):
        digest.update(data)
    return digest.hexdigest().encode()


def _literal(size: int, pieces: Iterable[bytes]) -> Iterator[bytes]:
    yield b"literal %d\n" % size
    compressor = zlib.compressobj()
    held = b""
    for data in pieces:
        held += compressor.compress(data)
        whole_lines = len(held) - len(held) % len(_LINE_LENGTHS)
        yield _base85(held[:whole_lines])
        held = held[whole_lines:]
    yield _base85(held + compressor.flush()) + b"\n"


def _base85(data: bytes) -> bytes:
    rows = (data[at : at + len(_LINE_LENGTHS)] for at in range(0, len(data), len(_LINE_LENGTHS)))
    return b"".join(b"%c%s\n" % (_LINE_LENGTHS[len(row) - 1], base64.b85encode(row, pad=True)) for row in rows)
