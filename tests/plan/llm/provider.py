"""A model provider on loopback that answers from a script, in Anthropic's and both of OpenAI's formats."""

import itertools
import json
import select
import threading
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEYS = {
    "ANTHROPIC_API_KEY": "dummy-anthropic-key",
    "OPENAI_API_KEY": "dummy-openai-key",
    "TAKEBACK_LLM_HOME_LAB_KEY": "dummy-home-lab-key",
}
_ids = itertools.count()


@dataclass
class Says:
    calls: tuple = ()
    text: str = ""
    ending: str = "whole"
    """Or `cut_off`, `filtered`, or a word of the provider's own."""
    thinking: str = ""
    usage: bool = True
    held: threading.Event | None = None
    """It is sent only once this is set."""


@dataclass
class Fails:
    status: int
    body: object = ""
    headers: dict = field(default_factory=lambda: {"retry-after-ms": "1"})


def call(tool, **arguments):
    return tool, {"rationale": "It is needed.", "confidence": 1, **arguments}


def shell(command, **more):
    return call("shell", command=command, **more)


def put(path, content="x", **more):
    return call("write_file", path=path, content=content, **more)


def strategy(text="Edit it", **more):
    return call("record_strategy", strategy=text, **more)


class Request:
    """What a model was sent, whatever the format."""

    def __init__(self, path, headers, body):
        self.path = path.partition("?")[0]
        self.headers = headers
        self.body = body
        self.whole = json.dumps(body)
        self.tools = [tool.get("function", tool)["name"] for tool in body["tools"]]
        self.called = []
        self.answered = []
        self.results = []
        self.news = ""
        for item in body.get("messages") or body["input"]:
            self._read(item)

    def _read(self, item):
        kind = item.get("type")
        role = item.get("role")
        content = item.get("content")
        if role == "assistant" or kind == "function_call":
            self.results = []
            self.news = ""
            blocks = [each for each in content if each["type"] == "tool_use"] if isinstance(content, list) else []
            self.called += [each["id"] for each in (*blocks, *item.get("tool_calls", ()))]
            self.called += [item["call_id"]] if kind == "function_call" else []
        elif role == "tool" or kind in ("tool_result", "function_call_output"):
            self.answered.append(item.get("tool_call_id") or item.get("tool_use_id") or item["call_id"])
            self.results.append(_text(content or item["output"]))
        elif role == "user" and isinstance(content, list):
            for block in content:
                self._read(block)
        elif role == "user" or kind in ("text", "input_text"):
            self.news += content or item["text"]


def _text(content):
    text = content if isinstance(content, str) else "".join(block["text"] for block in content)
    return json.loads(text)["error"] if text.startswith('{"error"') else text


def _has_blank_text(blocks):
    if isinstance(blocks, str):
        return not blocks.strip()
    return not blocks or any(_has_blank_text(block.get("content", block.get("text", "other"))) for block in blocks)


class Provider:
    def __init__(self):
        self.script = deque()
        self.requests = []
        self.hung_up = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        addresses = {"OPENAI_BASE_URL": f"{self.url}/openai", "TAKEBACK_LLM_HOME_LAB_URL": f"{self.url}/lab"}
        self.environment = {**KEYS, **addresses, "ANTHROPIC_BASE_URL": self.url, "NO_PROXY": "*", "no_proxy": "*"}
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()

    def will(self, *answers):
        """Text is a final answer, a call or a list of them an answer with those calls."""
        for each in answers:
            match each:
                case str():
                    self.script.append(Says(text=each))
                case tuple() | list():
                    self.script.append(Says([each] if isinstance(each, tuple) else each))
                case _:
                    self.script.append(each)

    @property
    def last(self):
        return self.requests[-1]

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        provider = self.server.provider
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        request = Request(self.path, {name.lower(): value for name, value in self.headers.items()}, body)
        answer = provider.script.popleft() if provider.script else Fails(400, "The script has ended.")
        provider.requests.append(request)
        if request.called != request.answered:
            answer = Fails(400, "Each tool call needs exactly one result.")
        if request.path.endswith("messages") and _has_blank_text(body["messages"]):
            answer = Fails(400, "Text content blocks must contain non-whitespace text.")
        if isinstance(answer, Fails):
            return self._send(answer.status, answer.body, answer.headers)
        while answer.held and not answer.held.is_set():
            if select.select([self.connection], [], [], 0.01)[0]:
                return provider.hung_up.set()
        render = {"messages": _anthropic, "responses": _responses, "completions": _chat}[request.path.split("/")[-1]]
        calls = [(f"call_{next(_ids)}", *each) for each in answer.calls]
        return self._send(200, {"id": f"answer_{next(_ids)}", "model": body["model"], **render(answer, calls)}, {})

    def _send(self, status, body, headers):
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        for name, value in {"content-type": "application/json", "content-length": len(data), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


def _encoded(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _anthropic(says, calls):
    content = [{"type": "thinking", "thinking": says.thinking, "signature": "signed"}] if says.thinking else []
    content += [{"type": "text", "text": says.text}] if says.text else []
    content += [{"type": "tool_use", "id": id_, "name": tool, "input": given} for id_, tool, given in calls]
    stops = {"whole": "tool_use" if calls else "end_turn", "cut_off": "max_tokens", "filtered": "refusal"}
    stop = stops.get(says.ending, says.ending)
    usage = {"input_tokens": 70, "cache_read_input_tokens": 30, "output_tokens": 20}
    return {"type": "message", "role": "assistant", "content": content, "stop_reason": stop, "usage": usage}


def _chat(says, calls):
    message = {"role": "assistant", "content": says.text or None, "reasoning_content": says.thinking or None}
    if calls:
        message["tool_calls"] = [
            {"id": id_, "type": "function", "function": {"name": tool, "arguments": _encoded(given)}}
            for id_, tool, given in calls
        ]
        if says.thinking:
            message["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": f"{says.thinking}-signed"}}
    stops = {"whole": "tool_calls" if calls else "stop", "cut_off": "length", "filtered": "content_filter"}
    stop = stops.get(says.ending, says.ending)
    usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120} if says.usage else None
    choice = {"index": 0, "message": message, "finish_reason": stop}
    return {"object": "chat.completion", "created": 1, "choices": [choice], "usage": usage}


def _responses(says, calls):
    output = []
    if says.thinking:
        output.append(
            {"type": "reasoning", "id": f"rs_{next(_ids)}", "summary": [], "encrypted_content": says.thinking}
        )
    if says.text:
        text = {"type": "output_text", "text": says.text, "annotations": []}
        output.append(
            {
                "type": "message",
                "id": f"msg_{next(_ids)}",
                "role": "assistant",
                "content": [text],
                "phase": "commentary",
            }
        )
    output += [
        {"type": "function_call", "id": f"fc_{id_}", "call_id": id_, "name": tool, "arguments": _encoded(given)}
        for id_, tool, given in calls
    ]
    usage = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120}
    status = "completed" if says.ending == "whole" else says.ending
    return {"object": "response", "created_at": 1, "status": status, "output": output, "usage": usage}
