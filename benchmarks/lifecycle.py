"""One plan's whole life on a generated tree, with each thing that a user does timed through a daemon of its own."""

from __future__ import annotations

import os
import sqlite3
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import TypeVar

from benchmarks import trees
from benchmarks.measuring import Results, peak_memory, run, say, timed
from benchmarks.product import COMMAND, RULE, Services, daemon_pid, services
from takeback.invariant.v1.invariant_pb2 import CHECK_TIME_BEFORE_APPLY, Invariant
from takeback.invariant.v1.verdict_pb2 import OUTCOME_PASSED, CheckInvariantsRequest
from takeback.invariant.v1.verdict_pb2_grpc import VerdictServiceStub
from takeback.plan.v1.action_pb2 import Action
from takeback.type.v1.step_pb2 import Step
from takeback_client import steps
from takeback_client.plans import Plan
from takeback_shared.rpc.channels import LONG_TIMEOUT

Value = TypeVar("Value")
ROUNDS = 15
_RULES = [
    Invariant(name="licence", text="The licence stays", protect=RULE.protect, time=CHECK_TIME_BEFORE_APPLY),
    Invariant(name="small", text="Files stay small", cel="change.after.size < 1000000", time=CHECK_TIME_BEFORE_APPLY),
    Invariant(name="kept", text="Nothing is deleted", cel="total.removed < 100", time=CHECK_TIME_BEFORE_APPLY),
]
_CHANGE_ALL = """find . -name '*.c' -exec sh -c 'for f; do echo changed >> "$f"; done' sh {} +"""


@dataclass(frozen=True)
class Job:
    decisions: int = 60
    files: int = 1000
    per_folder: int = 20
    change_all: bool = False
    roll_back_all: bool = False


def measure(job: Job, folder: Path) -> Results:
    tree = trees.generate(folder / "tree", job.files, job.per_folder)
    try:
        with services(folder / "home") as takeback:
            life = _Life(takeback, job, tree)
            with peak_memory(takeback.pid, life.results["memory"]):
                life.run_script(_RULES)
                life.add_commands()
                life.take_back()
                life.read_history()
                life.branch_off()
                if job.change_all:
                    life.change_all()
                life.review()
            life.restart()
            with peak_memory(daemon_pid(takeback.home), life.results["memory"]):
                life.finish()
            return life.results
    finally:
        run("rm", "-rf", "--one-file-system", folder)


def measure_keeping(job: Job, folder: Path) -> Results:
    """A script under one rule, and then corrections of its third step, which keep all the others."""
    tree = trees.generate(folder / "tree", job.files, job.per_folder)
    try:
        with services(folder / "home") as takeback:
            life = _Life(takeback, job, tree)
            life.run_script([RULE])
            for number in range(3):
                life.correct_third_step(f"correction {number}\n")
            return life.results
    finally:
        run("rm", "-rf", "--one-file-system", folder)


def _script(length: int) -> list[Step]:
    """Nine steps in ten write a new file. The tenth is a command that adds a line to a log."""
    return [
        steps.shell(f"echo {number} >> log", reads=["log"])
        if number % 10 == 0
        else steps.write_file(f"notes/{number // 100}/{number}", f"{number}\n")
        for number in range(length)
    ]


class _Life:
    def __init__(self, takeback: Services, job: Job, tree: Path) -> None:
        self.results: Results = defaultdict(list)
        self._takeback = takeback
        self._client = takeback.client
        self._job = job
        self._tree = tree
        self._sources = [trees.generated_path(number * 997 % job.files, job.per_folder) for number in range(ROUNDS)]
        self._plan: Plan
        self._early: list[str]

    def run_script(self, rules: list[Invariant]) -> None:
        client = self._client
        project = self._takeback.project(self._tree, "auto")
        action = client.actions.create(Action(name="script", steps=_script(self._job.decisions))).name
        self._time("open", lambda: self._takeback.open(project)).cancel()
        plan = self._plan = client.use_action(action, project, automation_profile="supervised", invariants=rules)
        before = self._in_databases()
        self._time("execute", plan.execute)
        self.results["rows"].append((self._in_databases() - before) / self._job.decisions)
        assert plan.state == "complete", plan.latest.error
        done = [each for each in plan.decisions() if each.HasField("step")]
        self._early = [each.decision_id for each in done[:4]]
        for last in [each.run for each in done if each.step.HasField("shell")][-ROUNDS:]:
            self.results["step"].append((last.end_time.ToDatetime() - last.start_time.ToDatetime()).total_seconds())

    def add_commands(self) -> None:
        self._decide("warm", "true")
        stored = self._stored()
        for path in self._sources:
            self._decide("decision", f"echo edited >> {path}")
        self.results["stored"].append((self._stored() - stored) / ROUNDS)
        for number in range(ROUNDS):
            self._decide("folder", f"mkdir new{number}")
        for _ in range(ROUNDS):
            self._time("checkpoint", self._plan.checkpoint)

    def correct_third_step(self, content: str) -> None:
        step = steps.write_file("notes/0/2", content)
        corrected = self._time("correct", lambda: self._client.decisions.correct(self._early[2], "revert", step=step))
        assert len(corrected.correction.kept) == self._job.decisions - 3, corrected.plan.error
        self._early[2] = corrected.correction.new_decision_id

    def take_back(self) -> None:
        plan = self._plan
        decisions = self._client.decisions
        (*_, third, fourth) = self._early
        step = steps.write_file("notes/0/2", "corrected\n")
        for _ in range(3):
            if sum(self.results["preview"]) < 1:
                self._time("preview", lambda: decisions.correct(third, "revert", step=step, dry_run=True))
        self.correct_third_step("corrected\n")
        assert list(self._time("undo", lambda: decisions.undo(fourth)).correction.changed_paths) == [b"tree/notes/0/3"]
        for path in self._sources:
            target = plan.refresh().latest.head_checkpoint_id
            self._decide("warm", f"echo again >> {path}")
            assert self._time("near", lambda: plan.rollback(target)).changed_path_count == 1  # noqa: B023
            plan.execute()

    def read_history(self) -> None:
        plan_id = self._plan.plan_id
        commands = {
            "status": ("plan", "status", plan_id),
            "explain": ("plan", "explain", self._early[1][-8:]),
            "tree": ("plan", "tree", plan_id, "--superseded"),
            "blame": ("plan", "blame", plan_id, "log"),
            "audit": ("plan", "audit", plan_id),
            "list": ("checkpoint", "list", plan_id),
            "report": ("plan", "report", plan_id, "--output", str(self._tree.parent / "report.html")),
        }
        for name, arguments in [*commands.items()] * 3:
            if sum(self.results[name]) < 1:
                self._command(name, *arguments)

    def branch_off(self) -> None:
        plan = self._plan.refresh()
        self._time("fork", lambda: plan.fork(plan.latest.head_checkpoint_id)).cancel()
        self._there_and_back("far", plan.latest.base_checkpoint_id)

    def change_all(self) -> None:
        plan = self._plan
        before = self._plan.latest.head_checkpoint_id
        changed = self._time("change_all", lambda: plan.shell(_CHANGE_ALL, timeout=3600))
        assert changed.decision.run.changed_path_count == self._job.files, changed.decision.run.error
        if self._job.roll_back_all:
            self._there_and_back("roll_back_all", before)

    def review(self) -> None:
        plan = self._plan.refresh()
        folder = self._tree.parent
        base, head = map(self._client.checkpoints.get, (plan.latest.base_checkpoint_id, plan.latest.head_checkpoint_id))
        request = CheckInvariantsRequest(
            plan_id=plan.plan_id,
            invariants=plan.definition().invariants,
            time=CHECK_TIME_BEFORE_APPLY,
            from_checkpoint_id=base.checkpoint_id,
            to_checkpoint_id=head.checkpoint_id,
            from_tree_id=base.tree_id,
            to_tree_id=head.tree_id,
        )
        check = self._client.connection.stub(VerdictServiceStub).CheckInvariants
        verdicts = self._time("rules", lambda: check(request, timeout=LONG_TIMEOUT)).verdicts
        assert [verdict.outcome for verdict in verdicts] == [OUTCOME_PASSED] * len(_RULES), verdicts
        self._command("names", "plan", "diff", plan.plan_id, "--name-only")
        self._command("diff", "plan", "diff", plan.plan_id)
        self._command("export", "checkpoint", "export", plan.latest.head_checkpoint_id, folder / "export")
        run("rm", "-r", folder / "export")
        self._command("verify", "checkpoint", "verify")

    def restart(self) -> None:
        """From stopping the daemon to the end of the next decision."""

        def again() -> None:
            self._command("warm", "daemon", "stop")
            self._command("warm", "plan", "step", self._plan.plan_id, "--", "true")

        self._time("restart", again)

    def finish(self) -> None:
        assert self._time("apply", self._plan.apply).state == "applied", self._plan.latest.error
        assert (self._tree / "notes/0/2").read_text() == "corrected\n"
        assert not self._time("prune", self._client.checkpoints.prune).checkpoints_deleted
        assert not self._time("prune_all", lambda: self._client.checkpoints.prune(retention=0, grace=0)).bytes_stored

    def _decide(self, name: str, command: str) -> None:
        result = self._time(name, lambda: self._plan.shell(command))
        assert result.ok, result.decision.run.error

    def _stored(self) -> int:
        return self._ask("checkpoint", "SELECT sum(length) FROM objects")

    def _in_databases(self) -> int:
        size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return sum(self._ask(service, size) for service in ("plan", "checkpoint", "invariant", "sandbox"))

    def _ask(self, service: str, query: str) -> int:
        with closing(sqlite3.connect(self._takeback.home / f"databases/{service}.db")) as database:
            return int(database.execute(query).fetchone()[0])

    def _there_and_back(self, name: str, checkpoint_id: str) -> None:
        saved = self._time(name, lambda: self._plan.rollback(checkpoint_id)).saved_checkpoint_id
        self._plan.rollback(saved)
        self._plan.execute()

    def _command(self, name: str, *arguments: str | Path) -> None:
        def call() -> None:
            env = {**os.environ, "TAKEBACK_HOME": str(self._takeback.home)}
            with (
                Popen([COMMAND, *arguments], env=env, stdout=DEVNULL, stderr=PIPE) as process,
                peak_memory(process.pid, self.results["command_memory"], every=0.05, children=False),
            ):
                said = process.communicate()[1]
            assert process.returncode == 0, (arguments, said)

        self._time(name, call)

    def _time(self, name: str, work: Callable[[], Value]) -> Value:
        if not self.results[name]:
            # Replacing or deleting a file costs more once it is on the disk, as only a long job's would be otherwise.
            run("sync", "--file-system", self._tree)
        values: list[Value] = []
        self.results[name].append(timed(lambda: values.append(work())))
        if len(self.results[name]) == 1 and name != "warm":
            say(f"{self._tree.parent.name}, {name}: {self.results[name][0]:.3f} s")
        return values[0]
