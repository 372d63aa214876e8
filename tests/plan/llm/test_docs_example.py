import pytest

from tests.plan.llm.provider import put, strategy
from tests.support.cli import Cli, make_app, point_at
from tests.support.docs import blocks


@pytest.mark.slow
def test_the_action_on_the_page_runs(provider, stack, monkeypatch, tmp_path):
    point_at(stack.start(), monkeypatch)
    app = make_app(tmp_path / "app")
    (app / "test_it.py").write_text("import unittest\nclass It(unittest.TestCase):\n def test(self): 0\n")
    provider.will(strategy(), put("main.py", "print(42)\n"), "Removed one.")
    plan = Cli().json("run", "-", app, stdin=blocks("docs/reference/llm.md", "yaml")[0].encode())
    assert (plan["state"], plan["summary"]) == ("complete", "Removed one.")
    assert "Remove unused imports." in provider.requests[0].whole
