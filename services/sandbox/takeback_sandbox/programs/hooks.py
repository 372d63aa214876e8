"""The service's end of `hook.sh`.

A hook leaves its input in a file of the sandbox's /dev/shm, with a FIFO for the answer beside it, and names them in a
line on the FIFO of requests. That needs only a shell, which every image has, and starts sooner than any interpreter.
Whatever runs in the sandbox can do the same, so a request can only begin or finish a call.
"""

from __future__ import annotations

import json
import logging
import os
import re
import select
import stat
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from takeback_sandbox.programs.hook_input import HookInput
from takeback_shared.text import one_line

_REQUEST = re.compile(rb"(\d{1,10})(?: (begin|finish)(?:( line)(?: (\d{1,3}))?)?| .*)?")
_MOST_INPUT_BYTES = 64 << 20
_ANSWER_CHARACTERS = 4000
_READ_BYTES = 1 << 16
log = logging.getLogger(__name__)


class Hook:
    """One run of the hook, which waits for its answer. Only one of the methods that answer may be called."""

    def __init__(self, answer: int) -> None:
        self._answer = answer

    def is_waiting(self) -> bool:
        events = select.poll()
        events.register(self._answer, 0)
        return not events.poll(0)

    def allow(self) -> None:
        self._send("yes")

    def block(self, cause: str) -> None:
        self._send(f"no {one_line(cause, _ANSWER_CHARACTERS)}")

    def tell(self, given: HookInput, message: str) -> None:
        """Allows it, with a message for the model or the person."""
        text = f"Takeback: {one_line(message, _ANSWER_CHARACTERS)}"
        if not given.is_line:
            context = {"hookEventName": given.event_name, "additionalContext": text}
            text = json.dumps({"decision": "block", "reason": text, "hookSpecificOutput": context}, ensure_ascii=False)
        self._send(f"yes {text}")

    def _send(self, line: str) -> None:
        try:
            with suppress(BrokenPipeError, BlockingIOError):  # It has gone, or what holds its FIFO is no hook.
                os.write(self._answer, f"{line}\n".encode())
        finally:
            os.close(self._answer)


OnHook = Callable[[Hook, HookInput], None]


@contextmanager
def serving_hooks(requests: Path, shared_memory: Path, on_begin: OnHook, on_finish: OnHook) -> Iterator[None]:
    """Makes the FIFO of requests. `shared_memory` is where the service reaches the sandbox's /dev/shm."""
    with ExitStack() as stack:

        def own(descriptor: int) -> int:
            stack.callback(os.close, descriptor)
            return descriptor

        os.mkfifo(requests)
        requests.chmod(0o622)
        reader = _RequestReader(
            own(os.open(requests, os.O_RDWR)), own(os.open(shared_memory, os.O_PATH)), on_begin, on_finish
        )
        stop = own(os.eventfd(0))
        thread = threading.Thread(target=reader.read_until, args=(stop,), name="hooks")
        thread.start()
        stack.callback(thread.join)
        stack.callback(os.eventfd_write, stop, 1)
        yield


class _RequestReader:
    def __init__(self, requests: int, folder: int, on_begin: OnHook, on_finish: OnHook) -> None:
        self._requests = requests
        self._folder = folder
        self._on_begin = on_begin
        self._on_finish = on_finish

    def read_until(self, stop: int) -> None:
        events = select.poll()
        events.register(self._requests, select.POLLIN)
        events.register(stop, select.POLLIN)
        unfinished = b""
        while stop not in dict(events.poll()):
            *lines, unfinished = (unfinished + os.read(self._requests, _READ_BYTES)).split(b"\n")
            unfinished = unfinished[-_READ_BYTES:]
            for request in filter(None, map(_REQUEST.fullmatch, lines)):
                self._take(request)

    def _take(self, request: re.Match[bytes]) -> None:
        pid, verb, is_line, status = request.groups()
        name = b".takeback-call-" + pid
        try:
            hook = Hook(self._take_file(name + b".answer", os.O_WRONLY, stat.S_IFIFO))
        except OSError as failure:
            log.debug("A hook has gone before its answer: %s", failure)
            return
        try:
            data = self._read_input(name)
            if verb is None:
                raise ValueError("it takes `begin` or `finish`")
            given = HookInput.of_line(data, int(status or 0)) if is_line else HookInput.of_json(data)
            if verb == b"begin" and not (given.tool or given.subject):
                raise ValueError("it names no tool and no command")
        except (OSError, ValueError, RecursionError) as failure:
            hook.block(f"the call cannot be recorded, since its hook was not understood: {failure}.")
            return
        on_hook = self._on_begin if verb == b"begin" else self._on_finish
        on_hook(hook, given)

    def _read_input(self, name: bytes) -> bytes:
        with open(self._take_file(name, os.O_RDONLY, stat.S_IFREG), "rb") as file:
            data = file.read(_MOST_INPUT_BYTES + 1)
        if len(data) > _MOST_INPUT_BYTES:
            raise ValueError(f"it is larger than {_MOST_INPUT_BYTES >> 20} MiB")
        return data

    def _take_file(self, name: bytes, access: int, kind: int) -> int:
        """Opens it, and removes its name. The sandbox may have put anything there."""
        try:
            descriptor = os.open(name, access | os.O_NONBLOCK | os.O_NOFOLLOW, dir_fd=self._folder)
        finally:
            with suppress(OSError):
                os.unlink(name, dir_fd=self._folder)
        if stat.S_IFMT(os.fstat(descriptor).st_mode) != kind:
            os.close(descriptor)
            raise OSError("it is another kind of file")
        return descriptor
