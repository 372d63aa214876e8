"""Which role may call which RPC. Every service enforces this table, and the docs are generated from it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from takeback_shared.auth.principal import ALL_NAMESPACES, Namespaces, Principal, Role
from takeback_shared.errors import NotFoundError, PermissionDeniedError
from takeback_shared.reasons import Reason


class Permission(NamedTuple):
    roles: frozenset[Role]
    agent_fields: tuple[str, ...] = ()
    """The request's fields that must name something of an agent's own plan."""
    per_namespace: bool = False
    """Whether the RPC keeps a caller to its namespaces. If not, it takes only a role that is held in all."""
    id_fields: tuple[str, ...] = ()
    """The request's ids, which are looked up within those namespaces."""
    name_fields: tuple[str, ...] = ()
    """The request's names, which must all be in one of those namespaces. A dot leads into a message."""
    profile_fields: tuple[str, ...] = ()
    """More such names, which may also be a built-in profile's."""

    def by_id(self, *fields: str) -> Permission:
        return self._replace(per_namespace=True, id_fields=fields)

    def by_name(self, *fields: str, profiles: tuple[str, ...] = ()) -> Permission:
        return self._replace(per_namespace=True, name_fields=fields, profile_fields=profiles)

    def by_handler(self) -> Permission:
        """For an RPC whose handler asks `allowed_namespaces` itself, as that of a list does."""
        return self._replace(per_namespace=True)

    def and_service(self) -> Permission:
        return self._replace(roles=self.roles | {Role.SERVICE})

    def and_agent(self, field: str, *more: str) -> Permission:
        return self._replace(roles=self.roles | {Role.AGENT}, agent_fields=(field, *more))


class Scope(NamedTuple):
    """Where an id is looked for."""

    namespaces: Namespaces = ALL_NAMESPACES
    plan_id: str = ""
    """If set, only in this plan."""


# Given an id or part of one, returns the full id. Raises NotFoundError unless it is within the scope.
Finder = Callable[[str, Scope], str]

_ADMINISTER = Permission(frozenset({Role.ADMIN}))
_OPERATE = Permission(_ADMINISTER.roles | {Role.OPERATOR})
_READ = Permission(_OPERATE.roles | {Role.VIEWER})
# These pass no gate and check no rule, so no role for people includes them.
_SERVICES_ONLY = Permission(frozenset({Role.SERVICE}))
_READ_PLAN = _READ.by_id("plan_id").and_agent("plan_id")
_READ_DECISION = _READ.by_id("decision_id").and_agent("decision_id")
_OPERATE_PLAN = _OPERATE.by_id("plan_id")
_OPERATE_DECISION = _OPERATE.by_id("decision_id")
_WORK_ON_PLAN = _OPERATE_PLAN.and_agent("plan_id")
# The other services know a plan's id only as a label, and an unknown one gives an empty list.
_LIST_BY_LABEL = _READ.and_service().by_handler().and_agent("plan_id")
_READ_CHECKPOINT = _READ.and_service().by_id("checkpoint_id").and_agent("checkpoint_id")
_CHANGE = ("from_checkpoint_id", "to_checkpoint_id")
_READ_CHANGE = _READ.and_service().by_id(*_CHANGE).and_agent(*_CHANGE)
_PROFILE = ("automation_profile",)

BY_SERVICE: Mapping[str, Mapping[str, Permission]] = {
    "takeback.plan.v1.PlanService": {
        "CreatePlan": _OPERATE.by_name("projects", "action", profiles=_PROFILE),
        "OpenPlan": _OPERATE.by_name("projects", profiles=_PROFILE),
        "GetPlan": _READ_PLAN,
        "GetPlanDefinition": _READ_PLAN,
        "ListPlans": _READ.by_name("project"),
        "ExecutePlan": _OPERATE_PLAN,
        "ApplyPlan": _OPERATE_PLAN,
        "ApplyPlanPart": _OPERATE_PLAN,
        "CancelPlan": _OPERATE_PLAN,
    },
    "takeback.plan.v1.DecisionService": {
        "SubmitStep": _WORK_ON_PLAN,
        "ApproveDecision": _OPERATE_DECISION,
        "RejectDecision": _OPERATE_DECISION,
        "GetDecision": _READ_DECISION,
        "ListDecisions": _READ_PLAN,
        "ReadOutput": _READ.by_id("run_id").and_agent("run_id"),
    },
    "takeback.plan.v1.StepProcessService": {
        "FollowOutput": _READ_DECISION,
        "WriteInput": _OPERATE_DECISION.and_agent("decision_id"),
        "StopDecision": _OPERATE_DECISION.and_agent("decision_id"),
        "ListStepProcesses": _READ_PLAN,
        "ForwardPort": _OPERATE_PLAN,
        "ProbePort": _OPERATE_PLAN,
        "ProbePath": _READ_PLAN,
    },
    "takeback.plan.v1.ProgramService": {
        "AttendProgram": _OPERATE_DECISION,
    },
    "takeback.plan.v1.RevisionService": {
        "CreateCheckpoint": _WORK_ON_PLAN,
        "RollbackPlan": _WORK_ON_PLAN,
        "CorrectDecision": _OPERATE_DECISION,
        "UndoDecision": _OPERATE_DECISION,
        "RebasePlan": _OPERATE_PLAN,
        "ForkPlan": _OPERATE_PLAN,
        "RevertPlan": _OPERATE_PLAN,
    },
    "takeback.plan.v1.HistoryService": {
        "WatchPlan": _READ_PLAN,
        "ListEvents": _READ_PLAN,
        "StreamEvents": _READ.by_handler(),
        "BlameFile": _READ_PLAN,
        "GetReview": _READ_PLAN,
        "ListAuthors": _READ_PLAN,
        "ListCommits": _READ_PLAN,
        "BisectPlan": _OPERATE_PLAN,
    },
    "takeback.plan.v1.ActionService": {
        "CreateAction": _OPERATE.by_name("action.name", profiles=("action.automation_profile",)),
        "GetAction": _READ.by_name("name"),
        "ListActions": _READ.by_handler(),
        "DeleteAction": _OPERATE.by_name("name"),
    },
    "takeback.plan.v1.ProjectService": {
        "CreateProject": _ADMINISTER.by_name(
            "project.name", "project.resources", profiles=("project.automation_profile", "project.allowed_profiles")
        ),
        "GetProject": _READ.by_name("name"),
        "ListProjects": _READ.by_handler(),
        "DeleteProject": _ADMINISTER.by_name("name"),
    },
    "takeback.plan.v1.ProfileService": {
        "CreateProfile": _ADMINISTER.by_name(profiles=("profile.name",)),
        "GetProfile": _READ.by_name(profiles=("name",)),
        "ListProfiles": _READ.by_handler(),
        "DeleteProfile": _ADMINISTER.by_name(profiles=("name",)),
        "SetDefaultProfile": _ADMINISTER,
    },
    "takeback.plan.v1.CallerService": {
        "GetCaller": _READ.by_handler(),
    },
    "takeback.checkpoint.v1.CheckpointService": {
        "CreateWorkspaceSnapshot": _SERVICES_ONLY,
        "GetCheckpoint": _READ_CHECKPOINT,
        "ListCheckpoints": _LIST_BY_LABEL,
        "RestoreCheckpoint": _SERVICES_ONLY,
        "MergeCheckpoints": _SERVICES_ONLY,
        "ApplyCheckpoint": _SERVICES_ONLY,
        "RecordApply": _SERVICES_ONLY,
        "ReadCommits": _SERVICES_ONLY,
        "DeriveCheckpoint": _SERVICES_ONLY,
        "KeepEffects": _SERVICES_ONLY,
    },
    "takeback.checkpoint.v1.ContentService": {
        "ListChanges": _READ_CHANGE,
        "ListEffects": _SERVICES_ONLY,
        "ReadPatch": _READ_CHANGE,
        "ListLeftOut": _READ.and_service().by_id(*_CHANGE, "base_checkpoint_id"),
        "GetEntry": _READ_CHECKPOINT,
        # Content is shared between plans, and its id is a hash that an agent could guess.
        "ReadContent": _READ.and_service().by_id("checkpoint_id"),
        "ExportCheckpoint": _READ_CHECKPOINT,
    },
    "takeback.checkpoint.v1.RetentionService": {
        "PinCheckpoints": _SERVICES_ONLY,
        "ReleasePlan": _SERVICES_ONLY,
        "AssignPlans": _SERVICES_ONLY,
        "MeasureNamespace": _SERVICES_ONLY,
        "Prune": _ADMINISTER,
        "PruneNamespace": _ADMINISTER.by_handler(),
        "FreeSpace": _ADMINISTER,
        "Verify": _OPERATE,
        "ProbeStore": _OPERATE.and_service(),
    },
    "takeback.invariant.v1.InvariantService": {
        "CreateInvariant": _ADMINISTER.by_name("invariant.project"),
        "GetInvariant": _READ.by_name("project"),
        # The plan service deletes a project's rules with the project.
        "ListInvariants": _READ.and_service().by_name("project"),
        "DeleteInvariant": _ADMINISTER.and_service().by_name("project"),
        "ValidateInvariants": _OPERATE.and_service().by_handler(),
        "ResolveInvariants": _READ.and_service().by_handler(),
    },
    "takeback.invariant.v1.VerdictService": {
        "CheckInvariants": _SERVICES_ONLY,
        "CheckDecisions": _SERVICES_ONLY,
        "ListVerdicts": _LIST_BY_LABEL,
    },
    "takeback.sandbox.v1.ResourceService": {
        "CreateResource": _ADMINISTER.by_name("resource.name"),
        "GetResource": _READ.and_service().by_name("name"),
        "ListResources": _READ.and_service().by_handler(),
        "DeleteResource": _ADMINISTER.by_name("name"),
        "RefreshResource": _OPERATE.by_name("name"),
    },
    "takeback.sandbox.v1.WorkspaceService": {
        "OpenWorkspace": _SERVICES_ONLY,
        "OpenWithProgress": _SERVICES_ONLY,
        "CloseWorkspace": _SERVICES_ONLY,
        "RunTool": _SERVICES_ONLY,
        "RunCheck": _SERVICES_ONLY,
        "Diagnose": _OPERATE.and_service(),
    },
    "takeback.sandbox.v1.ProcessService": {
        "ReadProcess": _SERVICES_ONLY,
        "WriteProcess": _SERVICES_ONLY,
        "StopProcess": _SERVICES_ONLY,
        "ListProcesses": _SERVICES_ONLY,
        "ConnectPort": _SERVICES_ONLY,
        "ProbePort": _SERVICES_ONLY,
        "ProbePath": _SERVICES_ONLY,
        "KillOtherProcesses": _SERVICES_ONLY,
        "ResumeProcesses": _SERVICES_ONLY,
    },
    "takeback.sandbox.v1.BoundaryService": {
        "NextBoundary": _SERVICES_ONLY,
        "EndQuietCall": _SERVICES_ONLY,
    },
    "takeback.sandbox.v1.TransferService": {
        "Capture": _SERVICES_ONLY,
        "ListEntries": _SERVICES_ONLY,
        "ReadFiles": _SERVICES_ONLY,
        "Restore": _SERVICES_ONLY,
        "Merge": _SERVICES_ONLY,
        "ReserveTimes": _SERVICES_ONLY,
        "Apply": _SERVICES_ONLY,
        "DescribeCommits": _SERVICES_ONLY,
    },
    "takeback.sandbox.v1.OutcomeService": {
        "SettleApply": _SERVICES_ONLY,
        "ReadAdjustments": _SERVICES_ONLY,
    },
    "takeback.sandbox.v1.StorageService": {
        "GetDiskUsage": _ADMINISTER,
        "ClearCaches": _ADMINISTER,
    },
    "grpc.reflection.v1alpha.ServerReflection": {
        "ServerReflectionInfo": Permission(frozenset(Role), per_namespace=True)
    },
}
PERMISSIONS = {
    f"/{service}/{name}": permission for service, rpcs in BY_SERVICE.items() for name, permission in rpcs.items()
}


def authorize(principal: Principal, method: str) -> Namespaces:
    """Returns the namespaces in which the principal may call this RPC, and raises if there are none."""
    permission = PERMISSIONS.get(method)
    if permission is None:
        raise PermissionDeniedError(
            Reason.RPC_NOT_ALLOWED, "No role may call this RPC. It needs a row in the server's table of permissions."
        )
    rpc = method.rpartition("/")[2]
    allowed = principal.namespaces_with(permission.roles)
    if not allowed.names:
        roles = " or ".join(role for role in Role if role in permission.roles and role is not Role.AGENT)
        if Role.ADMIN in permission.roles and not permission.per_namespace:
            roles += " in all namespaces"
        raise PermissionDeniedError(
            Reason.ROLE_NOT_ALLOWED,
            f"The role {principal.describe_roles()} may not call {rpc}. Use a token with the role {roles}.",
        )
    if not allowed.is_all and not permission.per_namespace:
        raise PermissionDeniedError(
            Reason.NAMESPACE_NOT_ALLOWED, f"{rpc} spans all namespaces. Use a token that is not held to any."
        )
    return allowed


def restrict_to_plan(request: Any, permission: Permission, plan_id: str, finders: Mapping[str, Finder]) -> None:
    """Replaces the ids in an agent's request by full ids from its own plan, so that no handler can read them otherwise.

    Another plan's id is refused in the same words as one that does not exist.
    """
    for field in permission.agent_fields:
        kind = kind_of_id(field)
        find = _find_plan if kind == "plan" else finders[kind]
        try:
            setattr(request, field, find(getattr(request, field), Scope(plan_id=plan_id)))
        except NotFoundError:
            raise PermissionDeniedError(
                Reason.OUTSIDE_PLAN,
                f"This token is for plan {plan_id} alone, and `{field}` is not of it. Use its own ids.",
            ) from None


def kind_of_id(field: str) -> str:
    """Such as `checkpoint`, for `from_checkpoint_id`."""
    return field.removesuffix("_id").rpartition("_")[2]


def as_markdown() -> str:
    """The table of roles and RPCs for the docs."""
    rows = [["RPC", *Role], ["---"] * (len(Role) + 1)]
    for service, rpcs in BY_SERVICE.items():
        for name, permission in rpcs.items():
            cells = dict.fromkeys(permission.roles, "yes" if permission.per_namespace else "all namespaces")
            if Role.SERVICE in cells:
                cells[Role.SERVICE] = "yes"
            if permission.agent_fields:
                cells[Role.AGENT] = "own plan"
            rows.append([f"`{service.rpartition('.')[2]}.{name}`", *(cells.get(role, "") for role in Role)])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _find_plan(given: str, scope: Scope) -> str:
    plan_id = scope.plan_id
    # An empty id, which in a filter stands for any plan, matches too.
    text = given.strip().upper()
    if not (plan_id.startswith(text) or plan_id.endswith(text)):
        raise NotFoundError(Reason.PLAN_NOT_FOUND, "It is another plan.")
    return plan_id
