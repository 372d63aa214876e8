"""A stack that several tests use in turn, because starting one costs more than most tests do."""

from contextlib import closing, contextmanager

from takeback_client import Client
from tests.support.stack import Stack


@contextmanager
def running_stack(home, *services):
    """These services, or all four, on SQLite."""
    with closing(Stack(home, lambda name: f"sqlite:///{home}/{name}.db")) as stack:
        yield stack.start(*services)


def remove_definitions():
    """Leaves the services that the environment points at with no stored definition. Plans cannot be removed."""
    with Client() as client:
        for project in list(client.projects.list()):
            client.projects.remove(project.name)
        for resource in list(client.resources.list()):
            client.resources.remove(resource.name)
        for action in list(client.actions.list()):
            client.actions.remove(action.name)
        for rule in list(client.invariants.list()):
            client.invariants.remove(rule.name)
