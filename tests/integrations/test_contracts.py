"""Keeps the protos, their reference and the Python client in step."""

import ast
import re

import pytest

from scripts import api_reference
from takeback.type.v1 import options_pb2
from takeback_shared.reasons import Reason
from tests.support.cli import ROOT

# It carries files between two services, and its comment says that it has no other caller.
INTERNAL = {"ProcessService", "TransferService", "OutcomeService"}
# Stages of `ApplyPlanPart`, a correction or a wrapped program's call, which only a service may call.
INTERNAL_RPCS = {"DeriveCheckpoint", "KeepEffects", "ListEffects", "CheckDecisions", "NextBoundary", "EndQuietCall"}
# By these the plan service keeps track of namespaces. Only a service may call them too.
INTERNAL_RPCS |= {"AssignPlans", "MeasureNamespace"}
# With this it opens a workspace that needs a database copied.
INTERNAL_RPCS |= {"OpenWithProgress"}


@pytest.fixture(scope="module")
def protos():
    return api_reference.read_protos()


def test_the_python_client_has_a_method_for_every_public_rpc(protos):
    library = (ROOT / "client/takeback_client").glob("*.py")
    nodes = [node for path in library for node in ast.walk(ast.parse(path.read_text()))]
    used = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    services = [service for proto in protos for service in proto.file.service]
    rpcs = [method.name for service in services if service.name not in INTERNAL for method in service.method]
    assert len(set(rpcs)) == len(rpcs) > 50
    assert [name for name in rpcs if name not in used | INTERNAL_RPCS] == []


def test_every_proto_has_the_options_of_its_package(protos):
    for file in (proto.file for proto in protos):
        _, context, version = file.package.split(".")
        options = file.options
        assert options.go_package == f"takeback/gen/takeback/{context}/{version};{context}{version}", file.name
        assert (options.java_package, options.java_multiple_files) == (f"dev.{file.package}", True), file.name
        assert options.csharp_namespace == file.package.title(), file.name
        assert all(name.startswith(("takeback/", "google/protobuf/")) for name in file.dependency), file.name


def test_every_reason_in_the_reference_is_a_declared_one(protos):
    opening = api_reference.PAGE.read_text().partition(api_reference.MARKER)[0]
    errors_section = opening.partition("## Errors")[2].partition("## Other")[0]
    named = set(re.findall("`([A-Z_]+)`", errors_section))
    named.update(*api_reference.reasons(protos).values())
    assert len(named) > 40
    assert named <= set(Reason)


def test_a_bytes_field_that_holds_an_id_says_so(protos):
    fields = [field for proto in protos for message in proto.file.message_type for field in message.field]
    ids = [field for field in fields if field.type == field.TYPE_BYTES and field.name.endswith("_id")]
    assert ids
    for field in ids:
        assert field.options.Extensions[options_pb2.bytes_format] == options_pb2.BYTES_FORMAT_HEX, field.name


def test_the_drift_check_fails_until_the_reference_is_made_again(tmp_path):
    page = tmp_path / "api.md"
    page.write_text(f"An opening.\n\n{api_reference.MARKER}Something stale.\n")
    with pytest.raises(SystemExit, match="make stubs"):
        api_reference.main(["--check"], page)
    api_reference.main([], page)
    api_reference.main(["--check"], page)
    text = page.read_text()
    assert text.startswith("An opening.")
    assert "| `env` | map of string to string | Environment variables for a command. |" in text
    assert set(re.findall(r"\]\(#([^)]+)", text)) <= set(re.findall('<a id="([^"]+)"', text))
