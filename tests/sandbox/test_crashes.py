"""The process is killed at each write of a rollback and of an Apply."""

import itertools

import pytest

from takeback_shared.ids import new_id
from tests.support.bench import Bench, add_resource, git, make_folder, walk

FILES = {"edited": "1", "gone/x": "1", "becomes-folder": "1"}
WORK = "echo 2 > edited; rm -r gone becomes-folder; mkdir becomes-folder; ln -s x becomes-folder/y"


@pytest.fixture
def crash(services, fork_server):
    """Runs a call with the sandbox service in a process that dies at its nth fault point. Returns whether it did."""

    def run(point, nth, call):
        services.stop("sandbox")
        try:
            return fork_server.run_until_fault(services, "sandbox", f"{point}:{nth}", call)
        finally:
            services.start("sandbox")

    return run


def test_an_apply_is_wholly_old_or_wholly_new(services, real, crash):
    bench = Bench(services, add_resource(services, "repo", make_folder(real, FILES)))
    bench.shell(WORK)
    old, new, reviewed, outcomes = walk(real), walk(bench.files), bench.checkpoint(), []
    start = bench.base
    for nth in itertools.count(1):
        request_id = new_id()
        died = crash("sandbox.apply", nth, lambda: bench.apply(reviewed, request_id))  # noqa: B023
        assert walk(real) in (old, new), nth
        outcomes.append(walk(real) == new)
        # A repeat tells which it was: it writes what is still to be written, or returns the first receipt.
        assert bench.apply(reviewed, request_id).receipt.deliveries[0].change_count == 5
        assert walk(real) == new
        if not died:
            break
        bench.base = reviewed
        bench.apply(start)
        bench.base = start
    assert outcomes == sorted(outcomes)
    assert outcomes.count(False) > 10 < len(outcomes) - 1


def test_an_undo_after_a_crash_keeps_what_a_person_wrote_since(services, real, fork_server):
    bench = Bench(services, add_resource(services, "repo", make_folder(real, {"a": "old", "b": "old"})))
    bench.shell("echo new | tee a b")
    reviewed = bench.checkpoint()
    services.stop("sandbox")
    assert fork_server.run_until_fault(
        services, "sandbox", "sandbox.apply.before_applied", lambda: bench.apply(reviewed)
    )
    (real / "a").write_text("theirs")
    services.start("sandbox")
    assert [(real / name).read_text() for name in "ab"] == ["theirs", "old"]
    assert [path.read_text() for path in real.glob(".takeback-apply-*/old.*")] == ["old"]


@pytest.mark.parametrize("point", ["after_committing", "branch"])
def test_a_branch_is_pushed_once(services, real, tmp_path, crash, point):
    git(make_folder(real, FILES, repository=True), "clone", "--bare", real, remote := tmp_path / "remote.git")
    bench = Bench(services, add_resource(services, "repo", f"file://{remote}"))
    bench.shell(WORK)
    reviewed, request_id = bench.checkpoint(), new_id()
    assert crash(f"sandbox.apply.{point}", 1, lambda: bench.apply(reviewed, request_id, branch="work"))
    assert bool(git(remote, "branch", "--list", "work")) == (point == "branch")
    receipt = bench.apply(reviewed, request_id, branch="work").receipt
    assert git(remote, "rev-list", "main..work") == receipt.deliveries[0].commit


def test_a_rollback_that_was_cut_short_is_finished_by_its_repeat(open_bench, strategy, crash):
    bench = open_bench(strategy, FILES)
    old = walk(bench.files)
    bench.shell(WORK)
    new = walk(bench.files)
    for nth in itertools.count(1):
        request_id = new_id()
        died = crash("sandbox.write.path", nth, lambda: bench.restore(bench.base, request_id))  # noqa: B023
        assert bench.open().restore_pending == died
        saved = bench.restore(bench.base, request_id).saved_checkpoint_id
        assert walk(bench.files) == old
        bench.restore(saved)
        assert walk(bench.files) == new
        if not died:
            break
    assert nth == 7


@pytest.fixture
def cut_short(services, real, fork_server):
    """Leaves the sandbox service stopped, with every path of an Apply swapped and nothing committed."""
    bench = Bench(services, add_resource(services, "repo", make_folder(real, FILES, repository=True), "copy_on_write"))
    old = walk(real)
    bench.shell(WORK)
    reviewed = bench.checkpoint()
    services.stop("sandbox")
    point = "sandbox.apply.before_applied"
    assert fork_server.run_until_fault(services, "sandbox", point, lambda: bench.apply(reviewed))
    return old


def test_an_undo_waits_for_a_disk_that_is_not_mounted_yet(services, real, cut_short):
    away = real.rename(real.with_name("away"))
    services.start("sandbox").stop("sandbox")
    real.mkdir()
    services.start("sandbox").stop("sandbox")
    away.rename(real)
    services.start("sandbox")
    assert walk(real) == cut_short


def test_git_neither_cleans_nor_commits_what_an_undo_needs(services, real, cut_short):
    git(real, "add", "-A")
    git(real, "clean", "-fd")
    assert "takeback" not in git(real, "ls-files")
    services.start("sandbox")
    assert walk(real) == cut_short


def test_a_displaced_folder_that_holds_a_persons_file_is_kept(services, real, cut_short, caplog):
    (displaced,) = (path for path in real.glob(".takeback-apply-*/old.*") if path.is_dir())
    (displaced / "late").write_text("theirs")  # As from a shell whose working folder it is.
    (real / "gone").mkdir()
    services.start("sandbox")
    assert (displaced / "late").read_text() == "theirs"
    assert f"gone is kept as {displaced}" in caplog.text
