"""conda-forge's Python 3.15, SQLite 3.34, git 2.34 and bubblewrap without `--size`, all at once."""

import ast
import importlib
import os
import sys
import tomllib

import pytest

from takeback.invariant.v1.invariant_pb2 import Invariant
from takeback_client import FailedPreconditionError
from tests.support.cli import ROOT
from tests.support.daemon import Daemon
from tests.support.sandboxes import make_folder

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PACKAGES = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
SOURCES = [(ROOT / package, path) for package in PACKAGES for path in sorted((ROOT / package).rglob("*.py"))]


@pytest.fixture
def daemon(tmp_path):
    with Daemon(tmp_path / "home") as running:
        yield running


def test_doctor_finds_these_builds_good_enough(daemon):
    assert not hasattr(os, "pidfd_open")
    findings = {each["name"]: each for each in daemon.json("doctor")["findings"]}
    expected = {"python": "Python 3.15", "database": "SQLite 3.34", "git": "git version 2.34", "bubblewrap": "0.6.1"}
    assert [name for name, version in expected.items() if version not in findings[name]["detail"]] == []
    assert (findings["cel rules"]["works"], "cel-expr-python" in findings["cel rules"]["remedy"]) == (False, True)


def test_the_demo_is_applied_and_the_daemon_stops(daemon):
    assert daemon.json("demo")["state"] == "applied"
    pid = daemon.start().pid if daemon.pid is None else daemon.pid
    assert daemon.json("daemon", "stop") == {"stopped": True, "pid": pid}


def test_only_cel_rules_are_refused(daemon, tmp_path):
    client = daemon.client()
    client.resources.add("app", make_folder(tmp_path / "app", {"kept": "1"}))
    client.projects.create("app", ["app"])
    with pytest.raises(FailedPreconditionError, match=r"cel-expr-python, which Python 3\.15"):
        client.open_plan("app", invariants=[Invariant(name="small", cel="total.paths < 9")])
    rules = [Invariant(name="keep", protect={"globs": ["kept"]}), Invariant(name="quiet", command="test ! -e loud")]
    plan = client.open_plan("app", invariants=rules)
    assert [plan.shell(command).ok for command in ("rm kept", "touch loud", "touch new")] == [False, False, True]


def test_every_module_imports():
    names = [".".join(path.relative_to(package.parent).with_suffix("").parts) for package, path in SOURCES]
    # Alembic runs these as scripts.
    modules = [name for name in names if "__" not in name and ".versions." not in name and "alembic_env" not in name]
    # This environment has none of the extras.
    adapters = [f"takeback_client.integrations.{name}" for name in ("deepagents", "openai_agents", "pydantic_ai")]
    modules = [name for name in modules if name not in adapters]
    imported = [importlib.import_module(name) for name in modules]
    assert len(imported) > 200


def test_the_source_uses_nothing_that_this_python_leaves_out():
    """A build against an old C library lacks functions such as `os.copy_file_range`, which few paths would reach."""
    used = set()
    for _, path in SOURCES:
        nodes = list(ast.walk(ast.parse(path.read_text())))
        modules = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
        for node in nodes:
            if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id in modules:
                used.add((node.value.id, node.attr))
            elif isinstance(node, ast.ImportFrom):
                used.update((node.module, alias.name) for alias in node.names)
    standard = [(module, name) for module, name in sorted(used) if module in sys.stdlib_module_names]
    assert ("os", "rename") in standard
    assert [(module, name) for module, name in standard if not hasattr(importlib.import_module(module), name)] == []
