"""Makes plans, and freezes all that they depend on."""

from __future__ import annotations

import logging
from collections.abc import Sequence

import sqlalchemy as sa

from takeback.invariant.v1.invariant_pb2 import Invariant, PlanProject, PlanResource, ResolveInvariantsRequest, Scope
from takeback.plan.v1 import decision_pb2, history_pb2, plan_pb2
from takeback.plan.v1.action_pb2 import ACTOR_TYPE_EXTERNAL, Action, Actor
from takeback.plan.v1.decision_pb2 import Reasoning
from takeback.plan.v1.history_pb2 import Event
from takeback.plan.v1.plan_pb2 import CreatePlanRequest, OpenPlanRequest, Plan, PlanDefinition, PlanSandbox
from takeback.plan.v1.profile_pb2 import GATE_EXECUTE, GATE_STRATEGIZE
from takeback.plan.v1.project_pb2 import Project
from takeback.sandbox.v1.resource_pb2 import GetResourceRequest, Resource
from takeback.type.v1.change_pb2 import LAYOUT_FILES, LAYOUT_STATEMENTS
from takeback.type.v1.workspace_pb2 import STRATEGY_AUTO, STRATEGY_TRANSACTION_ROLLBACK, Strategy
from takeback_plan import recording
from takeback_plan.commands.desk import Call, Desk
from takeback_plan.domain.actions import bind_arguments, step_label
from takeback_plan.domain.free_text import check_size
from takeback_plan.domain.profiles import check_allowed, choose_profile
from takeback_plan.domain.projects import check_short_names
from takeback_plan.domain.state import PlanRecord, Work
from takeback_plan.domain.steps import is_database, resource_for
from takeback_plan.domain.wording import one_line
from takeback_plan.downstream import Downstream
from takeback_plan.executor.actors import Actors
from takeback_plan.executor.phases import pass_gate
from takeback_plan.store.catalog import Catalog
from takeback_plan.store.edit import Edit
from takeback_plan.store.plans import PlanStore
from takeback_shared import clock
from takeback_shared.errors import InvalidArgumentError
from takeback_shared.ids import new_id, short_name
from takeback_shared.reasons import Reason

_NO_PROFILE = "No automation profile applies to this plan, so every gate asks. See `takeback profile default`."
log = logging.getLogger(__name__)


class Creating:
    def __init__(self, desk: Desk, catalog: Catalog, downstream: Downstream, actors: Actors) -> None:
        self._desk = desk
        self._catalog = catalog
        self._downstream = downstream
        self._actors = actors

    def create(self, call: Call, request: CreatePlanRequest | OpenPlanRequest) -> Plan:
        ticket = self._desk.requests.earlier(request, Event) or self._submit(call, request)
        return self._desk.wait(call, ticket).view

    def _submit(self, call: Call, request: CreatePlanRequest | OpenPlanRequest) -> Event:
        if not request.projects:
            raise InvalidArgumentError(Reason.INVALID_PLAN, "A plan needs a project. See `takeback project list`.")
        with self._desk.store.database.read() as connection:
            found = [self._catalog.projects.get(connection, name) for name in request.projects]
            definition = self._action_part(connection, request)
        check_size("prompt", len((definition.action.prompt or definition.action.description).encode()))
        projects = list({project.name: project for project in found}.values())
        self._freeze_resources_and_rules(definition, projects, request.strategy, request.invariants)

        def work(connection: sa.Connection) -> tuple[Edit, Event]:
            # A project's rules are deleted after the project. If it is still here, none was missed.
            for project in projects:
                self._catalog.projects.get(connection, project.name)
            action = definition.action
            default = self._catalog.default_profile(connection)
            choice = choose_profile(request.automation_profile, action.automation_profile, projects, default)
            view = Plan(projects=[project.name for project in projects], automation_profile=choice)
            view.effective_profile_snapshot.SetInParent()
            if choice.name:
                view.effective_profile_snapshot.CopyFrom(self._catalog.profiles.get(connection, choice.name))
            check_allowed(choice.name, projects)
            edit, ticket = new_plan(self._desk.store, connection, view, definition, call.by)
            record_premises(edit, definition)
            if isinstance(request, OpenPlanRequest):
                pass_gate(edit, GATE_STRATEGIZE)
                pass_gate(edit, GATE_EXECUTE)
            return edit, ticket

        return self._desk.submit(request, Event, work)

    def _action_part(self, connection: sa.Connection, request: CreatePlanRequest | OpenPlanRequest) -> PlanDefinition:
        if isinstance(request, OpenPlanRequest):
            return PlanDefinition(action=Action(actor=Actor(type=ACTOR_TYPE_EXTERNAL), prompt=request.prompt))
        action = self._catalog.actions.get(connection, request.action)
        self._actors[action.actor.type].check(action)
        arguments = bind_arguments(action, request.arguments)
        return PlanDefinition(action=action, arguments=arguments, hold_apply=request.hold_apply)

    def _freeze_resources_and_rules(
        self,
        definition: PlanDefinition,
        projects: Sequence[Project],
        strategy: Strategy.ValueType,
        own: Sequence[Invariant],
    ) -> None:
        names = dict.fromkeys(name for project in projects for name in project.resources)
        resources = {
            name: self._downstream.resources.GetResource(GetResourceRequest(name=name)).resource for name in names
        }
        check_short_names(list(resources))
        definition.resources.extend(resources.values())
        if strategy:
            _override_strategy(definition.resources, strategy)
        for index, step in enumerate(definition.action.steps):
            resource_for(step, definition.resources, step_label(index, step), f"steps[{index}].")
        described = {
            name: PlanResource(name=name, layout=LAYOUT_STATEMENTS if is_database(resource) else LAYOUT_FILES)
            for name, resource in resources.items()
        }
        request = ResolveInvariantsRequest(
            projects=[PlanProject(name=p.name, resources=[described[name] for name in p.resources]) for p in projects],
            action_invariants=definition.action.invariants,
            plan_invariants=own,
        )
        definition.invariants.extend(self._downstream.invariants.ResolveInvariants(request).invariants)


def new_plan(
    store: PlanStore, connection: sa.Connection, view: Plan, definition: PlanDefinition, by: str
) -> tuple[Edit, Event]:
    """Stores a queued plan with no history. `view` brings its projects and its profile."""
    action = definition.action
    view.MergeFrom(
        Plan(
            plan_id=new_id(),
            action=action.name,
            actor=action.actor.type,
            phase=plan_pb2.PHASE_STRATEGIZE,
            attempt=1,
            prompt=action.prompt or action.description,
            sandboxes=[
                PlanSandbox(resource=short_name(each.name), strategy=each.strategy or STRATEGY_AUTO)
                for each in definition.resources
            ],
            created_by=by,
            create_time=clock.timestamp(clock.now()),
        )
    )
    if not view.automation_profile.name:
        log.warning("Plan %s: %s", view.plan_id, _NO_PROFILE)
        view.warnings.append(_NO_PROFILE)
    edit = store.create(connection, PlanRecord(view, Work(lineage_id=view.plan_id), epoch=0), definition)
    return edit, edit.start(f"The plan was made on {', '.join(view.projects)}.", history_pb2.EVENT_TYPE_PLAN_CREATED)


def record_premises(edit: Edit, definition: PlanDefinition) -> None:
    """Begins a plan's history with its prompt and its rules."""
    view = edit.view
    name = view.action or one_line(view.prompt) or "plan"
    prompt = Reasoning(question="What is to be done?", chosen_option=view.prompt or view.action)
    recording.note(edit, recording.new_decision(edit, decision_pb2.DECISION_TYPE_PROMPT, name, reasoning=prompt))
    for rule in definition.invariants:
        reasoning = Reasoning(
            question=f"Which rule named {rule.invariant.name} binds the plan?",
            chosen_option=rule.invariant.text or rule.invariant.name,
            alternatives=[beaten.text or beaten.name for beaten in rule.overridden],
            rationale=_why_it_binds(rule.invariant),
        )
        kind = decision_pb2.DECISION_TYPE_INVARIANT
        recording.note(edit, recording.new_decision(edit, kind, rule.invariant.name, reasoning=reasoning))


def _why_it_binds(rule: Invariant) -> str:
    scope = Scope.Name(rule.scope).removeprefix("SCOPE_").lower()
    unchecked = "" if rule.WhichOneof("check") else " It is guidance, and is not checked."
    return f"It has {scope} scope{' and cannot be overridden' if rule.non_overridable else ''}.{unchecked}"


def _override_strategy(resources: Sequence[Resource], strategy: Strategy.ValueType) -> None:
    for_databases = strategy == STRATEGY_TRANSACTION_ROLLBACK
    fitting = [each for each in resources if strategy == STRATEGY_AUTO or is_database(each) == for_databases]
    if not fitting or strategy not in Strategy.values():
        raise InvalidArgumentError(
            Reason.INVALID_PLAN, "That strategy fits none of the plan's resources. Leave it out."
        )
    for resource in fitting:
        resource.strategy = strategy
