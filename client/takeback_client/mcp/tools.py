"""The server's tools: the catalogue's, and its own for the plan. The docstrings are what the agent reads."""

from __future__ import annotations

import inspect
import time
from abc import abstractmethod
from collections import deque
from typing import ClassVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from takeback.checkpoint.v1.checkpoint_pb2 import CheckpointType
from takeback.plan.v1 import plan_pb2
from takeback.plan.v1.decision_pb2 import DECISION_TYPE_TOOL_INVOCATION, Reasoning
from takeback.type.v1.step_pb2 import Step
from takeback_client.client import Client
from takeback_client.decisions import UNFINISHED_STATUSES
from takeback_client.mcp.protocol import Json
from takeback_client.mcp.replies import (
    MAX_REPLY_BYTES,
    ToolReply,
    beside_the_diff,
    decision_reply,
    describe_plan,
    headline,
    list_paths,
)
from takeback_client.plans import Plan
from takeback_client.presentation.hosts import side_effect_text
from takeback_client.presentation.left_out import ChangeSorter
from takeback_client.resources import is_database
from takeback_client.values import as_text, duration
from takeback_shared.contracts import tools as catalogue
from takeback_shared.enums import enum_word
from takeback_shared.errors import NotFoundError, TakebackError
from takeback_shared.excerpts import head_to_line_end
from takeback_shared.reasons import Reason

_RECENT_STEPS = 10
_POLL_SECONDS = 0.2


class McpTool(BaseModel):
    """A subclass declares a tool's arguments, and an instance is one call of it."""

    model_config = ConfigDict(
        # A misspelt argument is refused, since ignoring it would run something other than what was meant.
        extra="forbid",
        use_attribute_docstrings=True,
        allow_inf_nan=False,
        model_title_generator=lambda tool: tool.__name__.removesuffix("Tool"),
    )
    read_only: ClassVar[bool] = False
    only_adds: ClassVar[bool] = False
    """Whether a tool that writes can neither replace nor remove anything."""

    @classmethod
    def describe(cls, name: str) -> Json:
        schema = cls.model_json_schema()
        del schema["description"]
        # MCP calls a tool destructive if it can replace or remove something, whether or not that can be undone.
        hints = {
            "readOnlyHint": cls.read_only,
            "destructiveHint": not (cls.read_only or cls.only_adds),
            "openWorldHint": name == "shell",
        }
        return {"name": name, "description": inspect.getdoc(cls), "inputSchema": schema, "annotations": hints}

    @classmethod
    def call(cls, arguments: Json, client: Client, plan: Plan) -> ToolReply:
        try:
            return cls.model_validate(arguments).run(client, plan)
        except ValidationError as failure:
            problems = "; ".join(f"{each['loc'][0]}: {each['msg']}" for each in failure.errors())
            return ToolReply(f"Nothing ran, because the arguments are wrong ({problems}). Fix them.", failed=True)
        except TakebackError as error:
            return ToolReply(error.message, failed=True)

    @abstractmethod
    def run(self, client: Client, plan: Plan) -> ToolReply: ...


class StepTool(McpTool, catalogue.Tool):
    """What MCP adds to each tool of the catalogue. Every call of one is a decision."""

    rationale: str = ""
    """Why you do this, in one sentence, for the reviewer."""
    confidence: float | None = Field(None, ge=0, le=1)
    """How sure you are that this step is right. A low one, or none, may make it wait for approval."""

    def run(self, client: Client, plan: Plan) -> ToolReply:
        step = self.step()
        step.MergeFrom(Step(confidence=self.confidence))
        result = plan.step(step, reasoning=Reasoning(rationale=self.rationale))
        return decision_reply(result.decision)


class TimedStepTool(StepTool):
    """What MCP adds to `shell`."""

    timeout_seconds: float | None = Field(None, gt=0, le=86400)

    def step(self) -> Step:
        step = super().step()
        step.MergeFrom(Step(timeout=duration(self.timeout_seconds)))
        return step


class DiffTool(McpTool):
    """Shows what Apply would write as a unified diff, and says what it would leave out. A long one comes in parts."""

    read_only = True
    offset: int = Field(0, ge=0)
    """The byte to start at."""

    def run(self, client: Client, plan: Plan) -> ToolReply:
        diff = plan.diff()
        sorter = ChangeSorter(include_ignored=False)
        text = b""
        bytes_read = 0
        for piece in diff.pieces(binary=False):
            if piece.HasField("change"):
                sorter.add(piece.change)
            still_to_skip = max(self.offset - bytes_read, 0)
            text += piece.text[still_to_skip:]
            bytes_read += len(piece.text)
            if len(text) > MAX_REPLY_BYTES:
                part = head_to_line_end(text, MAX_REPLY_BYTES)
                return ToolReply(f"The diff goes on. Read more with offset {self.offset + len(part)}.", as_text(part))
        note = f"That is the diff up to checkpoint {diff.checkpoint_id}." if bytes_read else "There are no changes."
        return ToolReply("\n".join([note, *beside_the_diff(diff, sorter.left_out())]), as_text(text))


class CheckpointTool(McpTool):
    """Marks the present state, to roll back to later."""

    only_adds = True
    note: str = ""

    def run(self, client: Client, plan: Plan) -> ToolReply:
        checkpoint = plan.checkpoint(self.note)
        return ToolReply(f"Checkpoint {checkpoint.checkpoint_id} was taken.")


class ListCheckpointsTool(McpTool):
    """Lists the plan's latest checkpoints, oldest first."""

    read_only = True
    limit: int = Field(30, ge=1, le=200)

    def run(self, client: Client, plan: Plan) -> ToolReply:
        names = {decision.decision_id: decision.name for decision in plan.decisions(include_superseded=True)}
        lines = []
        for checkpoint in deque(plan.checkpoints(), maxlen=self.limit):
            kind = enum_word(CheckpointType, checkpoint.type)
            label = checkpoint.note or names.get(checkpoint.decision_id, "")
            lines.append(f"{checkpoint.checkpoint_id} {kind} {label}".strip() + "\n")
        latest = plan.refresh().latest
        note = f"The plan started at {latest.base_checkpoint_id}, and is now at {latest.head_checkpoint_id}."
        return ToolReply(note, "".join(lines))


class RollbackTool(McpTool):
    """Returns every file and database to a checkpoint. The state that it leaves is saved, so it can be redone."""

    checkpoint_id: str
    dry_run: bool = False
    """Whether only to say what would change."""

    def run(self, client: Client, plan: Plan) -> ToolReply:
        result = plan.rollback(self.checkpoint_id, dry_run=self.dry_run)
        changed = list_paths(result.changed_paths, result.changed_path_count) or "nothing"
        if self.dry_run:
            lines = [f"It would change: {changed}"]
        elif result.saved_checkpoint_id:
            lines = [f"Rolled back. To redo, roll back to {result.saved_checkpoint_id}. Changed: {changed}"]
        else:
            return ToolReply(f"The rollback has not finished. {result.plan.error.message}".strip(), failed=True)
        for effect in result.side_effects:
            lines.append(f"It cannot undo what this did outside the sandbox: {side_effect_text(effect)}")
        return ToolReply("\n".join(lines))


class StatusTool(McpTool):
    """Shows the plan's purpose, resources, rules, state and latest steps."""

    read_only = True

    def run(self, client: Client, plan: Plan) -> ToolReply:
        latest = plan.refresh().latest
        lines = [describe_plan(latest, plan.definition())]
        if waiting_id := latest.waiting_for.decision_id:
            lines.append(f"The plan is {plan.state} for the user to answer decision {waiting_id}.")
        else:
            lines.append(f"The plan is {plan.state}.")
        if latest.error.message:
            lines.append(latest.error.message)
        if latest.guidance:
            lines.append(f"The user's latest correction: {latest.guidance}")
        steps = (decision for decision in plan.decisions() if decision.type == DECISION_TYPE_TOOL_INVOCATION)
        lines += map(headline, deque(steps, maxlen=_RECENT_STEPS))
        return ToolReply("\n".join(lines))


class WaitTool(McpTool):
    """Returns the result of a step that was waiting for approval or still running, or says that it still is."""

    read_only = True
    decision_id: str
    timeout_seconds: float = Field(50, ge=0, le=3600)

    def run(self, client: Client, plan: Plan) -> ToolReply:
        deadline = time.monotonic() + self.timeout_seconds
        while True:
            decision = client.decisions.explain(self.decision_id).decision
            if decision.plan_id != plan.plan_id:
                raise NotFoundError(
                    Reason.DECISION_NOT_FOUND,
                    f"This plan has no decision {self.decision_id!r}. `status` lists its latest.",
                )
            if decision.status not in UNFINISHED_STATUSES or time.monotonic() >= deadline:
                return decision_reply(decision)
            time.sleep(_POLL_SECONDS)


def _step_tool(tool: type[catalogue.Tool]) -> type[McpTool]:
    if tool is catalogue.Shell:
        return catalogue.extend(tool, TimedStepTool)
    return catalogue.extend(tool, StepTool)


TOOLS: dict[str, type[McpTool]] = {
    **{name: _step_tool(tool) for name, tool in catalogue.TOOLS.items()},
    "diff": DiffTool,
    "checkpoint": CheckpointTool,
    "list_checkpoints": ListCheckpointsTool,
    "rollback": RollbackTool,
    "status": StatusTool,
    "wait": WaitTool,
}


def usable_tools(plan: plan_pb2.Plan, definition: plan_pb2.PlanDefinition) -> dict[str, type[McpTool]]:
    """Leaves out those that the plan service would only refuse."""
    guards = plan.effective_profile_snapshot.guards

    def is_usable(tool: type[McpTool]) -> bool:
        if not issubclass(tool, StepTool):
            return True
        if tool.name in guards.deny_tools:
            return False
        if guards.allow_tools and tool.name not in guards.allow_tools:
            return False
        return any(is_database(resource) == tool.needs_database for resource in definition.resources)

    return {name: tool for name, tool in TOOLS.items() if is_usable(tool)}
