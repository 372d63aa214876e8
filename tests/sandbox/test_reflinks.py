"""On a file system with reflinks, a copy of a sandbox takes no room for its bytes, and they are not read again."""

import os
import shutil

import pytest

from takeback_sandbox.files import copy_entries
from takeback_sandbox.host.capabilities import HostCapabilities
from tests.sandbox.support import record_calls
from tests.support.disks import mounted_at, needs_root, run
from tests.support.sandboxes import WorkspaceHandle, add_resource, make_folder, walk
from tests.support.shared_stack import running_stack

pytestmark = needs_root
LARGE_BYTES = 16 << 20


@pytest.fixture
def disk(tmp_path):
    image = tmp_path / "disk.img"
    with image.open("wb") as file:
        file.truncate(512 << 20)
    run(shutil.which("mkfs.xfs") or "/sbin/mkfs.xfs", "-q", image)
    with mounted_at(tmp_path / "disk", "-o", "loop", image) as top:
        yield top
    image.unlink()


@pytest.fixture
def services(disk, monkeypatch):
    monkeypatch.setattr(HostCapabilities, "overlay_unavailable_reason", "this machine has none")
    with running_stack(disk / "home", "sandbox", "checkpoint") as stack:
        yield stack


@pytest.fixture(params=["on the same file system", "on another"])
def real(request, disk, tmp_path):
    top = (disk if request.param == "on the same file system" else tmp_path) / "real"
    make_folder(top, {"large": os.urandom(LARGE_BYTES), "folder/small": "1", "empty": ""})
    (top / "link").symlink_to("large")
    (top / "folder").chmod(0o750)
    return make_folder(top, {}, repository=True)


def free_bytes(disk):
    status = os.statvfs(disk)
    return status.f_bfree * status.f_frsize


@pytest.mark.parametrize("strategy", ["auto", "copy_on_write"])
def test_later_workspaces_and_checks_share_the_first_ones_blocks(services, disk, real, strategy, monkeypatch):
    resource = add_resource(services, "repo", real, strategy)
    first = WorkspaceHandle(services, resource)
    first.shell("echo 2 > folder/small; printf x | dd of=large conv=notrunc")
    changed = first.checkpoint()
    free_before = free_bytes(disk)
    hashed = record_calls(monkeypatch, copy_entries, "hash_file")
    copied = record_calls(monkeypatch, copy_entries, "_copy_content")

    second = WorkspaceHandle(services, resource)
    assert hashed == copied == []
    assert walk(second.files) == second.stored(second.base) == walk(real)
    during_check = second.check(shell={"command": "echo $(( $(stat -f -c '%f * %S' .) ))"})
    assert free_before - int(during_check.output) < LARGE_BYTES / 2

    second.restore(changed)
    assert walk(second.files) == walk(first.files) != walk(real)


def test_a_file_that_cannot_be_cloned_is_copied(tmp_path, disk):
    source = make_folder(tmp_path / "source", {"a": "1"})
    assert copy_entries.clone_entries(bytes(source), bytes(disk), None, [b"a"]) != [None]
    assert (disk / "a").read_text() == "1"
