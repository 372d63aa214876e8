import itertools
import re

import pytest

from takeback_client import Client
from tests.cli.conftest import own_home  # noqa: F401
from tests.integrations.plans import KEEP_LICENCE
from tests.support.cli import files_in, make_app, point_at
from tests.support.docs import blocks, run_script
from tests.support.shared_stack import running_stack

PAGE = "docs/how-to/use-an-agent-framework.md"
_numbers = itertools.count()


@pytest.fixture(scope="package")
def takeback(tmp_path_factory):
    """A client of services that these tests share, which the environment points at."""
    with running_stack(tmp_path_factory.mktemp("home")) as stack, pytest.MonkeyPatch.context() as patch:
        point_at(stack, patch)
        with Client() as client:
            yield client


@pytest.fixture(autouse=True)
def nothing_is_reported(monkeypatch, tmp_path):
    """No framework traces, and none writes to the real home."""
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    for prefix in ("LANGSMITH", "LANGCHAIN"):
        monkeypatch.setenv(f"{prefix}_TRACING", "false")
        monkeypatch.setenv(f"{prefix}_TRACING_V2", "false")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def app(tmp_path):
    return make_app(tmp_path / "app")


@pytest.fixture
def open_plan(takeback, app):
    """Opens plans on `app`, whose licence a rule protects."""
    name = f"test-{next(_numbers)}/app"
    takeback.resources.add(name, app)
    takeback.projects.create(name, [name])
    opened = []

    def open_one(**options):
        opened.append(takeback.open_plan(name, **{"live": True, "invariants": [KEEP_LICENCE], **options}))
        return opened[-1]

    yield open_one
    for plan in opened:
        if plan.refresh().state != "applied":
            plan.cancel()


@pytest.fixture
def plan(open_plan):
    return open_plan()


@pytest.fixture
def run_example(takeback, app, monkeypatch, request):
    """Runs an adapter's example from the page, with a scripted model that must triple `util.py`. Returns the plan."""
    request.getfixturevalue("own_home")
    monkeypatch.chdir(app.parent)
    [setup] = blocks(PAGE, "sh")
    done = run_script(setup)
    assert done.returncode == 0, done.stdout
    takeback.invariants.create(KEEP_LICENCE, project="app")

    def run(module, model):
        [example] = [block for block in blocks(PAGE, "python") if f"integrations.{module} " in block]
        example, replaced = re.subn(r'"(anthropic:|gpt-)[\w.-]+"', "scripted_model", example)
        assert replaced == 1
        before = files_in(app)
        names = {"scripted_model": model}
        exec(example, names)
        assert files_in(app) == before
        assert names["plan"].apply().state == "applied"
        assert files_in(app) == {**before, "util.py": b"def double(n):\n    return 3 * n\n"}
        return names["plan"]

    yield run
    takeback.invariants.remove(KEEP_LICENCE.name, project="app")
    takeback.projects.remove("app")
    takeback.resources.remove("app")
