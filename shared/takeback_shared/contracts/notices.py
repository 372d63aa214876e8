"""Makes the notices that say what a step did and Takeback cannot keep. Their words and their bounds are all here."""

from __future__ import annotations

from collections.abc import Collection

from takeback.type.v1 import notice_pb2 as pb
from takeback_shared.paths import path_in_message
from takeback_shared.text import and_more

MAX_PATHS = 20
HINT_KINDS = (
    pb.NOTICE_KIND_NEEDS_HOST_ENVIRONMENT,
    pb.NOTICE_KIND_NEEDS_READ_ONLY,
    pb.NOTICE_KIND_CREDENTIALS_HIDDEN,
    pb.NOTICE_KIND_NEEDS_HOST_ALLOWED,
)
"""These say why a command failed, and nothing of what is kept."""
_PATHS_IN_MESSAGE = 3
_MAX_NAME_CHARACTERS = 200
_MESSAGES = {
    pb.NOTICE_KIND_EXCLUDED_WRITTEN: "An excluded path was written, and no rollback or Apply covers it",
    pb.NOTICE_KIND_EXCLUDED_REMOVED: "An excluded path was removed, and no rollback or Apply covers it",
    pb.NOTICE_KIND_HARD_LINK_MADE: "A hard link was made, and a rollback or Apply writes its names as separate files",
    pb.NOTICE_KIND_OTHER_NAME: "The real file has another name (a hard link), which Apply will not update",
    pb.NOTICE_KIND_SPECIAL_FILE: "A socket, FIFO or device was made, which no checkpoint or Apply keeps",
    pb.NOTICE_KIND_IGNORED: "Apply leaves out changes to paths that git ignores, unless it is asked to include them",
    pb.NOTICE_KIND_INSIDE_GIT: "Apply leaves out changes inside a nested repository's existing .git",
    pb.NOTICE_KIND_SETID: "Apply leaves out the setuid and setgid bits of a new or changed file",
    pb.NOTICE_KIND_MADE_READABLE: "The owner's right to read was given back, since no rollback could work without it",
    pb.NOTICE_KIND_IGNORED_NOT_UNDONE: "Later work also changed these paths that git ignores, so they were not undone",
    pb.NOTICE_KIND_HARD_LINK_BROKEN: "A hard link was broken, so a rollback may not reach the file's other names",
    pb.NOTICE_KIND_ATTRIBUTES_CHANGED: "An ACL or extended attribute was changed, which a rollback or Apply may miss",
    pb.NOTICE_KIND_SPECIAL_FILE_REMOVED: "A socket, FIFO or device was removed, and no rollback brings it back",
}


def notice(kind: pb.NoticeKind.ValueType, resource: str, paths: Collection[bytes], path_count: int = 0) -> pb.Notice:
    """`path_count` is for a caller that has only some of the paths."""
    listed = sorted(paths)[:MAX_PATHS]
    path_count = max(path_count, len(paths))
    names = [_name(resource, path) for path in listed[:_PATHS_IN_MESSAGE]]
    message = f"{_MESSAGES[kind]}: {and_more(names, path_count)}."
    return pb.Notice(kind=kind, resource=resource, paths=listed, path_count=path_count, message=message)


def merged(first: pb.Notice, second: pb.Notice) -> pb.Notice:
    """Two of one kind and resource as one. Paths that neither lists may be the same, so the count is a lower bound."""
    if first.kind not in _MESSAGES:  # A newer service made them, so its message is kept.
        return second
    return notice(first.kind, first.resource, {*first.paths, *second.paths}, max(first.path_count, second.path_count))


def _name(resource: str, path: bytes) -> str:
    name = f"{resource}/{path_in_message(path)}"
    if len(name) <= _MAX_NAME_CHARACTERS:
        return name
    return "…" + name[-(_MAX_NAME_CHARACTERS - 1) :]
