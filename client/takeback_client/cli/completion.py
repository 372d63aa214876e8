"""Names and ids for the Tab key. A key press never starts the daemon, and never shows an error."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

import click
from click.shell_completion import CompletionItem

from takeback.checkpoint.v1.checkpoint_pb2 import CheckpointType
from takeback.plan.v1.decision_pb2 import DECISION_TYPE_TOOL_INVOCATION
from takeback_client.cli.screen import shorten, visible
from takeback_client.cli.views.words import short
from takeback_client.client import Client
from takeback_client.daemon import find_daemon
from takeback_client.plans import Plan
from takeback_client.values import word
from takeback_shared.errors import TakebackError

Complete: TypeAlias = Callable[[click.Context, click.Parameter, str], list[CompletionItem]]
# Each name or id, with a few words about it.
Offers: TypeAlias = Iterable[tuple[str, str]]
_MAX_OFFERS = 200
_MAX_READ = 2000
_RECENT_PLANS = 5


def _completing(offers: Callable[[Client, click.Context], Offers]) -> Complete:
    def complete(context: click.Context, _parameter: click.Parameter, typed: str) -> list[CompletionItem]:
        try:
            with Client() as client:
                if not client.connection.address("plan") and not find_daemon(client.connection.home):
                    return []
                matching = _matching(itertools.islice(offers(client, context), _MAX_READ), typed)
                return list(itertools.islice(matching, _MAX_OFFERS))
        except TakebackError:
            return []

    return complete


def _matching(offers: Offers, typed: str) -> Iterator[CompletionItem]:
    """Each as tables show it, or in full if that is how it was begun."""
    for full, about in offers:
        for spelling in (short(full).removeprefix("local/"), full):
            if spelling.lower().startswith(typed.lower()):
                yield CompletionItem(spelling, help=visible(shorten(about, 60)))
                break


def _plans_in_view(client: Client, context: click.Context) -> Iterable[Plan]:
    """The plan that the command names, or else the latest few."""
    named = context.params.get("plan_id")
    return [client.plan(named)] if isinstance(named, str) else itertools.islice(client.plans(), _RECENT_PLANS)


def _names_of(catalog: Callable[[Client], Iterable[str]]) -> Complete:
    return _completing(lambda client, _: ((name, "") for name in catalog(client)))


resources = _names_of(lambda client: (each.name for each in client.resources.list()))
projects = _names_of(lambda client: (each.name for each in client.projects.list()))
actions = _names_of(lambda client: (each.name for each in client.actions.list()))
profiles = _names_of(lambda client: (each.name for each in client.profiles.list()))
invariants = _names_of(lambda client: (each.name for each in client.invariants.list()))


@_completing
def plans(client: Client, _context: click.Context) -> Offers:
    for plan in client.plans():
        yield plan.plan_id, f"{plan.state} {plan.latest.action or plan.latest.prompt}"


@_completing
def decisions(client: Client, context: click.Context) -> Offers:
    for plan in _plans_in_view(client, context):
        for decision in plan.decisions():
            if decision.type == DECISION_TYPE_TOOL_INVOCATION:
                yield decision.decision_id, decision.name


@_completing
def checkpoints(client: Client, context: click.Context) -> Offers:
    for plan in _plans_in_view(client, context):
        for checkpoint in plan.checkpoints():
            yield checkpoint.checkpoint_id, f"{word(CheckpointType, checkpoint.type)} {checkpoint.note}"
