"""A service's channels to the other services."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, Literal, TypeVar, cast

import grpc

from takeback_shared.channels import connect
from takeback_shared.settings import ServiceSettings, SettingsError
from takeback_shared.telemetry import Telemetry

Stub = TypeVar("Stub")
Peer = Literal["checkpoint", "invariant", "sandbox"]


class Peers:
    """Hands out stubs, for the peers named when the service starts."""

    def __init__(self, settings: ServiceSettings, telemetry: Telemetry, *needed: Peer) -> None:
        self._telemetry = telemetry
        self._addresses: dict[str, str] = {}
        for peer in needed:
            address = getattr(settings, f"{peer}_address")
            if not address:
                raise SettingsError(f"{peer}_address", f"it must give the {peer} service's address")
            self._addresses[peer] = address
        self._replica_address = settings.sandbox_replica_address
        self._lock = threading.Lock()
        self._channels: dict[str, grpc.Channel] = {}
        self._stubs: dict[tuple[object, str], Any] = {}

    def stub(self, peer: Peer, kind: Callable[[grpc.Channel], Stub]) -> Stub:
        """A stub for any replica of a peer."""
        return self._stub(peer, self._addresses[peer], kind)

    def sandbox(self, replica: str, kind: Callable[[grpc.Channel], Stub]) -> Stub:
        """A stub for the sandbox replica that holds a workspace, or for any of them if `replica` is empty."""
        if replica and self._replica_address:
            return self._stub("sandbox", self._replica_address.replace("{replica}", replica), kind)
        return self.stub("sandbox", kind)

    def close(self) -> None:
        with self._lock:
            for channel in self._channels.values():
                channel.close()

    def _stub(self, peer: Peer, address: str, kind: Callable[[grpc.Channel], Stub]) -> Stub:
        with self._lock:
            if address not in self._channels:
                self._channels[address] = connect(peer, address, instrument=self._telemetry.instrument)
            if (kind, address) not in self._stubs:
                self._stubs[kind, address] = kind(self._channels[address])
            return cast(Stub, self._stubs[kind, address])
