"""A model server on loopback that does what a test tells it to, for any of the real agents.

    with Model() as model:
        model.script(Shell("echo 1 > a"), Shell("rm LICENSE"))
        ...                            # start an agent, with `model.url` as its base URL
        request = model.wait()         # the script has run out, so the agent now waits for the model
        assert "LICENSE" in request.news
        request = model.do(Edit("a", "1", "2"))
        model.script(Answer())

A request that finds the script empty is held until the test adds to it. Side requests, such as for a title or a
token count, are answered at once and use up no step.
"""

import json
import re
import select
import threading
from collections import deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.agents.protocols import protocol_of
from tests.agents.steps import parts_of
from tests.agents.tools import reply_to, subagents_step

# Only a test that has already failed waits this long.
PATIENCE_SECONDS = 120
_LOOK_SECONDS = 0.05
# aider offers no tools. Its turns, unlike its requests for a commit message, explain how to write an edit.
_AIDER_TURN = "SEARCH/REPLACE"


class Request:
    def __init__(self, method, target, headers, content):
        self.method = method
        self.path = target.partition("?")[0]
        self.headers = {name.lower(): value for name, value in headers.items()}
        self.body = json.loads(content or "{}")
        self.protocol = protocol_of(self.path)

    def __repr__(self):
        return f"<{self.method} {self.path}: {self.news[-1500:] if self.protocol else ''}>"

    @property
    def model(self):
        in_path = re.search(r"/models/([^:]+):", self.path)
        return in_path[1] if in_path else self.body.get("model")

    @property
    def key(self):
        bearer = self.headers.get("authorization", "").removeprefix("Bearer ")
        return self.headers.get("x-api-key") or self.headers.get("x-goog-api-key") or bearer

    @property
    def tools(self):
        """The names of the tools that the agent offers."""
        return self.protocol.tools(self.body)

    @property
    def text(self):
        """Every string in the request: instructions, tools and the whole conversation."""
        return "\n".join(_strings(self.body))

    @property
    def opening(self):
        """The conversation's first message."""
        return "\n".join(_strings(self.protocol.messages(self.body)[:1]))

    @property
    def news(self):
        """What follows the model's last message: the results of its calls, or a prompt."""
        news = []
        for message in self.protocol.messages(self.body):
            if self.protocol.is_from_model(message):
                news.clear()
            else:
                news += _strings(message)
        return "\n".join(news)

    @property
    def is_turn(self):
        # Codex offers `apply_patch` even when it asks for a title.
        return self.protocol is not None and (bool(self.tools - {"apply_patch"}) or _AIDER_TURN in self.text)

    @property
    def wants_stream(self):
        return self.body.get("stream") or self.path.endswith(":streamGenerateContent")


def _strings(value):
    if isinstance(value, str):
        return [value]
    if isinstance(value, dict):
        return _strings(list(value.values()))
    if isinstance(value, list):
        return [string for each in value for string in _strings(each)]
    return []


class Model:
    def __init__(self):
        self.requests = []
        """All that have arrived, side requests too."""
        self._changed = threading.Condition()
        self._script = deque()
        self._held = None
        self._last_seen = None
        self._subagents = None
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[_LOOK_SECONDS], daemon=True).start()
        return self

    def __exit__(self, *_):
        with self._changed:
            self._held = None
        self._server.shutdown()
        self._server.server_close()

    @property
    def turns(self):
        return [request for request in self.requests if request.is_turn]

    def script(self, *steps):
        """Adds one turn for each step."""
        with self._changed:
            self._script.extend(steps)
            self._changed.notify_all()

    def wait(self, check=lambda: None):
        """Waits until a new request finds the script empty, and returns it. `check` raises if none can come."""
        with self._changed:
            for _ in range(int(PATIENCE_SECONDS / _LOOK_SECONDS)):
                if not self._script and self._held not in (None, self._last_seen):
                    self._last_seen = self._held
                    return self._held
                check()
                self._changed.wait(_LOOK_SECONDS)
        raise TimeoutError(f"The agent did not call the model. Its last requests: {self.requests[-3:]}")

    def do(self, *steps):
        """Returns the request that follows the last of these steps."""
        self.script(*steps)
        return self.wait()

    def step_for(self, request, has_left):
        """None if the agent has hung up, or has sent another turn since."""
        if step := subagents_step(request):
            # So that subagents that are started together also work together.
            self._subagents.wait(PATIENCE_SECONDS)
            return step
        with self._changed:
            self._held = request
            self._changed.notify_all()
            while self._held is request:
                if has_left():
                    self._held = None
                elif self._script:
                    self._held = None
                    step = self._script.popleft()
                    self._subagents = threading.Barrier(len(parts_of(step)))
                    return step
                else:
                    self._changed.wait(_LOOK_SECONDS)
        return None


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def handle(self):
        # Tests end agents in the middle of a request.
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        content = self.rfile.read(int(self.headers.get("content-length", 0)))
        request = Request(self.command, self.path, self.headers, content)
        self.server.model.requests.append(request)
        if request.path.endswith(("/count_tokens", ":countTokens")):
            self._send_json(200, {"input_tokens": 10, "totalTokens": 10})
        elif request.protocol is None:
            self._send_json(404, {"error": {"message": f"{request.path} is not served here"}})
        elif not request.is_turn:
            self._send_reply(request, _side_reply(request))
        elif step := self.server.model.step_for(request, self._has_left):
            self._send_reply(request, reply_to(request, step))
        else:
            self.close_connection = True

    do_GET = do_HEAD = do_POST

    def _has_left(self):
        """A client that awaits its answer sends nothing more, so only a hang-up makes the socket readable."""
        return bool(select.select([self.connection], [], [], 0)[0])

    def _send_reply(self, request, reply):
        if not request.wants_stream:
            self._send_json(200, request.protocol.whole(reply, request.model))
            return
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for event in request.protocol.events(reply, request.model):
            self._send_chunk(_event_text(event).encode())
        self._send_chunk(b"")

    def _send_chunk(self, chunk):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))

    def _send_json(self, status, value):
        content = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(content)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)


def _event_text(event):
    if isinstance(event, str):
        return f"data: {event}\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


def _side_reply(request):
    # Gemini CLI asks how hard a prompt is, and asks again until the answer fits its schema.
    if "complexity_score" in request.body.get("generationConfig", {}).get("responseJsonSchema", {}).get("required", ()):
        return json.dumps({"complexity_reasoning": "It is scripted.", "complexity_score": 1})
    return "A scripted session"
