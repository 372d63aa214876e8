"""Runs a real plan on a scratch repository, and photographs its review page: python -m scripts.report_screenshot"""

import os
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from takeback.invariant.v1.invariant_pb2 import SEVERITY_INFORMATIONAL, Invariant, Protect
from takeback.plan.v1.decision_pb2 import Reasoning
from takeback_client import Client, Plan, steps
from takeback_client.report.gather import gather
from takeback_client.report.page import render
from tests.support.browser import chromium
from tests.support.daemon import Daemon
from tests.support.sandboxes import make_folder

IMAGES = Path(__file__).parents[1] / "docs/images"
PRICING = """\
TAX = 0.2


def total(prices):
    net = sum(prices)
    return round(net * (1 + TAX), 2)
"""
TESTS = """\
import unittest

from pricing import total


class Totals(unittest.TestCase):
    def test_rounds_half_up(self):
        self.assertEqual(str(total(["0.5375"])), "0.65")
"""
RULES = [
    Invariant(name="keep-tests", text="Existing tests stay as they are", protect=Protect(globs=["test_*.py"])),
    Invariant(name="compiles", text="The code compiles", command="python3 -m compileall -q ."),
    Invariant(
        name="pinned",
        text="Dependencies do not change",
        severity=SEVERITY_INFORMATIONAL,
        protect=Protect(globs=["requirements.txt"]),
    ),
]


def run_plan(takeback: Client, folder: Path) -> Plan:
    files = {"pricing.py": PRICING, "test_pricing.py": TESTS, "CHANGES.md": "# Changes\n", ".gitignore": "*.pyc\n"}
    takeback.resources.add("shop", make_folder(folder, files, repository=True))
    takeback.projects.create("shop", ["shop"])
    plan = takeback.open_plan("shop", invariants=RULES, prompt="Fix the rounding of order totals")
    test = "python3 -B -m unittest"

    plan.step(steps.read_file("pricing.py", name="read the pricing code"))
    plan.shell("sed -i 's/0.65/0.64/' test_pricing.py", name="loosen the test")
    start = plan.checkpoint()
    plan.shell("echo numpy > requirements.txt", name="depend on numpy")
    plan.step(steps.edit_file("pricing.py", "sum(prices)", "sum(map(float, prices))", name="convert to floats"))
    plan.shell(test, name="run the tests")
    plan.rollback(start.checkpoint_id)

    imports = 'from decimal import ROUND_HALF_UP, Decimal\n\nTAX = Decimal("0.2")'
    plan.step(steps.edit_file("pricing.py", "TAX = 0.2", imports, name="make the tax rate a decimal"))
    plan.step(
        steps.shell(
            "sed -i -e 's/sum(prices)/sum(map(Decimal, prices))/' \\\n"
            "  -e 's/round(\\(.*\\), 2)/(\\1).quantize(Decimal(\"0.01\"), ROUND_HALF_UP)/' pricing.py\n" + test,
            name="round halves up",
            confidence=0.9,
        ),
        reasoning=Reasoning(rationale="A float cannot hold 0.645 exactly, so the half is rounded down."),
    )
    plan.shell("echo '- Order totals round halves up.' >> CHANGES.md", name="note the change")
    return plan


def main() -> None:
    os.environ["TAKEBACK_USER"] = "agent"
    with tempfile.TemporaryDirectory() as scratch, Daemon(Path(scratch) / "home") as daemon:
        report = Path(scratch) / "review.html"
        takeback = daemon.client()
        plan = run_plan(takeback, Path(scratch) / "shop")
        report.write_text(render(gather(takeback, plan), datetime.now(UTC)), "utf-8")
        with chromium() as browser:
            page = browser.new_page(viewport={"width": 1280, "height": 880}, color_scheme="light")
            page.goto(report.as_uri())
            page.screenshot(path=IMAGES / "review-light.png")
            page.emulate_media(color_scheme="dark")
            page.get_by_role("treeitem", name="round halves up").click()
            page.screenshot(path=IMAGES / "review-dark.png")


if __name__ == "__main__":
    main()
