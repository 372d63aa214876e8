"""A service's channels to the other services."""

from __future__ import annotations

import dataclasses
import logging
import re
import threading
from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeVar, cast

import grpc

from takeback_shared.auth.credentials import Credentials
from takeback_shared.auth.principal import Principal, Role
from takeback_shared.errors import (
    InvalidArgumentError,
    PermissionDeniedError,
    SettingsError,
    UnauthenticatedError,
    UnavailableError,
)
from takeback_shared.ids import REPLICA_NAME
from takeback_shared.reasons import Reason
from takeback_shared.rpc.addresses import target_of
from takeback_shared.rpc.channels import NO_SPECIAL_METHODS, SpecialMethods, connect, is_local
from takeback_shared.settings import ServiceSettings
from takeback_shared.telemetry.providers import Telemetry

Stub = TypeVar("Stub")
Peer = Literal["checkpoint", "invariant", "sandbox"]
log = logging.getLogger(__name__)


class PeerChannels:
    """One channel to each peer, and one to each sandbox replica that is asked for."""

    def __init__(
        self, settings: ServiceSettings, credentials: Credentials, needed: Iterable[Peer], **connecting: Any
    ) -> None:
        """`connecting` is for `connect`."""
        self._connecting = {"credentials": credentials, **connecting}
        self._addresses: dict[Peer, str] = {}
        for peer in needed:
            address = getattr(settings, f"{peer}_address")
            if not address:
                raise SettingsError(f"{peer}_address", f"it must give the {peer} service's address")
            self._addresses[peer] = address
        self._replica_address = settings.sandbox_replica_address
        if self._replica_address:
            _check_replica_address(self._replica_address)
        self._lock = threading.Lock()
        self._channels: dict[tuple[Peer, str], grpc.Channel] = {}
        # Opening a channel connects to nothing, and finds a wrong address or certificate while the service starts.
        for peer in self._addresses:
            self.channel(peer)

    @property
    def uses_tcp(self) -> bool:
        return any(address and not is_local(address) for address in [*self._addresses.values(), self._replica_address])

    def channel(self, peer: Peer, replica: str = "") -> grpc.Channel:
        address = self._addresses[peer]
        if replica and self._replica_address:
            if not re.fullmatch(REPLICA_NAME, replica):
                raise InvalidArgumentError(
                    Reason.INVALID_REPLICA,
                    f"{replica[:80]!r} is not a replica's name. Use the one that OpenWorkspace gave.",
                )
            address = self._replica_address.replace("{replica}", replica)
        with self._lock:
            if (peer, address) not in self._channels:
                # A workspace's own replica is called even when it is not ready for new ones.
                any_replica = address == self._addresses[peer]
                setting = f"{peer}_address" if any_replica else "sandbox_replica_address"
                self._channels[peer, address] = connect(
                    peer, address, only_ready=any_replica, setting=setting, **self._connecting
                )
            return self._channels[peer, address]

    def close(self) -> None:
        with self._lock:
            for channel in self._channels.values():
                channel.close()


class Peers:
    """Hands out stubs, for the peers named when the service starts. They call with the service's own token."""

    def __init__(
        self,
        settings: ServiceSettings,
        telemetry: Telemetry,
        *needed: Peer,
        special_methods: SpecialMethods = NO_SPECIAL_METHODS,
    ) -> None:
        token = settings.token.get_secret_value()
        credentials = dataclasses.replace(tls_only(settings), token=token, token_file=settings.token_file)
        self._channels = PeerChannels(
            settings, credentials, needed, observer=telemetry.outgoing, special_methods=special_methods, as_peer=True
        )
        self._stubs: dict[tuple[object, grpc.Channel], Any] = {}
        if self._channels.uses_tcp:
            _check_token(settings, credentials)

    def stub(self, peer: Peer, kind: Callable[[grpc.Channel], Stub]) -> Stub:
        """A stub for any replica of a peer."""
        return self._stub(kind, self._channels.channel(peer))

    def sandbox(self, replica: str, kind: Callable[[grpc.Channel], Stub]) -> Stub:
        """A stub for the sandbox replica that holds a workspace, or for any of them if `replica` is empty."""
        return self._stub(kind, self._channels.channel("sandbox", replica))

    def close(self) -> None:
        self._channels.close()

    def _stub(self, kind: Callable[[grpc.Channel], Stub], channel: grpc.Channel) -> Stub:
        if (kind, channel) not in self._stubs:
            self._stubs[kind, channel] = kind(channel)
        return cast(Stub, self._stubs[kind, channel])


def tls_only(settings: ServiceSettings) -> Credentials:
    """The service's credentials, less its token."""
    return Credentials(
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
    needs_token = settings.checks_tokens or not settings.insecure
    if needs_token and not token:
        raise SettingsError("token", "calls to peers over TCP need a token with the role service, here or in a file")
    if not settings.checks_tokens:
        return
    try:
        principal = _principal_of(token, settings)
    except (UnauthenticatedError, PermissionDeniedError) as error:
        raise SettingsError(credentials.token_setting, f"the token is refused ({error.reason})") from None
    except UnavailableError as error:
        # The peers check it at each call, and the issuer may be back by then.
        log.warning("This service starts without having checked its own token. %s", error.message)
        return
    if Role.SERVICE not in principal.roles:
        raise SettingsError(
            credentials.token_setting, f"the token has the role {principal.describe_roles()}, not service"
        )


def _principal_of(token: str, settings: ServiceSettings) -> Principal:
    # Imported late: a local daemon does not need them, and they would slow its start.
    from takeback_shared.auth.issued_tokens import IssuedTokens
    from takeback_shared.auth.tokens import Verifier

    if not settings.token_issuers_file:
        return Verifier(settings.token_keys_file, settings.revoked_tokens_file).verify(token)
    issued = IssuedTokens(settings.token_issuers_file)
    if keys := issued.keys_to_wait_for(token):
        keys.wait()
    return Verifier(settings.token_keys_file, settings.revoked_tokens_file, issued.grant).verify(token)
