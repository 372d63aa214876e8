"""The settings files that a private home starts with. Those made from the user's own hold none of their secrets."""

from __future__ import annotations

import json
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from takeback_sandbox.environment.paths import real_path, text_of
from takeback_sandbox.environment.selection import Selection
from takeback_sandbox.environment.toolchains import CARGO, MAVEN, PNPM
from takeback_sandbox.git.config import as_file
from takeback_sandbox.resources.allowed_locations import AllowedLocations

_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@")
_SECRET_KEY = re.compile(r"token|password|secret|credential", re.IGNORECASE)
_CARGO_TABLES = ("alias", "build", "net", "profile", "registries", "registry", "resolver", "source", "target")
_MAVEN_ELEMENTS = frozenset(
    (
        *("offline", "mirrors", "mirror", "mirrorOf", "id", "url", "layout", "profiles", "profile", "activation"),
        *("activeByDefault", "activeProfiles", "activeProfile", "repositories", "repository", "pluginRepositories"),
        *("pluginRepository", "releases", "snapshots", "enabled", "updatePolicy", "pluginGroups", "pluginGroup"),
    )
)


def settings_files(
    selection: Selection, variables: Mapping[str, str], allowed: AllowedLocations, repositories: list[Path]
) -> Iterator[tuple[Path, bytes]]:
    """Each path as commands see it, with its content. Cargo and Maven file their caches under their mirrors' names."""
    home = real_path(selection.home) if allowed.may_show(selection.home) else selection.home
    users_home = Path(variables["HOME"])
    cargo = real_path(CARGO.folder(variables, users_home))
    maven = real_path(MAVEN.folder(variables, users_home))

    def read(file: Path) -> str:
        return text_of(file) if file.parent in selection.folders and allowed.may_show(file) else ""

    if text := read(cargo / "config") or read(cargo / "config.toml"):
        yield cargo / "config.toml", _cargo_config(text)
    if text := read(maven / "settings.xml"):
        yield maven / "settings.xml", _maven_settings(text)

    # Left to itself, pnpm makes a new store in the project, because that is another mount than the home.
    store = json.dumps(str(selection.pnpm_store or PNPM.folder(variables, selection.home) / "store"))
    yield home / ".config/pnpm/rc", f"store-dir={store}\n".encode()
    yield home / ".config/pnpm/config.yaml", f"storeDir: {store}\n".encode()
    if repositories:  # Their top folders may belong to another user than the one that commands run as.
        yield home / ".config/git/config", as_file(("safe.directory", str(top)) for top in repositories)


def _cargo_config(text: str) -> bytes:
    try:
        config = tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        return b"The real config.toml is not valid TOML, so it was not copied here.\n"  # Cargo then shows this line.
    lines = [f"{name} = {_toml(config[name])}\n" for name in _CARGO_TABLES if name in config]
    return os.fsencode("".join(lines))


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        pairs = [f"{_toml(key)} = {_toml(item)}" for key, item in value.items() if not _SECRET_KEY.search(key)]
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return _URL_CREDENTIALS.sub("", json.dumps(value, ensure_ascii=False, default=str))


def _maven_settings(text: str) -> bytes:
    try:
        settings = ElementTree.fromstring(os.fsencode(text))
    except ElementTree.ParseError:
        return b"The real settings.xml is not valid XML, so it was not copied here.\n"
    return os.fsencode(ElementTree.tostring(_without_secrets(settings), encoding="unicode"))


def _without_secrets(element: ElementTree.Element) -> ElementTree.Element:
    copy = ElementTree.Element(_name_of(element))
    copy.text = _URL_CREDENTIALS.sub("", element.text or "")
    copy.extend([_without_secrets(child) for child in element if _name_of(child) in _MAVEN_ELEMENTS])
    return copy


def _name_of(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]
