"""Runs the examples in the README and the user's pages."""

import os
import re
import subprocess

import pytest

from takeback_client import files
from takeback_client.files import formats
from takeback_client.files.sections import Section
from takeback_local.main import COMMANDS
from tests.support.cli import ROOT
from tests.support.daemon import COMMAND


def blocks(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
    assert found
    return found


def test_the_command_line_page(beside_the_examples):
    environment = {**os.environ, "PATH": f"{COMMAND.parent}:{os.environ['PATH']}"}
    script = "".join(blocks("docs/command-line.md", "sh"))
    done = subprocess.run(["bash", "-euo", "pipefail", "-c", script], env=environment, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode()
    assert b"The rule reverted that step." in done.stdout
    assert sorted(path.name for path in beside_the_examples.glob("[!.]*")) == [
        "LICENSE",
        "NOTES.md",
        "helpers.py",
        "main.py",
    ]


def test_the_readme(beside_the_examples, cli):
    [example] = [block for block in blocks("README.md", "sh") if block.startswith("takeback run")]
    ids = {}
    for line in example.splitlines():
        cli(*(ids.get(word, word) for word in line.partition("#")[0].split()[1:]))
        ids["PLAN"] = cli.json("plan", "list")[0]["plan_id"]
        ids["CHECKPOINT"] = cli.json("checkpoint", "list", ids["PLAN"])[0]["checkpoint_id"]
    assert (beside_the_examples / "helpers.py").exists()
    names = {}
    exec(blocks("README.md", "python")[0], names)
    assert names["plan"].latest.attempt == 2


def test_the_python_page(beside_the_examples):
    exec("".join(blocks("docs/python.md", "python")), {})
    assert (beside_the_examples / "VERSION").read_text() == "1.1\n"


@pytest.mark.parametrize("block", blocks("docs/file-formats.md", "yaml"), ids=lambda block: block.split()[1])
def test_the_file_formats_page(block, tmp_path):
    (tmp_path / "file").write_text(block)
    assert f"name: {getattr(files, f'read_{block.split()[1]}')(tmp_path / 'file').name}\n" in block


def test_every_command_and_key_is_on_its_page():
    page = (ROOT / "docs/command-line.md").read_text()
    assert [words for words in COMMANDS if f"`{words}" not in page] == []
    page = (ROOT / "docs/file-formats.md").read_text()
    sections = [kind for kind in vars(formats).values() if isinstance(kind, type) and issubclass(kind, Section)]
    assert [key for kind in sections for key in kind.model_fields if not re.search(rf"`{key}`|\b{key}: ", page)] == []


@pytest.mark.parametrize("page", ["README.md", "docs/command-line.md", "docs/file-formats.md", "docs/python.md"])
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#]+)", (ROOT / page).read_text())
    assert [target for target in targets if not ((ROOT / page).parent / target).exists()] == []
