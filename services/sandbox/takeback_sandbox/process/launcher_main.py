"""The launcher: a small process that starts commands inside namespaces that bubblewrap has made.

Only a process with one thread can join a user namespace, so the service cannot do this itself. For each request the
launcher forks a helper, which joins the namespaces and gives up its rights. The helper stays outside the PID namespace,
where no command can see it. It forks a process that waits to be given a command, and reports how that ended. All this
takes longer than a small command, so the service can have it done ahead.

A helper can also make a socket in the namespaces' network, and hand that to the service. Or it can make one of their
folders their root.

It runs as a script with only the standard library, and imports all that it needs first: Python's own files are out of
sight once the namespaces are joined.
"""

from __future__ import annotations

import ctypes
import fcntl
import marshal
import os
import resource
import signal
import socket
import sys
import termios
from typing import NamedTuple, NoReturn

DONE = b"\0"
"""The reply to a request that was carried out. Any other reply is the cause of its failure, in words."""
PROCESS = b"\0"
"""Starts the message that asks for a process, before its `Restraints`."""
NEW_ROOT = b"/"
"""Starts the message that is the path of a new root. Any message besides these asks for a socket, of that family."""

_libc = ctypes.CDLL(None, use_errno=True)
_MOST_DESCRIPTORS = 4
_MESSAGE_BYTES = 1 << 16
_CANNOT_EXECUTE = 126
_NS_GET_USERNS = 0xB701
_CLONE_NEWNS = 0x20000
_MNT_DETACH = 2
_MS_RDONLY = 1
_MS_NOSUID = 2
_MS_NODEV = 4
_MS_REMOUNT = 32
_MS_BIND = 0x1000
_MS_REC = 0x4000
_MS_SLAVE = 0x80000
_PR_SET_DUMPABLE = 4
_PR_CAPBSET_READ = 23
_PR_CAPBSET_DROP = 24
_PR_SET_NO_NEW_PRIVS = 38
_CAPABILITY_VERSION = 0x20080522
_SECCOMP_CALL = {"x86_64": 317, "aarch64": 277}
_SECCOMP_SET_MODE_FILTER = 1
# Before Linux 5.16, a filter otherwise turns on mitigations that slow every program under it.
_SECCOMP_FILTER_FLAG_SPEC_ALLOW = 4
_SECCOMP_FILTER_FLAG_NEW_LISTENER = 8
_SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV = 32
_BPF_INSTRUCTION_BYTES = 8


class Restraints(NamedTuple):
    """With namespaces, they come with a descriptor: the /proc folder of a process to join."""

    namespaces: tuple[str, ...] = ()
    """Those to join, by their names in /proc. With none, the command runs with all of the service's rights."""
    user: tuple[int, int] | None = None
    deny_filter: bytes | None = None
    """A compiled seccomp filter."""
    rename_filter: bytes | None = None
    """Another, whose listener is sent to a supervisor. The socket for that is one more descriptor."""
    more_etc: bytes | None = None
    """A read-only folder in the namespaces, whose entries this command alone also finds in /etc."""


class Command(NamedTuple):
    """It comes with descriptors: its three standard streams, and perhaps the `cgroup.procs` of a cgroup for it."""

    argv: tuple[bytes, ...]
    env: dict[bytes, bytes]
    limits: dict[int, tuple[int, int]]
    has_terminal: bool


class _FilterProgram(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


def serve(control: socket.socket) -> None:
    """Returns when the service has gone."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        message, descriptors, _, _ = socket.recv_fds(control, _MESSAGE_BYTES, _MOST_DESCRIPTORS)
        if not message:
            return
        if os.fork() == 0:
            control.close()
            _help(message, descriptors)
        for descriptor in descriptors:
            os.close(descriptor)


def _help(message: bytes, descriptors: list[int]) -> NoReturn:
    try:
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        channel = socket.socket(fileno=descriptors[0])
        try:
            if message.startswith(PROCESS):
                _confine(Restraints(*marshal.loads(message[1:])), descriptors[1:])
                _run(channel)
            elif message.startswith(NEW_ROOT):
                _change_root(channel, message, descriptors[1])
            else:
                _make_socket(channel, message[0], descriptors[1])
        except OSError as failure:
            channel.sendall(
                f"a command could not be started in its namespaces: {failure}".encode(), socket.MSG_NOSIGNAL
            )
    finally:
        os._exit(0)


def _make_socket(channel: socket.socket, family: int, process_folder: int) -> None:
    join_namespaces(process_folder, ("mnt", "net"))
    with socket.socket(family) as made:
        socket.send_fds(channel, [DONE], [made.fileno()])


def _change_root(channel: socket.socket, folder: bytes, process_folder: int) -> None:
    """For every process in the namespace. Nothing of the old root stays mounted."""
    mounts = os.open("ns/mnt", os.O_RDONLY, dir_fd=process_folder)
    _join_owner_of(mounts)
    _checked("setns", _libc.setns(mounts, 0))
    os.chdir(folder)
    _checked("pivot_root", _libc.pivot_root(b".", b"."))
    _checked("umount", _libc.umount2(b".", _MNT_DETACH))
    channel.sendall(DONE, socket.MSG_NOSIGNAL)


def _confine(restraints: Restraints, descriptors: list[int]) -> None:
    if restraints.namespaces:
        join_namespaces(descriptors[0], restraints.namespaces, restraints.more_etc)
        os.close(descriptors[0])
        _give_up_rights(restraints.user)
    if restraints.deny_filter is not None:
        _install_filter(restraints.deny_filter)
    if restraints.rename_filter is not None:
        have_supervised(restraints.rename_filter, descriptors[1])


def _run(channel: socket.socket) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    has_executed, until_executed = os.pipe()
    pid = os.fork()
    if pid == 0:
        _execute(channel)
    os.close(until_executed)
    os.read(has_executed, 1)
    try:
        channel.sendall(DONE, socket.MSG_NOSIGNAL)
    finally:  # Even if the service has hung up: the namespaces cannot end before their last process is reaped.
        _, status = os.waitpid(pid, 0)
    code = os.waitstatus_to_exitcode(status)
    channel.sendall(bytes([code if code >= 0 else 128 - code]), socket.MSG_NOSIGNAL)


def join_namespaces(process_folder: int, names: tuple[str, ...], more_etc: bytes | None = None) -> None:
    """A plain user's bubblewrap nests two user namespaces, and only the outer one gives the right to join the rest."""
    root = os.stat("root", dir_fd=process_folder)
    namespaces = {name: os.open(f"ns/{name}", os.O_RDONLY, dir_fd=process_folder) for name in ("user", *names)}
    inner = namespaces.pop("user")
    outer = _join_owner_of(namespaces["mnt"])
    for namespace in namespaces.values():
        _checked("setns", _libc.setns(namespace, 0))
    if more_etc is not None:
        _add_to_etc(more_etc)
    if not os.path.sameopenfile(inner, outer):
        _checked("setns", _libc.setns(inner, 0))
    for namespace in (inner, outer, *namespaces.values()):
        os.close(namespace)
    if not os.path.samestat(os.stat("/"), root):
        raise OSError("their root folder is not the sandbox's")


def _join_owner_of(namespace: int) -> int:
    """Returns that user namespace."""
    owner = fcntl.ioctl(namespace, _NS_GET_USERNS)
    if not os.path.samestat(os.fstat(owner), os.stat("/proc/self/ns/user")):
        _checked("setns", _libc.setns(owner, 0))
    return owner


def _add_to_etc(more: bytes) -> None:
    """The machine's /etc is read-only and has no place for them, so it is made anew, entry by entry."""
    _checked("unshare", _libc.unshare(_CLONE_NEWNS))
    _mount(None, b"/", None, _MS_REC | _MS_SLAVE)
    os.chdir("/etc")  # The machine's stays within reach by relative paths.
    sources = {name: name for name in os.listdir(b".")}
    sources |= {name: os.path.join(more, name) for name in os.listdir(more)}
    _mount(b"tmpfs", b"/etc", b"tmpfs", _MS_NOSUID | _MS_NODEV)
    os.chmod("/etc", 0o755)
    for name, source in sources.items():
        target = b"/etc/" + name
        if os.path.islink(source):
            os.symlink(os.readlink(source), target)
            continue
        if os.path.isdir(source):
            os.mkdir(target)
        else:
            os.mknod(target)
        _mount(source, target, None, _MS_BIND | _MS_REC)
    _mount(None, b"/etc", None, _MS_REMOUNT | _MS_BIND | _MS_RDONLY | _MS_NOSUID | _MS_NODEV)
    os.chdir("/")


def _mount(source: bytes | None, target: bytes, kind: bytes | None, flags: int) -> None:
    _checked("mount", _libc.mount(source, target, kind, ctypes.c_ulong(flags), None))


def _give_up_rights(user: tuple[int, int] | None) -> None:
    capability = 0
    while _libc.prctl(_PR_CAPBSET_READ, ctypes.c_ulong(capability), 0, 0, 0) >= 0:
        _prctl(_PR_CAPBSET_DROP, capability)
        capability += 1
    if user is not None:
        uid, gid = user
        os.setgroups([])
        os.setresgid(gid, gid, gid)
        os.setresuid(uid, uid, uid)
    header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0)
    no_capabilities = (ctypes.c_uint32 * 6)()
    _checked("capset", _libc.capset(header, no_capabilities))
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)
    # Between its fork and its exec, the command holds descriptors that other processes in the sandbox must not reach.
    _prctl(_PR_SET_DUMPABLE, 0)


def _install_filter(instructions: bytes, flags: int = 0) -> int:
    program = _FilterProgram(len(instructions) // _BPF_INSTRUCTION_BYTES, instructions)
    numbers = (_SECCOMP_CALL[os.uname().machine], _SECCOMP_SET_MODE_FILTER, flags | _SECCOMP_FILTER_FLAG_SPEC_ALLOW)
    result: int = _libc.syscall(*map(ctypes.c_long, numbers), ctypes.byref(program))
    _checked("seccomp", result)
    return result


def have_supervised(instructions: bytes, supervisor: int) -> None:
    try:
        # With this flag, which came in Linux 5.19, a signal does not fail a call that the supervisor is working on.
        listener = _install_filter(
            instructions, _SECCOMP_FILTER_FLAG_NEW_LISTENER | _SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
        )
    except OSError:
        listener = _install_filter(instructions, _SECCOMP_FILTER_FLAG_NEW_LISTENER)
    with socket.socket(fileno=supervisor) as link:
        socket.send_fds(link, [b"!"], [listener])
    os.close(listener)


def _execute(channel: socket.socket) -> NoReturn:
    """Waits for a command. If the service hangs up instead, it just ends."""
    try:
        os.setsid()
        os.umask(0o022)
        _, descriptors, _, _ = socket.recv_fds(channel, 1, _MOST_DESCRIPTORS)
        if descriptors:
            _take_over(descriptors)
            _become(Command(*marshal.loads(_read_to_end(channel))))
    except (OSError, ValueError) as failure:
        os.write(2, f"[takeback: the command could not be started: {failure}]\n".encode())
    finally:
        os._exit(_CANNOT_EXECUTE)


def _take_over(descriptors: list[int]) -> None:
    for number, stream in enumerate(descriptors[:3]):
        os.dup2(stream, number)
    for cgroup in descriptors[3:]:  # The helper stays outside, so that it is never frozen.
        os.write(cgroup, b"0")
    for descriptor in descriptors:
        os.close(descriptor)


def _read_to_end(channel: socket.socket) -> bytes:
    return b"".join(iter(lambda: channel.recv(_MESSAGE_BYTES), b""))


def _become(command: Command) -> NoReturn:
    if command.has_terminal:
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    for which, limits in command.limits.items():
        resource.setrlimit(which, limits)
    os.execve(command.argv[0], command.argv, command.env)


def _restore_default_signals() -> None:
    """What is ignored or blocked here would stay so in every command."""
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])


def _prctl(option: int, value: int) -> None:
    _checked("prctl", _libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))))


def _checked(call: str, result: int) -> None:
    if result < 0:
        raise OSError(f"{call}: {os.strerror(ctypes.get_errno())}")


if __name__ == "__main__":
    _restore_default_signals()
    serve(socket.socket(fileno=int(sys.argv[1])))
