"""Each limit of docs/reference/limits.md, at its value and just past it, through the plan service."""

import sqlite3
import subprocess
from contextlib import closing

import pytest

from takeback.checkpoint.v1.content_pb2 import ListChangesRequest, ReadContentRequest
from takeback.checkpoint.v1.content_pb2_grpc import ContentServiceStub
from takeback.plan.v1.action_pb2 import Action
from takeback.plan.v1.decision_pb2 import Reasoning
from takeback.type.v1.step_pb2 import Step
from takeback_client.presentation.statements import parse_statement
from takeback_plan.domain import profiles
from takeback_sandbox.files import folder
from takeback_shared.contracts.statements import count_rows
from tests.support.plans import eventually, refused, sh, sql, status, write

MIB = 1 << 20
DEEPEST = "d/" * 255 + "f"
LONGEST = ("n" * 249 + "/") * 11 + "n" * 250


def sized(kind, size, fields):
    """A message of exactly this size, whose `fields` take its padding."""
    message = kind(**fields("x" * size))
    message = kind(**fields("x" * (2 * size - message.ByteSize())))
    assert message.ByteSize() == size
    return message


def make(path):
    return f"mkdir -p {path.rpartition('/')[0]} && echo made > {path}"


def test_the_steps_of_an_action(api):
    api.action(*[sh("true")] * 20_000)
    with refused("INVALID_ACTION", "has 20,001 steps, and the limit is 20,000"):
        api.action(*[sh("true")] * 20_001)


@pytest.mark.slow
def test_the_size_of_an_action(api):
    def action(size):
        first = write("a", "x" * 6 * MIB)
        return sized(Action, size, lambda text: {
            "name": "local/large", "actor": {"type": "ACTOR_TYPE_SCRIPT"}, "steps": [first, write("b", text)]
        })  # fmt: skip

    with refused("INVALID_ACTION", "larger than 12 MiB"):
        api.CreateAction(action=action(12 * MIB + 1))
    name = api.CreateAction(action=action(12 * MIB)).action.name
    plan = api.CreatePlan(action=name, projects=[api.project()[0]], automation_profile="manual").plan
    assert api.GetPlanDefinition(plan_id=plan.plan_id).definition.action.steps == action(12 * MIB).steps
    api.DeleteAction(name=name)


@pytest.mark.slow
def test_the_largest_step_with_the_longest_reasoning_can_be_read_back(api):
    def step(size):
        return sized(Step, size, lambda text: write("big", text))

    def reasoning(size):
        return sized(Reasoning, size, lambda text: {"rationale": text})

    plan = api.run()
    with refused("INVALID_STEP", "larger than 8 MiB"):
        plan.step(step(8 * MIB + 1))
    with refused("TEXT_TOO_LONG", "the limit is 256 KiB"):
        plan.step("true", reasoning=reasoning((256 << 10) + 1))
    with refused("MESSAGE_TOO_LARGE", "Send less at once"):
        plan.step(step(16 * MIB))
    decision = plan.step(step(8 * MIB), reasoning=reasoning(256 << 10))
    assert plan.files()["big"].encode() == step(8 * MIB).write_file.content
    assert api.GetDecision(decision_id=decision.decision_id).decision == decision


def test_the_size_of_a_plans_arguments(api):
    action = api.action(sh("true"), arguments=[{"name": "a"}, {"name": "b"}])
    half = "é" * (64 << 10)
    request = {"action": action, "projects": [api.project()[0]], "automation_profile": "manual"}
    api.CreatePlan(**request, arguments={"a": half, "b": half})
    with refused("INVALID_ARGUMENTS", "over 256 KiB"):
        api.CreatePlan(**request, arguments={"a": half, "b": half + "x"})


def test_a_plan_with_all_its_decisions_can_still_be_applied(api, monkeypatch):
    monkeypatch.setattr(profiles, "MAX_DECISIONS", 2)
    plan = api.run()
    made = [plan.step(write(name, name)) for name in "abc"]
    assert list(map(status, made)) == ["succeeded", "succeeded", "refused"]
    assert "a plan may have 2 steps" in made[-1].run.error.message
    plan.apply()
    assert sorted(path.name for path in plan.folder.iterdir()) == ["a", "b"]


def test_the_length_of_a_command_and_of_its_output(api):
    plan = api.run()
    longest = (128 << 10) - 1
    kept = MIB - 1024
    assert status(plan.step("true".ljust(longest))) == "succeeded"
    assert "over 128 KiB" in plan.step("true".ljust(longest + 1)).run.error.message
    whole, cut = (plan.step(f"head -c {size} /dev/zero") for size in (kept, kept + 1))
    assert len(whole.output) == kept
    assert whole.run.output_truncated is False
    assert cut.output.strip(b"\0") == b"\n[takeback: 1 bytes left out]\n"
    assert cut.run.output_truncated is True


def test_the_rows_that_are_listed_for_a_statement(api, tmp_path):
    with closing(sqlite3.connect(tmp_path / "db")) as database:
        database.execute("CREATE TABLE t (n INTEGER PRIMARY KEY)")
    plan = api.run(database=f"sqlite:///{tmp_path}/db")
    insert = "WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c LIMIT {}) INSERT INTO t SELECT n FROM c"
    content = api.services.stub(ContentServiceStub)
    listed = []
    for count in (10_000, 10_001):
        run = plan.step(sql(insert.format(count))).run
        request = ListChangesRequest(
            from_checkpoint_id=run.before_checkpoint_id, to_checkpoint_id=run.after_checkpoint_id
        )
        (change,) = content.ListChanges(request).changes
        pieces = content.ReadContent(ReadContentRequest(content_id=change.new_entry.content_id))
        (table,) = parse_statement(b"".join(piece.data for piece in pieces)).tables
        assert count_rows([table]).inserted == count
        listed.append(len(table.rows))
        plan.rollback(run.before_checkpoint_id)
    assert listed[0] == 10_000 > listed[1]


def test_the_size_of_a_file(api, monkeypatch):
    plan = api.run(files={"a": "1"})
    failed = plan.step(f"echo 2 > a; truncate -s {(64 << 30) + 1} sparse")
    assert "Cannot read sparse: File too large. A file may have 64 GiB" in failed.run.error.message
    assert plan.files() == {"a": "1"}
    monkeypatch.setattr(folder, "MAX_FILE_BYTES", 1000)
    assert [status(plan.step(f"truncate -s {size} a")) for size in (1000, 1001)] == ["succeeded", "failed"]


@pytest.mark.parametrize("strategy", ["auto", "copy_on_write"])
def test_the_deepest_and_the_longest_path_go_all_the_way(api, strategy):
    plan = api.run(files={"a": "1"}, strategy=strategy)
    start = plan.view.head_checkpoint_id
    assert status(plan.step(make(DEEPEST))) == status(plan.step(write(LONGEST, "made\n"))) == "succeeded"
    plan.rollback(plan.rollback(start).saved_checkpoint_id)
    plan.apply()
    assert (plan.folder / DEEPEST).read_text() == (plan.folder / LONGEST).read_text() == "made\n"


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["auto", "copy_on_write"])
@pytest.mark.parametrize(
    "command",
    [
        make("d/" + DEEPEST),
        make(LONGEST + "n"),
        f"echo > {LONGEST}n",
        "perl -e 'mkdir q(d) and chdir q(d) for 1..2100'",
    ],
    ids=["deeper", "longer", "in a folder that was there", "beyond the kernel's limit"],
)
def test_a_step_that_makes_too_long_a_path_is_restored_and_the_plan_goes_on(api, strategy, command):
    plan = api.run(files={"a": "1", LONGEST: "1"}, strategy=strategy)
    failed = plan.step(f"echo 2 > a; {command}")
    assert "A path may have 256 levels and 3,000 bytes" in failed.run.error.message
    assert len(failed.run.error.message) < 700
    assert plan.step("ls; cat a").output == b"a\n" + b"n" * 249 + b"\n1"
    assert plan.cancel() == "execute cancelled"
    eventually(lambda: not any((api.services.home / "sandbox/trash").iterdir()))


def test_in_place_too_deep_a_tree_is_named_and_the_plan_goes_on_once_it_is_removed(api):
    plan = api.run(files={"a": "1"}, strategy="snapshot")
    failed = plan.step("echo 2 > a; " + make("d/" + DEEPEST))
    assert "A path may have 256 levels" in failed.run.error.message
    subprocess.run(["rm", "-r", plan.folder / "d"], check=True)
    plan.rollback(plan.view.base_checkpoint_id)
    assert plan.step("cat a").output == b"1"


@pytest.mark.parametrize("path", ["d/" + DEEPEST, LONGEST + "n"], ids=["deeper", "longer"])
def test_too_long_a_path_is_refused_in_a_step_and_in_a_resource(api, path):
    with refused("INVALID_STEP", "has a path that is too long"):
        api.action(write(path, ""))
    assert "A path may have 256 levels" in api.run(files={path: ""}).view.error.message
