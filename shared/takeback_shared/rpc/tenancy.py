"""Keeps a request within its caller's namespaces, before any handler reads it.

The RPC's row in the table of permissions says which fields hold ids and names. Lists are filtered by their handlers.
"""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Mapping
from typing import Any

from takeback_shared.auth.permissions import Finder, Permission, Scope, kind_of_id
from takeback_shared.auth.principal import Namespaces, Principal
from takeback_shared.db.idempotency import request_id_of
from takeback_shared.errors import PermissionDeniedError
from takeback_shared.ids import BUILT_IN_PROFILES, DEFAULT_NAMESPACE, namespace_name
from takeback_shared.reasons import Reason


class NamespaceGuard:
    """For one call by a caller who does not hold its role in every namespace."""

    def __init__(
        self, principal: Principal, allowed: Namespaces, permission: Permission, finders: Mapping[str, Finder]
    ) -> None:
        self._home = principal.only_namespace
        self._allowed = allowed
        self._permission = permission
        self._finders = finders

    def restrict(self, request: Any) -> Any:
        """Writes the request's ids and names out in full. Raises if one is not within the caller's namespaces."""
        self._restrict_ids(request)
        self._restrict_names(request)
        if self._home and request_id_of(request):
            # Teams that happen to choose the same id must not refuse, or answer, each other's requests.
            request.request_id = hashlib.sha256(f"{self._home}/{request.request_id}".encode()).hexdigest()
        return request

    def _restrict_ids(self, request: Any) -> None:
        """Another namespace's id is simply not found, so it is refused in the same words as one that does not exist."""
        for field in self._permission.id_fields:
            if given := getattr(request, field):
                setattr(request, field, self._finders[kind_of_id(field)](given, Scope(self._allowed)))

    def _restrict_names(self, request: Any) -> None:
        """Nothing is looked up, so a refusal does not tell whether the name is taken."""
        permission = self._permission
        fields = [_NameField(request, path, frozenset()) for path in permission.name_fields]
        fields += [_NameField(request, path, BUILT_IN_PROFILES) for path in permission.profile_fields]
        names = [name for field in fields for name in field.names()]
        if not names:
            return
        named = {namespace_name(name.partition("/")[0]) for name in names if "/" in name}
        namespaces = sorted(named) or [self._home or DEFAULT_NAMESPACE]
        for namespace in namespaces:
            self._require_allowed(namespace)
        if len(namespaces) > 1:
            raise PermissionDeniedError(
                Reason.NAMESPACE_NOT_ALLOWED,
                f"The request names things of {' and '.join(namespaces)}. Use those of one namespace.",
            )
        for field in fields:
            field.qualify(namespaces[0])

    def _require_allowed(self, namespace: str) -> None:
        if namespace not in self._allowed:
            own = sorted(self._allowed.names)
            raise PermissionDeniedError(
                Reason.NAMESPACE_NOT_ALLOWED,
                f"This token may do that in {', '.join(own)}, and not in the namespace {namespace}. "
                f"Write names as {own[0]}/NAME, or use another token.",
            )


class _NameField:
    """A request's field, at a dotted path, that holds one name or several."""

    def __init__(self, request: Any, path: str, built_in: frozenset[str]) -> None:
        *parents, self._field = path.split(".")
        self._message = functools.reduce(getattr, parents, request)
        self._built_in = built_in

    def names(self) -> list[str]:
        """Those that are in a namespace, whether or not they say which."""
        value = getattr(self._message, self._field)
        return list(filter(self._is_namespaced, [value] if isinstance(value, str) else value))

    def qualify(self, namespace: str) -> None:
        def qualified(name: str) -> str:
            is_bare = self._is_namespaced(name) and "/" not in name
            return f"{namespace}/{name.strip()}" if is_bare else name

        value = getattr(self._message, self._field)
        if not isinstance(value, str):
            value[:] = [qualified(name) for name in value]
        elif value:
            setattr(self._message, self._field, qualified(value))

    def _is_namespaced(self, name: str) -> bool:
        # An empty name is either refused as invalid, or stands for no choice.
        return bool(name) and name.strip().lower() not in self._built_in
