"""Reads the stream of events, and holds transactions open against it."""

import psycopg

from takeback.plan.v1.history_pb2 import Event


def read(api, **request):
    """The responses that have an event, and the last cursor."""
    responses = list(api.StreamEvents(**request))
    return [each for each in responses if each.HasField("event")], responses[-1].cursor


def keys(streamed):
    return [(each.event.plan_id, each.event.number) for each in streamed]


def check_late_commits(api, direct_url):
    """The held transactions write events as a replica of release 0.1.0 does."""
    slow, slower, failing, quick = (api.run() for _ in range(4))
    _, cursor = read(api)

    def hold(plan):
        event = Event(plan_id=plan.id, number=plan.view.last_event_number + 1)
        connection = psycopg.connect(direct_url)
        row = (event.plan_id, event.number, event.SerializeToString())
        connection.execute("INSERT INTO events (plan_id, number, body) VALUES (%s, %s, %s)", row)
        return connection, (event.plan_id, event.number)

    (first, first_key), (second, second_key), (third, _) = hold(slower), hold(slow), hold(failing)
    with first, second, third:
        known = quick.view.last_event_number
        quick.step("true")
        streamed, cursor = read(api, after=cursor)
        assert [each.event for each in streamed] == quick.events()[known:] != []
        for connection, key in [(second, second_key), (first, first_key)]:
            connection.commit()
            streamed, cursor = read(api, after=cursor)
            assert keys(streamed) == [key]
        third.rollback()
    assert read(api, after=cursor) == ([], cursor)
