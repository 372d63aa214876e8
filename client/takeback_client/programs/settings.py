"""Reads the files in which programs keep a user's settings. Nothing here writes to them."""

from __future__ import annotations

import io
import json
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

from takeback_shared.errors import InvalidArgumentError
from takeback_shared.reasons import Reason
from takeback_shared.text import one_line

Settings: TypeAlias = dict[str, Any]


def read_json(path: Path) -> Settings:
    """Comments and trailing commas are allowed, as several agents allow them."""
    return _read(path, parse_json)


def read_toml(path: Path) -> Settings:
    return _read(path, tomllib.loads)


def read_yaml(path: Path) -> Settings:
    return _read(path, _parse_yaml)


def read_variables(path: Path) -> dict[str, str]:
    """Of a `.env` file."""
    from dotenv import dotenv_values  # Imported late, as are the other parsers: each agent needs few of them.

    if not path.is_file():  # It is a usual name for a virtual environment too.
        return {}
    found = _read(path, lambda content: dotenv_values(stream=io.StringIO(content)))
    return {name: value for name, value in found.items() if value is not None}


def parse_json(content: str) -> Any:
    try:
        return json.loads(content)  # It is hundreds of times as quick, and one of these files grows to megabytes.
    except ValueError:
        import json5

        return json5.loads(content)


def parse_settings(content: str, parse: Callable[[str], Any], source: str) -> Settings:
    try:
        parsed = parse(content) if content.strip() else None
    except (ValueError, RecursionError) as mistake:
        raise _invalid(source, one_line(str(mistake), 200)) from None
    if not isinstance(parsed, dict | None):
        raise _invalid(source, "it holds no table of settings")
    return parsed or {}


def table(settings: Settings, *names: str) -> Settings:
    """The table at this path, which is added if it is missing."""
    for name in names:
        if not isinstance(settings.get(name), dict):
            settings[name] = {}
        settings = settings[name]
    return settings


def text(settings: Settings, name: str) -> str:
    """Empty if it is not set."""
    value = settings.get(name)
    if not isinstance(value, str | None):
        raise InvalidArgumentError(Reason.INVALID_FILE, f"The agent's setting `{name}` is not text. Fix it.")
    return value or ""


def merged(base: Settings, top: Settings) -> Settings:
    """Tables are merged, and lists are joined. For any other value, `top` wins."""
    result = dict(base)
    for name, value in top.items():
        below = result.get(name)
        if isinstance(below, dict) and isinstance(value, dict):
            result[name] = merged(below, value)
        elif isinstance(below, list) and isinstance(value, list):
            result[name] = below + value
        else:
            result[name] = value
    return result


def _read(path: Path, parse: Callable[[str], Any]) -> Settings:
    """Empty if there is no such file."""
    try:
        content = path.read_text(encoding="utf-8-sig")
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as failure:
        raise _invalid(str(path), str(failure.strerror)) from None
    except UnicodeDecodeError:
        raise _invalid(str(path), "it is not UTF-8 text") from None
    return parse_settings(content, parse, str(path))


def _parse_yaml(content: str) -> Any:
    import yaml

    try:
        return yaml.safe_load(content)
    except yaml.YAMLError as mistake:
        # Its own message quotes the line, which may hold a key.
        mark = getattr(mistake, "problem_mark", None)
        raise ValueError(f"line {mark.line + 1} is not valid YAML" if mark else "it is not valid YAML") from None


def _invalid(source: str, cause: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        Reason.INVALID_FILE, f"The settings in {source} cannot be read: {cause.removesuffix('.')}. Fix them."
    )
