"""A service's channels to the other services."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable
from typing import Any, Literal, TypeVar, cast

import grpc

from takeback_shared.auth.credentials import Credentials
from takeback_shared.auth.principal import Role
from takeback_shared.errors import InvalidArgumentError, SettingsError, UnauthenticatedError
from takeback_shared.ids import REPLICA_NAME
from takeback_shared.reasons import Reason
from takeback_shared.rpc.addresses import target_of
from takeback_shared.rpc.channels import NO_SPECIAL_METHODS, SpecialMethods, connect, is_local
from takeback_shared.settings import ServiceSettings
from takeback_shared.telemetry.providers import Telemetry

Stub = TypeVar("Stub")
Peer = Literal["checkpoint", "invariant", "sandbox"]


class Peers:
    """Hands out stubs, for the peers named when the service starts."""

    def __init__(
        self,
        settings: ServiceSettings,
        telemetry: Telemetry,
        *needed: Peer,
        special_methods: SpecialMethods = NO_SPECIAL_METHODS,
    ) -> None:
        self._special_methods = special_methods
        self._telemetry = telemetry
        self._credentials = _credentials(settings)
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
        if self._replica_address:
            _check_replica_address(self._replica_address)
        addresses = [*self._addresses.values(), self._replica_address]
        if any(address and not is_local(address) for address in addresses):
            _check_token(settings, self._credentials)
        # Opening a channel connects to nothing, and finds a wrong address or certificate while the service starts.
        for peer in needed:
            self._channel(peer, self._addresses[peer])

    def stub(self, peer: Peer, kind: Callable[[grpc.Channel], Stub]) -> Stub:
        """A stub for any replica of a peer."""
        return self._stub(peer, self._addresses[peer], kind)

    def sandbox(self, replica: str, kind: Callable[[grpc.Channel], Stub]) -> Stub:
        """A stub for the sandbox replica that holds a workspace, or for any of them if `replica` is empty."""
        if replica and self._replica_address:
            if not re.fullmatch(REPLICA_NAME, replica):
                raise InvalidArgumentError(
                    Reason.INVALID_REPLICA,
                    f"{replica[:80]!r} is not a replica's name. Use the one that OpenWorkspace gave.",
                )
            return self._stub("sandbox", self._replica_address.replace("{replica}", replica), kind)
        return self.stub("sandbox", kind)

    def close(self) -> None:
        with self._lock:
            for channel in self._channels.values():
                channel.close()

    def _stub(self, peer: Peer, address: str, kind: Callable[[grpc.Channel], Stub]) -> Stub:
        with self._lock:
            if (kind, address) not in self._stubs:
                self._stubs[kind, address] = kind(self._channel(peer, address))
            return cast(Stub, self._stubs[kind, address])

    def _channel(self, peer: Peer, address: str) -> grpc.Channel:
        if address not in self._channels:
            # A workspace's own replica is called even when it is not ready for new ones.
            any_replica = address == self._addresses[peer]
            self._channels[address] = connect(
                peer,
                address,
                credentials=self._credentials,
                observer=self._telemetry.outgoing,
                special_methods=self._special_methods,
                as_peer=True,
                only_ready=any_replica,
                setting=f"{peer}_address" if any_replica else "sandbox_replica_address",
            )
        return self._channels[address]


def _credentials(settings: ServiceSettings) -> Credentials:
    return Credentials(
        token=settings.token.get_secret_value(),
        token_file=settings.token_file,
        tls_ca_file=settings.tls_ca_file,
        tls_cert_file=settings.tls_cert_file,
        tls_key_file=settings.tls_key_file,
        tls_server_name=settings.tls_server_name,
        insecure=settings.insecure,
    )


def _check_replica_address(address: str) -> None:
    if "{replica}" not in address:
        raise SettingsError("sandbox_replica_address", "it must have {replica} where a replica's name goes")
    if not is_local(address):
        target_of(address.replace("{replica}", "1"), "sandbox_replica_address")


def _check_token(settings: ServiceSettings, credentials: Credentials) -> None:
    token = credentials.token_source()()
    needs_token = bool(settings.token_keys_file) or not settings.insecure
    if needs_token and not token:
        raise SettingsError("token", "calls to peers over TCP need a token with the role service, here or in a file")
    if settings.token_keys_file:
        # Imported late: a local daemon does not need it, and it would slow its start.
        from takeback_shared.auth.tokens import Verifier

        try:
            principal = Verifier(settings.token_keys_file, settings.revoked_tokens_file).verify(token)
        except UnauthenticatedError as error:
            raise SettingsError(credentials.token_setting, f"the token is refused ({error.reason})") from None
        if Role.SERVICE not in principal.roles:
            raise SettingsError(
                credentials.token_setting, f"the token has the role {principal.describe_roles()}, not service"
            )
