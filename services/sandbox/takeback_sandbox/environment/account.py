"""The passwd entry that commands see for themselves. Java and ssh take the home folder from there, not from `HOME`."""

from __future__ import annotations

import os
import pwd
from pathlib import Path
from typing import NamedTuple

from takeback_sandbox.entries import Owner

PASSWD = Path("/etc/passwd")


class Account(NamedTuple):
    name: str
    passwd: bytes
    """The given file, with this user's entry replaced."""


def account_for(step_user: Owner, home: Path, shell: str, passwd: str) -> Account:
    uid, gid = step_user or (os.geteuid(), os.getegid())
    try:
        name = pwd.getpwuid(uid).pw_name
    except KeyError:
        name = "takeback"
    fields = [name, "x", str(uid), str(gid), "", str(home), shell or "/bin/sh"]
    own = ":".join(field.replace(":", "_").replace("\n", "_") for field in fields)
    others = [line for line in passwd.splitlines() if line.split(":")[2:3] != [str(uid)]]
    return Account(name, os.fsencode("".join(f"{line}\n" for line in [own, *others])))
