"""Names for what a command registers by itself. A team's token keeps them in the team's namespace."""

from __future__ import annotations

import functools
import os

import grpc

from takeback_client.client import Client
from takeback_shared.auth.principal import EVERY_NAMESPACE
from takeback_shared.errors import PermissionDeniedError, TakebackError
from takeback_shared.reasons import Reason

_LONGEST_NAME = 100
_INSTEAD = (
    "Work on a registered project instead: `takeback plan open PROJECT`, or `takeback action create` and then "
    "`takeback plan use ACTION PROJECT`."
)


def own_name(client: Client, name: str) -> str:
    """`name` has a namespace that was made up for it. For a team, that becomes the start of the name."""
    team = team_of(client)
    if not team:
        return name
    return f"{team}/{name.replace('/', '-')[:_LONGEST_NAME]}"


def team_of(client: Client) -> str:
    """The one namespace in which the token has its highest role. Empty if that is all of them, or there is no token."""
    _, namespaces = _highest_role(client)
    if EVERY_NAMESPACE in namespaces:
        return ""
    if len(namespaces) > 1:
        raise PermissionDeniedError(
            Reason.NAMESPACE_NOT_ALLOWED,
            f"This command chooses its own names, and cannot tell whether they belong in {' or '.join(namespaces)}. "
            f"It needs a token for one namespace. {_INSTEAD}",
        )
    return namespaces[0]


def require_may_register(client: Client) -> None:
    role, _ = _highest_role(client)
    if role != "admin":
        raise PermissionDeniedError(
            Reason.ROLE_NOT_ALLOWED,
            f"This command registers a resource, which needs the role admin, and this token is only {role}. {_INSTEAD}",
        )


@functools.lru_cache(maxsize=1)
def _highest_role(client: Client) -> tuple[str, list[str]]:
    """With the namespaces in which it is held."""
    unlimited = ("admin", [EVERY_NAMESPACE])
    if not (os.environ.get("TAKEBACK_TOKEN") or os.environ.get("TAKEBACK_TOKEN_FILE")):
        return unlimited
    try:
        held = client.caller().roles
    except TakebackError as error:
        if error.code is not grpc.StatusCode.UNIMPLEMENTED:
            raise
        return unlimited  # Release 0.1.0 has no team tokens, and refuses a lesser role itself.
    for role in ("admin", "operator", "viewer"):
        if namespaces := [each.namespace for each in held if each.role == role]:
            return role, namespaces
    return unlimited
