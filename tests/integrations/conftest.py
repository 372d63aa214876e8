import itertools

import pytest

from takeback_client import Client
from tests.integrations.parsed_page import ParsedPage
from tests.support.cli import Cli, make_app, point_at
from tests.support.shared_stack import running_stack

_numbers = itertools.count()


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    """The four services, shared by a module's tests, which the environment points at."""
    with running_stack(tmp_path_factory.mktemp("home")) as stack, pytest.MonkeyPatch.context() as patch:
        point_at(stack, patch)
        yield stack


@pytest.fixture
def takeback(services):
    with Client() as client:
        yield client


@pytest.fixture
def cli(services):
    return Cli()


@pytest.fixture
def app(tmp_path):
    return make_app(tmp_path / "app")


@pytest.fixture
def project(takeback, app):
    """The name of a project of this test's own, whose one resource is `app`."""
    name = f"test-{next(_numbers)}/app"
    takeback.resources.add(name, app)
    return takeback.projects.create(name, [name]).name


@pytest.fixture
def page_of(cli, tmp_path):
    def make(plan, *options):
        cli("plan", "report", plan.plan_id[-8:], "--output", tmp_path / "page.html", *options)
        return ParsedPage((tmp_path / "page.html").read_text())

    return make
