"""Runs in the sandbox, and makes one tool call for each command on its input, as an agent with hooks would.

It prints how long each call's two hooks took. The sandbox has only the system's Python, so this imports nothing else.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

_MESSAGE_BYTES = 2000


def call_hook(verb: str, command: str) -> float:
    with (Path.home() / "conversation/log").open("a") as log:
        log.write(json.dumps({"time": time.time(), "text": "x" * _MESSAGE_BYTES}) + "\n")
    given = json.dumps({"tool_name": "Bash", "tool_input": {"command": command}})
    started = time.perf_counter()
    subprocess.run(f"/etc/takeback/hook {verb}", shell=True, input=given, text=True, check=True)
    return time.perf_counter() - started


def main() -> None:
    for command in sys.stdin:
        seconds = call_hook("begin", command)
        subprocess.run(command, shell=True, check=True)
        seconds += call_hook("finish", command)
        print(seconds, flush=True)


if __name__ == "__main__":
    main()
