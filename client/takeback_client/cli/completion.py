"""Names and ids for the Tab key. A key press never starts the daemon, and never shows an error."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

import click
from click.shell_completion import CompletionItem

from takeback.checkpoint.v1.checkpoint_pb2 import CheckpointType
from takeback.plan.v1.decision_pb2 import DECISION_TYPE_TOOL_INVOCATION
from takeback_client.client import Client
from takeback_client.daemon import find_daemon
from takeback_client.plans import Plan
from takeback_client.presentation.text import fit_line, visible
from takeback_shared.enums import enum_word
from takeback_shared.errors import TakebackError
from takeback_shared.ids import short_id

Complete: TypeAlias = Callable[[click.Context, click.Parameter, str], list[CompletionItem]]
_MAX_OFFERS = 200
_MAX_READ = 2000
_RECENT_PLANS = 5


class _Offer(NamedTuple):
    name: str
    """A full name or id."""
    about: str = ""


def _completing(offers: Callable[[Client, click.Context], Iterable[_Offer]]) -> Complete:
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


def _matching(offers: Iterable[_Offer], typed: str) -> Iterator[CompletionItem]:
    """Each as tables show it, or in full if that is how it was begun."""
    for offer in offers:
        for spelling in (short_id(offer.name).removeprefix("local/"), offer.name):
            if spelling.lower().startswith(typed.lower()):
                yield CompletionItem(spelling, help=visible(fit_line(offer.about, 60)))
                break


def _plans_in_view(client: Client, context: click.Context) -> Iterable[Plan]:
    """The plan that the command names, or else the latest few."""
    named = context.params.get("plan_id")
    if isinstance(named, str):
        return [client.plan(named)]
    return itertools.islice(client.plans(), _RECENT_PLANS)


def _names_of(list_names: Callable[[Client], Iterable[str]]) -> Complete:
    return _completing(lambda client, _: map(_Offer, list_names(client)))


resources = _names_of(lambda client: (each.name for each in client.resources.list()))
projects = _names_of(lambda client: (each.name for each in client.projects.list()))
actions = _names_of(lambda client: (each.name for each in client.actions.list()))
profiles = _names_of(lambda client: (each.name for each in client.profiles.list()))
invariants = _names_of(lambda client: (each.name for each in client.invariants.list()))


@_completing
def plans(client: Client, _context: click.Context) -> Iterable[_Offer]:
    for plan in client.plans():
        yield _Offer(plan.plan_id, f"{plan.state} {plan.latest.action or plan.latest.prompt}")


@_completing
def decisions(client: Client, context: click.Context) -> Iterable[_Offer]:
    for plan in _plans_in_view(client, context):
        for decision in plan.decisions():
            if decision.type == DECISION_TYPE_TOOL_INVOCATION:
                yield _Offer(decision.decision_id, decision.name)


@_completing
def checkpoints(client: Client, context: click.Context) -> Iterable[_Offer]:
    for plan in _plans_in_view(client, context):
        for checkpoint in plan.checkpoints():
            yield _Offer(checkpoint.checkpoint_id, f"{enum_word(CheckpointType, checkpoint.type)} {checkpoint.note}")
