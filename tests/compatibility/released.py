"""Release 0.1.0's own code, taken from the repository's history and run in other processes."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

from tests.support.cli import ROOT

COMMIT = "ef7429e"
_SERVICES = ("plan", "checkpoint", "invariant", "sandbox")
_FOLDERS = ("client", "shared", "deploy/local", "protos/python", *(f"services/{name}" for name in _SERVICES))
_MAIN = "from takeback_local.main import main; main()"


class Release:
    def __init__(self, folder):
        archive = subprocess.run(["git", "archive", COMMIT, *_FOLDERS], cwd=ROOT, stdout=subprocess.PIPE, check=True)
        subprocess.run(["tar", "--extract"], cwd=folder, input=archive.stdout, check=True)
        self._folder = folder
        self.command = [sys.executable, "-c", _MAIN]
        self.variables = {"PYTHONPATH": os.pathsep.join(str(folder / each) for each in _FOLDERS)}
        assert self.python("import takeback_plan; print(takeback_plan.__file__)").startswith(str(folder))

    def python(self, program, *arguments, **settings):
        """Runs a program that imports the release, and returns what it printed."""
        with self._start(program, arguments, settings) as process:
            printed = process.stdout.read()
        assert process.returncode == 0
        return printed

    @contextmanager
    def serving(self, service, settings):
        """A replica on a PostgreSQL database that is still empty, which the release migrates to its own schema."""
        self.python(_MAIN, "migrate", service, database_url=settings["database_url"])
        with self._start(_MAIN, ("serve", service, "--format", "json"), settings) as process:
            try:
                assert process.stdout.readline(), "it ended before it listened"
                yield process
            finally:
                process.terminate()
                process.communicate()

    def _start(self, program, arguments, settings):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("COVERAGE_")}
        environment |= self.variables
        for name, value in settings.items():
            environment[f"TAKEBACK_{name.upper()}"] = json.dumps(value) if isinstance(value, list) else str(value)
        command = [sys.executable, "-c", program, *arguments]
        return subprocess.Popen(command, cwd=self._folder, env=environment, stdout=subprocess.PIPE, text=True)
