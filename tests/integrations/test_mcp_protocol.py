"""The MCP server's messages, line by line, checked against the MCP SDK's own definitions."""

import json
import queue
import threading

import pytest
from mcp_types import methods, version

from takeback_client.connection import callers_trace
from takeback_client.mcp import protocol
from takeback_client.mcp.server import PlanServer
from takeback_client.mcp.tools import StatusTool

VERSION_KEY = "io.modelcontextprotocol/protocolVersion"


class Wire:
    def __init__(self, server):
        self._requests = queue.SimpleQueue()
        self._answers = queue.SimpleQueue()
        connection = protocol.Connection(server, self._answers.put)
        self._thread = threading.Thread(target=connection.serve, args=[iter(self._requests.get, None)])
        self._thread.start()

    def send(self, line):
        self._requests.put(line if isinstance(line, bytes) else json.dumps({"jsonrpc": "2.0", **line}).encode())

    def receive(self):
        return json.loads(self._answers.get(timeout=60))

    def ask(self, method, **params):
        self.send({"id": "asked", "method": method, "params": params})
        answer = self.receive()
        assert answer["id"] == "asked"
        return answer

    def start(self, request_id, tool, **arguments):
        self.send({"id": request_id, "method": "tools/call", "params": {"name": tool, "arguments": arguments}})

    def cancel(self, request_id):
        self.send({"method": "notifications/cancelled", "params": {"requestId": request_id}})

    def close(self):
        self._requests.put(None)
        self._thread.join()


@pytest.fixture
def plan(takeback, project):
    return takeback.open_plan(project)


@pytest.fixture
def wire(takeback, plan):
    connected = Wire(PlanServer(takeback, plan))
    yield connected
    connected.close()


def test_every_version_that_the_sdk_knows_gets_answers_of_its_own_shape(wire):
    assert protocol.HANDSHAKE_VERSIONS == version.HANDSHAKE_PROTOCOL_VERSIONS
    assert protocol.STATELESS_VERSIONS == version.MODERN_PROTOCOL_VERSIONS
    for known in version.KNOWN_PROTOCOL_VERSIONS:
        if known in protocol.STATELESS_VERSIONS:
            opening = "server/discover"
            common = {"_meta": {VERSION_KEY: known}}
        else:
            opening = "initialize"
            common = {"protocolVersion": known}
            assert wire.ask(opening, **common)["result"]["protocolVersion"] == known
        for method in (opening, "tools/list", "tools/call"):
            result = wire.ask(method, name="status", **common)["result"]
            assert methods.serialize_server_result(method, known, result) == result


def test_a_client_of_an_unknown_version_is_told_which_to_use(wire):
    assert wire.ask("initialize", protocolVersion="2099-01-01")["result"]["protocolVersion"] == "2025-11-25"
    error = wire.ask("server/discover", _meta={VERSION_KEY: "2099-01-01"})["error"]
    assert (error["code"], error["data"]) == (-32022, {"requested": "2099-01-01", "supported": ["2026-07-28"]})


def test_bad_messages_get_errors_or_are_ignored_and_the_server_goes_on(wire, plan):
    for ignored in (b"\r\n", b"junk\xff", b"[1]", b"[" * 100_000, {"id": 1, "result": {}}, {"method": "unheard-of"}):
        wire.send(ignored)
    wire.send({"method": "notifications/cancelled", "params": None})
    for message, code in [
        ({"id": None, "method": "ping"}, -32600),
        ({"id": 1, "method": "ping", "jsonrpc": "1.0"}, -32600),
        ({"id": 2, "method": "ping", "params": [1]}, -32602),
        ({"id": 3, "method": "resources/list"}, -32601),
        ({"id": 4, "method": "server/discover"}, -32601),
        ({"id": 5, "method": "initialize"}, -32602),
        ({"id": 6, "method": "tools/call", "params": {"name": ["shell"]}}, -32602),
        ({"id": 7, "method": "tools/call", "params": {"name": "diff", "arguments": 3}}, -32602),
    ]:
        wire.send(message)
        answer = wire.receive()
        assert (answer["id"], answer["error"]["code"]) == (message["id"], code)
    wire.send(b'{"jsonrpc": "2.0", "id": 8, "method": "ping"}\r\n')
    assert wire.receive() == {"jsonrpc": "2.0", "id": 8, "result": {}}
    wire.start(9, "shell", command="echo \ud800")
    assert "not valid Unicode" in wire.receive()["error"]["message"]
    assert plan.refresh().latest.decision_count == 0


def test_a_cancelled_call_gets_no_answer_and_does_not_run_if_it_has_not_begun(wire, takeback, plan):
    wire.start(1, "shell", command="sleep 600")
    wire.start(2, "write_file", path="never", content="")
    wire.start(3, "list_files")
    running = next(event.decision_id for event in plan.watch() if "sleep 600" in event.message)
    assert "sleep 600" in wire.ask("tools/call", name="status")["result"]["content"][0]["text"]
    wire.cancel(2)
    wire.cancel(1)
    wire.ask("ping")
    takeback.decisions.stop(running)
    answer = wire.receive()
    assert answer["id"] == 3
    assert "never" not in answer["result"]["content"][0]["text"]


def test_a_call_joins_the_agents_trace_and_a_fault_in_it_is_answered(wire, monkeypatch):
    sent = []

    def fail(*_):
        sent.extend(callers_trace("")[0])
        raise RuntimeError

    monkeypatch.setattr(StatusTool, "run", fail)
    parent = f"00-{'1' * 32}-{'2' * 16}-01"
    assert wire.ask("tools/call", name="status", _meta={"traceparent": parent})["error"]["code"] == -32603
    assert sent == [("traceparent", parent)]
