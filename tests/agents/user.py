"""A user with a fresh home folder and nothing in their environment, and the programs that they start."""

import os
import signal
import subprocess
from contextlib import ExitStack, closing, suppress

from tests.agents.agents import URL
from tests.agents.installed import PATH
from tests.agents.model import PATIENCE_SECONDS
from tests.agents.steps import Answer
from tests.support.daemon import COMMAND, Daemon
from tests.support.sandboxes import make_folder


class User:
    def __init__(self, folder, agent, model):
        self.agent = agent
        self.model = model
        files = {name: text.replace(URL, model.url) for name, text in agent.home_files.items()}
        self.home = make_folder(folder / "home", files)
        self.folder = self.home
        """Where commands run."""
        self._outputs = make_folder(folder / "outputs", {})
        self.environment = {
            "HOME": str(self.home),
            "PATH": f"{PATH}:{COMMAND.parent}",
            "LANG": "C.UTF-8",
            **{name: value.replace(URL, model.url) for name, value in agent.variables.items()},
        }
        self._to_close = ExitStack()
        self.daemon = self._to_close.enter_context(Daemon(self.home / ".local/share/takeback"))
        self.daemon.environment = self.environment

    def close(self):
        self._to_close.close()

    def takeback(self, *arguments, **options):
        return self.daemon.run(*arguments, cwd=self.folder, **options).stdout

    def json(self, *arguments):
        return self.daemon.json(*arguments, cwd=self.folder)

    def start(self, *command):
        output = self._outputs / str(len(os.listdir(self._outputs)))
        return self._to_close.enter_context(closing(Headless(self, command, output)))


class Run:
    """A command that has been started, and in which an agent talks to the scripted model."""

    def __init__(self, user, command, environment, **streams):
        self._model = user.model
        self._process = subprocess.Popen(command, cwd=user.folder, env=environment, start_new_session=True, **streams)

    @property
    def output(self):
        raise NotImplementedError

    def check_alive(self):
        assert self._process.poll() is None, f"It has ended, with status {self._process.returncode}"

    def request(self):
        """Waits for the agent's next request."""
        return self._model.wait(self.check_alive)

    def do(self, *steps):
        """Has the model take these steps, and returns the request that follows."""
        self._model.script(*steps)
        return self.request()

    def exit_status(self):
        return self._process.wait(PATIENCE_SECONDS)

    def close(self):
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        # pytest shows this if the test has failed.
        print(f"$ {self._process.args}\n{self.output}")


class Headless(Run):
    def __init__(self, user, command, output):
        self._output = output
        with output.open("wb") as file:
            super().__init__(user, command, user.environment, stdin=subprocess.DEVNULL, stdout=file, stderr=file)

    @property
    def output(self):
        return self._output.read_text(errors="replace")

    def finish(self):
        self._model.script(Answer("The work is finished."))
        assert self.exit_status() == 0
        assert "The work is finished." in self.output
