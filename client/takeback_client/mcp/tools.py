"""The tools. Each is a model of its arguments, whose docstrings are what the agent reads."""

from __future__ import annotations

import time
from abc import abstractmethod
from collections import deque
from typing import ClassVar

from pydantic import BaseModel, ConfigDict, Field

from takeback.checkpoint.v1.checkpoint_pb2 import CheckpointType
from takeback.plan.v1.decision_pb2 import DECISION_TYPE_TOOL_INVOCATION, Reasoning
from takeback.type.v1.step_pb2 import Step
from takeback_client import steps
from takeback_client.client import Client
from takeback_client.excerpts import first_part
from takeback_client.left_out import LeftOut
from takeback_client.mcp.replies import ROOM, UNFINISHED, Reply, beside_the_diff, briefing, headline, listing, outcome
from takeback_client.plans import Plan
from takeback_client.values import as_text, word
from takeback_shared.errors import NotFoundError
from takeback_shared.paths import path_from_text
from takeback_shared.reasons import Reason

_RECENT_STEPS = 10
_POLL_SECONDS = 0.2


class Tool(BaseModel):
    # A misspelt argument is refused, since ignoring it would run something else than was meant.
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False)
    read_only: ClassVar[bool] = False
    only_adds: ClassVar[bool] = False
    """Whether a tool that writes can neither replace nor remove anything."""

    @abstractmethod
    def run(self, client: Client, plan: Plan) -> Reply: ...


class StepTool(Tool):
    """A tool of the sandbox, whose every call is a decision."""

    resource: str = ""
    """Needed only if the plan has several resources that fit."""
    rationale: str = ""
    """Why you do this, in one sentence, for the reviewer."""
    confidence: float | None = Field(None, ge=0, le=1)
    """How sure you are that this step is right. A low one, or none, may make it wait for approval."""

    @abstractmethod
    def step(self) -> Step: ...

    def run(self, client: Client, plan: Plan) -> Reply:
        step = self.step()
        step.MergeFrom(Step(resource=self.resource, confidence=self.confidence))
        return outcome(plan.step(step, reasoning=Reasoning(rationale=self.rationale)).decision)


class Shell(StepTool):
    """Runs a command with /bin/sh in the resource's top folder. No process, variable or `cd` outlives the call."""

    command: str
    timeout_seconds: float | None = Field(None, gt=0, le=86400)
    network: bool = False
    """Whether it needs the network. No rollback undoes what it does there, so this usually waits for approval."""

    def step(self) -> Step:
        return steps.shell(self.command, timeout=self.timeout_seconds, network=self.network)


class FileTool(StepTool):
    path: str
    """Relative to the resource's top folder."""


class WriteFile(FileTool):
    """Creates or replaces a file, and any folders above it."""

    content: str

    def step(self) -> Step:
        return steps.write_file(path_from_text(self.path), self.content)


class EditFile(FileTool):
    """Replaces text in a file."""

    old_text: str
    """The exact text. It must occur once, unless `replace_all` is set."""
    new_text: str
    replace_all: bool = False

    def step(self) -> Step:
        return steps.edit_file(path_from_text(self.path), self.old_text, self.new_text, replace_all=self.replace_all)


class DeleteFile(FileTool):
    """Deletes a file, a symlink or an empty folder."""

    def step(self) -> Step:
        return steps.delete_file(path_from_text(self.path))


class ReadFile(FileTool):
    """Reads a file. A long one comes in parts."""

    read_only = True
    offset: int = Field(0, ge=0, lt=2**53)
    """The byte to start at."""

    def step(self) -> Step:
        return steps.read_file(path_from_text(self.path), offset=self.offset)


class ListFiles(StepTool):
    """Lists a folder, one path a line, with `/` after each folder."""

    read_only = True
    path: str = ""
    """Relative to the resource's top folder, which is the default."""
    recursive: bool = False

    def step(self) -> Step:
        return steps.list_files(path_from_text(self.path), recursive=self.recursive)


class Sql(StepTool):
    """Runs one SQL statement, in a transaction that only the user's Apply commits."""

    statement: str

    def step(self) -> Step:
        return steps.sql(self.statement)


class Diff(Tool):
    """Shows what Apply would write as a unified diff, and says what it would leave out. A long one comes in parts."""

    read_only = True
    offset: int = Field(0, ge=0)
    """The byte to start at."""

    def run(self, client: Client, plan: Plan) -> Reply:
        diff = plan.diff()
        text, passed = b"", 0
        left_out = LeftOut(include_ignored=False)
        for piece in diff.pieces(binary=False):
            if piece.HasField("change"):
                left_out.takes(piece.change)
            text += piece.text[max(self.offset - passed, 0) :]
            passed += len(piece.text)
            if len(text) > ROOM:
                part = first_part(text, ROOM)
                return Reply(f"The diff goes on. Read more with offset {self.offset + len(part)}.", as_text(part))
        note = f"That is the diff up to checkpoint {diff.checkpoint_id}." if passed else "There are no changes."
        return Reply("\n".join([note, *beside_the_diff(diff, left_out)]), as_text(text))


class Checkpoint(Tool):
    """Marks the present state, to roll back to later."""

    only_adds = True
    note: str = ""

    def run(self, client: Client, plan: Plan) -> Reply:
        return Reply(f"Checkpoint {plan.checkpoint(self.note).checkpoint_id} was taken.")


class ListCheckpoints(Tool):
    """Lists the plan's latest checkpoints, oldest first."""

    read_only = True
    limit: int = Field(30, ge=1, le=200)

    def run(self, client: Client, plan: Plan) -> Reply:
        names = {decision.decision_id: decision.name for decision in plan.decisions(include_superseded=True)}
        lines = [
            f"{each.checkpoint_id} {word(CheckpointType, each.type)} {each.note or names.get(each.decision_id, '')}"
            for each in deque(plan.checkpoints(), self.limit)
        ]
        latest = plan.refresh().latest
        note = f"The plan started at {latest.base_checkpoint_id}, and is now at {latest.head_checkpoint_id}."
        return Reply(note, "".join(f"{line.strip()}\n" for line in lines))


class Rollback(Tool):
    """Returns every file and database to a checkpoint. The state that it leaves is saved, so it can be redone."""

    checkpoint_id: str
    dry_run: bool = False
    """Whether only to say what would change."""

    def run(self, client: Client, plan: Plan) -> Reply:
        done = plan.rollback(self.checkpoint_id, dry_run=self.dry_run)
        if not (self.dry_run or done.saved_checkpoint_id):
            return Reply(f"The rollback has not finished. {done.plan.error.message}".strip(), failed=True)
        changed = listing(done.changed_paths, done.changed_path_count) or "nothing"
        lines = [
            f"It would change: {changed}"
            if self.dry_run
            else f"Rolled back. To redo, roll back to {done.saved_checkpoint_id}. Changed: {changed}",
            *(f"It cannot undo what this did outside the sandbox: {each.description}" for each in done.side_effects),
        ]
        return Reply("\n".join(lines))


class Status(Tool):
    """Shows the plan's purpose, resources, rules, state and latest steps."""

    read_only = True

    def run(self, client: Client, plan: Plan) -> Reply:
        latest = plan.refresh().latest
        waits = latest.waiting_for.decision_id
        lines = [
            briefing(latest, plan.definition()),
            f"The plan is {plan.state}" + (f" for the user to answer decision {waits}." if waits else "."),
            latest.error.message,
            latest.guidance and f"The user's latest correction: {latest.guidance}",
            *map(
                headline,
                deque((each for each in plan.decisions() if each.type == DECISION_TYPE_TOOL_INVOCATION), _RECENT_STEPS),
            ),
        ]
        return Reply("\n".join(filter(None, lines)))


class Wait(Tool):
    """Returns the result of a step that was waiting for approval or still running, or says that it still is."""

    read_only = True
    decision_id: str
    timeout_seconds: float = Field(50, ge=0, le=3600)

    def run(self, client: Client, plan: Plan) -> Reply:
        deadline = time.monotonic() + self.timeout_seconds
        while True:
            decision = client.decisions.explain(self.decision_id).decision
            if decision.plan_id != plan.plan_id:
                raise NotFoundError(
                    Reason.DECISION_NOT_FOUND,
                    f"This plan has no decision {self.decision_id!r}. `status` lists its latest.",
                )
            if decision.status not in UNFINISHED or time.monotonic() >= deadline:
                return outcome(decision)
            time.sleep(_POLL_SECONDS)


TOOLS: dict[str, type[Tool]] = {
    "shell": Shell,
    "write_file": WriteFile,
    "edit_file": EditFile,
    "delete_file": DeleteFile,
    "read_file": ReadFile,
    "list_files": ListFiles,
    "sql": Sql,
    "diff": Diff,
    "checkpoint": Checkpoint,
    "list_checkpoints": ListCheckpoints,
    "rollback": Rollback,
    "status": Status,
    "wait": Wait,
}
