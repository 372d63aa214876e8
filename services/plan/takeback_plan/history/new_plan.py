"""Stores a new plan, and begins its history."""

from __future__ import annotations

import logging

import sqlalchemy as sa

from takeback.invariant.v1.invariant_pb2 import Invariant, Scope
from takeback.plan.v1 import decision_pb2
from takeback.plan.v1.decision_pb2 import Reasoning
from takeback.plan.v1.history_pb2 import EVENT_TYPE_PLAN_CREATED, Event
from takeback.plan.v1.plan_pb2 import PHASE_STRATEGIZE, Plan, PlanDefinition, PlanSandbox
from takeback.sandbox.v1.resource_pb2 import Resource
from takeback.type.v1.workspace_pb2 import STRATEGY_AUTO, STRATEGY_REHEARSAL
from takeback_plan.domain.records import PlanRecord
from takeback_plan.domain.state import ExecutorState
from takeback_plan.domain.transitions import apply_phases, events, lifecycle, proposers
from takeback_plan.history import runs
from takeback_plan.store.plans import PlanStore
from takeback_plan.store.transaction import PlanTransaction
from takeback_shared import clock
from takeback_shared.enums import enum_word
from takeback_shared.ids import new_id, short_name
from takeback_shared.text import one_line

_NO_PROFILE = "No automation profile applies to this plan, so every gate asks. See `takeback profile default`."
log = logging.getLogger(__name__)


def insert_plan(
    store: PlanStore, connection: sa.Connection, template: Plan, definition: PlanDefinition, by: str
) -> tuple[PlanTransaction, Event]:
    """Stores a queued plan with no history. `template` brings its projects and its profile."""
    action = definition.action
    new = Plan(
        plan_id=new_id(),
        action=action.name,
        actor=action.actor.type,
        phase=PHASE_STRATEGIZE,
        attempt=1,
        prompt=action.prompt or action.description,
        sandboxes=map(_planned_sandbox, definition.resources),
        live=action.live,
        independent_approval=definition.independent_approval,
        created_by=by,
        create_time=clock.timestamp(clock.now()),
    )
    new.MergeFrom(template)
    has_image = any(sandbox.HasField("image") for sandbox in new.sandboxes)
    has_rehearsal = any(sandbox.strategy == STRATEGY_REHEARSAL for sandbox in new.sandboxes)
    executor = ExecutorState(lineage_id=new.plan_id, live=new.live, has_image=has_image, has_rehearsal=has_rehearsal)
    tx = store.create(connection, PlanRecord(new, executor, epoch=0), definition)
    if definition.independent_approval:
        proposers.start_counting(tx.plan)
    if not new.automation_profile.name:
        log.warning("Plan %s: %s", new.plan_id, _NO_PROFILE)
        events.warn(tx.plan, [_NO_PROFILE])
    created = lifecycle.queue(tx.plan, f"The plan was made on {', '.join(new.projects)}.", EVENT_TYPE_PLAN_CREATED)
    return tx, created


def inherit_from(store: PlanStore, source: PlanRecord) -> tuple[Plan, PlanDefinition]:
    """The template and the definition of a plan that is made from another: its fork, or its revert."""
    definition = PlanDefinition()
    definition.CopyFrom(store.definition(source.plan_id))
    for resource, sandbox in zip(definition.resources, source.public.sandboxes, strict=True):
        resource.strategy = sandbox.strategy
    template = Plan(
        projects=source.public.projects,
        automation_profile=source.public.automation_profile,
        effective_profile_snapshot=source.profile,
        warnings=apply_phases.warnings(source),
        apply_phases=source.public.apply_phases if source.public.HasField("apply_phases") else None,
    )
    return template, definition


def record_prompt_and_rules(tx: PlanTransaction, definition: PlanDefinition) -> None:
    public = tx.plan.public
    name = public.action or one_line(public.prompt) or "plan"
    reasoning = Reasoning(question="What is to be done?", chosen_option=public.prompt or public.action)
    prompt = runs.new_decision(tx.plan, decision_pb2.DECISION_TYPE_PROMPT, name, reasoning=reasoning)
    runs.record_without_running(tx, prompt)
    for effective in definition.invariants:
        rule = effective.invariant
        reasoning = Reasoning(
            question=f"Which rule named {rule.name} binds the plan?",
            chosen_option=rule.text or rule.name,
            alternatives=[overridden.text or overridden.name for overridden in effective.overridden],
            rationale=_why_it_binds(rule),
        )
        decision = runs.new_decision(tx.plan, decision_pb2.DECISION_TYPE_INVARIANT, rule.name, reasoning=reasoning)
        runs.record_without_running(tx, decision)


def _planned_sandbox(resource: Resource) -> PlanSandbox:
    image = resource.environment.image if resource.environment.HasField("image") else None
    return PlanSandbox(resource=short_name(resource.name), strategy=resource.strategy or STRATEGY_AUTO, image=image)


def _why_it_binds(rule: Invariant) -> str:
    fixed = " and cannot be overridden" if rule.non_overridable else ""
    unchecked = "" if rule.WhichOneof("check") else " It is guidance, and is not checked."
    return f"It has {enum_word(Scope, rule.scope)} scope{fixed}.{unchecked}"
