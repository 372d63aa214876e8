"""Turns a program's hooks and model requests into boundaries, and has the program wait at each for the plan's answer.

Hooks are missed, come unpaired and overlap. They only say when to look and what to call the result: whatever is written
outside a call is found at the next boundary, and checked all the same.
"""

from __future__ import annotations

import itertools
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from takeback.sandbox.v1 import program_pb2 as pb
from takeback.type.v1.program_pb2 import ProgramCall
from takeback_sandbox.programs.hook_input import HookInput
from takeback_sandbox.programs.hooks import Hook
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.reasons import Reason

_MOST_WAITING = 256
_MOST_JOINED_KEPT = 100
_MOST_UNTOLD = 5
# What the gateway adds to a request is in no conversation, and the first request may be one that only words a commit.
_REQUESTS_TOLD = 3
_ENDED = "the program has ended."


@dataclass
class OpenCalls:
    """The calls that overlap, and so share one decision."""

    may_join: bool
    unfinished: Counter[str] = field(default_factory=Counter)
    joined: list[HookInput] = field(default_factory=list)
    finished: list[HookInput] = field(default_factory=list)
    ended: threading.Event = field(default_factory=threading.Event)

    def has(self, given: HookInput) -> bool:
        """Claude Code runs a managed hook twice before a call of a file tool."""
        return given.has_own_id and given.call_id in self.unfinished

    def takes(self, given: HookInput) -> bool:
        return self.may_join or self.has(given)


@dataclass
class _Boundary:
    number: int
    given: HookInput | None
    """What the hook that caused it was given."""
    asking_hook: Hook | None = None
    """That of a call which has not been let begin yet."""
    is_call: bool = False
    waiting: list[Callable[[], None]] = field(default_factory=list)
    """What goes on once it is answered."""


class Boundaries:
    """Any thread may use it. Only the first boundary is ever with the plan, and only its calls can be open."""

    def __init__(self) -> None:
        self.hooks_fired = False
        self.answered_turns = 0
        """The gateway counts them."""
        self._changed = threading.Condition()
        self._queue: deque[_Boundary] = deque()
        self._numbers = itertools.count(1)
        self._open: OpenCalls | None = None
        self._untold: list[str] = []
        self._told_by_gateway: deque[str] = deque()
        """The text for each of the next model requests."""
        self._is_closed = False

    def begin(self, hook: Hook, given: HookInput) -> None:
        with self._changed:
            self.hooks_fired = True
            if self._open and given.is_line:  # A shell runs one line at a time, so the last has missed its hook.
                self._end_open()
            if self._open and self._open.takes(given):
                self._join(self._open, hook, given)
            elif len(self._queue) >= _MOST_WAITING:
                hook.block(f"{_MOST_WAITING} calls are waiting already.")
            else:
                self._add(_Boundary(next(self._numbers), given, hook, is_call=True))

    def finish(self, hook: Hook, given: HookInput) -> None:
        with self._changed:
            self.hooks_fired = True
            calls = self._open
            if calls and calls.unfinished[given.call_id]:
                calls.unfinished -= Counter([given.call_id])
                if len(calls.finished) <= _MOST_JOINED_KEPT:
                    calls.finished.append(given)
            if calls and calls.unfinished and given.call_id:
                hook.allow()
            else:
                self._wait_for_record(partial(self._release, hook, given), given)

    def call_model(self, go_on: Callable[[str], None]) -> None:
        """`go_on` is given what to tell the model, if anything."""
        with self._changed:
            self._wait_for_record(lambda: go_on(self._text_for_model()), None)

    def look(self) -> None:
        """Adds a boundary at which nothing waits."""
        with self._changed:
            if not self._queue:
                self._add(_Boundary(next(self._numbers), None))

    def first(self, seconds: float) -> pb.Boundary | None:
        """Waits for so long, or until the program has ended."""
        with self._changed:
            while self._queue and (hook := self._queue[0].asking_hook) and not hook.is_waiting():
                self.answer(self._queue[0].number)
            self._changed.wait_for(lambda: self._queue or self._is_closed, seconds)
            if not self._queue:
                return None
            boundary = self._queue[0]
            if boundary.is_call:
                return pb.Boundary(number=boundary.number, call=as_call(boundary.given))
            return pb.Boundary(number=boundary.number, ended_call=as_call(boundary.given))

    def tell(self, news: Sequence[str]) -> None:
        with self._changed:
            self._untold = [*self._untold, *news][-_MOST_UNTOLD:]

    def tell_model(self, text: str) -> None:
        """No hook passes this on, since a hook can only say that its own call is blocked."""
        with self._changed:
            self._told_by_gateway = deque([text] * _REQUESTS_TOLD)

    def answer(self, number: int, refusal: str = "") -> None:
        """An answer that is repeated, or is to a call that was withdrawn, is passed over."""
        with self._changed:
            if not self._queue or self._queue[0].number != number:
                return
            self._end_open()
            boundary = self._queue.popleft()
            if boundary.asking_hook:
                boundary.asking_hook.block(refusal or "the call was withdrawn.")
            for go_on in boundary.waiting:
                go_on()

    @contextmanager
    def letting_run(self, call: ProgramCall, *, may_join: bool) -> Iterator[OpenCalls]:
        """Lets the first boundary's call begin, with those that wait behind it if they may join."""
        calls = OpenCalls(may_join)
        with self._changed:
            hook, given = self._take_asking_hook(call)
            self._open = calls
            calls.unfinished[given.call_id] += 1
            hook.allow()
            for later in list(self._queue):
                if later.asking_hook and later.given and calls.takes(later.given):
                    self._queue.remove(later)
                    self._queue[0].waiting += later.waiting
                    self._join(calls, later.asking_hook, later.given)
        try:
            yield calls
        finally:
            self.end_open_calls()

    def has_waiting_call(self) -> bool:
        with self._changed:
            return any(each.asking_hook for each in self._queue)

    def end_open_calls(self) -> None:
        with self._changed:
            self._end_open()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            while self._queue:
                self.answer(self._queue[0].number, _ENDED)
            self._changed.notify_all()

    def _take_asking_hook(self, call: ProgramCall) -> tuple[Hook, HookInput]:
        first = self._queue[0] if self._queue else None
        if first and first.asking_hook and first.given and first.asking_hook.is_waiting():
            hook = first.asking_hook
            if (first.given.tool, first.given.subject) == (call.tool, call.subject):
                first.asking_hook = None
                return hook, first.given
        raise call_withdrawn()

    def _wait_for_record(self, go_on: Callable[[], None], given: HookInput | None) -> None:
        """Has `go_on` called once all that was written so far is on record, unless a call is about to begin."""
        if self._open:
            self._end_open()
            self._queue[0].waiting.append(go_on)
        elif self.has_waiting_call() or len(self._queue) >= _MOST_WAITING:
            go_on()  # That call may wait at a gate for long, and the plan looks before it lets it begin.
        else:
            self._add(_Boundary(next(self._numbers), given, waiting=[go_on]))

    def _add(self, boundary: _Boundary) -> None:
        self._queue.append(boundary)
        self._changed.notify_all()

    def _join(self, calls: OpenCalls, hook: Hook, given: HookInput) -> None:
        if hook.is_waiting() and not calls.has(given):
            calls.unfinished[given.call_id] += 1
            if len(calls.joined) < _MOST_JOINED_KEPT:
                calls.joined.append(given)
        hook.allow()

    def _end_open(self) -> None:
        if self._open:
            self._open.ended.set()
        self._open = None

    def _release(self, hook: Hook, given: HookInput) -> None:
        if self._untold and hook.is_waiting():
            hook.tell(given, " ".join(self._untold))
            self._untold.clear()
        else:
            hook.allow()

    def _text_for_model(self) -> str:
        if self._untold:
            self.tell_model(" ".join(self._untold))
            self._untold.clear()
        return self._told_by_gateway.popleft() if self._told_by_gateway else ""


def as_call(given: HookInput | None) -> ProgramCall | None:
    if given is None or not (given.tool or given.subject):
        return None
    return ProgramCall(tool=given.tool, subject=given.subject)


def call_withdrawn() -> FailedPreconditionError:
    return FailedPreconditionError(Reason.CALL_WITHDRAWN, "Its program no longer waits for it.")
