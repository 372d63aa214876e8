"""The real services in the test's process, on real sockets and databases. Each can be stopped and started."""

import functools
import importlib
import shutil
import tempfile
from contextlib import closing
from pathlib import Path

from takeback_shared.call_metadata import USER_KEY
from takeback_shared.db.database import Database
from takeback_shared.db.migrations import migrate
from takeback_shared.rpc.channels import connect

SERVICES = ("sandbox", "checkpoint", "invariant", "plan")


@functools.cache
def _migrated_sqlite(name):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "template.db")
        with closing(Database(f"sqlite:///{path}")) as database:
            migrate(database, importlib.import_module(f"takeback_{name}.app").MIGRATIONS)
        return path.read_bytes()


def _start_from_template(path, name):
    """Spares each test the migrations, which the daemon's and the compatibility tests run."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(_migrated_sqlite(name))


class Stack:
    def __init__(self, home, new_database_url):
        self.home = Path(home)
        self.settings = {name: {} for name in SERVICES}
        self._new_database_url = new_database_url
        self._urls = {}
        self._running = {}
        self._channels = {}
        self._sockets = Path(tempfile.mkdtemp(prefix="tb-"))  # A test's own folder is too long for a socket's path.

    def address(self, name):
        return f"unix:{self._sockets}/{name}.sock"

    def database_url(self, name):
        if name not in self._urls:
            self._urls[name] = self._new_database_url(name)
            if self._urls[name].startswith("postgresql"):
                database = Database(self._urls[name])
                migrate(database, importlib.import_module(f"takeback_{name}.app").MIGRATIONS)
                database.close()
            else:
                _start_from_template(Path(self._urls[name].removeprefix("sqlite:///")), name)
        return self._urls[name]

    def start(self, *names):
        """Starts these services, or all four, with any overrides in `settings`."""
        for name in names or SERVICES:
            app = importlib.import_module(f"takeback_{name}.app")
            self._running[name] = app.start(app.Settings.load(**self.settings_of(name)))
        return self

    def settings_of(self, name):
        return {
            "listen": self.address(name),
            "database_url": self.database_url(name),
            "data_dir": self.home / name,
            **{f"{peer}_address": self.address(peer) for peer in SERVICES if peer != "plan"},
            **self.settings[name],
        }

    def stop(self, *names):
        for name in names or [name for name in reversed(SERVICES) if name in self._running]:
            self._running.pop(name).stop()

    def restart(self, *names):
        names = names or [name for name in SERVICES if name in self._running]
        self.stop(*reversed(names))
        self.start(*names)

    def stub(self, kind):
        """A generated stub class, connected to its service. Failures are raised as `TakebackError`s."""
        name = kind.__module__.split(".")[1]
        if name not in self._channels:
            self._channels[name] = connect(name, self.address(name), ((USER_KEY, b"tester"),))
        return kind(self._channels[name])

    def close(self):
        for channel in self._channels.values():
            channel.close()
        self.stop()
        shutil.rmtree(self._sockets)
