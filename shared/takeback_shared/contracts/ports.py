"""What the client and the two services that carry a forwarded connection agree on."""

from __future__ import annotations

from takeback_shared.errors import FailedPreconditionError, InvalidArgumentError
from takeback_shared.reasons import Reason

PIECE_BYTES = 256 << 10
CONNECTION_SECONDS = 30 * 86400


def check_port(port: int) -> None:
    if not 0 < port <= 65535:
        raise InvalidArgumentError(Reason.INVALID_PORT, f"There is no port {port}. Give one from 1 to 65535.")


def nothing_listens(port: int) -> FailedPreconditionError:
    return FailedPreconditionError(
        Reason.NOTHING_LISTENS,
        f"Nothing listens on port {port} of the plan's loopback. Start the server in a step with `background`, "
        "and without `network`.",
    )
