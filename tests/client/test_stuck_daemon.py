"""A daemon that holds its lock and does nothing else."""

import json
import signal
import subprocess

import pytest

from takeback_client import DeadlineExceededError, FailedPreconditionError, daemon
from takeback_client.home import Home
from tests.support.cli import Cli


@pytest.fixture
def home(tmp_path):
    (tmp_path / "run").mkdir()
    return Home(tmp_path)


@pytest.fixture
def stuck(home):
    script = "exec 3>$0; flock 3; trap '' TERM; echo; exec sleep 60"
    with subprocess.Popen(["sh", "-c", script, home.lock], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield process
        process.kill()


def test_one_that_never_answers_is_reported_with_its_log(home, stuck, monkeypatch):
    monkeypatch.setattr(daemon, "_START_SECONDS", 0.05)
    with pytest.raises(DeadlineExceededError, match=f"See {home.log}"):
        daemon.ensure_daemon(home)


def test_one_that_ignores_a_stop_is_killed(home, stuck, monkeypatch):
    monkeypatch.setattr(daemon, "_STOP_SECONDS", 0.05)
    home.record.write_text(json.dumps(daemon.DaemonInfo(stuck.pid, "0.1.0", {}, "", "")._asdict()))
    assert daemon.stop_daemon(home) == stuck.pid
    assert stuck.poll() == -signal.SIGKILL
    assert daemon.find_daemon(home) is None


def test_a_lock_that_cannot_be_read_is_not_taken_for_no_daemon(home):
    home.lock.mkdir()
    with pytest.raises(FailedPreconditionError, match=r"Is a directory\. Set TAKEBACK_HOME"):
        daemon.find_daemon(home)


def test_one_that_does_not_answer_is_not_called_running(home, stuck, monkeypatch):
    monkeypatch.setenv("TAKEBACK_HOME", str(home.path))
    monkeypatch.setattr("takeback_client.cli.commands.daemon._ANSWER_SECONDS", 0.05)
    home.record.write_text(json.dumps(daemon.DaemonInfo(stuck.pid, "0.1.0", {}, "", "")._asdict()))
    assert f"process {stuck.pid}, does not answer" in Cli()("daemon", "status").out
