"""Compiles rules about system calls into a seccomp filter, for every ABI that a program can use on this processor."""

from __future__ import annotations

import errno
import struct
from collections.abc import Sequence
from typing import NamedTuple

ALLOW = 0x7FFF0000
_ERRNO = 0x00050000

_LOAD = 0x20
_JUMP_IF_EQUAL = 0x15
_JUMP_IF_AT_LEAST = 0x35
_RETURN = 0x06
# Offsets in the kernel's `struct seccomp_data`.
_NUMBER = 0
_ARCHITECTURE = 4
_ARGUMENTS = 16
_FIRST_X32_NUMBER = 0x40000000


class Numbers(NamedTuple):
    """A system call's number in each ABI that has it."""

    x86_64: int | None
    x86: int | None
    aarch64: int | None
    arm: int | None


NUMBERS = {
    "acct": Numbers(163, 51, 89, 51),
    "add_key": Numbers(248, 286, 217, 309),
    "bpf": Numbers(321, 357, 280, 386),
    "clock_settime": Numbers(227, 264, 112, 262),
    "clock_settime64": Numbers(None, 404, None, 404),
    "delete_module": Numbers(176, 129, 106, 129),
    "finit_module": Numbers(313, 350, 273, 379),
    "init_module": Numbers(175, 128, 105, 128),
    "io_uring_enter": Numbers(426, 426, 426, 426),
    "io_uring_register": Numbers(427, 427, 427, 427),
    "io_uring_setup": Numbers(425, 425, 425, 425),
    "ioctl": Numbers(16, 54, 29, 54),
    "ioperm": Numbers(173, 101, None, None),
    "iopl": Numbers(172, 110, None, None),
    "kexec_file_load": Numbers(320, None, 294, 401),
    "kexec_load": Numbers(246, 283, 104, 347),
    "keyctl": Numbers(250, 288, 219, 311),
    "link": Numbers(86, 9, None, 9),
    "linkat": Numbers(265, 303, 37, 330),
    "open_by_handle_at": Numbers(304, 342, 265, 371),
    "perf_event_open": Numbers(298, 336, 241, 364),
    "quotactl": Numbers(179, 131, 60, 131),
    "quotactl_fd": Numbers(443, 443, 443, 443),
    "reboot": Numbers(169, 88, 142, 88),
    "rename": Numbers(82, 38, None, 38),
    "renameat": Numbers(264, 302, 38, 329),
    "renameat2": Numbers(316, 353, 276, 382),
    "request_key": Numbers(249, 287, 218, 310),
    "settimeofday": Numbers(164, 79, 170, 79),
    "socket": Numbers(41, 359, 198, 281),
    "socketcall": Numbers(None, 102, None, None),
    "socketpair": Numbers(53, 360, 199, 288),
    "swapoff": Numbers(168, 115, 225, 115),
    "swapon": Numbers(167, 87, 224, 87),
    "syslog": Numbers(103, 103, 116, 103),
    "uselib": Numbers(134, 86, None, 86),
    "userfaultfd": Numbers(323, 374, 282, 388),
}


class Abi(NamedTuple):
    name: str
    """A field of `Numbers`."""
    audit_architecture: int


ABIS = {
    "x86_64": (Abi("x86_64", 0xC000003E), Abi("x86", 0x40000003)),
    "aarch64": (Abi("aarch64", 0xC00000B7), Abi("arm", 0x40000028)),
}
"""By processor, as `uname -m` names it."""


class Condition(NamedTuple):
    """On the low 32 bits of an argument, which are all that the kernel reads of an `int`."""

    argument: int
    values: tuple[int, ...]
    is_negated: bool = False


class Rule(NamedTuple):
    call: str
    action: int
    condition: Condition | None = None


def fail_with(error_number: int) -> int:
    return _ERRNO | error_number


def compile_filter(rules: Sequence[Rule], processor: str) -> bytes:
    """A call may have one rule, and is allowed if it has none. Any other ABI, such as x32, seems not to exist."""
    program = [_instruction(_LOAD, _ARCHITECTURE)]
    for abi in ABIS[processor]:
        block = _for_abi(rules, abi)
        program += [_instruction(_JUMP_IF_EQUAL, abi.audit_architecture, skip_if_not=len(block)), *block]
    program.append(_instruction(_RETURN, fail_with(errno.ENOSYS)))
    return b"".join(program)


def _for_abi(rules: Sequence[Rule], abi: Abi) -> list[bytes]:
    program = [
        _instruction(_LOAD, _NUMBER),
        _instruction(_JUMP_IF_AT_LEAST, _FIRST_X32_NUMBER, skip_if_not=1),
        _instruction(_RETURN, fail_with(errno.ENOSYS)),
    ]
    for rule in rules:
        number = getattr(NUMBERS[rule.call], abi.name)
        if number is not None:
            block = _for_call(rule)
            program += [_instruction(_JUMP_IF_EQUAL, number, skip_if_not=len(block)), *block]
    return [*program, _instruction(_RETURN, ALLOW)]


def _for_call(rule: Rule) -> list[bytes]:
    if rule.condition is None:
        return [_instruction(_RETURN, rule.action)]
    argument, values, is_negated = rule.condition
    if_listed, otherwise = (ALLOW, rule.action) if is_negated else (rule.action, ALLOW)
    program = [_instruction(_LOAD, _ARGUMENTS + 8 * argument)]
    for index, value in enumerate(values):
        program.append(_instruction(_JUMP_IF_EQUAL, value, skip_if=len(values) - index))
    return [*program, _instruction(_RETURN, otherwise), _instruction(_RETURN, if_listed)]


def _instruction(code: int, operand: int, *, skip_if: int = 0, skip_if_not: int = 0) -> bytes:
    return struct.pack("=HBBI", code, skip_if, skip_if_not, operand)
