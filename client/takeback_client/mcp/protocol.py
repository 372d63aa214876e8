"""The part of the Model Context Protocol that a server of tools needs: JSON-RPC, one message a line.

The MCP SDK is not used, because importing it takes longer than all the rest of the start, and agents that find a
server slow begin without its tools.
"""

from __future__ import annotations

import json
import logging
import threading
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

from takeback_client.version import VERSION

log = logging.getLogger(__name__)
Json: TypeAlias = dict[str, Any]

# These are agreed on once, by `initialize`. The newest comes last.
HANDSHAKE_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
# These have no handshake: each request names its version.
STATELESS_VERSIONS = ("2026-07-28",)
_VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
_SERVER_KEY = "io.modelcontextprotocol/serverInfo"
_SERVER = {"name": "takeback", "version": VERSION}
_CAPABILITIES = {"tools": {"listChanged": False}}
_NOT_CACHED = {"cacheScope": "private", "ttlMs": 0}

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
UNSUPPORTED_VERSION = -32022


class ProtocolError(Exception):
    def __init__(self, code: int, message: str, **data: object) -> None:
        super().__init__(message)
        self.body: Json = {"code": code, "message": message}
        if data:
            self.body["data"] = data


class ToolServer(Protocol):
    instructions: str
    answered_at_once: Collection[str]
    """The tools that do not wait for earlier calls."""

    def list_tools(self) -> list[Json]: ...

    def call_tool(self, name: str, arguments: Json, meta: Json) -> Json: ...


@dataclass
class _Request:
    id: str | int
    method: str
    params: Json
    meta: Json
    is_over: threading.Event = field(default_factory=threading.Event)
    """Set once it is answered or cancelled."""

    @property
    def is_stateless(self) -> bool:
        return _VERSION_KEY in self.meta


class Connection:
    """One client's requests. Each call of a tool gets a thread, so that the client can ping and cancel meanwhile."""

    def __init__(self, server: ToolServer, write: Callable[[bytes], object]) -> None:
        self._server = server
        self._write = write
        self._writing = threading.Lock()
        self._calls: list[_Request] = []

    def serve(self, lines: Iterable[bytes]) -> None:
        """Returns when the lines end. Calls that have not begun by then never do."""
        for line in lines:
            if line.strip():
                self._receive(line)
        for call in reversed(self._calls):
            call.is_over.set()

    def _receive(self, line: bytes) -> None:
        try:
            message = json.loads(line.decode(errors="replace"))
        except (ValueError, RecursionError):
            message = None
        if not isinstance(message, dict) or "method" not in message:
            log.warning("A line was ignored, because it is neither a JSON-RPC request nor a notification.")
        elif "id" not in message:
            self._notice(message)
        else:
            try:
                self._accept(_parse_request(message))
            except ProtocolError as error:
                self._send(message["id"], error=error.body)

    def _notice(self, message: Json) -> None:
        match message:
            case {"method": "notifications/cancelled", "params": {"requestId": request_id}}:
                for call in self._calls:
                    if call.id == request_id:
                        call.is_over.set()

    def _accept(self, request: _Request) -> None:
        if request.method != "tools/call":
            self._answer(request, earlier=[])
            return
        self._calls = [call for call in self._calls if not call.is_over.is_set()]
        # Agents send several calls at once, and expect them to take effect in that order.
        earlier = [call for call in self._calls if self._takes_turns(call) and self._takes_turns(request)]
        self._calls.append(request)
        threading.Thread(target=self._answer, args=(request, earlier), daemon=True).start()

    def _takes_turns(self, call: _Request) -> bool:
        return call.params.get("name") not in self._server.answered_at_once

    def _answer(self, request: _Request, earlier: list[_Request]) -> None:
        for call in earlier:
            call.is_over.wait()
        if request.is_over.is_set():
            return
        try:
            outcome = {"result": self._result(request)}
        except ProtocolError as error:
            outcome = {"error": error.body}
        except Exception:
            log.exception("%s failed", request.method)
            outcome = {"error": ProtocolError(INTERNAL_ERROR, "Takeback failed. Its standard error says why.").body}
        if not request.is_over.is_set():
            self._send(request.id, **outcome)
            request.is_over.set()

    def _result(self, request: _Request) -> Json:
        introduction = {"capabilities": _CAPABILITIES, "instructions": self._server.instructions}
        result: Json
        if request.method == "initialize":
            return {"protocolVersion": _agreed_version(request), "serverInfo": _SERVER, **introduction}
        if request.method == "server/discover" and request.is_stateless:
            result = {"supportedVersions": STATELESS_VERSIONS, **introduction, **_NOT_CACHED}
        elif request.method == "tools/list":
            result = {"tools": self._server.list_tools(), **(_NOT_CACHED if request.is_stateless else {})}
        elif request.method == "tools/call":
            arguments = _object_in(request.params, "arguments")
            result = self._server.call_tool(_text_in(request.params, "name"), arguments, request.meta)
        elif request.method == "ping":
            result = {}
        else:
            raise ProtocolError(METHOD_NOT_FOUND, f"There is no method {request.method!r}. This server has only tools.")
        if request.is_stateless:
            result |= {"resultType": "complete", "_meta": {_SERVER_KEY: _SERVER}}
        return result

    def _send(self, request_id: object, **outcome: Json) -> None:
        line = json.dumps({"jsonrpc": "2.0", "id": request_id, **outcome}, separators=(",", ":"))
        with self._writing:
            self._write(line.encode() + b"\n")


def _parse_request(message: Json) -> _Request:
    if message.get("jsonrpc") != "2.0" or type(message["id"]) not in (str, int):
        raise ProtocolError(INVALID_REQUEST, 'A request needs `"jsonrpc": "2.0"`, and text or an integer as its `id`.')
    try:
        json.dumps(message, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise ProtocolError(PARSE_ERROR, "The request has text that is not valid Unicode.") from None
    params = _object_in(message, "params")
    request = _Request(message["id"], _text_in(message, "method"), params, _object_in(params, "_meta"))
    if request.is_stateless and (version := request.meta[_VERSION_KEY]) not in STATELESS_VERSIONS:
        raise ProtocolError(
            UNSUPPORTED_VERSION, "This protocol version is unknown.", requested=version, supported=STATELESS_VERSIONS
        )
    return request


def _agreed_version(request: _Request) -> str:
    asked = _text_in(request.params, "protocolVersion")
    return asked if asked in HANDSHAKE_VERSIONS else HANDSHAKE_VERSIONS[-1]


def _text_in(parent: Json, key: str) -> str:
    value = parent.get(key)
    if not isinstance(value, str):
        raise ProtocolError(INVALID_PARAMS, f"`{key}` must be text.")
    return value


def _object_in(parent: Json, key: str) -> Json:
    value = parent.get(key)
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise ProtocolError(INVALID_PARAMS, f"`{key}` must be an object.")
    return value
