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
from takeback_checkpoint.tree.entries import ABSENT, FILE, FOLDER, SYMLINK, Entry

MAX_TEXT_BYTES = 16 << 20
_MAX_TEXT_LINES = 500_000
_LINE_LENGTHS = (string.ascii_uppercase + string.ascii_lowercase).encode()
_UNSAFE = re.compile(rb'[^ -~]|["\\]')
# git refuses a whole patch that writes to one of these.
_GITS_OWN = re.compile(rb"(?:^|[/\\])(?:\.git|git~1)[. ]*(?:[/\\:]|\Z)", re.IGNORECASE)
Reader = Callable[[Entry], Iterable[bytes]]


class Origin(NamedTuple):
    """Where a renamed file was."""

    path: bytes
    similarity: int


def file_patch(path: bytes, old: Entry, new: Entry, read: Reader, *, binary: bool) -> Iterator[bytes]:
    yield from _notes(path, old, new)
    old, new = (ABSENT if entry[0] == FOLDER else entry for entry in (old, new))
    steps = [(old, new)] if old[0] == new[0] else [(old, ABSENT), (ABSENT, new)]
    refused = _GITS_OWN.search(path)
    for was, now in steps:
        for line in _git_patch(path, was, now, read, binary=binary and not refused):
            yield b"# " + line[:-1].replace(b"\n", b"\n# ") + b"\n" if refused else line


def rename_patch(origin: Origin, path: bytes, old: Entry, new: Entry, read: Reader, *, binary: bool) -> Iterator[bytes]:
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
    return b'"%s"' % _UNSAFE.sub(
        lambda found: b"\\" + found[0] if found[0] in b'"\\' else b"\\%03o" % ord(found[0]), path
    )


def _notes(path: bytes, old: Entry, new: Entry) -> Iterator[bytes]:
    name = quoted(path)
    if old[0] == FOLDER and new[0] != FOLDER:
        yield b"# deleted folder %s\n" % name
    if new[0] == FOLDER and old[0] != FOLDER:
        yield b"# new folder %s, mode %04o\n" % (name, entries.mode(new))
    elif new[0] == old[0] != SYMLINK:
        modes = entries.mode(old), entries.mode(new)
        if modes[0] != modes[1] and (new[0] == FOLDER or set(modes) != {0o644, 0o755}):
            yield b"# mode of %s: %04o -> %04o\n" % (name, *modes)
    elif new[0] == FILE and entries.mode(new) not in (0o644, 0o755):
        yield b"# mode of %s: %04o\n" % (name, entries.mode(new))


def _git_patch(
    path: bytes, old: Entry, new: Entry, read: Reader, *, binary: bool, origin: Origin | None = None
) -> Iterator[bytes]:
    same_bytes = old == new or (old[0] == new[0] == FILE and entries.object_id(old) == entries.object_id(new))
    if origin is None and same_bytes and _git_mode(old) == _git_mode(new):
        return
    names = quoted(b"a/" + (origin.path if origin else path)), quoted(b"b/" + path)
    yield b"diff --git %s %s\n" % names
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
    source, target = (b"/dev/null" if entry == ABSENT else name for entry, name in zip((old, new), names, strict=True))
    if (was := _text(old, read)) is not None and (now := _text(new, read)) is not None:
        if was or now:
            # A tab tells patch programs where a name with spaces ends.
            yield b"--- %s%s\n+++ %s%s\n" % (source, b"\t" * (b" " in source), target, b"\t" * (b" " in target))
            yield from unified(was, now)
    elif binary:
        yield b"index %s..%s\nGIT binary patch\n" % (_git_id(old, read), _git_id(new, read))
        yield from _literal(entries.size(new), read(new)) if new != ABSENT else _literal(0, ())
    else:
        yield b"Binary files %s and %s differ\n" % (source, target)


def _git_mode(entry: Entry) -> bytes:
    return b"120000" if entry[0] == SYMLINK else b"100755" if entries.mode(entry) & 0o100 else b"100644"


def _text(entry: Entry, read: Reader) -> bytes | None:
    """None for a file that counts as binary."""
    if entry[0] != FILE:
        return entries.link_target(entry) if entry[0] == SYMLINK else b""
    if entries.size(entry) > MAX_TEXT_BYTES:
        return None
    data = b"".join(read(entry))
    return None if 0 in data or data.count(b"\n") > _MAX_TEXT_LINES else data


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
