"""The example, through the installed command and a real daemon."""

import re
from pathlib import Path

import pytest

from tests.plan.llm.provider import KEYS, call, put, shell, strategy
from tests.support.cli import ROOT, make_app
from tests.support.daemon import Daemon


@pytest.mark.slow
def test_the_example_survives_a_kill_and_shows_its_tokens(provider, tmp_path):
    app = make_app(tmp_path / "app", repository=False)
    test = "import unittest, util\nclass T(unittest.TestCase):\n def test(self): assert util.double(2) == 4\n"
    provider.will(call("read_file", path="util.py"), strategy(), [put("test_util.py", test), shell("ls")], "Added one.")
    with Daemon(tmp_path / "home") as daemon:
        daemon.start(TAKEBACK_FAULT="plan.model.recorded:3")
        # The client's compiled JSON parser is mapped as soon as pydantic-ai's providers are imported.
        assert "jiter" not in Path(f"/proc/{daemon.pid}/maps").read_text()
        plan = daemon.json("run", ROOT / "examples/add-tests.yaml", app, "--arg", "module=util.py")
        assert (plan["state"], plan["token_count"], plan["summary"]) == ("complete", 480, "Added one.")
        assert "Killed at fault point plan.model.recorded" in daemon.log
        assert "jiter" in Path(f"/proc/{daemon.pid}/maps").read_text()
        assert len(provider.requests) == 4

        audit = daemon.run("plan", "audit", plan["plan_id"]).stdout
        assert re.search(r"Tokens +480\n +Summary +Added one.", audit)
        assert audit.count("used 120 tokens (100 in, 20 out)") == 4
        assert "The rules hold on the model's work" in audit
        written = re.search(r'"write_file test_util.py" \((\w+)\)', audit)[1]
        assert re.search(r"Tokens +120\n", daemon.run("plan", "explain", written).stdout)
    stored = [path.read_bytes() for path in (tmp_path / "home").rglob("*") if path.is_file()]
    assert not any(KEYS["ANTHROPIC_API_KEY"].encode() in content for content in stored)
