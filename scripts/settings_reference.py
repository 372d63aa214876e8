"""Writes the tables of docs/reference/settings.md from the services' settings. With --check, fails if it is stale."""

from __future__ import annotations

import importlib
import json
import sys
from pathlib import Path

from pydantic import SecretStr
from pydantic.fields import FieldInfo

from takeback_shared.settings import ServiceSettings

PAGE = Path(__file__).parents[1] / "docs/reference/settings.md"
START = "<!-- From here on, scripts/settings_reference.py writes this page. -->\n"


def default_of(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    value = value.get_secret_value() if isinstance(value, SecretStr) else value
    return "" if value in ("", None) else f"`{value if isinstance(value, str) else json.dumps(value)}`"


def table(title: str, fields: dict[str, FieldInfo]) -> str:
    rows = (
        f"| `TAKEBACK_{name.upper()}` | {default_of(field)} | {' '.join((field.description or '').split())} |\n"
        for name, field in fields.items()
    )
    return f"\n## {title}\n\n| Variable | Default | Meaning |\n|---|---|---|\n{''.join(rows)}"


def reference() -> str:
    common = ServiceSettings.model_fields
    text = table("Every service", common)
    for service in ("plan", "checkpoint", "invariant", "sandbox"):
        fields = importlib.import_module(f"takeback_{service}.app").Settings.model_fields
        text += table(f"The {service} service", {name: fields[name] for name in fields if name not in common})
    return text


if __name__ == "__main__":
    present = PAGE.read_text()
    wanted = present[: present.index(START)] + START + reference()
    if sys.argv[1:] != ["--check"]:
        PAGE.write_text(wanted)
    elif wanted != present:
        sys.exit("docs/reference/settings.md is out of date. Run .venv/bin/python scripts/settings_reference.py")
