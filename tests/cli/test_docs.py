"""Runs the manual's examples, and checks its links and the paths that it cites."""

import functools
import inspect
import json
import os
import re
import shlex
import sqlite3
import venv
import zipfile
from contextlib import closing

import psycopg
import pytest

import takeback_client
from takeback_client import files, programs
from takeback_client.files.schemas import schema_files
from takeback_local.main import COMMANDS
from tests.support.cli import ROOT
from tests.support.docs import blocks, replay, run_script
from tests.support.sandboxes import make_folder
from tests.support.stack import SERVICES

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
SOURCE_FOLDERS = ("benchmarks", "client", "deploy", "examples", "protos", "scripts", "services", "shared", "tests")

# What each row of the Python page's table of methods is about, by the name in its first cell.
OWNERS = {
    "Client": takeback_client.Client,
    ".resources": takeback_client.Resources,
    ".projects": takeback_client.Projects,
    ".actions": takeback_client.Actions,
    ".invariants": takeback_client.Invariants,
    ".profiles": takeback_client.Profiles,
    ".decisions": takeback_client.Decisions,
    ".checkpoints": takeback_client.Checkpoints,
    "Plan": takeback_client.Plan,
    "Diff": takeback_client.Diff,
    "Hunk": takeback_client.Hunk,
    "Review": takeback_client.Review,
    "Workspace": takeback_client.Workspace,
    "takeback_client.steps": takeback_client.steps,
    "takeback_client.files": files,
    "takeback_client.programs": programs,
}


def run_lines(cli, block, **real):
    """Runs a block's `takeback` lines, with real values for the made-up ones."""
    lines = [shlex.split(line, comments=True) for line in block.splitlines() if line.startswith("takeback ")]
    assert lines
    return [cli(*(real.get(word, word) for word in words[1:])) for words in lines]


def use(cli, action, project, *flags):
    name = cli.json("action", "create", "--update", "--config", "-", stdin=action.encode())["name"]
    return cli.json("plan", "use", name, project, "--automation-profile", "trusted", *flags)


def add_dependencies(folder):
    """What the page on dependencies expects. Its one requirement is a local wheel, so pip asks no server."""
    shop = folder / "shop"
    venv.create(shop / ".venv", symlinks=True, with_pip=True)
    (shop / ".venv/pip.conf").write_text("[global]\nno-index = true\ndisable-pip-version-check = true\n")
    (shop / ".gitignore").write_text(".venv\n")
    (shop / "requirements.txt").write_text("./rates-1-py3-none-any.whl\n")
    with zipfile.ZipFile(shop / "rates-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("rates.py", "")
        wheel.writestr("rates-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: rates\nVersion: 1\n")
        wheel.writestr("rates-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("rates-1.dist-info/RECORD", "")
    hello = folder / "tools/bin/hello"
    hello.parent.mkdir(parents=True)
    hello.write_text("#!/bin/sh\necho Hello.\n")
    hello.chmod(0o755)


@pytest.fixture
def shop(cli, tmp_path):
    """The repository that the tutorial starts with."""
    session = blocks("docs/tutorial.md", "console")[0]
    assert run_script(session.replace("$ ", "")).returncode == 0
    return tmp_path / "shop"


@pytest.mark.slow
@pytest.mark.usefixtures("cli", "own_home")
def test_the_tutorial():
    replay("docs/tutorial.md")


@pytest.mark.slow
@pytest.mark.usefixtures("shop")
@pytest.mark.parametrize("page", ["run-an-action", "resolve-a-conflict", "write-a-rule"])
def test_a_how_to_page(page):
    replay(f"docs/how-to/{page}.md")


@pytest.mark.slow
def test_the_page_on_dependencies(shop, cli, tmp_path):
    add_dependencies(tmp_path)
    replay("docs/how-to/use-dependencies.md")
    installed_in = cli.json("plan", "list")[1]["plan_id"]
    cli("plan", "step", installed_in, "--", ".venv/bin/python", "-c", "import rates")
    assert list(shop.rglob("rates.py")) == []


@pytest.mark.slow
def test_the_page_on_ci(shop, tmp_path, monkeypatch):
    # The job starts a daemon of its own.
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    for service in SERVICES:
        monkeypatch.delenv(f"TAKEBACK_{service.upper()}_ADDRESS")
    (tmp_path / "release.yaml").write_text(blocks("docs/how-to/run-an-action.md", "yaml")[0])
    [job] = blocks("docs/how-to/run-in-ci.md", "sh")
    done = run_script(job)
    assert done.returncode == 0, done.stdout
    assert run_script("git -C shop show release:VERSION").stdout == "1.0\n"
    assert not (shop / "VERSION").exists()
    assert (tmp_path / "review.html").exists()


@pytest.mark.slow
def test_the_command_line_page(beside_the_examples):
    done = run_script("".join(blocks("docs/reference/command-line.md", "sh")))
    assert done.returncode == 0, done.stdout
    assert "The rule reverted that step." in done.stdout
    assert sorted(path.name for path in beside_the_examples.glob("[!.]*")) == [
        "LICENSE",
        "NOTES.md",
        "helpers.py",
        "main.py",
    ]


@pytest.mark.slow
def test_the_page_on_applying_part_of_a_plan(beside_the_examples):
    done = run_script("".join(blocks("docs/how-to/apply-part-of-a-plan.md", "sh")))
    assert done.returncode == 0, done.stdout
    assert (beside_the_examples / "util.py").read_text().endswith("# End\n")
    assert sorted(path.name for path in beside_the_examples.glob("[!.]*")) == ["LICENSE", "main.py", "util.py"]


@pytest.mark.slow
def test_the_readmes_example_of_commands(cli, here, own_home, monkeypatch):
    # Two small scripts stand in for the tools.
    tools = make_folder(own_home / "bin", {"black": "sed -i 's/=/ = /' $1/*.py", "pytest": "grep new_name src/a.py"})
    for tool in tools.iterdir():
        tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tools}:{os.environ['PATH']}")
    make_folder(here, {"src/a.py": "old_name=1\n"})
    for line in blocks("README.md", "sh")[1].splitlines():
        cli(*shlex.split(line, comments=True)[1:], stdin=b"y\n" if "--patch" in line else b"")
    assert (here / "src/a.py").read_text() == "new_name=1\n"


def test_the_page_on_short_commands(cli, here):
    (here / "takeback.yaml").write_text(blocks("docs/reference/short-commands.md", "yaml")[0])
    assert "with 2 rules" in cli("do", "--", "rm", "LICENSE", status=125).err


def test_the_readmes_scripts(beside_the_examples, cli):
    [command] = re.findall(r"`(takeback run .*?)`", (ROOT / "README.md").read_text())
    assert "helpers.py" in run_lines(cli, command)[0].out
    names = {}
    exec(blocks("README.md", "python")[0], names)
    assert names["plan"].latest.attempt == 2


def test_the_python_page(beside_the_examples):
    exec("".join(blocks("docs/reference/python.md", "python")), {})
    assert (beside_the_examples / "VERSION").read_text() == "1.1\n"


@pytest.mark.usefixtures("stack")
def test_the_file_formats_and_rules_pages(beside_the_examples, cli, tmp_path):
    action, step, invariant, profile = blocks("docs/reference/file-formats.md", "yaml")
    (beside_the_examples / "test_it.py").write_text(
        "import unittest\nclass It(unittest.TestCase):\n def test(self): 0\n"
    )
    (beside_the_examples / "Makefile").write_text("format:\n\t@echo $$COLUMNS\n")
    with closing(sqlite3.connect("shop.db")) as database:
        database.executescript(
            "CREATE TABLE renames (name); CREATE TABLE orders (id, customer_id); CREATE TABLE accounts (id, balance)"
        )
    cli("resource", "add", "app", "app")
    cli("resource", "add", "db", "sqlite:///shop.db")
    cli("project", "create", "web", "--resource", "app", "db")
    cli("invariant", "create", "--config", "-", stdin=invariant.encode())
    cli("profile", "create", "--config", "-", stdin=profile.encode())
    whole, *parts = blocks("docs/reference/rules.md", "yaml")
    checks = []
    for part in parts:
        if part.startswith("cel"):
            checks += part.splitlines()
        else:
            checks.append(part)
    for number, check in enumerate(checks):
        cli("invariant", "create", "--config", "-", stdin=f"name: check-{number}\n{check}".encode())

    plan = use(cli, action, "web", "--arg", "new_name=helpers")["plan_id"]
    assert cli("plan", "step", plan, "--step", "-", stdin=step.encode()).out == "120\n"
    assert cli.json("plan", "apply", plan, "--yes")["state"] == "applied"
    assert (beside_the_examples / "NOTES.md").read_text() == "Renamed.\n"
    careful = cli.json("plan", "open", "web", "--automation-profile", "careful")["plan_id"]
    assert cli.json("plan", "step", careful, "--step", "-", stdin=step.encode())["status"] == "waiting"

    (tmp_path / "keep-licence.yaml").write_text(whole)
    *_, listed = run_lines(cli, *blocks("docs/reference/rules.md", "sh"), PLAN=plan)
    assert listed.out.count("check-") == len(checks)


def test_the_databases_page(beside_the_examples, cli, postgres):
    url = postgres.new_database()
    with psycopg.connect(url) as database:
        database.execute("CREATE TABLE users (id serial PRIMARY KEY, email text, paid_until date)")
        database.execute("CREATE TABLE orders (user_id int); INSERT INTO users (email) VALUES ('ada@example.com')")
    with closing(sqlite3.connect("shop.db")) as database:
        database.execute("CREATE TABLE users (id)")
    add_postgresql, add_sqlite = blocks("docs/reference/databases.md", "sh")[0].splitlines()
    for line, location in ((add_sqlite, "sqlite:///shop.db"), (add_postgresql, url)):
        run_lines(cli, f"{line} --update", **{line.split()[-1]: location})
    cli("project", "create", "shop", "--resource", "db")
    [steps, _] = blocks("docs/reference/databases.md", "yaml")
    [statement] = blocks("docs/reference/databases.md", "sql")
    cli("plan", "apply", use(cli, f"name: a\n{steps}  - sql: {statement}", "shop")["plan_id"], "--yes")
    with psycopg.connect(url) as database:
        assert database.execute("SELECT plan FROM users JOIN orders ON user_id = id").fetchall() == [("free",)]


def test_the_databases_pages_rebuild(beside_the_examples, cli):
    with closing(sqlite3.connect("shop.db")) as database:
        database.executescript(
            """CREATE TABLE users (id integer PRIMARY KEY, email); INSERT INTO users VALUES (1, 'a');
            CREATE TABLE orders (user_id REFERENCES users ON DELETE CASCADE); INSERT INTO orders VALUES (1)"""
        )
        cli("resource", "add", "db", "sqlite:///shop.db")
        cli("project", "create", "shop", "--resource", "db")
        cli(
            "plan",
            "apply",
            use(cli, f"name: a\n{blocks('docs/reference/databases.md', 'yaml')[1]}", "shop")["plan_id"],
            "--yes",
        )
        assert database.execute("SELECT email FROM users JOIN orders ON user_id = id").fetchall() == [("a",)]
        assert "NOT NULL" in database.execute("SELECT sql FROM sqlite_master WHERE name = 'users'").fetchone()[0]


def test_the_agents_and_review_pages(beside_the_examples, cli, tmp_path):
    *_, opened = run_lines(cli, blocks("docs/how-to/connect-an-agent-over-mcp.md", "sh")[0])
    plan = opened.out.split()[1]
    run_lines(cli, *blocks("docs/reference/review-page.md", "sh"), PLAN=plan)
    assert plan in (tmp_path / "review.html").read_text()


def test_every_command_and_key_is_on_its_page():
    page = (ROOT / "docs/reference/command-line.md").read_text()
    assert [words for words in COMMANDS if f"`{words}" not in page] == []
    page = (ROOT / "docs/reference/file-formats.md").read_text()
    keys = set()
    for text in schema_files().values():
        schema = json.loads(text)
        for section in (schema, *schema.get("$defs", {}).values()):
            keys.update(section["properties"])
    assert [key for key in keys - {"$schema"} if not re.search(rf"`{key}`|\b{key}: ", page)] == []


def public_functions(owner):
    """A module's exported functions, or a class's own methods."""
    names = owner.__all__ if inspect.ismodule(owner) else vars(owner)
    return {name for name in names if not name.startswith("_") and inspect.isfunction(getattr(owner, name))}


def names_by_row(page):
    """The names that the table of methods lists for each owner. `the same` stands for those of the row above."""
    table = page.partition("| Object | Methods |")[2].partition("\n\n")[0]
    listed = {}
    above = set()
    for first_cell, second_cell in re.findall(r"^\| (`.*) \| (.*) \|$", table, re.MULTILINE):
        names = set(re.findall(r"`(\w+)`", second_cell))
        if second_cell.startswith("the same"):
            names |= above
        # In "`Review`, a plan's `Diff`" only the first name is an owner.
        for owner in re.findall(r"(?:^|, )`([\w.]+)`", first_cell):
            listed.setdefault(owner, set()).update(names)
        above = names
    return listed


def test_every_public_python_name_is_on_its_page():
    page = (ROOT / "docs/reference/python.md").read_text()
    listed = names_by_row(page)
    for label, owner in OWNERS.items():
        assert public_functions(owner) - listed[label] == set(), f"missing from the row of {label}"

    other_names = {*takeback_client.__all__, *takeback_client.steps.__all__, *files.__all__, *programs.__all__}
    # The table names these classes by the attribute of `Client` that holds each.
    other_names -= {owner.__name__ for label, owner in OWNERS.items() if label.startswith(".")}
    for kind in (takeback_client.Plan, takeback_client.StepResult):
        other_names.update(name for name, member in vars(kind).items() if isinstance(member, property))
    assert {name for name in other_names if not re.search(rf"[`.]{name}\b", page)} == set()


def page_name(page):
    return str(page.relative_to(ROOT))


def prose(page):
    """A page without its blocks of code, in which a comment would look like a heading."""
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def links(page):
    return re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))


@functools.cache
def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    of_headings = {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}
    return of_headings | set(re.findall(r'<a (?:id|name)="([^"]+)"', prose(page)))


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_a_pages_links_and_commands_exist(page):
    for link in links(page):
        target, _, heading = link.partition("#")
        linked = page.parent / (target or page.name)
        assert linked.exists(), link
        if heading:
            assert heading in anchors(linked), link
    groups = "|".join({words.split()[0] for words in COMMANDS if " " in words})
    assert set(re.findall(rf"`takeback ((?:{groups}) [a-z]+)", page.read_text())) <= set(COMMANDS)


def test_the_readme_links_to_every_page():
    readme, *others = PAGES
    assert {page_name(page) for page in others} - set(links(readme)) == set()


@functools.cache
def source_paths():
    """Each file and folder of the source, under every ending of its path: `a/b.py` is also there as `b.py`."""
    endings = set()
    for folder in SOURCE_FOLDERS:
        for path in (ROOT / folder).rglob("*"):
            parts = path.relative_to(ROOT).parts
            if "__pycache__" not in parts:
                endings.update("/".join(parts[start:]) for start in range(len(parts)))
    return endings


def cited_paths(page):
    """Paths that start at a source folder or a package. In `internals`, also any module and any folder."""
    quoted = re.findall(r"`([\w./-]+)`", prose(page))
    starts = "|".join([*SOURCE_FOLDERS, r"takeback_\w+"])
    cited = {each for each in quoted if re.match(rf"({starts})/", each)}
    if page.parent.name == "internals":
        cited.update(each for each in quoted if each.endswith((".py", "/")))
    return {each.rstrip("/") for each in cited}


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_the_source_paths_that_a_page_cites_exist(page):
    assert cited_paths(page) - source_paths() - set(SOURCE_FOLDERS) == set()
