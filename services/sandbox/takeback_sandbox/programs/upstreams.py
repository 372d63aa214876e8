"""Checks where a program's models are, and finds their keys."""

from __future__ import annotations

import re
import ssl

from takeback.type.v1.program_pb2 import Model, ProgramSetup
from takeback_sandbox.process.network.access import HostAccess
from takeback_sandbox.programs.gateway import Upstream
from takeback_sandbox.resources.access import ResourceAccess
from takeback_sandbox.resources.secrets import Secrets
from takeback_shared.contracts.hosts import parse_hosts
from takeback_shared.contracts.programs import ModelAddress
from takeback_shared.errors import FailedPreconditionError, InvalidArgumentError
from takeback_shared.reasons import Reason

_KEY = re.compile(rb"[!-~]*")


def upstream_of(model: Model, setup: ProgramSetup, resource: ResourceAccess) -> Upstream:
    address = ModelAddress.parse(model.url)
    key = _key(model, setup, resource.secrets)
    if resource.allowed.is_enforced:
        allowed = parse_hosts(resource.allowed.hosts)
        if not address.host.is_among(allowed):
            raise FailedPreconditionError(
                Reason.HOST_NOT_ALLOWED,
                f"This server may not reach the model at {address.host}, which is not within "
                f"{resource.allowed.hosts_setting}. Ask the server's operator.",
            )
        access = HostAccess(allowed, [key])
    else:
        # The person has named it, and on their own machine a model is often at a private address.
        access = HostAccess([address.host], [key], with_private_addresses=True)
    return Upstream(model, address, key, access, ssl.create_default_context() if address.has_tls else None)


def _key(model: Model, setup: ProgramSetup, secrets: Secrets) -> bytes:
    key = setup.keys.get(model.name, "").encode()
    if not key and model.key_secret:
        key = secrets.for_step(model.key_secret)
    key = key.strip()
    if not _KEY.fullmatch(key):
        raise InvalidArgumentError(
            Reason.INVALID_STEP,
            f"The key of model {model.name} has a space or a character that is not ASCII. Copy it anew.",
        )
    return key
