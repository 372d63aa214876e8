"""ULIDs, and the `namespace/name` form of names."""

from __future__ import annotations

import re

from takeback_shared.errors import InvalidArgumentError
from takeback_shared.reasons import Reason

DEFAULT_NAMESPACE = "local"
# The only names that are in no namespace, and that every team may use.
BUILT_IN_PROFILES = frozenset({"manual", "review", "supervised", "cautious", "trusted", "auto", "ci", "full-auto"})
# A DNS label, because it becomes part of an address that the services' token is sent to.
REPLICA_NAME = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
_NAME_PART = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")
_ID_PART = re.compile(r"[0-9A-HJKMNP-TV-Z]{1,26}")
_TO_BASE_32 = str.maketrans("JKMNPQRSTVWXYZ", "IJKLMNOPQRSTUV")


def new_id() -> str:
    from ulid import ULID  # Imported late: most commands make no id, and start-up time counts.

    return str(ULID())


def is_id(text: str) -> bool:
    return len(text) == 26 and could_be_part_of_id(text)


def made_at(identifier: str) -> float:
    """When a ULID was made, in seconds since 1970. Its first ten characters count milliseconds."""
    return int(identifier[:10].translate(_TO_BASE_32), 32) / 1000


def short_id(identifier: str) -> str:
    """The end of a ULID, which is its random part, and which every command accepts. Other text stays whole."""
    return identifier[-8:] if is_id(identifier) else identifier


def could_be_part_of_id(text: str) -> bool:
    return _ID_PART.fullmatch(text) is not None


def full_name(name: str, kind: str) -> str:
    """The stored form of a name: with its namespace, and in lower case, so that two spellings never make two things."""
    parts = name.strip().split("/")
    if len(parts) > 2 or not all(_NAME_PART.fullmatch(part) for part in parts):
        raise InvalidArgumentError(
            Reason.INVALID_NAME,
            f"{name!r} is not a valid {kind} name. Use `name` or `namespace/name`, each part made of up to 100 "
            "letters, digits, `.`, `_` and `-`, starting with a letter or digit.",
        )
    if len(parts) == 1:
        parts.insert(0, DEFAULT_NAMESPACE)
    return "/".join(parts).lower()


def namespace_name(name: str) -> str:
    """The stored form of a namespace's own name."""
    if not _NAME_PART.fullmatch(name.strip()):
        raise InvalidArgumentError(
            Reason.INVALID_NAME,
            f"{name!r} is not a valid namespace. Use up to 100 letters, digits, `.`, `_` and `-`, starting with a "
            "letter or digit.",
        )
    return name.strip().lower()


def is_namespace(text: str) -> bool:
    """Whether it is a namespace's name in its stored form."""
    return _NAME_PART.fullmatch(text) is not None and text == text.lower()


def namespace_of(name: str) -> str:
    """The namespace of a name in its stored form. A built-in profile's name has none."""
    return name.rpartition("/")[0]


def short_name(name: str) -> str:
    """The name without its namespace."""
    return name.rpartition("/")[2].lower()
