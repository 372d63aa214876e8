"""`Client.actions`: stored templates for plans."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from takeback.plan.v1 import action_pb2, action_pb2_grpc
from takeback_client.connection import ServiceConnection, or_new, paged


class Actions:
    """Templates for plans. `takeback_client.files.read_action` reads one from a file."""

    def __init__(self, connection: ServiceConnection) -> None:
        self._stub = partial(connection.stub, action_pb2_grpc.ActionServiceStub)

    def create(
        self, action: action_pb2.Action, *, update: bool = False, request_id: str | None = None
    ) -> action_pb2.Action:
        request = action_pb2.CreateActionRequest(request_id=or_new(request_id), action=action, update=update)
        return self._stub().CreateAction(request).action

    def get(self, name: str) -> action_pb2.Action:
        return self._stub().GetAction(action_pb2.GetActionRequest(name=name)).action

    def list(self) -> Iterator[action_pb2.Action]:
        return paged(self._stub().ListActions, action_pb2.ListActionsRequest(), lambda page: page.actions)

    def remove(self, name: str, *, request_id: str | None = None) -> None:
        self._stub().DeleteAction(action_pb2.DeleteActionRequest(request_id=or_new(request_id), name=name))
