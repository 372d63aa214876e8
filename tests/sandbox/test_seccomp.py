"""The filter on a step's system calls: what it refuses, and the tools that must still work under it."""

import ctypes
import errno
import os
import socket
import struct

import pytest

from takeback_sandbox.process.denied_calls import RULES
from takeback_sandbox.process.seccomp import ABIS, ALLOW, NUMBERS, compile_filter, fail_with

EVERY_ABI = [(processor, abi) for processor, abis in ABIS.items() for abi in abis]
TIOCSTI = 0x5412
TIOCGWINSZ = 0x5413
# `io_uring_setup` and `getpid` by their 32-bit numbers. Unfiltered, the first fails with EFAULT.
AS_32_BIT = r"""
#include <stdio.h>
static int call(int number) {
    __asm__ volatile("int $0x80" : "+a"(number) : "b"(0), "c"(0) : "memory");
    return number;
}
int main(void) { printf("%d %d", call(425), call(20) > 0); }
"""


@pytest.fixture
def workspace(open_workspace):
    return open_workspace("copy_on_write", {"32.c": AS_32_BIT, "bad.c": "int main(int n) { int a[1]; return a[n]; }"})


def number_of(call, abi):
    """By libseccomp's tables, which are independent of Takeback's."""
    resolve = ctypes.CDLL("libseccomp.so.2").seccomp_syscall_resolve_name_arch
    if abi.name == "x86" and call in ("socket", "socketpair"):  # It gives their places in `socketcall`.
        return {"socket": 359, "socketpair": 360}[call]
    number = resolve(ctypes.c_uint32(abi.audit_architecture), call.encode())
    return number if number >= 0 else None


def verdict(program, architecture, number, *arguments):
    """Runs a filter as the kernel would."""
    data = struct.pack("=IIQ6Q", number, architecture, 0, *arguments, *[0] * (6 - len(arguments)))
    instructions = list(struct.iter_unpack("=HBBI", program))
    place = loaded = 0
    while True:
        code, skip_if, skip_if_not, operand = instructions[place]
        place += 1
        if code == 0x06:
            return operand
        if code == 0x20:
            (loaded,) = struct.unpack_from("=I", data, operand)
        else:
            holds = {0x15: loaded == operand, 0x35: loaded >= operand}[code]
            place += skip_if if holds else skip_if_not


@pytest.mark.parametrize(("processor", "abi"), EVERY_ABI)
def test_every_abi_is_refused_the_same_calls(processor, abi):
    program = compile_filter(RULES, processor)

    def answer(call, *arguments):
        return verdict(program, abi.audit_architecture, number_of(call, abi), *arguments)

    for call, numbers in NUMBERS.items():
        assert getattr(numbers, abi.name) == number_of(call, abi), call
    refused = {number_of(rule.call, abi) for rule in RULES if rule.condition is None} - {None}
    refused |= {number_of("socket", abi), number_of("socketpair", abi)}
    assert {number for number in range(500) if verdict(program, abi.audit_architecture, number) != ALLOW} == refused
    assert answer("ioctl", 0, TIOCSTI) == answer("ioctl", 0, 1 << 32 | TIOCSTI) == fail_with(errno.EPERM)
    assert answer("ioctl", 0, TIOCGWINSZ) == ALLOW
    assert answer("socket", socket.AF_VSOCK) == fail_with(errno.EAFNOSUPPORT)
    assert answer("socket", socket.AF_UNIX) == answer("socket", socket.AF_NETLINK) == ALLOW
    assert verdict(program, abi.audit_architecture, 0x40000001) == fail_with(errno.ENOSYS)
    assert verdict(program, 0xC00000F3, 1) == fail_with(errno.ENOSYS)


def test_steps_checks_and_the_holder_of_their_namespaces_are_filtered(workspace):
    def filters(status):
        return int(status.partition("Seccomp_filters:")[2].split()[0])

    with open("/proc/self/status") as status:
        outside = filters(status.read())
    assert filters(workspace.shell("cat /proc/1/status")) > outside
    attempt = "python3 -c 'import ctypes as c; c.CDLL(None, use_errno=True).syscall(425, 0, 0); print(c.get_errno())'"
    assert workspace.shell(attempt) == str(errno.ENOSYS)
    assert workspace.check(shell={"command": attempt}).output == b"%d\n" % errno.ENOSYS


@pytest.mark.slow
def test_debuggers_sanitizers_and_nested_sandboxes_work(workspace):
    assert "execve(" in workspace.shell("strace true")
    assert "exited normally" in workspace.shell("gdb -batch -ex run /bin/true")
    sanitized = workspace.attempt("gcc -fsanitize=address bad.c -o /tmp/bad && setarch -R /tmp/bad")
    assert b"stack-buffer-overflow" in sanitized.output
    assert workspace.shell("unshare --user --map-root-user --pid --net --fork id -u") == "0"
    assert workspace.shell("bwrap --unshare-all --ro-bind / / --tmpfs /tmp --chdir / echo nested") == "nested"
    if os.uname().machine == "x86_64":
        assert workspace.shell("gcc 32.c -o /tmp/32 && /tmp/32") == f"-{errno.ENOSYS} 1"
