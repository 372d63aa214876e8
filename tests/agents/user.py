"""A user with a fresh home folder and nothing in their environment, and the programs that they start."""

import os
from contextlib import ExitStack, closing

from tests.agents.agents import URL
from tests.agents.installed import PATH
from tests.agents.runs import Headless, OnTerminal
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

    def start(self, *command):
        output = self._outputs / str(len(os.listdir(self._outputs)))
        run = Headless(self.model, command, output, cwd=self.folder, env=self.environment)
        return self._to_close.enter_context(closing(run))

    def start_on_terminal(self, *command):
        run = OnTerminal(self.model, command, cwd=self.folder, env=self.environment)
        return self._to_close.enter_context(closing(run))
