"""The role `service` may make every call that a service's source has, whether or not a test reaches it with tokens."""

import ast

import pytest

from takeback_shared.auth.permissions import PERMISSIONS, Role
from tests.support.cli import ROOT
from tests.support.stack import SERVICES

# These are named as an RPC is, and are none.
NOT_STUBS = {"intents"}


def calls_in(folder, own_service):
    """Any attribute with the name of a peer's RPC counts, so it does not matter how the stub was come by."""
    nodes = [node for path in folder.rglob("*.py") for node in ast.walk(ast.parse(path.read_text()))]
    names = {
        node.attr for node in nodes if isinstance(node, ast.Attribute) and ast.unparse(node.value) not in NOT_STUBS
    }
    # No service calls the plan service, and its gateway passes on the caller's token.
    others = tuple(f"/takeback.{peer}." for peer in SERVICES if peer not in (own_service, "plan"))
    return {rpc for rpc in PERMISSIONS if rpc.startswith(others) and rpc.rpartition("/")[2] in names}


@pytest.mark.parametrize("service", SERVICES)
def test_a_service_may_make_each_of_its_calls(service):
    calls = calls_in(ROOT / "services" / service, service)
    assert bool(calls) == (service != "sandbox")
    assert [rpc for rpc in sorted(calls) if Role.SERVICE not in PERMISSIONS[rpc].roles] == []
