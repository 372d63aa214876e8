"""Tells the person what cannot wait while a wrapped program has their terminal."""

from __future__ import annotations

import time

from takeback.plan.v1.decision_pb2 import DECISION_TYPE_OUTSIDE_CHANGE, RUN_STATUS_WAITING, Decision
from takeback_client.cli.attach import OutputRelay, own_terminal
from takeback_client.cli.invocation import Invocation
from takeback_client.output import Piece
from takeback_client.presentation.text import fit_line, visible
from takeback_client.running_program import RunningProgram
from takeback_shared.ids import short_id

_BELL = "\a"
_REDRAW_SECONDS = 0.3


class ProgramNotices:
    """Warnings wait for the end while the program draws. A call at a gate is shown on the screen's top line."""

    def __init__(self, invocation: Invocation, running: RunningProgram, output: OutputRelay) -> None:
        self._invocation = invocation
        self._running = running
        self._output = output
        self.shown_warnings: set[str] = set()
        self.stopped_for_waiting = False

    def follow(self) -> None:
        """Returns once the program has ended."""
        for event in self._running.events():
            if event.started.resumed:
                self._say("Going on with the conversation, from where the plan was taken back to.")
            elif event.HasField("warning"):
                self._warn(event.warning)
            elif event.decision.status == RUN_STATUS_WAITING:
                self._wait_at_gate(event.decision)
            elif event.decision.type == DECISION_TYPE_OUTSIDE_CHANGE and event.decision.run.restored:
                self._warn(event.decision.run.error.message)  # No hook is there to show it.

    def _warn(self, warning: str) -> None:
        with self._output.lock:
            if not self._output.modes.is_drawing and warning not in self.shown_warnings:
                self.shown_warnings.add(warning)
                self._say(f"Warning: {warning}")

    def _wait_at_gate(self, decision: Decision) -> None:
        if self._invocation.fail_if_waiting:
            self.stopped_for_waiting = True
            self._running.stop()
            return
        decision_id = short_id(decision.decision_id)
        notice = f"Waiting for `takeback plan approve {decision_id}` or `reject`, in another terminal: {decision.name}"
        if not self._output.modes.is_drawing:
            self._say(notice)
            return
        self._write(_BELL)
        # The program may draw over it at any time.
        while self._invocation.client.decisions.explain(decision.decision_id).decision.status == RUN_STATUS_WAITING:
            self._draw_top_line("\x1b[7m" + visible(fit_line(notice, max(own_terminal().columns - 1, 2))))
            time.sleep(_REDRAW_SECONDS)
        self._draw_top_line("")
        # A change of size is the one way to make a program draw its screen again.
        size = own_terminal()
        self._running.resize(size.rows, size.columns - 1)
        time.sleep(_REDRAW_SECONDS)
        self._running.resize(size.rows, size.columns)

    def _draw_top_line(self, text: str) -> None:
        """The cursor and the colours are saved and put back."""
        self._write(f"\x1b7\x1b[H\x1b[0m\x1b[2K{text}\x1b8")

    def _say(self, text: str) -> None:
        self._write(f"[takeback] {visible(text)}\n")

    def _write(self, text: str) -> None:
        self._output.write(Piece(text.encode(), is_error=True))
