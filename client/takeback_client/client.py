"""`Client`, through which a program reaches everything else."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Self

from takeback.invariant.v1.invariant_pb2 import Invariant
from takeback.plan.v1 import plan_pb2
from takeback.plan.v1.history_pb2 import EventType, StreamEventsRequest
from takeback.plan.v1.history_pb2_grpc import HistoryServiceStub
from takeback.plan.v1.plan_pb2_grpc import PlanServiceStub
from takeback.sandbox.v1.workspace_pb2 import DiagnoseRequest, Finding, SandboxSpec
from takeback.sandbox.v1.workspace_pb2_grpc import WorkspaceServiceStub
from takeback.type.v1.workspace_pb2 import Strategy
from takeback_client.actions import Actions
from takeback_client.checkpoints import Checkpoints
from takeback_client.connection import ServiceConnection, or_new, paged
from takeback_client.decisions import Decisions
from takeback_client.disk import Disk
from takeback_client.environment import callers_environment
from takeback_client.invariants import Invariants
from takeback_client.plans import Plan
from takeback_client.profiles import Profiles
from takeback_client.projects import Projects
from takeback_client.resources import Resources
from takeback_client.values import enum_value, listed
from takeback_client.watch import EventStream
from takeback_client.workspaces import Workspace
from takeback_shared.auth.credentials import Credentials
from takeback_shared.rpc.channels import LONG_TIMEOUT

if TYPE_CHECKING:
    from takeback.plan.v1.caller_pb2 import Caller


class Client:
    """Talks to the services at `address`, or to the local daemon of `home`, which it starts whenever it is needed.

    Given neither, it reads the same variables as the command line. The token and certificates for TCP come from
    those variables too, unless there are `credentials`. Threads may share one client.
    """

    def __init__(
        self,
        address: str | None = None,
        *,
        home: str | os.PathLike[str] | None = None,
        credentials: Credentials | None = None,
    ) -> None:
        self.connection = ServiceConnection(address, home, credentials)
        self.resources = Resources(self.connection)
        self.projects = Projects(self.connection)
        self.actions = Actions(self.connection)
        self.profiles = Profiles(self.connection)
        self.invariants = Invariants(self.connection, self.projects)
        self.decisions = Decisions(self.connection)
        self.checkpoints = Checkpoints(self.connection)
        self.disk = Disk(self.connection)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the connections. Plans, and the local daemon, go on."""
        self.connection.close()

    def use_action(
        self,
        action: str,
        *projects: str,
        arguments: Mapping[str, str | int | float | bool] | None = None,
        automation_profile: str = "",
        invariants: Sequence[Invariant] = (),
        strategy: str | None = None,
        hold_apply: bool = False,
        detach: bool = False,
        request_id: str | None = None,
    ) -> Plan:
        """Makes a plan, which goes as far as its profile allows. With `hold_apply` it never applies itself."""
        request = plan_pb2.CreatePlanRequest(
            request_id=or_new(request_id),
            action=action,
            projects=projects,
            arguments={name: _argument_text(value) for name, value in (arguments or {}).items()},
            automation_profile=automation_profile,
            invariants=invariants,
            strategy=enum_value(Strategy, strategy),
            hold_apply=hold_apply,
            detach=detach,
        )
        return Plan(self.connection, self._plans.CreatePlan(request, timeout=LONG_TIMEOUT).plan)

    def open_plan(
        self,
        *projects: str,
        automation_profile: str = "",
        invariants: Sequence[Invariant] = (),
        strategy: str | None = None,
        prompt: str = "",
        live: bool = False,
        detach: bool = False,
        request_id: str | None = None,
    ) -> Plan:
        """Makes a plan that the caller drives, one step at a time. If it is `live`, what steps start goes on."""
        request = plan_pb2.OpenPlanRequest(
            request_id=or_new(request_id),
            projects=projects,
            automation_profile=automation_profile,
            invariants=invariants,
            strategy=enum_value(Strategy, strategy),
            prompt=prompt,
            live=live,
            detach=detach,
        )
        return Plan(self.connection, self._plans.OpenPlan(request, timeout=LONG_TIMEOUT).plan)

    def plan(self, plan_id: str) -> Plan:
        """An existing plan, by its id or any unique prefix or suffix of it."""
        return Plan(self.connection, self._plans.GetPlan(plan_pb2.GetPlanRequest(plan_id=plan_id)).plan)

    def plans(
        self,
        *,
        project: str = "",
        states: Sequence[str] = (),
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> Iterator[Plan]:
        """Newest first. A time without a zone is local."""
        request = plan_pb2.ListPlansRequest(
            project=project, states=[enum_value(plan_pb2.PlanState, state) for state in listed(states)]
        )
        if since:
            request.created_after.FromDatetime(since.astimezone())
        if until:
            request.created_before.FromDatetime(until.astimezone())
        return (Plan(self.connection, plan) for plan in paged(self._plans.ListPlans, request, lambda page: page.plans))

    def events(
        self, *, after: str = "", follow: bool = False, types: Sequence[str] = (), progress: bool = False
    ) -> EventStream:
        """Those of all plans that the caller may see, after a cursor or `"now"`, which is when the first is asked for.

        With `progress`, there are also items with no event, whose cursor is past the events that were left out.
        """
        request = StreamEventsRequest(
            after="" if after == "now" else after,
            from_now=after == "now",
            follow=follow,
            types=[enum_value(EventType, each) for each in listed(types)],
        )
        return EventStream(self.connection.stub(HistoryServiceStub), request, progress=progress)

    def open_workspace(self, *resources: str, strategy: str | None = None, label: str = "") -> Workspace:
        """Sandboxes with no plan. It needs only the sandbox and checkpoint services."""
        chosen = enum_value(Strategy, strategy)
        specs = [SandboxSpec(resource_id=self.resources.get(name).resource_id, strategy=chosen) for name in resources]
        return Workspace(self.connection, specs, label)

    def caller(self) -> Caller:
        """The token's subject, and its roles by namespace. It is empty where the services check no tokens."""
        from takeback.plan.v1 import caller_pb2, caller_pb2_grpc  # Imported late: few commands ask.

        stub = self.connection.stub(caller_pb2_grpc.CallerServiceStub)
        return stub.GetCaller(caller_pb2.GetCallerRequest()).caller

    def diagnose(self) -> Sequence[Finding]:
        """What works on the sandbox service's machine."""
        request = DiagnoseRequest(environment=callers_environment("host"))
        return self.connection.stub(WorkspaceServiceStub).Diagnose(request).findings

    @property
    def _plans(self) -> PlanServiceStub:
        return self.connection.stub(PlanServiceStub)


def _argument_text(value: str | int | float | bool) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(value)
