"""A plan and a run in memory: each one's public message, with the executor's state beside it."""

from __future__ import annotations

from dataclasses import dataclass, field

from takeback.plan.v1 import plan_pb2
from takeback.plan.v1.decision_pb2 import RUN_STATUS_FAILED, RUN_STATUS_RUNNING, RUN_STATUS_SUCCEEDED, Decision, Run
from takeback.plan.v1.history_pb2 import Event
from takeback.plan.v1.plan_pb2 import Plan
from takeback.plan.v1.profile_pb2 import Profile
from takeback.type.v1.step_pb2 import Step
from takeback.type.v1.workspace_pb2 import STRATEGY_REHEARSAL, Receipt, WorkspaceRef
from takeback_plan.domain.intents import Apply
from takeback_plan.domain.position import Position
from takeback_plan.domain.state import DecisionState, ExecutorState, RunState
from takeback_shared.contracts.hosts import contacted


def needs_side_effects(step: Step, state: DecisionState) -> bool:
    if step.network or step.wrapping.models:
        return True
    return bool(step.allow_hosts) and state.has_own_hosts is not False


@dataclass
class PlanRecord:
    public: Plan
    executor: ExecutorState
    epoch: int
    """Raised whenever the plan changes hands. A write or a workspace call with a lower one is refused."""

    @property
    def plan_id(self) -> str:
        return self.public.plan_id

    @property
    def position(self) -> Position:
        return self.executor.position

    @property
    def workspace(self) -> WorkspaceRef:
        return WorkspaceRef(workspace_id=self.plan_id, epoch=self.epoch, replica=self.executor.replica)

    @property
    def profile(self) -> Profile:
        return self.public.effective_profile_snapshot

    @property
    def busy(self) -> bool:
        return self.public.state in (plan_pb2.PLAN_STATE_QUEUED, plan_pb2.PLAN_STATE_PROCESSING)

    @property
    def ended(self) -> bool:
        return self.public.state in (plan_pb2.PLAN_STATE_APPLIED, plan_pb2.PLAN_STATE_CANCELLED)

    @property
    def needs_worker(self) -> bool:
        return self.busy or self.executor.closing

    @property
    def settled(self) -> bool:
        return self.settled_since(0)

    def settled_since(self, event_number: int) -> bool:
        """Whether it has settled after that event, even if someone has set it going again."""
        # An ended plan gets one try at closing first, so that its caller finds the resources free.
        if self.executor.closing and not self.executor.close_failures:
            return False
        return not self.busy or 0 < event_number <= self.executor.settled_at

    @property
    def in_place(self) -> list[str]:
        """The resources whose real folders it works in."""
        return [sandbox.resource for sandbox in self.public.sandboxes if sandbox.in_place]

    @property
    def rehearsals(self) -> list[str]:
        """The databases of which it has a copy."""
        return [sandbox.resource for sandbox in self.public.sandboxes if sandbox.strategy == STRATEGY_REHEARSAL]

    @property
    def may_change_between_steps(self) -> bool:
        """In a live plan, a person can also reach a rehearsal through a forwarded port."""
        executor = self.executor
        has_workspace = bool(executor.first_checkpoint_id) and not executor.dirty
        return bool(self.position.running) or (executor.live and executor.has_rehearsal and has_workspace)

    @property
    def checkpoint_to_apply(self) -> str:
        if isinstance(self.executor.intent, Apply) and self.executor.intent.part:
            return self.executor.intent.part.checkpoint_id
        return self.position.checkpoint_id

    @property
    def receipts(self) -> list[Receipt]:
        """Of all its Applies, oldest first."""
        final = [self.public.receipt] if self.public.HasField("receipt") else []
        return [*self.public.partial_receipts, *final]

    @property
    def apply_id(self) -> str:
        """Set from just before the resources may be written until the sandbox service has stated the outcome."""
        if isinstance(self.executor.intent, Apply):
            return self.executor.intent.request_id
        return ""


@dataclass(frozen=True)
class RestorePoint:
    """A position that the plan can be rolled back to, by its checkpoint."""

    position: Position
    saved: bool = False
    """Whether it is a state that a restore left behind."""


@dataclass(frozen=True)
class CommandResult:
    """How a command ended, kept for whoever waits for it."""

    event_number: int
    error_code: str
    """The name of a gRPC status code, if it failed."""
    body: bytes
    """Its response, or its Failure."""


@dataclass
class PlanDraft(PlanRecord):
    """A plan while `transitions` change it, with what they add. The store saves all of that in one commit."""

    by: str
    """Who makes the change."""
    events: list[Event] = field(default_factory=list)
    restore_points: dict[str, RestorePoint] = field(default_factory=dict)
    results: list[CommandResult] = field(default_factory=list)
    due_in: float | None = None
    """Set when the plan is left for any worker to claim after so many seconds."""


@dataclass
class RunRecord:
    run: Run
    decision: Decision
    run_state: RunState
    live: bool
    """Whether it is in the present line of history."""
    output_id: str = ""

    @property
    def decision_id(self) -> str:
        return self.run.decision_id

    @property
    def decision_state(self) -> DecisionState:
        return self.run_state.decision

    @property
    def depth(self) -> int:
        return self.run_state.before.depth + 1

    @property
    def started(self) -> bool:
        """Whether it got past its gates, and so has a checkpoint."""
        return bool(self.run.before_checkpoint_id)

    @property
    def has_ended(self) -> bool:
        return self.run.HasField("end_time")

    @property
    def is_running_command(self) -> bool:
        return self.run.status == RUN_STATUS_RUNNING and self.decision.step.HasField("shell") and not self.run.kept_from

    @property
    def effect_stands(self) -> bool:
        """Whether it ended and its effect was left in place."""
        return self.run.status in (RUN_STATUS_SUCCEEDED, RUN_STATUS_FAILED) and not self.run.restored

    @property
    def asks_for_side_effects(self) -> bool:
        """Whether it needs more than its plan's resources allow every step."""
        return needs_side_effects(self.decision.step, self.decision_state)

    @property
    def contacted_hosts(self) -> tuple[str, ...]:
        """With those of the earlier tries whose place it has taken."""
        return tuple(dict.fromkeys([*self.run_state.earlier_hosts, *contacted(self.run.hosts)]))

    @property
    def had_side_effects(self) -> bool:
        return self.asks_for_side_effects and self.started

    def ran_on_another_copy(self, position: Position) -> bool:
        """Whether a rebase has given the plan's rehearsals new copies between this run and that position."""
        return self.run_state.before.base.seed_times != position.base.seed_times
