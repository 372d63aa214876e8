import math
import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from tests.support.forks import ForkServer
from tests.support.postgres import Postgres
from tests.support.stack import Stack

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# A shell's background job inherits an ignored SIGINT, and then no test could press Ctrl-C.
signal.signal(signal.SIGINT, signal.default_int_handler)

for name in [name for name in os.environ if name.startswith(("TAKEBACK_", "OTEL_", "GIT_", "MAKE", "MFLAGS"))]:
    del os.environ[name]
os.environ["PAGER"] = ""
if "POSTGRESQL_BIN" in os.environ:
    os.environ["PATH"] += os.pathsep + os.environ["POSTGRESQL_BIN"]


@pytest.fixture(autouse=True)
def no_progress_lines(monkeypatch):
    """What a command prints must not depend on how fast the machine is."""
    monkeypatch.setattr("takeback_client.cli.progress._QUIET_SECONDS", math.inf)


@pytest.fixture(scope="session")
def postgres():
    server = Postgres()
    yield server
    server.destroy()


@pytest.fixture(scope="session")
def fork_server():
    return ForkServer()


@pytest.fixture(params=["sqlite", "postgresql"])
def new_database_url(request, tmp_path):
    """Makes empty databases. A test that uses it runs on both kinds."""
    if request.param == "sqlite":
        return lambda name: f"sqlite:///{tmp_path}/home/{name}.db"
    server = request.getfixturevalue("postgres")
    return lambda _name: server.new_database()


@pytest.fixture
def stack(tmp_path):
    """The services on SQLite, not yet started."""
    services = Stack(tmp_path / "home", lambda name: f"sqlite:///{tmp_path}/home/{name}.db")
    yield services
    services.close()


@pytest.fixture
def stack_on_each_database(tmp_path, new_database_url):
    """The services, not yet started. A test that uses it runs on SQLite and on PostgreSQL."""
    services = Stack(tmp_path / "home", new_database_url)
    yield services
    services.close()


def pytest_xdist_auto_num_workers():
    """A worker spends about a third of its time waiting for the disk and for processes."""
    return len(os.sched_getaffinity(0)) * 3 // 2


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI") and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"CI skips nothing: {report.longrepr}"
    return report
