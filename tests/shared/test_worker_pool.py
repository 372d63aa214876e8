"""The pool of worker processes."""

import os
import signal
import sys

import pytest

from takeback_shared.system.processes import ProcessHandle
from takeback_shared.system.worker_pool import WorkerDiedError, WorkerPool


@pytest.fixture
def pool(tmp_path, monkeypatch):
    (tmp_path / "a_worker.py").write_text("from takeback_shared.system.worker_pool import *\nserve_calls(ValueError)\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    pool = WorkerPool("a_worker")
    yield pool
    pool.stop_idle()


def test_a_worker_is_used_again_after_an_answer_or_an_expected_exception(pool):
    worker = pool.call(os.getpid)
    assert worker != os.getpid()
    with pytest.raises(ValueError, match="invalid literal"):
        pool.call(int, "x")
    assert pool.call(os.getpid) == worker


def test_a_worker_that_dies_in_a_call_gives_its_status(pool):
    with pytest.raises(WorkerDiedError) as died:
        pool.call(sys.exit, 7)
    assert died.value.status == 7
    assert pool.call(int, "1") == 1


def test_a_worker_that_died_while_idle_is_replaced(pool):
    worker = pool.call(os.getpid)
    handle = ProcessHandle(worker)
    handle.send_signal(signal.SIGKILL)
    assert handle.wait(10)
    handle.close()
    assert pool.call(os.getpid) != worker


def test_stopping_ends_idle_workers_and_leaves_the_pool_usable(pool):
    worker = pool.call(os.getpid)
    pool.stop_idle()
    assert not os.path.exists(f"/proc/{worker}")
    assert pool.call(int, "1") == 1
