import importlib
import sys
import tomllib

import pytest

from tests.support.cli import ROOT


@pytest.mark.parametrize(
    ("module", "package"), [("deepagents", "deepagents"), ("pydantic_ai", "pydantic_ai"), ("openai_agents", "agents")]
)
def test_an_adapter_without_its_framework_says_what_to_install(module, package, monkeypatch):
    for name in [package, *(name for name in sys.modules if name.startswith(f"{package}."))]:
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.delitem(sys.modules, f"takeback_client.integrations.{module}", raising=False)
    extra = module.replace("_", "-")
    with pytest.raises(ImportError, match=rf"pip install '\.\[{extra}\]'"):
        importlib.import_module(f"takeback_client.integrations.{module}")
    assert extra in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
