"""Tells which hosts and local paths a URL makes git or libpq reach.

Both have their own ways with odd URLs, so one that could be read in two ways raises ValueError with the reason.
"""

from __future__ import annotations

import os
import re
from pathlib import Path
from urllib.parse import unquote

from takeback_shared.contracts.hosts import Host

_HOST = r"(?P<host>[A-Za-z0-9_][A-Za-z0-9_.-]*|\[[0-9A-Fa-f:]+\])"
_PORT = r"(?::(?P<port>[0-9]{1,5}))?"
# Git decodes an ssh:// or git:// URL before it splits it, so there the user may not hold an escape.
_GIT_FORMS = (
    re.compile(rf"(?P<scheme>https?)://(?:[\w.~%!$&'()*+,;=:-]*@)?{_HOST}{_PORT}(?P<path>/.*)?", re.ASCII),
    re.compile(rf"(?P<scheme>ssh|git)://(?:\w[\w.-]*@)?{_HOST}{_PORT}(?P<path>/.*)", re.ASCII),
    re.compile(rf"(?P<scheme>)\w[\w.-]*@{_HOST}:(?P<port>)(?!//)(?P<path>.+)", re.ASCII),
)
_DEFAULT_PORTS = {"https": 443, "http": 80, "ssh": 22, "": 22, "git": 9418}
_POSTGRESQL_PORT = 5432
_LIBPQ_FILES = ("passfile", "sslcert", "sslkey", "sslrootcert", "sslcrl", "sslcrldir", "sslkeylogfile")


def reached_by_git(location: str) -> list[Host | Path]:
    url = location.partition("#")[0]
    if url.startswith("file:"):
        if not url.startswith("file:///") or "%" in url or "@[" in url:
            raise ValueError("a file URL must be file:///PATH, without escapes")
        path = url.removeprefix("file://").rstrip("/") or "/"
        # Git tries the suffix by itself.
        named = [Path(path), *filter(os.path.lexists, [Path(f"{path}.git")])]
        return [*named, *(folder for each in named for folder in git_folders(each))]
    found = next(filter(None, (form.fullmatch(url) for form in _GIT_FORMS)), None)
    # Git takes what follows `@[` for the host, wherever it stands.
    if found is None or "[" in unquote(found["path"] or ""):
        raise ValueError("its host cannot be told for certain")
    return [Host.named(found["host"], int(found["port"] or _DEFAULT_PORTS[found["scheme"]]))]


def libpq_settings(location: str) -> dict[str, str]:
    import psycopg  # It takes a while to import, and most resources do without.
    from psycopg.conninfo import conninfo_to_dict

    try:
        return {key: str(value) for key, value in conninfo_to_dict(location).items()}
    except (ValueError, psycopg.ProgrammingError):
        raise ValueError("it is not a PostgreSQL URL") from None


def databases_at(location: str) -> set[tuple[Host | Path, str]]:
    """Each server of a PostgreSQL URL, with the name of its database."""
    given = libpq_settings(location)
    name = given.get("dbname") or given.get("user", "")
    lists = filter(None, (given.get("host"), given.get("hostaddr")))
    return {(server, name) for names in lists for server in _libpq_servers(names, given.get("port", ""))}


def reached_by_libpq(location: str) -> list[Host | Path]:
    given = libpq_settings(location)
    if "service" in given:
        raise ValueError("`service` takes the host from a file")
    reached: list[Host | Path] = [
        Path(given[key]) for key in _LIBPQ_FILES if key in given and (key, given[key]) != ("sslrootcert", "system")
    ]
    reached += _libpq_servers(given.get("host", ""), given.get("port", ""))
    if "hostaddr" in given:  # That is where libpq connects, whatever `host` says.
        reached += _libpq_servers(given["hostaddr"], given.get("port", ""))
    return reached


def _libpq_servers(name_list: str, port_list: str) -> list[Host | Path]:
    """One port stands for all the names. A name that is a path is the folder of a socket."""
    names = name_list.split(",")
    ports = port_list.split(",")
    if len(ports) == 1:
        ports *= len(names)
    names_are_plain = all(re.fullmatch(r"/.*|[\w.:-]+", name, re.ASCII) for name in names)
    ports_are_plain = all(re.fullmatch("[0-9]{0,5}", port) for port in ports)
    if not (names_are_plain and ports_are_plain and len(ports) == len(names)):
        raise ValueError("it must name each host and port plainly")
    return [
        Path(name) if name.startswith("/") else Host.named(name, int(port or _POSTGRESQL_PORT))
        for name, port in zip(names, ports, strict=True)
    ]


def git_folders(repository: Path) -> list[Path]:
    """Where git reads a checkout or a bare repository from. Links and pointer files can lead anywhere."""
    dot_git = repository / ".git"
    own = [repository, dot_git, *(repository / line.removeprefix("gitdir: ") for line in _lines(dot_git))]
    folders = [*own, *(folder / line for folder in own for line in _lines(folder / "commondir"))]
    stores = [Path(os.path.realpath(folder / "objects")) for folder in folders if os.path.exists(folder / "HEAD")]
    for store in stores:
        for line in _lines(store / "info/alternates"):
            if line.startswith('"'):
                raise ValueError("it borrows objects from a quoted path")
            other = Path(os.path.realpath(store / line))
            if not line.startswith("#") and other not in stores:
                stores.append(other)
    return [*folders, *stores]


def _lines(file: Path) -> list[str]:
    return [os.fsdecode(line) for line in file.read_bytes().splitlines() if line] if os.path.isfile(file) else []
