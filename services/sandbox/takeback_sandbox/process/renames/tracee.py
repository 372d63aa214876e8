"""Has a thread of another process enter or open a folder anew. Linux offers no way to do that but ptrace(2)."""

from __future__ import annotations

import ctypes
import errno
import mmap
import os
import re
import signal
import time
from collections.abc import Sequence

from takeback_sandbox.process.renames.occupants import FolderUse, Processes
from takeback_sandbox.process.renames.system import ptrace, read_memory, write_memory

_CONTINUE = 7
_GET_REGISTERS = 12
_SET_REGISTERS = 13
_DETACH = 17
_RUN_TO_SYSTEM_CALL = 24
_SEIZE = 0x4206
_INTERRUPT = 0x4207
_GET_SIGNAL_MASK = 0x420A
_SET_SIGNAL_MASK = 0x420B
_MARK_SYSTEM_CALLS = 1
_WAIT_FOR_ANY_THREAD = 0x40000000
_AT_SYSTEM_CALL = signal.SIGTRAP | 0x80
_EVENT_STOP = 128
_PATIENCE_SECONDS = 5

# The rest is x86-64's: indexes into `struct user_regs_struct`, and the numbers of system calls.
_Registers = ctypes.c_long * 27
_RAX = 10
_ORIGINAL_RAX = 15
_RIP = 16
_CODE_SEGMENT = 17
_ARGUMENT_REGISTERS = (14, 13, 12, 7, 9, 8)
_SEGMENT_OF_64_BIT_CODE = 0x33
_SYSCALL_INSTRUCTION = b"\x0f\x05"
_OPEN = 2
_CLOSE = 3
_MMAP = 9
_MUNMAP = 11
_CHDIR = 80
_DUP3 = 292
_VDSO = re.compile(rb"^(\w+)-(\w+) [^/\n]*\[vdso\]$", re.MULTILINE)


class Tracee:
    """Use it from one thread, whose end lets go of a tracee that would not stop."""

    def __init__(self, thread: int, processes: Processes) -> None:
        """Raises OSError if it cannot be traced, as when a debugger has it."""
        if os.uname().machine != "x86_64":
            raise OSError(errno.ENOTSUP, os.strerror(errno.ENOTSUP))
        ptrace(_SEIZE, thread, data=_MARK_SYSTEM_CALLS)
        self._thread = thread
        self._processes = processes
        self._is_stopped = False

    def interrupt(self) -> None:
        if not self._is_stopped:
            ptrace(_INTERRUPT, self._thread)

    def wait_until_stopped(self) -> None:
        """Call `interrupt` first."""
        give_up = time.monotonic() + _PATIENCE_SECONDS
        while not self._is_stopped:
            status = self._wait(os.WNOHANG)
            if status is None:
                if time.monotonic() > give_up:
                    raise TimeoutError
                time.sleep(0.0002)
            elif status >> 16 == _EVENT_STOP:
                self._is_stopped = True
            else:  # A signal came first, and is passed on.
                self.interrupt()
                ptrace(_CONTINUE, self._thread, data=os.WSTOPSIG(status))

    def use_anew(self, uses: Sequence[FolderUse]) -> None:
        """It must be stopped. A call that it was in is made again afterwards, as after any stop."""
        saved = self._registers()
        if saved[_CODE_SEGMENT] != _SEGMENT_OF_64_BIT_CODE:
            raise OSError(errno.ENOTSUP, os.strerror(errno.ENOTSUP))
        instruction = self._find_instruction()
        signal_mask = ctypes.c_uint64()
        self._exchange_mask(_GET_SIGNAL_MASK, signal_mask)
        try:
            self._exchange_mask(_SET_SIGNAL_MASK, ctypes.c_uint64(-1))
            for use in uses:
                self._use_anew(instruction, use)
        finally:
            ptrace(_SET_REGISTERS, self._thread, data=ctypes.addressof(saved))
            self._exchange_mask(_SET_SIGNAL_MASK, signal_mask)

    def let_go(self) -> None:
        if self._is_stopped:
            ptrace(_DETACH, self._thread)

    def _use_anew(self, instruction: int, use: FolderUse) -> None:
        def call(number: int, *arguments: int) -> int:
            return self._call(instruction, number, arguments)

        # Its stack may be too small for a path, as a goroutine's is.
        size = len(use.path) + 1
        path = call(_MMAP, 0, size, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
        try:
            write_memory(self._thread, path, use.path)
            if use.descriptor is None:
                call(_CHDIR, path)
            else:
                opened = call(_OPEN, path, use.open_flags | os.O_CLOEXEC)
                call(_DUP3, opened, use.descriptor, use.open_flags & os.O_CLOEXEC)
                call(_CLOSE, opened)
        finally:
            call(_MUNMAP, path, size)

    def _call(self, instruction: int, number: int, arguments: Sequence[int]) -> int:
        registers = self._registers()
        registers[_RIP] = instruction
        registers[_RAX] = number
        registers[_ORIGINAL_RAX] = -1  # Or the kernel would restart the call that was interrupted.
        for index, value in zip(_ARGUMENT_REGISTERS, arguments, strict=False):
            registers[index] = value
        ptrace(_SET_REGISTERS, self._thread, data=ctypes.addressof(registers))
        self._run_to_system_call()  # Its start.
        self._run_to_system_call()  # Its end.
        result: int = self._registers()[_RAX]
        if result < 0:
            raise OSError(-result, os.strerror(-result))
        return result

    def _run_to_system_call(self) -> None:
        """SIGSTOP cannot be blocked. It is passed on, and the kernel stops the thread again once it is let go."""
        passed_on = 0
        while passed_on != _AT_SYSTEM_CALL:
            ptrace(_RUN_TO_SYSTEM_CALL, self._thread, data=passed_on)
            status = self._wait(0) or 0
            passed_on = 0 if status >> 16 == _EVENT_STOP else os.WSTOPSIG(status)

    def _wait(self, options: int) -> int | None:
        found, status = os.waitpid(self._thread, options | _WAIT_FOR_ANY_THREAD)
        if found and not os.WIFSTOPPED(status):
            raise ProcessLookupError
        return status if found else None

    def _find_instruction(self) -> int:
        """The kernel's own code in every process has one."""
        for start, end in _VDSO.findall(self._processes.read(f"{self._thread}/maps")):
            address = int(start, 16)
            offset = read_memory(self._thread, address, int(end, 16) - address).find(_SYSCALL_INSTRUCTION)
            if offset >= 0:
                return address + offset
        raise OSError(errno.ENOTSUP, os.strerror(errno.ENOTSUP))

    def _registers(self) -> ctypes.Array[ctypes.c_long]:
        registers = _Registers()
        ptrace(_GET_REGISTERS, self._thread, data=ctypes.addressof(registers))
        return registers

    def _exchange_mask(self, request: int, mask: ctypes.c_uint64) -> None:
        ptrace(request, self._thread, ctypes.sizeof(mask), ctypes.addressof(mask))
