import signal
import subprocess
import sys

import pytest

PROGRAM = """
import queue, signal, threading
from takeback_client import interruptible

endless = threading.Thread(target=threading.Event().wait, daemon=True)
endless.start()
threading.Timer(0.1, signal.pthread_kill, [endless.ident, signal.SIGINT]).start()
interruptible.{wait}
"""


@pytest.mark.parametrize("wait", ["take(queue.SimpleQueue())", "join(endless)"])
def test_an_interrupt_that_another_thread_gets_ends_the_wait(wait):
    assert subprocess.call([sys.executable, "-c", PROGRAM.format(wait=wait)], timeout=60) == -signal.SIGINT
