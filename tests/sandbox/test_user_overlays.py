"""The kind of overlay that a plain user can mount behaves as a folder does.

A plain user runs these commands in a workspace. Root's workspaces have another kind, so root puts the parts together.
"""

import errno
import os
import shlex
import signal
import socket
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import pytest

from takeback_sandbox.files import overlay_obstacles
from takeback_sandbox.files.workers import FileWorkers
from takeback_sandbox.host.overlays import UserOverlays
from takeback_sandbox.process.renames import copy_up
from takeback_sandbox.process.renames.listener import Listener, rename_filter
from takeback_sandbox.process.renames.occupants import Processes
from takeback_sandbox.process.renames.supervisor import CopyUpLock, Supervisor
from takeback_shared.errors import FailedPreconditionError
from tests.support.sandboxes import make_folder, walk

FILES = {"a": "1", "d/x": "2", "d/e/y": "3", "other/z": "4"}
LONG_AGO = 10**18 + 123

_FILTERED = """
import os, sys
from takeback_sandbox.process import launcher_main
launcher_main._prctl(launcher_main._PR_SET_NO_NEW_PRIVS, 1)
launcher_main.have_supervised(bytes.fromhex(sys.argv[1]), int(sys.argv[2]))
os.execv("/bin/sh", ["sh", "-c", sys.argv[3]])
"""


class BareOverlay:
    def __init__(self, overlays, lower, folder):
        overlays.mount(lower, folder)
        self.files = folder / "files"

    def shell(self, command):
        ours, theirs = socket.socketpair()
        arguments = [sys.executable, "-c", _FILTERED, rename_filter().hex(), str(theirs.fileno()), command]
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with ours, theirs, (self.files.parent / "lock").open("w") as lock:
            with subprocess.Popen(arguments, cwd=self.files, pass_fds=[theirs.fileno()], **output) as process:
                _, (listener,), _, _ = socket.recv_fds(ours, 1, 1)
                processes = Processes()
                supervisor = Supervisor(Listener(listener), processes, CopyUpLock(lock.fileno(), 1))
                thread = threading.Thread(target=supervisor.run)
                thread.start()
                said = process.stdout.read()
            thread.join()
        os.close(listener)
        os.close(processes.folder)
        assert process.returncode == 0, said
        return said.strip()


@pytest.fixture(scope="module")
def overlays(tmp_path_factory):
    with closing(UserOverlays(tmp_path_factory.mktemp("overlays") / "links")) as overlays:
        yield overlays


@pytest.fixture
def sandbox(request, overlays, user_folder, tmp_path):
    make_folder(user_folder, FILES)
    (user_folder / "d/link").symlink_to("x")
    (user_folder / "d/e/y").chmod(0o400)
    (user_folder / "d/e").chmod(0o555)
    os.utime(user_folder / "d/x", ns=(LONG_AGO, LONG_AGO))
    if os.geteuid() == 0:
        return BareOverlay(overlays, user_folder, tmp_path / "sandbox")
    return request.getfixturevalue("open_workspace")("overlay")


def python(code):
    return "/usr/bin/python3 -Sc " + shlex.quote(f"import os\n{code}")


def described(folder):
    return {path.relative_to(folder): (path.lstat().st_mode, path.lstat().st_mtime_ns) for path in folder.rglob("*")}


@pytest.mark.parametrize(
    "rename",
    [
        "os.rename('d', 'new')",
        "os.rename(os.path.abspath('d') + '/', 'new/')",
        "os.rename('../d', '../new', src_dir_fd=(other := os.open('other', 0)), dst_dir_fd=other)",
        "os.mkdir('new'); os.rename('/proc/self/cwd/d', 'new')",
        "os.rename('d', 'other/d'); os.rename('other', 'd'); os.rename('d/d', 'new')",
    ],
    ids=["relative", "absolute", "by descriptor", "through proc", "several times"],
)
def test_a_renamed_folder_keeps_its_contents_modes_and_times(sandbox, user_folder, rename):
    before = described(sandbox.files / "d")
    sandbox.shell(python(rename))
    assert described(sandbox.files / "new") == before
    assert walk(sandbox.files / "new") == walk(user_folder / "d")
    assert (sandbox.files / "new/x").stat().st_mtime_ns == LONG_AGO
    assert not list(sandbox.files.rglob(".takeback*"))


def test_two_folders_are_exchanged_with_their_attributes(sandbox):
    exchange = "import ctypes; assert ctypes.CDLL(None).renameat2(-100, b'd', -100, b'other', 2) == 0"
    said = sandbox.shell(python(f"os.setxattr('d', 'user.a', b'1'); {exchange}; print(os.listxattr('other'))"))
    assert said == "['user.a']"
    assert sandbox.shell("cat d/z other/e/y") == "43"


def test_a_rename_that_cannot_succeed_fails_as_anywhere_else(sandbox, user_folder):
    attempts = """
for source, target in [('d', 'other'), ('d', 'a'), ('d', 'd/e/d'), ('d', 'no/d'), ('no', 'd'), ('d/.', 'b'), ('d' * 5000, 'b')]:
    try:
        os.rename(source, target)
    except OSError as failure:
        print(failure.errno)
"""  # noqa: E501
    expected = subprocess.run(["sh", "-c", python(attempts)], cwd=user_folder, capture_output=True, check=True).stdout
    assert sandbox.shell(python(attempts)) == expected.decode().strip()
    assert walk(sandbox.files) == walk(user_folder)


def test_a_shell_and_its_command_stay_in_a_folder_that_is_renamed(sandbox):
    rename = python("os.rename('../../d', '../../new'); print(os.listdir(), os.getcwd()[-5:])")
    assert sandbox.shell(f"cd d/e; {rename}; cat y ../x; echo 5 > ../made") == "['y'] new/e\n32"
    assert (sandbox.files / "new/made").read_text() == "5\n"


def test_open_files_and_folders_follow_a_rename_by_another_thread(sandbox):
    code = """
import threading
folder = os.open('d', os.O_RDONLY)
os.set_inheritable(path := os.open('d/e', os.O_PATH), True)
file = os.open('d/x', os.O_WRONLY | os.O_APPEND)
thread = threading.Thread(target=os.rename, args=('d', 'new'))
thread.start()
thread.join()
os.write(file, b'!')
print(sorted(os.listdir(folder)), os.stat('y', dir_fd=path).st_size, *map(os.get_inheritable, (folder, path)))
"""
    assert sandbox.shell(python(code) + "; cat new/x") == "['e', 'link', 'x'] 1 False True\n2!"


@pytest.mark.parametrize("waiting", ["os.read(go, 1)", "while not os.path.exists(top + '/done'): pass", "stop()"])
def test_a_process_that_waits_runs_or_is_stopped_in_a_renamed_folder_goes_on_there(sandbox, waiting):
    code = f"""
import signal
top = os.getcwd()
go, let_go = os.pipe()
def stop():
    os.kill(os.getpid(), signal.SIGSTOP)
    assert os.path.exists(top + '/done')
os.chdir('d')
if (child := os.fork()) == 0:
    {waiting}
    print(open('x').read(), signal.pthread_sigmask(signal.SIG_BLOCK, []))
    raise SystemExit
os.chdir(top)
if {waiting == "stop()"}:
    os.waitpid(child, os.WUNTRACED)
os.rename('d', 'new')
os.mkdir('done')
os.write(let_go, b'!')
os.kill(child, signal.SIGCONT)
assert os.waitpid(child, 0)[1] == 0
"""
    assert sandbox.shell(python(code)) == "2 set()"


def test_a_folder_is_left_as_it_is_under_a_process_that_a_debugger_has(sandbox):
    code = """
import ctypes, errno, signal
os.chdir('d')
if (child := os.fork()) == 0:
    ctypes.CDLL(None).ptrace(0, 0, 0, 0)
    os.kill(os.getpid(), signal.SIGSTOP)
os.chdir('..')
os.waitpid(child, 0)
try:
    os.rename('d', 'new')
except OSError as failure:
    print(errno.errorcode[failure.errno], sorted(os.listdir('d')))
os.kill(child, signal.SIGKILL)
os.waitpid(child, 0)
"""
    assert sandbox.shell(python(code)) == "EXDEV ['e', 'link', 'x']"


def test_a_folder_that_does_not_fit_on_the_disk_stays_as_it_was(user_folder, small_disk, tmp_path):
    make_folder(user_folder, {**FILES, "d/e/big": "x" * (3 << 20)})
    with closing(UserOverlays(tmp_path / "links")) as overlays:
        sandbox = BareOverlay(overlays, user_folder, small_disk / "sandbox")
        assert "cross-device" in sandbox.shell("! " + python("os.rename('d', 'new')"))
        assert walk(sandbox.files) == walk(user_folder)


def test_a_folder_that_the_holder_sees_otherwise_is_refused(user_folder, tmp_path):
    """As one is that was mounted later. Whether that reaches the holder depends on the machine."""
    with closing(UserOverlays(tmp_path / "links")) as overlays:
        overlays.mount(make_folder(user_folder, FILES), tmp_path / "sandbox")
        unseen = make_folder(tmp_path / "links/covered", {})
        with pytest.raises(FailedPreconditionError, match="Restart Takeback"):
            overlays.entry_command([tmp_path / "sandbox/files", unseen])
        with pytest.raises(OSError, match="mounted after Takeback started"):
            overlays.mount(unseen, tmp_path / "other")


def test_a_folder_whose_replacement_fails_gets_its_contents_back(overlays, user_folder, tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.EIO, "The disk has failed")

    overlays.mount(make_folder(user_folder, FILES), tmp_path / "sandbox")
    monkeypatch.setattr(copy_up, "_take_place", fail)
    top = os.open(tmp_path / "sandbox/files", os.O_PATH)
    with pytest.raises(OSError, match="has failed"):
        copy_up.CopyUp(top, b"d", lambda: None).replace_folders()
    os.close(top)
    assert described(tmp_path / "sandbox/files") == described(user_folder)
    assert walk(tmp_path / "sandbox/files") == walk(user_folder)


def test_a_new_name_of_a_file_is_the_same_file(sandbox):
    said = sandbox.shell("ln d/x b; ln b c; test d/x -ef b && test d/x -ef c && printf 3 >> c; cat d/x; ls -A d")
    assert said.split() == ["23e", "link", "x"]
    assert sandbox.shell("mv d/x d/moved; rm b c; cat d/moved; ls -A d").split() == ["23e", "link", "moved"]


@pytest.mark.parametrize("few_paths", [1000, 1])
def test_what_an_overlay_would_not_show_truly_is_found(overlays, user_folder, tmp_path, monkeypatch, few_paths):
    monkeypatch.setattr(overlay_obstacles, "_FEW_PATHS", few_paths)
    overlays.mount(make_folder(user_folder, FILES), tmp_path / "sandbox")
    files = tmp_path / "sandbox/files"
    (files / "d/x").write_text("copied up")
    os.setxattr(user_folder / "a", "user.harmless", b"")
    with closing(FileWorkers()) as workers:

        def obstacle(folder):
            return overlay_obstacles.find_obstacle(folder, overlays.upper_of(folder), workers)

        assert obstacle(files) == obstacle(user_folder) == ""
        os.setxattr(user_folder / "other/z", "user.overlay.whiteout", b"")
        assert "other/z' has an attribute" in obstacle(user_folder)
        assert "another owner or group" in obstacle(Path("/usr") if os.geteuid() else given_away(user_folder))
        assert "cannot be read" in obstacle(tmp_path / "missing")


def given_away(folder):
    os.chown(folder, -1, 1234)
    return folder


def children_named(word):
    listed = (pid for file in Path("/proc/self/task").glob("*/children") for pid in file.read_text().split())
    return {int(pid) for pid in listed if word in Path("/proc", pid, "cmdline").read_text()}


def test_mounts_outlive_their_holder_and_not_their_owner(user_folder, tmp_path):
    others = children_named("overlay_holder_main")
    with closing(UserOverlays(tmp_path / "links")) as overlays:
        overlays.mount(make_folder(user_folder, FILES), tmp_path / "one")
        (tmp_path / "one/files/a").write_text("changed")
        (holder,) = children_named("overlay_holder_main") - others
        os.kill(holder, signal.SIGKILL)
        os.waitid(os.P_PID, holder, os.WEXITED | os.WNOWAIT)
        overlays.mount(tmp_path / "one/files", tmp_path / "two")
        file = tmp_path / "two/files/a"
        assert subprocess.check_output([*overlays.entry_command([file, Path("/usr")]), "cat", file]) == b"changed"
        assert overlays.entry_command([user_folder]) == []
    assert not file.exists()
    assert children_named("overlay_holder_main") == others
    assert (user_folder / "a").read_text() == "1"


def test_a_mount_that_the_kernel_refuses_is_an_error(overlays, tmp_path):
    with pytest.raises(OSError, match="Invalid argument"):
        overlays.mount(Path("/"), tmp_path / "sandbox")
