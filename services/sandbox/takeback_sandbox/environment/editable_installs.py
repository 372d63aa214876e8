"""Finds the source folders that a virtual environment imports from, as after `pip install --editable`."""

from __future__ import annotations

import glob
import json
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from takeback_sandbox.environment.paths import text_of

_RECORDS = "lib/python*/site-packages/*.dist-info/direct_url.json"


def editable_sources(virtual_environment: Path) -> Iterator[Path]:
    """As installers record them under PEP 610. Python itself never reads a record, so a damaged one is no error."""
    for name in sorted(glob.glob(_RECORDS, root_dir=virtual_environment)):
        try:
            record = json.loads(text_of(virtual_environment / name))
        except (ValueError, RecursionError):
            continue
        match record:
            case {"url": str(url), "dir_info": {"editable": True}} if url.startswith("file:///"):
                yield Path(unquote(url.removeprefix("file://")).replace("\0", ""))


def holds_module(source: Path, module: str) -> bool:
    """At its top, or one folder down, as in `src`."""
    places = (module, f"{module}.py", f"*/{module}", f"*/{module}.py")
    return any(glob.glob(place, root_dir=source) for place in places)
