"""The real daemon and the installed command."""

import json
import os
import shutil
import signal
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from takeback_client import FailedPreconditionError
from takeback_client.daemon import ensure_daemon
from takeback_client.home import Home
from takeback_shared.system.processes import ProcessHandle
from tests.support.cli import make_app
from tests.support.daemon import COMMAND, Daemon


def is_serving(address):
    with grpc.insecure_channel(address) as channel:
        answer = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=10)
    return answer.status == health_pb2.HealthCheckResponse.SERVING


@pytest.mark.slow
def test_racing_commands_start_one_daemon_in_an_awkward_home(tmp_path, monkeypatch):
    real = tmp_path / ("long name, with 100% ?#" * 6) / os.fsdecode("données".encode())
    real.mkdir(parents=True)
    (tmp_path / "link").symlink_to(real)
    monkeypatch.chdir(tmp_path)
    with Daemon("link") as daemon:
        assert daemon.json("daemon", "status")["pid"] is None
        assert not os.listdir(real)
        with ThreadPoolExecutor(3) as pool:
            assert list(pool.map(lambda _: daemon.json("plan", "list"), range(3))) == [[], [], []]
        status = daemon.json("daemon", "status")
        assert f"running as process {daemon.pid}." in daemon.run("daemon", "start").stdout
        assert (status["pid"], status["home"]) == (daemon.pid, str(real))
        assert daemon.log.count("serves") == 1
        assert all(map(is_serving, status["addresses"].values()))
        assert not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in real.iterdir())

        assert daemon.json("daemon", "stop") == {"stopped": True, "pid": status["pid"]}
        assert daemon.log.endswith("Stopped\n")
        assert not list(real.glob("run/*.sock"))


def open_plan(daemon, folder):
    client = daemon.client()
    client.resources.add("app", folder, strategy="copy_on_write")
    client.projects.create("app", ["app"])
    plan = client.open_plan("app")
    plan.shell("echo kept > note")
    return plan


@pytest.fixture(scope="module")
def shared_daemon(tmp_path_factory):
    """For the tests that only read."""
    with Daemon(tmp_path_factory.mktemp("daemon") / "home") as daemon:
        yield daemon


@pytest.fixture(scope="module")
def shared_plan(shared_daemon, tmp_path_factory):
    return open_plan(shared_daemon, make_app(tmp_path_factory.mktemp("plan") / "app", repository=False))


@pytest.mark.slow
def test_a_client_gets_its_daemon_back_after_a_kill_a_stop_or_an_upgrade(daemon, folder):
    plan = open_plan(daemon, folder)
    killed = daemon.pid
    daemon.kill()
    assert list(daemon.home.run.glob("*.sock"))
    assert plan.shell("cat note").output == "kept\n"

    revived = daemon.pid
    diff = plan.diff()
    daemon.stop()
    assert b"+kept" in diff.patch()

    outdated = daemon.pid
    daemon.home.record.write_text(json.dumps({**json.loads(daemon.home.record.read_text()), "code_stamp": "older"}))
    assert daemon.json("plan", "status", plan.plan_id)["state"] == "waiting"
    assert len({killed, revived, outdated, daemon.pid}) == 4


def test_plan_status_imports_nothing_slow(shared_daemon, shared_plan):
    traced = shared_daemon.run(
        "plan", "status", shared_plan.plan_id, env={**shared_daemon.environment, "PYTHONPROFILEIMPORTTIME": "1"}
    )
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in traced.stderr.splitlines()}
    assert "grpc" in imported
    assert not imported & {"pydantic", "yaml", "sqlalchemy", "rich", "alembic", "opentelemetry", "takeback_plan"}


def test_a_closed_pipe_is_no_error_but_a_full_disk_is(shared_daemon, shared_plan):
    reader, writer = os.pipe()
    os.close(reader)
    piped = subprocess.run(
        [COMMAND, "plan", "diff", shared_plan.plan_id],
        env=shared_daemon.environment,
        stdout=writer,
        stderr=subprocess.PIPE,
        check=False,
    )
    for words in (["plan", "status", shared_plan.plan_id, "--format", "json"], ["action", "list"], ["nonsense"]):
        environment = {name: value for name, value in shared_daemon.environment.items() if name != "PYTHONUNBUFFERED"}
        assert subprocess.call([COMMAND, *words], env=environment, stdout=writer, stderr=writer) == 141, words
    os.close(writer)
    assert (piped.returncode, piped.stderr) == (141, b"")

    with open("/dev/full", "w") as full:
        command = [COMMAND, "plan", "list", "--format", "json"]
        failed = subprocess.run(
            command, env=shared_daemon.environment, stdout=full, stderr=subprocess.PIPE, check=False
        )
    assert (failed.returncode, failed.stderr) == (1, b"Error: No space left on device. Fix that, then try again.\n")


@pytest.mark.slow
def test_a_daemon_whose_home_is_deleted_ends_itself(daemon):
    process = ProcessHandle(daemon.start().pid)
    shutil.rmtree(daemon.home.run)
    assert process.wait(30)
    process.close()


@pytest.mark.slow
def test_a_failure_to_start_is_shown_in_one_line(daemon):
    daemon.home.path.mkdir()
    daemon.home.log.write_bytes(b"old\n" * (3 << 20))
    refused = daemon.run("plan", "list", status=1, env={**daemon.environment, "TAKEBACK_MAX_CALLS": "many"})
    [line] = refused.stderr.splitlines()
    assert line.startswith("Error: The daemon did not start. TAKEBACK_MAX_CALLS is wrong")
    assert daemon.pid is None
    assert "old" not in daemon.log


@pytest.mark.parametrize("inside", ["", "below"])
def test_a_home_that_is_a_file_is_refused(tmp_path, inside):
    (tmp_path / "file").touch()
    with pytest.raises(FailedPreconditionError, match=r"Cannot keep data in .* Set TAKEBACK_HOME"):
        ensure_daemon(Home.find(tmp_path / "file" / inside))


def test_the_sockets_folder_is_made_private_and_must_be_the_users_own(tmp_path, monkeypatch):
    (tmp_path / "run").mkdir(mode=0o755)
    os.close(Home(tmp_path).open_run_folder())
    assert stat.S_IMODE((tmp_path / "run").stat().st_mode) == 0o700
    monkeypatch.setattr(os, "geteuid", lambda: tmp_path.stat().st_uid + 1)
    with pytest.raises(FailedPreconditionError, match="belongs to another user"):
        Home(tmp_path).open_run_folder()


@pytest.mark.slow
def test_serve_runs_one_migrated_service_until_sigterm(daemon, postgres, tmp_path):
    environment = {
        **daemon.environment,
        "TAKEBACK_LISTEN": "127.0.0.1:0",
        "TAKEBACK_INSECURE": "true",
        "TAKEBACK_DATABASE_URL": postgres.new_database(),
        "TAKEBACK_DATA_DIR": str(tmp_path / "data"),
        "TAKEBACK_SANDBOX_ADDRESS": f"unix:{tmp_path}/s",
        "TAKEBACK_CHECKPOINT_ADDRESS": f"unix:{tmp_path}/c",
    }
    assert "takeback migrate" in daemon.run("serve", "invariant", env=environment, status=1).stderr
    daemon.run("migrate", "invariant", env=environment)
    with subprocess.Popen(
        [COMMAND, "serve", "invariant"], env=environment, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            address = server.stdout.readline().split()[-1].rstrip(".")
            assert daemon.json("invariant", "list", env={**environment, "TAKEBACK_ADDRESS": address}) == []
        finally:
            server.send_signal(signal.SIGTERM)
    assert server.returncode == 0
    assert daemon.pid is None


@pytest.mark.slow
def test_a_paused_daemon_is_named_by_every_command_and_still_stops_cleanly(daemon):
    pid = daemon.start().pid
    assert daemon.json("daemon", "status")["running"]
    os.kill(pid, signal.SIGSTOP)
    status = daemon.json("daemon", "status")
    assert (status["running"], status["pid"]) == (False, pid)
    remedy = f"kill -CONT {pid}"
    assert remedy in status["problem"]
    assert f"`{remedy}`. Or end it with `takeback daemon stop`." in daemon.run("plan", "list", status=1).stderr
    assert remedy in daemon.json("doctor", status=1)["findings"][0]["remedy"]
    daemon.run("daemon", "stop")
    assert daemon.log.rstrip().endswith("Stopped")
