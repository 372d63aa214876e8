"""Who a caller is, and which roles they hold in which namespaces."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from takeback_shared.errors import InvalidArgumentError
from takeback_shared.ids import is_id, namespace_name
from takeback_shared.reasons import Reason

EVERY_NAMESPACE = "*"
_MAX_SUBJECT_LENGTH = 200


class Role(StrEnum):
    VIEWER = "viewer"
    AGENT = "agent"
    OPERATOR = "operator"
    ADMIN = "admin"
    SERVICE = "service"


class RoleBinding(NamedTuple):
    role: Role
    namespace: str = EVERY_NAMESPACE


@dataclass(frozen=True)
class Namespaces:
    """The namespaces that one call may use. Ask with `in`."""

    names: frozenset[str]

    @property
    def is_all(self) -> bool:
        return EVERY_NAMESPACE in self.names

    def __contains__(self, namespace: str) -> bool:
        return self.is_all or namespace in self.names


ALL_NAMESPACES = Namespaces(frozenset({EVERY_NAMESPACE}))


class Principal(NamedTuple):
    """What a valid token says of its bearer. `checked` and `with_role` make one that is known to be valid."""

    subject: str
    bindings: frozenset[RoleBinding]
    plan_id: str = ""

    @classmethod
    def checked(cls, subject: str, bindings: Iterable[RoleBinding], plan_id: str = "") -> Principal:
        """Puts the namespaces in their stored form, and raises InvalidArgumentError for what no token may say."""
        principal = cls(subject, frozenset(_stored_form(binding) for binding in bindings), plan_id)
        _check_subject(subject)
        _check_plan(principal)
        _check_service(principal)
        return principal

    @classmethod
    def with_role(cls, subject: str, role: Role, namespaces: Collection[str] = (), plan_id: str = "") -> Principal:
        """A principal with one role in these namespaces, or in all if none is named."""
        bindings = [RoleBinding(role, namespace) for namespace in namespaces or [EVERY_NAMESPACE]]
        return cls.checked(subject, bindings, plan_id)

    @property
    def roles(self) -> frozenset[Role]:
        """The roles that it holds in any namespace."""
        return frozenset(binding.role for binding in self.bindings)

    @property
    def only_namespace(self) -> str:
        """The one namespace that all its roles are in, which is where a bare name is looked for. Else empty."""
        names = {binding.namespace for binding in self.bindings}
        return names.pop() if len(names) == 1 and EVERY_NAMESPACE not in names else ""

    def namespaces_with(self, roles: Collection[Role]) -> Namespaces:
        """Where it holds any of these roles."""
        return Namespaces(frozenset(binding.namespace for binding in self.bindings if binding.role in roles))

    def describe_roles(self) -> str:
        """Such as `admin in payments, viewer`, for messages and logs."""
        described = [
            role if namespace == EVERY_NAMESPACE else f"{role} in {namespace}" for role, namespace in self.bindings
        ]
        return ", ".join(sorted(described))


def _stored_form(binding: RoleBinding) -> RoleBinding:
    if binding.namespace == EVERY_NAMESPACE:
        return binding
    return RoleBinding(binding.role, namespace_name(binding.namespace))


def _check_subject(subject: str) -> None:
    if not subject.strip() or len(subject) > _MAX_SUBJECT_LENGTH or not subject.isprintable():
        raise InvalidArgumentError(
            Reason.INVALID_SUBJECT,
            f"A subject is 1 to {_MAX_SUBJECT_LENGTH} printable characters. Name who will use the token.",
        )


def _check_plan(principal: Principal) -> None:
    if Role.AGENT in principal.roles and not is_id(principal.plan_id):
        raise InvalidArgumentError(
            Reason.PLAN_REQUIRED, "An agent's token is for one plan. Give all 26 characters of its id."
        )
    others = principal.roles - {Role.AGENT}
    if principal.plan_id and others:
        raise InvalidArgumentError(
            Reason.PLAN_NOT_ALLOWED,
            f"The role {min(others)} cannot be held to one plan. Name no plan, or use the role agent.",
        )


def _check_service(principal: Principal) -> None:
    for role, namespace in principal.bindings:
        if role is Role.SERVICE and namespace != EVERY_NAMESPACE:
            raise InvalidArgumentError(
                Reason.NAMESPACE_NOT_ALLOWED,
                "The role service works for every team, so it cannot be held to a namespace. Name none.",
            )
