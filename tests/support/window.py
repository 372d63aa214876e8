"""A real terminal around the installed command."""

import fcntl
import os
import select
import subprocess
import termios
from contextlib import suppress

from tests.support.daemon import COMMAND


class Window:
    """Runs `takeback` as a terminal emulator would."""

    def __init__(self, daemon, *arguments, **variables):
        self._master, self.terminal = os.openpty()
        self.resize(24, 80)
        self.modes = termios.tcgetattr(self.terminal)
        self.shown = b""
        self._seen = 0
        self.process = subprocess.Popen(
            [COMMAND, *arguments],
            env={**(os.environ if daemon is None else daemon.environment), "TERM": "xterm", **variables},
            stdin=self.terminal,
            stdout=self.terminal,
            stderr=self.terminal,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),  # noqa: PLW1509
        )

    def resize(self, rows, columns):
        termios.tcsetwinsize(self._master, (rows, columns))

    def expect(self, text, then=b""):
        while (found := self.shown.find(text, self._seen)) < 0:
            assert select.select([self._master], [], [], 30)[0], self.shown
            self.shown += os.read(self._master, 1 << 16)
        self._seen = found + len(text)
        os.write(self._master, then)

    def finish(self, last_words=b"Decision"):
        self.expect(last_words)
        status = self.process.wait(30)
        assert termios.tcgetattr(self.terminal) == self.modes
        return status

    def hang_up(self):
        for descriptor in (self._master, self.terminal):
            with suppress(OSError):
                os.close(descriptor)
        self._master = self.terminal = -1

    def close(self):
        self.hang_up()
        self.process.kill()
        self.process.wait()
