"""A resource's login: a reference to a secret, in place of a password in its URL."""

from __future__ import annotations

from urllib.parse import quote, urlencode

from takeback.sandbox.v1 import resource_pb2 as pb
from takeback_sandbox.errors import unreachable
from takeback_sandbox.resources.access import ResourceAccess
from takeback_sandbox.resources.location import is_postgresql, redacted
from takeback_sandbox.resources.reachable_hosts import libpq_settings
from takeback_shared.contracts.steps import is_variable_name
from takeback_shared.errors import InvalidArgumentError
from takeback_shared.reasons import Reason

_WITHOUT_LOGIN = ("/", "sqlite:", "file:", "git://")
# Given none or an empty one, libpq would look for another.
_NO_PASSWORD = "no-password"


def check_credential(credential: str, location: str, access: ResourceAccess) -> None:
    if credential and not is_variable_name(credential):
        raise _invalid("`credential` is not a secret's name. Give the name, and never the login itself.")
    if credential and location.startswith(_WITHOUT_LOGIN):
        raise _invalid("That location takes no login. Leave out `credential`.")
    if redacted(location) != location and (credential or access.is_isolated):
        raise _invalid("The URL may not hold a login here. Keep that in a secret, and name it as `credential`.")


def location_to_connect(resource: pb.Resource, location: str, access: ResourceAccess) -> str:
    """For PostgreSQL, adds the resource's password, and keeps libpq from looking for the service's own login."""
    if not (is_postgresql(location) and (resource.credential or access.is_isolated)):
        return location
    try:
        given = libpq_settings(location)
    except ValueError as problem:
        raise unreachable("the PostgreSQL database", str(problem)) from None
    added: dict[str, str | bytes] = {}
    if access.is_isolated:
        added["gssencmode"] = "disable"
        if not given.get("sslcert"):
            added["sslcert"] = "/nonexistent"
        if not (given.get("password") or given.get("passfile")):
            added["password"] = _NO_PASSWORD
    if resource.credential:
        added["password"] = access.secrets.login(resource.credential)
    start = location.rstrip("?&")
    separator = "&" if "?" in start else "?"
    return start + separator + urlencode(added, quote_via=quote)


def _invalid(problem: str) -> InvalidArgumentError:
    return InvalidArgumentError(Reason.INVALID_RESOURCE, problem)
