import signal
import subprocess
import sys

import pytest

PROGRAM = """
import signal, sys, threading
from takeback_local.hosting import StopSignal

stopping = StopSignal()
print(stopping.wait(0))
threading.Timer(0.1, lambda: signal.pthread_kill(threading.get_ident(), int(sys.argv[1]))).start()
print(stopping.wait(), stopping.wait(0))
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_that_another_thread_gets_wakes_the_main_one(number):
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM, str(number.value)], text=True, timeout=60)
    assert printed.split() == ["False", "True", "True"]
