"""A step can be watched, fed and stopped while it runs."""

import hashlib
import signal
from contextlib import closing

import pytest

from takeback_shared.db.database import Database
from tests.support.plans import PlanApi, eventually, refused, sh, sql, status, write
from tests.support.processes import Sleeper

LONG = b"".join(b"%d\n" % number for number in range(1, 500_001))


@pytest.fixture
def plan(api):
    return api.run()


def test_output_comes_while_the_step_runs_and_again_for_a_later_reader(plan):
    step = plan.start(sh("echo first; read line; echo got $line", stdin=True))
    stream = plan.follow(step)
    assert next(stream).data == b"first\n"
    assert status(plan.decision(step)) == "running"
    plan.send(step, data=b"it\n")
    assert [each.data for each in stream] == [b"got it\n"]
    assert status(plan.decision(step)) == "succeeded"
    assert plan.printed(step) == plan.decision(step).output == b"first\ngot it\n"


def test_a_stream_resumes_at_any_offset_of_output_that_is_too_long_to_store(plan):
    step = plan.start("seq 500000")
    first = next(plan.follow(step))
    rest = plan.printed(step, "FOLLOW_STEP", run_id=first.run_id, offset=first.next_offset)
    assert first.data + rest == LONG
    assert plan.decision(step).run.output_truncated
    assert plan.printed(step, offset=2_000_000) == LONG[2_000_000:]


def test_after_the_workspace_has_gone_a_reader_gets_the_stored_ends_and_is_told_of_the_gap(plan):
    step = plan.step("seq 500000").decision_id
    plan.cancel()
    assert plan.printed(step) == plan.decision(step).output
    assert plan.printed(step, offset=len(LONG) - 10) == LONG[-10:]
    from_the_middle = plan.printed(step, offset=1_000_000)
    note, _, end = from_the_middle.partition(b" bytes left out]\n")
    assert LONG.endswith(end)
    assert 1_000_000 + int(note.split()[-1]) + len(end) == len(LONG)


def test_a_reader_that_takes_nothing_does_not_hold_the_step_up(plan):
    step = plan.start("head -c 30000000 /dev/zero")
    stalled = plan.follow(step)
    assert plan.settled() == "execute waiting input"
    assert sum(len(each.data) for each in stalled) == 30_000_000


def test_a_secret_is_masked_in_the_stream_and_a_prompt_is_not_held_back(plan, monkeypatch):
    monkeypatch.setenv("TAKEBACK_SECRET_KEY", "top\nsecret")
    script = "printf 'name? '; read _; printf to; read _; printf 'p\\nsecret!'"
    step = plan.start(sh(f"stty -echo; {script}", secrets=["KEY"], terminal={}))
    plan.await_printed(step, b"name? ")
    plan.send(step, data=b"\n\n")
    assert plan.printed(step, "FOLLOW_STEP") == b"name? ***!"


def test_input_of_any_size_arrives_once_however_often_it_is_sent(plan):
    step = plan.start(sh("sha256sum", stdin=True))
    offset = 0
    while offset < len(LONG):
        piece = {"offset": offset, "data": LONG[offset : offset + 500_000]}
        plan.send(step, **piece)
        offset = plan.send(step, **piece).offset
    assert plan.send(step, offset=offset, end=True).closed
    assert plan.printed(step, "FOLLOW_STEP").split()[0].decode() == hashlib.sha256(LONG).hexdigest()


def test_a_terminal_has_a_size_a_name_and_ctrl_c(plan):
    script = "trap 'stty size' WINCH; trap 'echo caught; exit 3' INT; tty; echo $TERM > /dev/tty; stty size"
    step = plan.start(sh(f"{script}; while :; do sleep 0.01; done", terminal={"rows": 30, "columns": 99, "type": "vt"}))
    plan.await_printed(step, b"/dev/pts/0\r\nvt\r\n30 99\r\n")
    plan.send(step, resize={"rows": 10, "columns": 20})
    plan.await_printed(step, b"10 20")
    plan.send(step, data=b"\x03")
    assert plan.printed(step, "FOLLOW_STEP").endswith(b"caught\r\n")
    assert plan.decision(step).exit_code == 3


def test_a_signal_reaches_the_step(plan):
    step = plan.start("trap 'exit 7' USR1; echo ready; while :; do sleep 0.01; done")
    plan.await_printed(step, b"ready")
    with refused("NO_INPUT"):
        plan.send(step, data=b"x")
    with refused("INVALID_SIGNAL"):
        plan.send(step, signal=1000)
    plan.send(step, signal=signal.SIGUSR1)
    plan.settled()
    assert plan.decision(step).exit_code == 7


def test_only_whoever_proposed_a_step_may_type_into_it(api):
    plan = api.run(sh("echo ready; sleep 100", "scripted"), detach=True)
    plan.await_running()
    with refused("NOT_YOUR_STEP", "only from script"):
        plan.send(plan["scripted"].decision_id, signal=signal.SIGINT)
    plan.cancel()


def test_a_stopped_step_may_tidy_up_and_the_plan_goes_on(plan):
    sleeper = Sleeper()
    step = plan.start(f"trap 'echo bye > tidied; exit 0' TERM; setsid {sleeper} & wait")
    eventually(lambda: sleeper.count)
    assert plan.stop(step)
    stopped = plan.decision(step)
    assert (status(stopped), stopped.exit_code) == ("failed", 143)
    assert stopped.output.endswith(b"[takeback: stopped]\n")
    assert sleeper.count == 0
    assert plan.step("cat tidied").output == b"bye\n"
    assert not plan.stop(step)
    assert len([each for each in plan.events() if each.message.endswith("was stopped by tester.")]) == 1


@pytest.mark.slow
def test_a_step_that_ignores_signals_is_stopped_all_the_same(plan):
    sleeper = Sleeper()
    step = plan.start(f"trap '' TERM INT HUP; {sleeper} & {sleeper}")
    eventually(lambda: sleeper.count == 2)
    assert plan.stop(step)
    assert sleeper.count == 0
    assert status(plan.step("true")) == "succeeded"


@pytest.mark.slow
def test_a_statement_is_stopped_and_the_earlier_ones_stay(api, new_database_url):
    url = new_database_url("users")
    with closing(Database(url)) as database, database.write() as connection:
        connection.exec_driver_sql("CREATE TABLE items (n integer)")
    plan = api.run(database=url)
    plan.step(sql("INSERT INTO items VALUES (41)"))
    endless = "WITH RECURSIVE all_of(n) AS (SELECT 1 UNION ALL SELECT n FROM all_of) SELECT count(*) FROM all_of"
    step = plan.start(sql(endless))
    assert plan.stop(step)
    assert status(plan.decision(step)) == "failed"
    assert b"42" in plan.step(sql("SELECT n + 1 FROM items")).output
    plan.cancel()


def test_a_step_at_a_gate_ends_its_stream_and_cannot_be_stopped(api):
    plan = api.run(profile="review")
    step = plan.start("echo hello")
    assert plan.printed(step, "FOLLOW_STEP") == b""
    patient = plan.follow(step, "FOLLOW_PROCESSES")
    with refused("NOT_RUNNING", "plan reject"):
        plan.stop(step)
    plan.approve()
    assert [each.data for each in patient] == [b"hello\n"]


@pytest.mark.slow
def test_a_step_whose_caller_has_gone_is_stopped(stack, tmp_path):
    stack.settings["sandbox"]["step_input_lease_seconds"] = 1
    plan = PlanApi(stack.start(), tmp_path).run()
    abandoned = plan.step(sh("cat", terminal={}))
    assert abandoned.exit_code == 129
    assert b"went away" in abandoned.output
    assert plan.standing == "execute waiting input"


def test_a_step_that_read_input_is_not_run_again_after_an_interruption(own_api):
    plan = own_api.run()
    step = plan.start(sh("touch half; echo ready; cat", stdin=True))
    plan.await_printed(step, b"ready")
    own_api.services.restart("plan")
    assert plan.settled() == "execute waiting input"
    assert status(plan.decision(step)) == "interrupted"
    assert plan.send(step, data=b"late").closed
    assert plan.step("ls").output == b""


@pytest.mark.parametrize(
    ("step", "cause"),
    [(write("a", "", stdin=True), "not a command"), (sh("true", background=True), "only a live plan")],
)
def test_a_step_that_could_not_work_is_refused_at_once(plan, step, cause):
    with refused("INVALID_STEP", cause):
        plan.step(step)


def test_a_script_cannot_have_a_step_that_reads_input(api):
    with refused("INVALID_STEP", "nobody to give it"):
        api.action(sh("cat", stdin=True))
