"""In a live plan, what a step starts goes on, and all that it writes belongs to a decision."""

import re

import pytest

from takeback.plan.v1.decision_pb2 import DECISION_TYPE_OUTSIDE_CHANGE
from tests.support.plans import PlanHandle, eventually, refused, sh, status, write
from tests.support.processes import Sleeper

# Runs each line that is sent to it, between steps.
SERVANT = sh('while read line; do eval "$line"; echo done $line; done', "servant", background=True, stdin=True)
SERVER = "exec /usr/bin/python3 -u -m http.server 8000 --bind 127.0.0.1"
FETCH = (
    "/usr/bin/python3 -c 'import urllib.request as u; print(u.urlopen(\"http://127.0.0.1:8000/a\").read().decode())'"
)
KEEP_LICENSE = [{"name": "keep", "protect": {"globs": ["LICENSE"]}}]


class Servant:
    def __init__(self, plan):
        self._plan = plan
        self._sent = 0
        self.id = plan.step(SERVANT).decision_id

    def __call__(self, line):
        self._sent = self._plan.send(self.id, offset=self._sent, data=f"{line}\n".encode()).offset
        self._plan.await_printed(self.id, f"done {line}\n".encode())


def outside_changes(plan):
    found = [each for each in plan.decisions() if each.type == DECISION_TYPE_OUTSIDE_CHANGE]
    return [(status(each), list(each.run.changed_paths)) for each in found]


def test_a_server_that_one_step_starts_answers_the_next(live):
    plan = live(files={"a": "hello"})
    server = plan.step(sh(SERVER, "server", background=True))
    assert (status(server), server.run.left_running) == ("succeeded", True)
    plan.await_printed(server.decision_id, b"Serving")
    assert plan.step(FETCH).output == b"hello\n"
    plan.await_printed(server.decision_id, b"GET /a")
    assert plan.processes() == {"server": "running"}

    assert plan.stop(server.decision_id)
    assert plan.processes() == {"server": "ended"}
    assert b"Connection refused" in plan.step(FETCH).output
    assert plan.processes() == {}
    assert plan.view.warnings == []


def test_steps_share_tmp_and_their_processes_but_other_plans_and_rules_do_not(live):
    sleeper = Sleeper()
    plan = live(invariants=[{"name": "apart", "command": "! test -e /tmp/pid", "time": "CHECK_TIME_EACH_DECISION"}])
    started = plan.step(f"{sleeper} & echo $! > /tmp/pid")
    assert (status(started), started.run.left_running) == ("succeeded", True)
    assert live().step("ls /tmp/pid").exit_code
    assert status(plan.step("kill $(cat /tmp/pid)")) == "succeeded"
    eventually(lambda: sleeper.count == 0)


def test_killing_every_process_leaves_the_plan_its_tmp(live):
    plan = live()
    plan.step("echo kept > /tmp/file; kill -9 -1; kill -9 1; kill -INT 1")
    assert plan.step("cat /tmp/file").output == b"kept\n"


def test_a_background_command_that_cannot_start_fails(live):
    failed = live().step(sh("no-such-program", background=True))
    assert (status(failed), failed.exit_code, failed.run.left_running) == ("failed", 127, False)


def test_a_change_between_steps_is_a_decision_that_can_be_undone(live):
    plan = live()
    servant = Servant(plan)
    servant("echo 1 > outside")
    step = plan.step("echo 2 > inside")
    assert list(step.run.changed_paths) == [b"app/inside"]
    assert outside_changes(plan) == [("succeeded", [b"app/outside"])]
    assert [each.name for each in plan.decisions()][-3:] == ["servant", "outside change", "echo 2 > inside"]
    assert step.run.parent_run_id == plan["outside change"].run.run_id
    plan.undo("outside change")
    assert plan.files() == {"inside": "2\n"}
    assert len(outside_changes(plan)) == 1


def test_a_change_between_steps_that_breaks_a_rule_is_reverted_and_the_step_runs(live):
    plan = live(files={"LICENSE": "mine"}, invariants=KEEP_LICENSE)
    servant = Servant(plan)
    servant("rm LICENSE")
    assert plan.step("cat LICENSE").output == b"mine"
    assert outside_changes(plan) == [("reverted", [b"app/LICENSE"])]
    servant("echo theirs > LICENSE")
    plan.checkpoint()
    assert plan.view.warnings == [plan["outside change"].run.error.message]


@pytest.mark.slow
def test_a_process_that_sheds_its_tag_does_not_outlive_its_step(live):
    sleeper = Sleeper()
    plan = live()
    step = plan.start(f"exec bash -c 'ulimit -x 5; {sleeper} & {sleeper}'")
    eventually(lambda: sleeper.count == 2)
    assert plan.stop(step)
    assert sleeper.count == 0


def test_a_reverted_step_takes_its_processes_with_it(live):
    earlier, later = Sleeper(), Sleeper()
    plan = live(files={"LICENSE": "mine"}, invariants=KEEP_LICENSE)
    plan.step(f"{earlier} &")
    assert status(plan.step(f"rm LICENSE; {later} &")) == "reverted"
    eventually(lambda: (earlier.count, later.count) == (1, 0))


@pytest.mark.parametrize("boundary", ["review", "checkpoint", "rollback", "rebase", "apply"])
def test_every_operation_first_records_what_processes_changed(live, boundary):
    plan = live()
    servant = Servant(plan)
    before = plan.view.head_checkpoint_id
    servant("echo 1 > outside")
    if boundary == "review":
        assert plan.api.GetReview(plan_id=plan.id).plan.head_checkpoint_id != before
    elif boundary == "checkpoint":
        assert plan.checkpoint(note="mine") == plan.view.head_checkpoint_id
    elif boundary == "rollback":
        plan.rollback(plan.rollback(before).saved_checkpoint_id)
    elif boundary == "rebase":
        (plan.folder / "theirs").write_text("")
        plan.rebase()
    else:
        plan.apply()
        assert (plan.folder / "outside").exists()
    assert outside_changes(plan) == [("succeeded", [b"app/outside"])]
    if boundary != "apply":
        servant("true")


def test_apply_refuses_what_was_written_after_the_review_unless_it_is_left_out(live):
    plan = live(files={".gitignore": "*.log\n"}, strategy="git_worktree")
    servant = Servant(plan)
    reviewed = plan.step("touch wanted").run.after_checkpoint_id
    servant("touch unseen")
    with refused("PLAN_MOVED"):
        plan.apply(checkpoint_id=reviewed)
    reviewed = plan.view.head_checkpoint_id
    servant("touch server.log")
    with refused("PLAN_MOVED"):
        plan.apply(checkpoint_id=reviewed, include_ignored=True)
    plan.apply(checkpoint_id=reviewed)
    assert sorted(path.name for path in plan.folder.iterdir()) == [".git", ".gitignore", "unseen", "wanted"]


def test_a_rollback_stops_what_started_later_and_says_so(live):
    earlier, later = Sleeper(), Sleeper()
    plan = live()
    between = plan.step(sh(f"{earlier} &", "earlier")).run.after_checkpoint_id
    plan.step(sh(f"(trap '' TERM; setsid {later} &)", "later"))
    foreseen, unlisted = plan.rollback(between, dry_run=True).process_notes
    assert "is not listed" in unlisted
    eventually(lambda: later.count == 1)
    rolled_back = plan.rollback(between)
    assert rolled_back.process_notes == [foreseen]
    assert re.search("later.* is stopped", foreseen)
    assert (earlier.count, later.count) == (1, 0)
    [note] = plan.rollback(rolled_back.saved_checkpoint_id).process_notes
    assert re.search("later.* has ended", note)
    assert plan.processes() == {"earlier": "running"}


def test_a_rollback_names_a_process_that_still_writes_to_a_replaced_file(live):
    plan = live(files={"log": ""})
    servant = Servant(plan)
    before = plan.view.head_checkpoint_id
    servant("exec 5>>log; echo 1 >&5")
    [note] = plan.rollback(before).process_notes
    assert "still writes to the app/log" in note
    servant("echo 2 >&5")
    assert plan.step("cat log").output == b""


def test_so_does_a_reverted_step(live):
    plan = live(files={"log": ""}, invariants=[{"name": "no-log", "protect": {"globs": ["log"]}}])
    servant = Servant(plan)
    servant("exec 5>>log")
    assert "still writes to the app/log" in plan.step("echo 1 >> log").run.error.message


def test_a_rollback_makes_what_was_built_in_tmp_since_look_old(live):
    plan = live(files={"source": "1", "Makefile": "/tmp/built: source\n\tcp source $@\n"})
    start = plan.view.head_checkpoint_id
    plan.step("echo 2 > source; make -s")
    plan.rollback(start)
    assert plan.step("make -s; cat /tmp/built").output == b"1"


def test_a_shell_with_job_control_does_not_notice_the_pauses(live):
    plan = live()
    shell = plan.step(sh("exec bash --norc -i", background=True, terminal={})).decision_id
    typed = plan.send(shell, data=b"sleep 100 & sleep 101\n").offset
    eventually(lambda: b"101" in plan.step("cat /proc/[0-9]*/cmdline").output)
    for _ in range(10):
        plan.checkpoint()
    plan.send(shell, offset=typed, data=b"\x03")
    plan.await_printed(shell, b"^C")
    plan.send(shell, offset=typed + 1, data=b"jobs\n")
    plan.await_printed(shell, b"Running")
    assert b"Stopped" not in plan.printed(shell)


def test_a_process_that_was_stopped_stays_so(live):
    plan = live()
    plan.step("sleep 100 & echo $! > /tmp/pid; kill -STOP $!")
    assert b"T (stopped)" in plan.step("grep State /proc/$(cat /tmp/pid)/status").output


def test_a_secret_of_one_step_is_masked_in_the_later_ones(live, monkeypatch):
    monkeypatch.setenv("TAKEBACK_SECRET_KEY", "hunter2")
    plan = live()
    plan.step(sh("echo $KEY > /tmp/key", secrets=["KEY"]))
    assert plan.step("cat /tmp/key").output == b"***\n"


def test_ending_the_plan_ends_its_processes_and_a_fork_has_none(live):
    sleeper = Sleeper()
    plan = live()
    fork = plan.fork(plan.step(f"{sleeper} &").run.after_checkpoint_id)
    assert fork.view.live
    assert (fork.step("true").exit_code, fork.processes(), fork.view.warnings) == (0, {}, [])
    fork.cancel()
    plan.cancel()
    assert sleeper.count == 0


def test_after_a_restart_the_plan_says_that_its_processes_are_gone(own_api):
    plan = own_api.run(live=True)
    servant = Servant(plan)
    servant("touch last-words")
    own_api.services.restart("sandbox")
    assert plan.processes() == {"servant": "lost"}
    assert b"done touch last-words" in plan.printed(servant.id, "FOLLOW_PROCESSES")
    assert plan.step("ls").output == b"last-words\n"
    assert outside_changes(plan) == [("succeeded", [b"app/last-words"])]
    [warning] = plan.view.warnings
    assert re.search("is gone.*servant", warning)


def test_a_correction_runs_later_commands_again_and_keeps_file_tools(api):
    sleeper = Sleeper()
    steps = [
        write("first", "1", "first"),
        sh(str(sleeper), "server", reads=[], background=True),
        sh("echo x >> /tmp/count", "counter", reads=[]),
        write("last", "1", "last"),
    ]
    project, folder = api.project()
    made = api.CreatePlan(action=api.action(*steps, live=True), projects=[project], automation_profile="auto").plan
    plan = PlanHandle(api, made.plan_id, project, folder)
    foreseen = plan.correct("first", write("first", "2"), dry_run=True)
    correction = plan.correct("first", write("first", "2"))
    for each in (foreseen, correction):
        assert (plan.names(each.rerun), plan.names(each.kept)) == (["server", "counter"], ["last"])
        assert re.search("server.* is stopped", each.process_notes[0])
    assert sleeper.count == 1
    plan.apply()
    assert sleeper.count == 0


def test_a_live_plan_cannot_work_in_place(api):
    plan = api.run(live=True, strategy="snapshot")
    assert plan.view.error.reason == "LIVE_UNAVAILABLE"
    plan.cancel()
