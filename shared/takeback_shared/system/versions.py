"""The oldest versions of what Takeback runs on. The README states them, and `takeback doctor` checks them."""

from __future__ import annotations

import re
from typing import NamedTuple


class Requirement(NamedTuple):
    name: str
    oldest: str

    def __str__(self) -> str:
        return f"{self.name} {self.oldest} or later"

    def is_met_by(self, found: str) -> bool:
        """`found` is any text whose first number is the version, such as `git version 2.34.1`."""
        return _numbers(found) >= _numbers(self.oldest)


PYTHON = Requirement("Python", "3.11")
LINUX = Requirement("Linux", "5.3")  # For pidfd_open.
GIT = Requirement("git", "2.34")
BUBBLEWRAP = Requirement("bubblewrap", "0.5")  # For --perms.
SQLITE = Requirement("SQLite", "3.32")  # For more than 999 parameters in a statement.
POSTGRESQL = Requirement("PostgreSQL", "11")  # For hashtextextended. As a resource it must be newer.
POSTGRESQL_RESOURCE = Requirement("PostgreSQL", "14")


def _numbers(text: str) -> list[int]:
    version = re.search(r"\d+(\.\d+)*", text)
    return [int(part) for part in version[0].split(".")] if version else []
