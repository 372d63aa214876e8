"""Makes a plan (`run`, `plan use`, `plan open`), and freezes all that it depends on."""

from __future__ import annotations

from collections.abc import Sequence

import sqlalchemy as sa

from takeback.invariant.v1.invariant_pb2 import (
    EffectiveInvariant,
    Invariant,
    PlanProject,
    PlanResource,
    ResolveInvariantsRequest,
)
from takeback.plan.v1.action_pb2 import ACTOR_TYPE_EXTERNAL, Action, Actor
from takeback.plan.v1.history_pb2 import Event
from takeback.plan.v1.plan_pb2 import CreatePlanRequest, OpenPlanRequest, Plan, PlanDefinition
from takeback.plan.v1.project_pb2 import Project
from takeback.sandbox.v1.resource_pb2 import RESOURCE_KIND_POSTGRESQL, GetResourceRequest, Resource
from takeback.type.v1.change_pb2 import LAYOUT_FILES, LAYOUT_STATEMENTS
from takeback.type.v1.workspace_pb2 import (
    STRATEGY_AUTO,
    STRATEGY_REHEARSAL,
    STRATEGY_SNAPSHOT,
    STRATEGY_TRANSACTION_ROLLBACK,
    Strategy,
)
from takeback_plan.actors.protocol import Actors
from takeback_plan.clients import ServiceClients
from takeback_plan.domain.actions import bind_arguments, step_label
from takeback_plan.domain.free_text import check_size
from takeback_plan.domain.profiles import check_allowed, choose_profile
from takeback_plan.domain.projects import check_short_names
from takeback_plan.domain.steps import is_database, resource_for
from takeback_plan.domain.transitions import gates
from takeback_plan.history.new_plan import insert_plan, record_prompt_and_rules
from takeback_plan.runtime.call import Call
from takeback_plan.runtime.dispatcher import AcceptedCommand, CommandDispatcher
from takeback_plan.runtime.own_secrets import hold_to_own_secrets
from takeback_plan.store.definitions import Definitions
from takeback_plan.store.transaction import PlanTransaction
from takeback_shared.errors import FailedPreconditionError, InvalidArgumentError
from takeback_shared.reasons import Reason

Request = CreatePlanRequest | OpenPlanRequest


def accept(
    dispatcher: CommandDispatcher,
    clients: ServiceClients,
    definitions: Definitions,
    actors: Actors,
    call: Call,
    request: Request,
) -> Plan:
    if earlier := dispatcher.requests.earlier(request, Event):
        return dispatcher.wait(call, AcceptedCommand.from_event(earlier))
    if not request.projects:
        raise InvalidArgumentError(Reason.INVALID_PLAN, "A plan needs a project. See `takeback project list`.")
    with dispatcher.store.database.read() as connection:
        named = [definitions.projects.get(connection, name) for name in request.projects]
        definition = _action_and_arguments(connection, definitions, actors, request)
    check_size("prompt", len((definition.action.prompt or definition.action.description).encode()))
    projects = list({project.name: project for project in named}.values())
    definition.resources.extend(_resources(clients, projects, request.strategy))
    if any(project.independent_approval for project in projects):
        _require_independent_approval(definition)
    for index, step in enumerate(definition.action.steps):
        resource_for(step, definition.resources, step_label(index, step), f"steps[{index}].")
    definition.invariants.extend(_rules(clients, projects, definition, request.invariants))

    def insert(connection: sa.Connection) -> tuple[PlanTransaction, Event]:
        # A project's rules are deleted after the project. If it is still here, none was missed.
        for project in projects:
            definitions.projects.get(connection, project.name)
        template = _template(connection, definitions, projects, request.automation_profile, definition.action)
        tx, created = insert_plan(dispatcher.store, connection, template, definition, call.by)
        record_prompt_and_rules(tx, definition)
        if isinstance(request, OpenPlanRequest):
            gates.pass_opening_gates(tx.plan)
        return tx, created

    on_projects = Plan(projects=[project.name for project in projects])
    return dispatcher.wait(call, dispatcher.accept_new_plan(call, on_projects, definition, insert))


def _action_and_arguments(
    connection: sa.Connection, definitions: Definitions, actors: Actors, request: Request
) -> PlanDefinition:
    if isinstance(request, OpenPlanRequest):
        action = Action(actor=Actor(type=ACTOR_TYPE_EXTERNAL), prompt=request.prompt, live=request.live)
        return PlanDefinition(action=action)
    action = definitions.actions.get(connection, request.action)
    actors[action.actor.type].check(action)
    hold_to_own_secrets(action.steps)
    arguments = bind_arguments(action, request.arguments)
    return PlanDefinition(action=action, arguments=arguments, hold_apply=request.hold_apply)


def _resources(clients: ServiceClients, projects: Sequence[Project], strategy: Strategy.ValueType) -> list[Resource]:
    names = list(dict.fromkeys(name for project in projects for name in project.resources))
    resources = [_pinned_resource(clients, name) for name in names]
    check_short_names(names)
    if strategy:
        _override_strategy(resources, strategy)
    return resources


def _pinned_resource(clients: ServiceClients, name: str) -> Resource:
    request = GetResourceRequest(name=name, pin_image=True)
    resource: Resource = clients.resources.GetResource(request).resource
    if resource.environment.HasField("image") and not resource.environment.image.digest:
        raise FailedPreconditionError(
            Reason.ENVIRONMENT_UNAVAILABLE, "The sandbox service is too old for an image. Upgrade it."
        )
    return resource


def _override_strategy(resources: Sequence[Resource], strategy: Strategy.ValueType) -> None:
    fitting = [each for each in resources if _fits(strategy, each)]
    if not fitting or strategy not in Strategy.values():
        raise InvalidArgumentError(
            Reason.INVALID_PLAN, "That strategy fits none of the plan's resources. Leave it out."
        )
    for resource in fitting:
        resource.strategy = strategy


def _fits(strategy: Strategy.ValueType, resource: Resource) -> bool:
    if strategy == STRATEGY_AUTO:
        return True
    if strategy == STRATEGY_REHEARSAL:
        return resource.kind == RESOURCE_KIND_POSTGRESQL
    return is_database(resource) == (strategy == STRATEGY_TRANSACTION_ROLLBACK)


def _require_independent_approval(definition: PlanDefinition) -> None:
    """Nothing may reach the resources before a second person has applied it."""
    definition.independent_approval = True
    definition.hold_apply = True
    for resource in definition.resources:
        if resource.strategy == STRATEGY_SNAPSHOT:
            raise InvalidArgumentError(
                Reason.INVALID_PLAN,
                f"The project needs independent approval, so no plan may work in place on {resource.name}. "
                "Choose another `strategy`.",
            )


def _rules(
    clients: ServiceClients, projects: Sequence[Project], definition: PlanDefinition, own: Sequence[Invariant]
) -> Sequence[EffectiveInvariant]:
    described = {
        each.name: PlanResource(name=each.name, layout=LAYOUT_STATEMENTS if is_database(each) else LAYOUT_FILES)
        for each in definition.resources
    }
    request = ResolveInvariantsRequest(action_invariants=definition.action.invariants, plan_invariants=own)
    for project in projects:
        resources = [described[name] for name in project.resources]
        request.projects.append(PlanProject(name=project.name, resources=resources))
    return clients.invariants.ResolveInvariants(request).invariants


def _template(
    connection: sa.Connection, definitions: Definitions, projects: Sequence[Project], asked_profile: str, action: Action
) -> Plan:
    """The new plan's projects, and a copy of its profile that later changes to the profile do not reach."""
    default = definitions.default_profile(connection)
    choice = choose_profile(asked_profile, action.automation_profile, projects, default)
    template = Plan(projects=[project.name for project in projects], automation_profile=choice)
    template.effective_profile_snapshot.SetInParent()
    if choice.name:
        template.effective_profile_snapshot.CopyFrom(definitions.profiles.get(connection, choice.name))
    check_allowed(choice.name, projects)
    return template
