"""Steps under the service's own memory limit. The cgroup is a folder of the test's: `make test-pods` has real ones."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from takeback_sandbox.host import memory
from takeback_sandbox.process.bubblewrap import find_bubblewrap
from tests.support.plans import eventually
from tests.support.sandboxes import WorkspaceHandle, add_resource, make_folder

LIMIT = 128 << 20
WAIT = "touch ready; until test -e go; do sleep 0.02; done"


@pytest.fixture
def show_cgroups(tmp_path, monkeypatch):
    def show(own, files):
        make_folder(tmp_path / "kernel", {"own": own, **files})
        monkeypatch.setattr(memory, "OWN_CGROUPS", tmp_path / "kernel/own")
        monkeypatch.setattr(memory, "HIERARCHIES", tmp_path / "kernel")

    return show


@pytest.fixture
def resource(stack, user_folder, show_cgroups):
    show_cgroups("0::/\n", {"memory.max": f"{LIMIT}\n", "memory.stat": "anon 0\n"})
    return add_resource(stack.start("sandbox", "checkpoint"), "app", make_folder(user_folder, {"a": "1"}))


def fill_memory(tmp_path):
    (tmp_path / "stat").write_text(f"anon {LIMIT // 2}\nshmem {LIMIT // 4}\n")
    (tmp_path / "stat").rename(tmp_path / "kernel/memory.stat")


@pytest.mark.parametrize(
    ("own", "files"),
    [
        (
            "0::/pod/app\n",
            {
                "pod/app/memory.max": "max\n",
                "pod/memory.max": "100\n",
                "pod/memory.stat": "anon 3\nfile 90\nshmem 4\n",
                "memory.max": "200\n",
            },
        ),
        (
            "5:cpu:/\n4:memory:/docker/id\n0::/\n",
            {
                "memory/memory.limit_in_bytes": "100\n",
                "memory/memory.stat": "rss 1\ntotal_cache 90\ntotal_rss 3\ntotal_shmem 4\n",
            },
        ),
    ],
)
def test_the_lowest_limit_is_found_and_the_page_cache_does_not_count(show_cgroups, own, files):
    show_cgroups(own, files)
    limit = memory.find_memory_limit()
    assert (limit.size, limit.used()) == (100, 7)


def test_a_cgroup_without_a_limit_has_none(show_cgroups):
    show_cgroups("4:memory:/\n0::/\n", {"memory/memory.limit_in_bytes": "9223372036854771712\n", "memory.max": "max"})
    assert memory.find_memory_limit() is None


@pytest.mark.parametrize("folder", ["/tmp", "/dev/shm"])
def test_a_step_that_fills_a_temporary_folder_fails_and_is_told_why(stack, resource, folder):
    full = WorkspaceHandle(stack, resource).attempt(f"head -c 70M /dev/zero > {folder}/big && sleep 30")
    assert full.exit_code != 0
    said = f"{folder} is full. It is kept in memory, and holds 64 MiB"
    assert (said if find_bubblewrap().sizes_tmpfs else f"more than 64 MiB in {folder}") in full.output.decode()


def test_near_the_limit_the_largest_step_is_ended_and_its_temporary_files_go(stack, resource, tmp_path):
    large = WorkspaceHandle(stack, resource, live=True)
    small = WorkspaceHandle(stack, resource)
    large.shell("echo earlier > /tmp/kept; sleep 0.05")  # Files' times are coarse.
    with ThreadPoolExecutor(2) as pool:
        ended = pool.submit(large.attempt, f"mkdir /tmp/d; head -c 30M /dev/zero > /tmp/d/big; {WAIT}")
        spared = pool.submit(small.shell, WAIT)
        eventually(lambda: (large.files / "ready").exists() and (small.files / "ready").exists())
        fill_memory(tmp_path)
        assert ended.result().exit_code == 137
        (small.files / "go").touch()
        spared.result()
    assert b"about to run out of its 128 MiB of memory" in ended.result().output
    assert large.shell("cat /tmp/kept; ls /tmp/d; ls").split() == ["earlier", "a", "ready"]
