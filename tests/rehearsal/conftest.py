"""Seeding takes a second or two, so a process's tests share a base, and each has a workspace of its own on it."""

import pytest

from tests.rehearsal.support import SHOP, Database, Rehearsing, add_shop
from tests.support.shared_stack import running_stack


@pytest.fixture(scope="session")
def template(postgres):
    database = Database(postgres, postgres.new_database())
    database.do(SHOP)
    return database


@pytest.fixture(scope="session")
def shop(postgres, template, tmp_path_factory):
    """The real database, and a workspace that keeps a base of it as it was at first."""
    real = Database(postgres, postgres.new_database())
    real.remake_from(template)
    folder = tmp_path_factory.mktemp("rehearsal")
    with running_stack(folder / "home", "sandbox", "checkpoint") as services:
        yield real, Rehearsing(services, *add_shop(services, folder / "app", real.url))


@pytest.fixture
def real(shop, template):
    database, _ = shop
    database.remake_from(template)
    return database


@pytest.fixture
def twin(postgres, template):
    database = Database(postgres, postgres.new_database())
    database.remake_from(template)
    return database


@pytest.fixture
def open_rehearsal(shop, real):
    """Opens workspaces as a fork does."""
    _, first = shop
    opened = []

    def open_one(**opening):
        workspace = Rehearsing(first.services, *first.resources, rebuild=True, like=first.ref, **opening)
        opened.append(workspace)
        workspace.restore(first.base)
        workspace.base = first.base
        return workspace

    yield open_one
    for workspace in opened:
        workspace.close()


@pytest.fixture
def plan(open_rehearsal):
    return open_rehearsal()
