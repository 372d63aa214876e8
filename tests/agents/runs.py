"""A started command in which an agent talks to the scripted model, headless or on a terminal."""

import fcntl
import os
import re
import signal
import subprocess
import termios
import threading
import time
from contextlib import suppress

from tests.agents.model import PATIENCE_SECONDS
from tests.agents.steps import Answer

_LAST_WORDS = "The work is finished."
_CONTROL_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]P_].*?(?:\x07|\x1b\\)|[()].|.)", re.DOTALL)
# What programs ask a terminal, and wait for: where the cursor is, and what kind of terminal it is.
_TERMINAL_ANSWERS = {b"\x1b[6n": b"\x1b[1;1R", b"\x1b[c": b"\x1b[?62c"}


class Run:
    def __init__(self, model, command, **options):
        self._model = model
        self._process = subprocess.Popen(command, start_new_session=True, **options)

    @property
    def output(self):
        raise NotImplementedError

    def request(self):
        """Waits for the agent's next request."""
        return self._model.wait(self._check_running)

    def start(self, *steps):
        self._model.script(*steps)

    def do(self, *steps):
        """Has the model take these steps, and returns the request that follows."""
        self.start(*steps)
        return self.request()

    def wait_until(self, condition, nudge=lambda: None):
        """`nudge` is called after each second in vain."""
        for _ in range(PATIENCE_SECONDS):
            for _ in range(20):
                status = self._process.poll()
                if condition():
                    return
                assert status is None, f"It has ended, with status {status}."
                time.sleep(0.05)
            nudge()
        raise TimeoutError("It did not happen.")

    def exit_status(self):
        return self._process.wait(PATIENCE_SECONDS)

    def close(self):
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        # pytest shows this if the test has failed.
        print(f"$ {self._process.args}\n{re.sub('  +', ' ', self.output)[-6000:]}")

    def _check_running(self):
        assert self._process.poll() is None, f"It has ended, with status {self._process.returncode}."


class Headless(Run):
    def __init__(self, model, command, output, **options):
        self._output = output
        with output.open("wb") as file:
            super().__init__(model, command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, **options)

    @property
    def output(self):
        return self._output.read_text(errors="replace")

    def finish(self):
        self.start(Answer(_LAST_WORDS))
        assert self.exit_status() == 0
        assert _LAST_WORDS in self.output


class OnTerminal(Run):
    def __init__(self, model, command, env, **options):
        self._master, terminal = os.openpty()
        termios.tcsetwinsize(terminal, (40, 120))
        super().__init__(
            model,
            command,
            env={**env, "TERM": "xterm-256color"},
            stdin=terminal,
            stdout=terminal,
            stderr=terminal,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
            **options,
        )
        os.close(terminal)
        self._written = b""
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    @property
    def output(self):
        """All that has been drawn, in the order of its drawing."""
        return _CONTROL_SEQUENCE.sub("", self._written.decode(errors="replace"))

    def shows(self, text):
        """Spaces do not count, since a program may move the cursor in their place."""
        return "".join(text.split()) in "".join(self.output.split())

    def expect(self, text):
        self.wait_until(lambda: self.shows(text))

    def ask(self, prompt):
        """Enters a prompt, and returns the request that it leads to."""
        turn_count = len(self._model.turns)
        self._press(f"\x1b[200~{prompt}\x1b[201~")
        self.expect(prompt)
        # An Enter that comes right after a paste may be taken for a part of it.
        self._press("\r")
        self.wait_until(lambda: len(self._model.turns) > turn_count, nudge=lambda: self._press("\r"))
        return self.request()

    def finish(self):
        """Lets the model answer, and leaves with Ctrl-D, which some agents want twice."""
        self.start(Answer(_LAST_WORDS))
        self.expect(_LAST_WORDS)
        self._press("\x04\x04")
        self.wait_until(lambda: self._process.poll() is not None, nudge=lambda: self._press("\x04\x04"))
        assert self.exit_status() == 0

    def exit_status(self):
        status = super().exit_status()
        self._reader.join(PATIENCE_SECONDS)
        return status

    def close(self):
        super().close()
        self._reader.join(PATIENCE_SECONDS)
        os.close(self._master)

    def _press(self, keys):
        os.write(self._master, keys.encode())

    def _read(self):
        # Reading fails once nothing has the terminal open.
        with suppress(OSError):
            while data := os.read(self._master, 1 << 16):
                self._written += data
                for question, answer in _TERMINAL_ANSWERS.items():
                    os.write(self._master, answer * data.count(question))
