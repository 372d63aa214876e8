"""`python -m takeback_local HOME LOCK`: how a client starts the daemon, handing it the open lock."""

import gc
import os
import sys

if __name__ == "__main__":
    # Forking, before any thread exists, leaves the client no child to reap and the daemon no terminal to acquire.
    if os.fork():
        os._exit(0)
    # Imports make almost no garbage, so looking for it would only keep the client waiting. `run_daemon` ends this.
    gc.disable()
    from takeback_local.daemon import run_daemon

    sys.exit(run_daemon(sys.argv[1], int(sys.argv[2])))
