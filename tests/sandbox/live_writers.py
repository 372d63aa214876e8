"""A process in a live workspace that writes in the ways that are hardest to notice."""

import pytest

from takeback.sandbox.v1 import process_pb2
from takeback.sandbox.v1.process_pb2_grpc import ProcessServiceStub
from takeback.sandbox.v1.workspace_pb2 import RunToolRequest
from takeback_shared.ids import new_id

on_private_strategies = pytest.mark.parametrize("strategy", ["git_worktree", "copy_on_write", "overlay"])

_PROGRAM = """
import ctypes, itertools, mmap, os, subprocess, sys, threading
from contextlib import suppress

libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p
held = []
letters = itertools.cycle(b"abcdefghijklmnopqrstuvwxyz")

def keep_mapped(path):
    # Python's own `mmap` would keep a descriptor.
    with open(path, "r+b") as file:
        if not file.read(1):
            raise ValueError("It is empty.")
        address = libc.mmap(None, ctypes.c_size_t(1), 3, mmap.MAP_SHARED, file.fileno(), ctypes.c_long(0))
    # A write through the kernel fails where a plain one would kill this process, if the file has been emptied.
    def write(letter):
        reader, writer = os.pipe()
        os.write(writer, bytes([letter]))
        libc.read(reader, ctypes.c_void_p(address), 1)
        os.close(reader)
        os.close(writer)
    held.append(write)

def keep_open(path):
    file = open(path, "r+b")
    def write(letter):
        with suppress(ValueError), mmap.mmap(file.fileno(), 1) as memory:
            memory[0] = letter
    held.append(write)

def scribble():
    letter = next(letters)
    for write in held:
        write(letter)

for line in sys.stdin:
    exec(eval(line))
    print("\\0done", flush=True)
"""


class LiveWriter:
    def __init__(self, workspace):
        self._workspace = workspace
        self._processes = workspace.services.stub(ProcessServiceStub)
        self._named = {"workspace": workspace.ref, "process_id": new_id()}
        self._sent = 0
        step = {"shell": {"argv": [b"/usr/bin/python3", b"-c", _PROGRAM.encode()]}, "background": True, "stdin": True}
        workspace.workspaces.RunTool(
            RunToolRequest(request_id=self._named["process_id"], workspace=workspace.ref, step=step)
        )
        self._output = self._processes.ReadProcess(
            process_pb2.ReadProcessRequest(**self._named, until=process_pb2.READ_UNTIL_PROCESSES_END)
        )

    def run(self, code):
        """Has it run some Python between two steps."""
        self._workspace.resume()
        given = {"offset": self._sent, "data": f"{code!r}\n".encode()}
        self._sent = self._processes.WriteProcess(process_pb2.WriteProcessRequest(**self._named, input=given)).offset
        said = b""
        while not said.endswith(b"\0done\n"):
            piece = next(self._output, None)
            assert piece, said.decode()
            said += piece.data
