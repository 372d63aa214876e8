"""One team calls every RPC on another team's things. `rows.py` has the requests."""

import itertools
import sqlite3
from contextlib import closing
from typing import NamedTuple

import pytest
from google.protobuf import descriptor_pool, message_factory

from takeback.invariant.v1.invariant_pb2 import Invariant
from takeback.plan.v1.action_pb2 import Action
from takeback.plan.v1.profile_pb2 import Profile
from takeback_shared import errors
from takeback_shared.auth.permissions import BY_SERVICE
from takeback_shared.ids import is_id, new_id
from tests.support.sandboxes import walk
from tests.support.stack import SERVICES
from tests.tenants import rows
from tests.tenants.rows import Thing

# `test_roles.py` holds that this table has exactly the RPCs that are served.
RPCS = {
    f"{service.rpartition('.')[2]}/{name}": (service, name)
    for service, names in BY_SERVICE.items()
    for name in names
    if service.startswith("takeback.")
}
FOR_SERVICES = [f"{service}/{name}" for service, names in rows.FOR_SERVICES.items() for name in names.split()]
STOPPED_BY_A_GUARD = errors.PermissionDeniedError | errors.NotFoundError | errors.UnauthenticatedError
BROKEN = errors.InternalError | errors.UnavailableError


class Outcome(NamedTuple):
    responses: list[bytes]
    error: errors.TakebackError | None

    def mentions(self, text):
        return any(text.encode() in response for response in self.responses)

    def in_general(self, things):
        """What is left once the ids and names that were sent are taken out of the error."""
        if self.error is None:
            return self.responses, None
        message = f"{self.error.reason} {self.error.message} {self.error.metadata}"
        texts = {value: thing.name for thing, value in things.items() if isinstance(value, str)}
        texts |= {value[-8:]: name for value, name in texts.items() if is_id(value)}
        # The longest first, since a folder's path has its resource's name in it.
        for value in sorted(texts, key=len, reverse=True):
            message = message.replace(value, texts[value])
        return self.responses, message


class Caller:
    def __init__(self, installation, role, *namespaces):
        subject = f"admin of {namespaces[0]}" if namespaces else None
        settings = installation.settings_for(role, *namespaces, subject=subject)
        self._channels = {name: installation.channel(name, settings) for name in SERVICES}

    def __call__(self, rpc, template, things):
        service, name = RPCS[rpc]
        method = descriptor_pool.Default().FindMethodByName(f"{service}.{name}")
        kind = message_factory.GetMessageClass(method.input_type)
        request = kind(**filled(template, things.get))
        channel = self._channels[service.split(".")[1]]
        responses = []
        try:
            if method.client_streaming:
                responses.extend(channel.stream_stream(f"/{service}/{name}", kind.SerializeToString)(iter([request])))
            else:
                responses.extend(channel.unary_stream(f"/{service}/{name}", kind.SerializeToString)(request))
        except errors.TakebackError as error:
            return Outcome(responses, error)
        return Outcome(responses, None)


def filled(template, value_of):
    if isinstance(template, dict):
        return {key: filled(value, value_of) for key, value in template.items()}
    if isinstance(template, list):
        return [filled(value, value_of) for value in template]
    return value_of(template) if isinstance(template, Thing) else template


def count_things(template):
    found = []
    filled(template, found.append)
    return len(found)


def only_at(places, things, template):
    """Fills in a team's things at these places, counted in order, and leaves the rest open."""
    place = itertools.count()
    return filled(template, lambda thing: things[thing] if next(place) in places else thing)


def new_team(installation, namespace):
    """What a team has once its admin has made one thing of each kind."""
    admin = installation.add_team(namespace)
    admin.profiles.create(Profile(name="bold", gates={"strategize": 0, "execute": 0, "decision": 0}))
    admin.actions.create(Action(name="tidy", steps=[{"shell": {"command": "true"}}]))
    admin.invariants.create(Invariant(name="keep", project="shop", protect={"globs": ["LICENSE"]}))
    plan = admin.open_plan("shop", automation_profile="bold")
    decision = plan.shell(f"echo made by {namespace} | tee made").decision
    view = admin.plan(plan.plan_id)
    return {
        Thing.PLAN: plan.plan_id,
        Thing.DECISION: decision.decision_id,
        Thing.RUN: decision.run.run_id,
        Thing.BASE: view.diff().from_checkpoint_id,
        Thing.CHECKPOINT: decision.run.after_checkpoint_id,
        Thing.CONTENT: admin.checkpoints.entry(decision.run.after_checkpoint_id, "shop/made").content_id,
        Thing.RESOURCE: f"{namespace}/shop",
        Thing.PROJECT: f"{namespace}/shop",
        Thing.PROFILE: f"{namespace}/bold",
        Thing.ACTION: f"{namespace}/tidy",
        Thing.FOLDER: str(installation.resources / namespace / "shop"),
    }


def missing(things):
    """Like a team's things, but none of them exists."""

    def unknown(value):
        if isinstance(value, bytes):
            return bytes(len(value))
        if is_id(value):
            return new_id()
        return f"{value}/none" if value.startswith("/") else f"{value}-none"

    return {thing: unknown(value) for thing, value in things.items()}


def shortened(things):
    return {thing: value[-8:] if isinstance(value, str) and is_id(value) else value for thing, value in things.items()}


def stored_of(installation, namespace, plan_id):
    """Every row of any service that has the namespace or its plan in it, and the team's real files."""
    found = [walk(installation.resources / namespace)]
    for service in SERVICES:
        with closing(sqlite3.connect(installation.home / f"{service}.db")) as database:
            for (table,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
                texts = map(repr, database.execute(f"SELECT * FROM {table}"))
                found += [(service, table, text) for text in texts if namespace in text or plan_id in text]
    return found


@pytest.fixture(scope="module")
def victim(installation):
    return new_team(installation, "payments")


@pytest.fixture(scope="module")
def own(installation):
    # As a pattern of SQL's LIKE, this name would match the other team's.
    return new_team(installation, "pay_ents")


@pytest.fixture(scope="module")
def intruder(installation):
    return Caller(installation, "admin", "pay_ents")


@pytest.fixture
def nothing_changes(installation, victim):
    before = stored_of(installation, "payments", victim[Thing.PLAN])
    assert {service for service, _, _ in before[1:]} == set(SERVICES)
    yield
    assert stored_of(installation, "payments", victim[Thing.PLAN]) == before


def test_every_rpc_has_a_row():
    with_a_row = {*rows.NAMING, *rows.LISTING, *rows.STATELESS, *rows.SPANNING, *FOR_SERVICES}
    assert with_a_row == set(RPCS), "Add the RPC to tests/tenants/rows.py."


@pytest.mark.usefixtures("nothing_changes")
@pytest.mark.parametrize("rpc", rows.NAMING)
def test_another_teams_things_are_answered_as_if_they_did_not_exist(rpc, intruder, victim, own):
    template = rows.NAMING[rpc]
    places = tuple(range(count_things(template)))
    assert places
    # All of the request is the other team's, and then each field alone among the intruder's own.
    for foreign in {places, *((place,) for place in places)}:
        for spelling in (dict, shortened):
            theirs, nobodys = spelling(victim), spelling(missing(victim))
            outcome = intruder(rpc, only_at(foreign, theirs, template), own)
            expected = intruder(rpc, only_at(foreign, nobodys, template), own)
            assert not isinstance(outcome.error, BROKEN)
            assert not outcome.mentions("payments")
            assert outcome.in_general(theirs) == expected.in_general(nobodys), foreign


def test_the_same_requests_get_their_owner_past_every_guard(installation):
    things = new_team(installation, "billing")
    owner = Caller(installation, "admin", "billing")
    stranger = Caller(installation, "admin", "strangers")
    for rpc, template in rows.NAMING.items():
        refused = stranger(rpc, template, things)
        outcome = owner(rpc, template, things)
        assert not isinstance(outcome.error, STOPPED_BY_A_GUARD | BROKEN), rpc
        assert outcome.in_general(things) != refused.in_general(things), rpc


@pytest.mark.parametrize("rpc", rows.LISTING)
def test_a_list_has_only_the_callers_namespaces(rpc, installation, intruder, victim, own):
    outcome = intruder(rpc, rows.LISTING[rpc], own)
    assert outcome.mentions("pay_ents")
    assert not outcome.mentions("payments")
    of_both = Caller(installation, "viewer", "pay_ents", "payments")(rpc, rows.LISTING[rpc], own)
    assert of_both.mentions("pay_ents")
    assert of_both.mentions("payments")


@pytest.mark.parametrize("rpc", rows.STATELESS)
def test_what_reads_nothing_stored_answers_every_team_alike(rpc, installation, intruder):
    outcome = intruder(rpc, rows.STATELESS[rpc], {})
    assert outcome.error is None
    assert outcome == Caller(installation, "admin", "payments")(rpc, rows.STATELESS[rpc], {})


@pytest.mark.usefixtures("nothing_changes")
def test_what_spans_the_teams_needs_a_token_over_all_of_them(installation, intruder, own):
    everyones_admin = Caller(installation, "admin")
    for rpc, template in rows.SPANNING.items():
        assert intruder(rpc, template, own).error.reason == "NAMESPACE_NOT_ALLOWED", rpc
        assert everyones_admin(rpc, template, own).error is None, rpc


@pytest.mark.usefixtures("nothing_changes")
def test_no_team_reaches_what_is_for_the_services(installation, intruder):
    service = Caller(installation, "service")
    for rpc in FOR_SERVICES:
        assert intruder(rpc, {}, {}).error.reason == "ROLE_NOT_ALLOWED", rpc
        assert not isinstance(service(rpc, {}, {}).error, errors.PermissionDeniedError), rpc


def test_a_shortened_id_is_looked_for_only_among_the_callers(installation, victim, own):
    viewer = installation.client_for("viewer", "pay_ents")
    # "0" begins every id.
    assert viewer.plan("0").plan_id == own[Thing.PLAN]
    with pytest.raises(errors.InvalidArgumentError, match="more than one") as caught:
        viewer.checkpoints.get("0")
    owned = [each.checkpoint_id for each in viewer.checkpoints.list(own[Thing.PLAN])]
    assert sum(checkpoint_id in caught.value.message for checkpoint_id in owned) == 2
