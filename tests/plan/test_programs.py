"""A wrapped program's own tool calls are decisions, and whatever it writes outside them is recorded all the same."""

import json
import re
import shutil

import pytest

from takeback.plan.v1.decision_pb2 import DECISION_TYPE_OUTSIDE_CHANGE
from tests.support.plans import PlanApi, eventually, refused, sh, status
from tests.support.processes import Sleeper
from tests.support.programs import HOOK, KEEP_LICENSE, Agent, Attendance, call_fields, hook_line

CONVERSATION = {"conversation_folders": [".agent/sessions"], "resume_argv": [b"sh", b"-c", b"cat ~/.agent/sessions/*"]}


def work(plan):
    """What came after the program's own step."""
    decisions = [each for each in plan.decisions() if each.run.before_checkpoint_id or each.HasField("step")]
    return [(each.name, status(each), list(each.run.changed_paths)) for each in decisions[1:]]


def test_each_call_is_a_named_decision_that_can_be_undone_while_the_program_runs(live):
    plan = live()
    agent = Agent(plan).started()
    assert agent.call("echo 1 > a", tool_response={"stdout": "said", "stderr": ""}) == ""
    agent.call("echo 2 > b", error="Exit code 3")
    assert work(plan) == [("Bash: echo 1 > a", "succeeded", [b"app/a"]), ("Bash: echo 2 > b", "failed", [b"app/b"])]
    first = plan["Bash: echo 1 > a"]
    assert (first.output, first.created_by, first.step.call.program_decision_id) == (b"said\n", "agent", agent.id)
    assert plan["Bash: echo 2 > b"].exit_code == 3

    plan.undo("Bash: echo 1 > a")
    assert agent.run("ls") == "b\n"
    ended = agent.exit(7)
    assert (ended.exit_code, ended.ended_by_plan) == (7, False)
    assert [each.name for each in agent.attendance.events("decision")] == ["Bash: echo 1 > a", "Bash: echo 2 > b"]
    assert agent.attendance.events("warning") == []
    plan.apply()
    assert [path.name for path in plan.folder.iterdir()] == ["b"]


def test_a_call_that_breaks_a_rule_is_reverted_and_the_model_is_told(live):
    plan = live(files={"LICENSE": "mine"}, invariants=KEEP_LICENSE)
    agent = Agent(plan).started()
    agent.begin("rm LICENSE")
    agent.run("rm LICENSE; touch other")
    answer = json.loads(agent.run(hook_line("finish", hook_event_name="AfterTool", **call_fields("rm LICENSE"))))
    assert answer["decision"] == "block"
    assert answer["hookSpecificOutput"] == {"hookEventName": "AfterTool", "additionalContext": answer["reason"]}
    assert "was reverted" in answer["reason"]
    assert "app/LICENSE" in answer["reason"]
    assert agent.run("ls") == "LICENSE\n"
    assert agent.call("true") == ""


def test_overlapping_calls_are_one_decision_that_ends_with_the_last(live):
    plan = live()
    agent = Agent(plan).started()
    agent.begin("first", "1")
    agent.begin("first", "1")  # A hook that fires twice is one call.
    agent.begin("second", "2")
    agent.run("touch a")
    agent.finish("first", "1")
    agent.run("touch b")
    assert plan.standing == "execute processing"
    agent.finish("second", "2")
    assert work(plan) == [("Bash: first", "succeeded", [b"app/a", b"app/b"])]
    assert [each.subject for each in plan["Bash: first"].run.joined_calls] == ["second"]


def test_calls_without_ids_are_paired_and_the_end_of_a_turn_ends_those_that_never_finish(live):
    plan = live()
    agent = Agent(plan).started()
    read = {"tool_name": "read_file", "tool_input": {"file_path": "/app/a"}, "cwd": "/app"}
    agent.run(hook_line("begin", **read))
    agent.run(hook_line("finish", tool_response={"llmContent": "private"}, **read))
    patch = "*** Begin Patch\n*** Add File: .env\n+KEY=private\n*** Update File: b\n*** End Patch"
    agent.run(hook_line("begin", tool_name="apply_patch", tool_input={"command": patch}) + "; touch b")
    agent.run(hook_line("finish", hook_event_name="Stop"))
    assert work(plan) == [("read_file: a", "succeeded", []), ("apply_patch: .env, b", "succeeded", [b"app/b"])]
    assert "private" not in str(plan.decisions())


def test_what_is_written_outside_a_call_is_checked_at_the_next_hook(live):
    plan = live(files={"LICENSE": "mine"}, invariants=KEEP_LICENSE)
    agent = Agent(plan).started()
    agent.call("true")
    agent.run("touch missed")
    assert agent.finish("its first hook was missed") == ""
    agent.run("rm LICENSE")
    assert "That put back app/LICENSE" in agent.call("true")
    assert work(plan)[1:3] == [
        ("Bash: its first hook was missed", "succeeded", [b"app/missed"]),
        ("changes by agent", "reverted", [b"app/LICENSE"]),
    ]
    assert plan["changes by agent"].type == DECISION_TYPE_OUTSIDE_CHANGE


def test_a_shells_lines_are_decisions(live):
    plan = live(files={"LICENSE": "mine"}, invariants=KEEP_LICENSE, profile="cautious")
    agent = Agent(plan, step={"confidence": 1}).started()
    agent.run(f"echo 'touch \"é\"' | {HOOK} begin line; touch é")
    agent.run(f"echo rm LICENSE | {HOOK} begin line; rm LICENSE")
    assert agent.run(f"{HOOK} finish line 0").startswith('Takeback: Step "rm LICENSE"')
    agent.run(f"echo false | {HOOK} begin line; echo printed; {HOOK} finish line 4")
    assert plan["false"].output == b"printed\n"
    assert work(plan) == [
        ('touch "é"', "succeeded", ["app/é".encode()]),
        ("rm LICENSE", "reverted", [b"app/LICENSE"]),
        ("false", "failed", []),
    ]


@pytest.mark.slow
def test_without_hooks_a_pause_in_writing_and_the_exit_are_the_boundaries(live):
    plan = live(files={"LICENSE": "mine"}, invariants=KEEP_LICENSE)
    agent = Agent(plan).started()
    agent.run("rm LICENSE")
    eventually(lambda: agent.attendance.events("warning"))
    assert agent.run("ls") == "LICENSE\n"
    agent.send("touch last; exit")
    agent.attendance.ended()
    assert work(plan) == [
        ("changes by agent", "reverted", [b"app/LICENSE"]),
        ("changes by agent", "succeeded", [b"app/last"]),
    ]
    [warning] = agent.attendance.events("warning")
    assert "have not fired" in warning
    assert warning in plan.view.warnings


def test_all_that_a_program_started_ends_with_it(live):
    sleeper = Sleeper()
    plan = live()
    agent = Agent(plan).started()
    agent.begin("a job")
    agent.run(f"{sleeper} & touch unfinished")
    assert agent.exit().exit_code == 0
    assert sleeper.count == 0
    assert work(plan) == [("Bash: a job", "succeeded", [b"app/unfinished"])]
    assert plan.processes() == {}


@pytest.mark.slow
def test_each_call_passes_the_gates_by_itself(live):
    plan = live(profile="cautious")
    agent = Agent(plan, step={"confidence": 1}).started()
    first = agent.send(hook_line("begin", **call_fields("first", "1")))
    eventually(lambda: agent.attendance.events("decision"))
    assert status(agent.attendance.events("decision")[0]) == "waiting"
    assert not agent.has_finished(first)
    plan.approve(detach=True)
    assert agent.result(first) == (0, "")

    overlapping = agent.send(hook_line("begin", **call_fields("second", "2")))
    eventually(lambda: plan.standing == "execute waiting approval")
    plan.reject(comment="not that")
    code, printed = agent.result(overlapping)
    assert (code, "was rejected by tester: not that" in printed) == (2, True)


@pytest.mark.slow
def test_a_call_that_its_program_gives_up_does_not_stay_at_the_gate(live):
    plan = live(profile="cautious")
    agent = Agent(plan, step={"confidence": 1}).started()
    agent.run(hook_line("begin", **call_fields("interrupted")) + " & true")
    eventually(lambda: plan.standing == "execute waiting approval")
    agent.run("kill $!; wait")
    eventually(lambda: plan.standing == "execute waiting input")

    agent.run(hook_line("begin", **call_fields("left")) + " & true")
    eventually(lambda: plan.standing == "execute waiting approval")
    agent.exit()
    assert work(plan) == [("Bash: interrupted", "rejected", []), ("Bash: left", "rejected", [])]


@pytest.mark.slow
def test_a_call_waits_while_someone_elses_step_is_at_a_gate(live):
    plan = live(profile="trusted")
    agent = Agent(plan).started()
    plan.step(sh("true", network=True))
    asked = agent.send(hook_line("begin", **call_fields("true")))
    plan.reject()
    assert agent.result(asked) == (0, "")


def test_a_profiles_limit_blocks_a_call(api, live):
    agent = Agent(live(profile=api.profile(limits={"max_decisions": 1}))).started()
    code, printed = agent.result(agent.send(hook_line("begin", **call_fields("true"))))
    assert (code, "max_decisions: 1" in printed) == (2, True)


@pytest.mark.slow
def test_a_persons_command_gets_its_turn_although_a_call_stays_open(live):
    plan = live()
    agent = Agent(plan).started()
    agent.call("touch a")
    agent.begin("vim")
    with refused("NOT_RUNNING", f"takeback plan stop {agent.id[-8:]}"):
        plan.stop(plan["Bash: vim"].decision_id)
    plan.undo("Bash: touch a")
    agent.run("touch saved")
    agent.finish("vim")
    assert work(plan)[1:] == [
        ("Bash: vim", "succeeded", []),
        ("undo Bash: touch a", "succeeded", [b"app/a"]),
        ("Bash: vim", "succeeded", [b"app/saved"]),
    ]


def test_a_replay_keeps_what_a_program_did(live):
    plan = live()
    plan.step(sh("touch early", "early"))
    agent = Agent(plan).started()
    agent.call("touch a")
    agent.run("touch b")
    agent.exit()
    correction = plan.undo("early", replay=True)
    assert plan.names(correction.kept) == ["agent", "Bash: touch a"]
    assert plan.files() == {"a": "", "b": ""}


@pytest.mark.slow
def test_a_rollback_takes_the_conversation_back_with_the_files_and_the_program_resumes_there(live):
    plan = live(files={"LICENSE": "mine"}, invariants=KEEP_LICENSE)
    agent = Agent(plan, **CONVERSATION).started()
    for command in ("rm LICENSE", "touch a", "touch b"):
        agent.run(f"echo {command} >> ~/.agent/sessions/log; echo login > ~/.agent/login")
        agent.call(command)
    assert plan["Bash: touch a"].run.changed_paths == [b"app/a"]

    rolled_back = plan.rollback(plan["Bash: touch a"].run.before_checkpoint_id)
    assert "Start it again to resume there" in rolled_back.process_notes[0]
    assert agent.attendance.ended().ended_by_plan
    assert resumed(plan) == b"rm LICENSE\ntouch a\n"
    assert not Agent(plan, **CONVERSATION).started().attendance.events("started")[0].resumed

    plan.rollback(rolled_back.saved_checkpoint_id)
    assert resumed(plan) == b"rm LICENSE\ntouch a\ntouch b\n"
    fork = plan.fork(plan["Bash: touch a"].run.after_checkpoint_id)
    assert resumed(fork) == b"rm LICENSE\ntouch a\n"
    assert fork.step("find /run/takeback -name login").output == b""
    fork.cancel()


@pytest.mark.slow
def test_a_conversation_that_is_written_through_mmap_is_checkpointed_as_it_stands(live):
    """SQLite does that, and the file's times do not show it."""
    writer = """import mmap, os, sys
memory = mmap.mmap(os.open(sys.argv[1], os.O_RDWR), 1)
while True:
    memory[:] = open("/tmp/letters", "rb").read()
    open("/tmp/written", "w").close()
"""
    plan = live(files={"writer.py": writer})
    agent = Agent(plan, **CONVERSATION).started()
    agent.run("printf - > ~/.agent/sessions/db; mkfifo /tmp/letters /tmp/written")
    agent.run("/usr/bin/python3 writer.py ~/.agent/sessions/db &")
    for letter in "abc":
        agent.run(f"printf {letter} > /tmp/letters; cat /tmp/written")
        agent.call(f"touch {letter}")

    plan.rollback(plan["Bash: touch b"].run.before_checkpoint_id)
    assert resumed(plan) == b"b"


def resumed(plan):
    agent = Agent(plan, **CONVERSATION)
    assert agent.attendance.ended().exit_code == 0
    assert agent.attendance.events("started")[0].resumed
    return plan.printed(agent.id)


@pytest.mark.slow
def test_a_conversation_outlasts_a_prune_and_the_loss_of_its_workspace(own_api):
    plan = own_api.run(live=True)
    agent = Agent(plan, **CONVERSATION).started()
    agent.run("echo last words > ~/.agent/sessions/log")
    agent.exit()
    own_api.FreeSpace()
    assert own_api.Verify().damage_count == 0
    own_api.services.stop("sandbox")
    shutil.rmtree(own_api.services.home / "sandbox/workspaces" / plan.id)
    own_api.services.start("sandbox")
    plan.checkpoint()
    assert resumed(plan) == b"last words\n"


def test_a_program_without_a_conversation_goes_on_after_a_rollback(live):
    plan = live()
    agent = Agent(plan).started()
    agent.call("touch a")
    assert plan.rollback(plan["Bash: touch a"].run.before_checkpoint_id).process_notes == []
    assert agent.run("ls") == ""
    plan.cancel()
    assert agent.attendance.ended().ended_by_plan


def test_the_setup_is_in_place_for_the_program_alone_and_is_not_stored(live):
    plan = live()
    plan.step("mkdir -p /run/takeback/home/.agent/sessions; touch /run/takeback/home/.agent/login")
    setup = {
        "files": [
            {"path": "~/.agent/it's here", "content": b"{{home}} private"},
            {"path": "/etc/agent/policy", "content": b"echo policy", "executable": True},
        ],
        "deleted_files": [".agent/login"],
        "env": {"SETTING": "private"},
    }
    agent = Agent(plan, setup, **CONVERSATION).started()
    assert (
        agent.run("cat ~/.agent/it*; /etc/agent/policy; echo $SETTING") == "/run/takeback/home privatepolicy\nprivate\n"
    )
    agent.run("! test -e ~/.agent/login && ! touch /etc/agent/policy && ! touch /etc/new && ! rm /etc/takeback/hook")
    added = set(agent.run("ls -A /etc").split()) - set(plan.step("ls -A /etc").output.decode().split())
    assert added == {"agent", "takeback"}
    assert agent.run("cat /etc/passwd /etc/os-release").encode() == plan.step("cat /etc/passwd /etc/os-release").output
    assert "private" not in str(plan["agent"].step)


def test_a_folder_of_the_base_can_be_renamed_in_a_call(live):
    plan = live(files={"src/a": "1"}, strategy="git_worktree")
    Agent(plan).started().call("git mv src lib")
    assert plan.step("cat lib/a").output == b"1"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"echo '[1]' | {HOOK} begin", "not an object"),
        (f"echo '{{' | {HOOK} finish", "not understood"),
        (f"echo '{{}}' | {HOOK} begin", "names no tool"),
        (f"{HOOK} approve", "`begin` or `finish`"),
        (f"head -c 68000000 /dev/zero | {HOOK} begin", "larger than 64 MiB"),
    ],
)
def test_the_hook_blocks_a_call_that_it_cannot_record(live, line, cause):
    agent = Agent(live()).started()
    agent.run("echo junk >/etc/takeback/requests; ln -s /etc/passwd /dev/shm/.takeback-call-1.answer")
    agent.run("touch /dev/shm/.takeback-call-2.answer; printf '1 begin\\n2 begin\\n' >/etc/takeback/requests")
    code, printed = agent.result(agent.send(line))
    assert (code, cause in printed) == (2, True)
    assert agent.run("ls -A /dev/shm") == ""
    assert work(agent.plan) == []


@pytest.mark.parametrize(
    ("setup", "cause"),
    [
        ({"files": [{"path": "/usr/bin/x"}]}, "starts with `~/` or `/etc/`"),
        ({"files": [{"path": "~/../x"}]}, "starts with `~/` or `/etc/`"),
        ({"files": [{"path": "/etc/takeback/requests"}]}, "starts with `~/` or `/etc/`"),
        ({"files": [{"path": "~/a"}, {"path": "~/a/b"}]}, "a file and a folder of one name"),
        ({"files": [{"path": "~/a", "content": bytes(13 << 20)}]}, "larger than 12 MiB"),
        ({"deleted_files": ["/etc/passwd"]}, "`deleted_files`"),
        ({"env": {"A B": ""}}, "the variable 'A B'"),
    ],
)
def test_a_wrong_setup_fails_the_step(live, setup, cause):
    agent = Agent(live(), setup)
    assert not agent.attendance.ended().HasField("exit_code")
    assert cause in agent.plan.decision(agent.id).run.error.message


MODEL = {"name": "m", "url": "http://model.test", "paths": ["/v1"]}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"background": False}, "Set `background`"),
        ({"shell": None, "background": False, "list_files": {}}, "cannot have `wrapping`"),
        ({"shell": None, "call": {"tool": "Bash"}}, "only a wrapped program makes"),
        ({"wrapping": {"name": "../x"}}, "`wrapping.name`"),
        ({"wrapping": {"name": "a", "conversation_folders": ["../x"]}}, "`conversation_folders`"),
        ({"wrapping": {"name": "a", "resume_argv": [b"\0"]}}, "NUL"),
        ({"wrapping": {"name": "a", "models": [MODEL]}, "network": True}, "`allow_hosts` instead"),
        ({"wrapping": {"name": "a", "models": [MODEL, MODEL]}}, "two of one name"),
        ({"wrapping": {"name": "a", "models": [{**MODEL, "name": "}"}]}}, "in its name"),
        ({"wrapping": {"name": "a", "models": [{**MODEL, "paths": []}]}}, "`paths`"),
        ({"wrapping": {"name": "a", "models": [{**MODEL, "key_header": "a\nb"}]}}, "`key_header`"),
        ({"wrapping": {"name": "a", "models": [{**MODEL, "key_secret": "a b"}]}}, "`key_secret`"),
        ({"wrapping": {"name": "a", "models": [{**MODEL, "url": "https://me:word@model.test"}]}}, "any login"),
        ({"wrapping": {"name": "a", "models": [{**MODEL, "url": "ftp://model.test"}]}}, "http:// or https://"),
    ],
)
def test_a_wrong_step_is_refused(api, changes, cause):
    with refused("INVALID_STEP", cause):
        api.SubmitStep(plan_id="any", step={**sh("true", background=True, wrapping={"name": "a"}), **changes})


def test_only_a_wrapped_program_is_attended_and_no_script_has_one(api, live):
    plan = live()
    attendance = Attendance(api, plan.step("true").decision_id, {})
    attendance.wait()
    assert attendance.error.reason == "INVALID_STEP"
    with refused("INVALID_STEP", "nobody to attend"):
        api.action(sh("true", background=True, wrapping={"name": "a"}), live=True)


@pytest.fixture
def hasty_api(stack, tmp_path):
    stack.settings["sandbox"].update(step_input_lease_seconds=5, step_output_bytes=100_000)
    stack.settings["plan"].update(outage_seconds=0, drain_seconds=0)
    return PlanApi(stack.start(), tmp_path)


@pytest.mark.slow
def test_a_program_needs_its_caller_and_loses_nothing_without_one(hasty_api):
    plan = hasty_api.run(live=True)
    unattended = plan.step(sh("touch never", background=True, wrapping={"name": "agent"}))
    assert unattended.run.error.reason == "NOT_ATTENDED"

    agent = Agent(plan).started()
    agent.begin("touch a")
    agent.attendance.hang_up()
    agent.attend()
    agent.run("touch a")
    agent.finish("touch a")
    agent.begin("touch b")
    agent.run("touch b")
    agent.attendance.hang_up()
    eventually(lambda: plan.checkpoints("manual"))
    assert work(plan)[1:] == [("Bash: touch a", "succeeded", [b"app/a"]), ("Bash: touch b", "succeeded", [b"app/b"])]
    assert plan.processes() == {}


@pytest.mark.slow
def test_no_call_runs_while_the_plan_service_is_away(own_api):
    plan = own_api.run(live=True)
    agent = Agent(plan).started()
    home = own_api.services.home / "sandbox/workspaces" / plan.id / "programs/home"
    begin = hook_line("begin", **call_fields("touch a"))
    agent.send(f"until test -e ~/go; do sleep 0.05; done; (sleep 0.5; touch ~/waited) & {begin} && touch a ~/ran")
    own_api.services.stop("plan")
    agent.attendance.wait()
    (home / "go").touch()
    eventually((home / "waited").exists)
    assert not (home / "ran").exists()

    own_api.services.start("plan")
    agent.attend()
    eventually((home / "ran").exists)
    agent.finish("touch a")
    assert work(plan) == [("Bash: touch a", "succeeded", [b"app/a"])]


@pytest.mark.slow
def test_a_call_that_is_cut_short_is_restored_and_the_model_is_told(own_api):
    plan = own_api.run(live=True)
    agent = Agent(plan).started()
    agent.begin("touch half")
    agent.run("touch half")
    own_api.services.stop("plan")
    own_api.services.start("plan")
    eventually(lambda: status(plan["Bash: touch half"]) == "interrupted")
    agent.attend()
    assert "was cut short" in agent.call("true")
    assert agent.run("ls") == ""


@pytest.mark.slow
def test_a_program_may_print_without_end(hasty_api):
    plan = hasty_api.run(live=True)
    agent = Agent(plan, command="read _; head -c 3000000 /dev/zero | tr '\\0' x; echo end").started()
    agent.send("")
    assert agent.attendance.ended().exit_code == 0
    printed = plan.printed(agent.id)
    assert re.fullmatch(rb"\n\[takeback: \d+ bytes left out]\nx{49000,100000}end\n", printed)
    [log] = (hasty_api.services.home / "sandbox/workspaces" / plan.id / "output").iterdir()
    assert log.stat().st_blocks * 512 < 200_000
