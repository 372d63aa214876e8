"""The processes that do bulk file work."""

import os
import signal
from contextlib import closing

import pytest

from takeback_sandbox.files.workers import FileWorkers
from takeback_shared.errors import UnavailableError

MANY_PATHS = 10_000


def test_a_workers_failure_or_death_reaches_the_caller_and_the_next_call_works(tmp_path):
    with closing(FileWorkers()) as workers:
        (first,) = workers.call(MANY_PATHS, os.getpid, [()])
        with pytest.raises(FileNotFoundError):
            workers.call(MANY_PATHS, os.stat, [(tmp_path / "absent",)])
        with pytest.raises(UnavailableError, match="was killed"):
            workers.call(MANY_PATHS, signal.raise_signal, [(signal.SIGKILL,)])
        assert workers.call(MANY_PATHS, os.getpid, [()])[0] not in (first, os.getpid())
