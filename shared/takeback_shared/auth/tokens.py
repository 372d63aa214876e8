"""Tokens: JWTs signed with Ed25519. Services hold only public keys, so none of them can issue one."""

from __future__ import annotations

import base64
import hashlib
import re
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jwt
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from takeback_shared.auth.principal import EVERY_NAMESPACE, Principal, Role, RoleBinding
from takeback_shared.auth.reloading_file import ReloadingFile
from takeback_shared.errors import InvalidArgumentError, SettingsError, UnauthenticatedError
from takeback_shared.ids import new_id
from takeback_shared.reasons import Reason

AUDIENCE = "takeback"
_ALGORITHM = "EdDSA"
CLOCK_SKEW_SECONDS = 60
MAX_REMEMBERED_TOKENS = 4096
_PEM_BLOCK = re.compile(rb"-----BEGIN [A-Z ]+-----.+?-----END [A-Z ]+-----", re.DOTALL)


class Grant(NamedTuple):
    """A token's claims."""

    principal: Principal
    token_id: str
    expiry: int


def new_key_pair() -> tuple[bytes, bytes]:
    """A private key and its public key, as PEM."""
    key = Ed25519PrivateKey.generate()
    pem = serialization.Encoding.PEM
    return (
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
        key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo),
    )


def key_id(key: Ed25519PublicKey) -> str:
    """The key's thumbprint (RFC 7638)."""
    members = b'{"crv":"Ed25519","kty":"OKP","x":"' + _base64(key.public_bytes_raw()) + b'"}'
    return _base64(hashlib.sha256(members).digest()).decode()


def issue(private_key: bytes, principal: Principal, seconds: float) -> tuple[str, Grant]:
    try:
        key = serialization.load_pem_private_key(private_key, None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise InvalidArgumentError(
            Reason.INVALID_KEY,
            "The key is not an unencrypted private Ed25519 key. Make one with `takeback token keygen`.",
        )
    now = time.time()
    grant = Grant(principal, new_id(), round(now + seconds))
    claims: dict[str, Any] = {"aud": AUDIENCE, "sub": principal.subject, "jti": grant.token_id}
    claims |= _role_claims(principal)
    if principal.plan_id:
        claims["plan"] = principal.plan_id
    claims["iat"] = int(now)
    claims["exp"] = grant.expiry
    token = jwt.encode(claims, key, _ALGORITHM, {"kid": key_id(key.public_key())})
    return token, grant


class _Trust(NamedTuple):
    keys: Mapping[str, Ed25519PublicKey]
    revoked: frozenset[str]
    checked: dict[str, Grant]
    """By token. Checking a signature costs a tenth of a millisecond on the one thread that accepts calls."""


class Verifier:
    """Checks tokens against the public keys and the revoked ids in two files, which may change."""

    def __init__(self, keys_file: str, revoked_file: str, issued: Callable[[str], Grant | None] | None = None) -> None:
        """`issued` checks the tokens of other issuers, if any are trusted. Then there need be no keys."""
        self._issued = issued
        self._trust = ReloadingFile(_parse_trust, token_keys_file=keys_file, revoked_tokens_file=revoked_file)

    def verify(self, token: str) -> Principal:
        if not token:
            raise UnauthenticatedError(
                Reason.TOKEN_MISSING,
                "This service needs a token. Set TAKEBACK_TOKEN to one from `takeback token issue` or your issuer.",
            )
        trust = self._trust.get()
        grant = trust.checked.get(token)
        if grant is None and self._issued:
            grant = self._issued(token)
        if grant is None:
            grant = _decode(token, trust.keys)
            if len(trust.checked) >= MAX_REMEMBERED_TOKENS:
                trust.checked.clear()
            trust.checked[token] = grant
        if grant.expiry <= time.time():
            raise UnauthenticatedError(Reason.TOKEN_EXPIRED, "The token has expired. Get a new one.")
        if grant.token_id.upper() in trust.revoked:
            raise UnauthenticatedError(Reason.TOKEN_REVOKED, "The token was revoked. Get a new one.")
        return grant.principal


def _role_claims(principal: Principal) -> dict[str, Any]:
    """Only one role in every namespace is written as `role`.

    Release 0.1.0 passes over claims that it does not know, but refuses a token without `role`. So a replica of it never
    takes a namespace's token for one over all.
    """
    bindings = sorted(principal.bindings)
    if len(bindings) == 1 and bindings[0].namespace == EVERY_NAMESPACE:
        return {"role": bindings[0].role}
    roles: dict[str, list[Role]] = {}
    for role, namespace in bindings:
        roles.setdefault(namespace, []).append(role)
    return {"roles": roles}


def _bindings(claims: Mapping[str, Any]) -> list[RoleBinding]:
    if "roles" not in claims:
        return [RoleBinding(Role(claims.get("role", "")))]
    by_namespace = claims["roles"]
    if "role" in claims or not isinstance(by_namespace, dict) or not any(by_namespace.values()):
        raise ValueError("A token has either `role`, or `roles` with a list for each namespace.")
    return [RoleBinding(Role(role), namespace) for namespace, roles in by_namespace.items() for role in roles]


def _decode(token: str, keys: Mapping[str, Ed25519PublicKey]) -> Grant:
    try:
        key = keys.get(jwt.get_unverified_header(token).get("kid", ""))
        if key is None:
            raise _untrusted(token)
        # Expiry is checked at each use instead, and without leeway.
        options: Any = {"require": ["sub", "exp", "jti"], "verify_exp": False}
        claims = jwt.decode(token, key, [_ALGORITHM], options, audience=AUDIENCE, leeway=CLOCK_SKEW_SECONDS)
        principal = Principal.checked(claims["sub"], _bindings(claims), claims.get("plan", ""))
        return Grant(principal, claims["jti"], int(claims["exp"]))
    except jwt.ImmatureSignatureError:
        raise UnauthenticatedError(
            Reason.TOKEN_INVALID, "The token is dated in the future. Check the clocks."
        ) from None
    except (jwt.InvalidTokenError, InvalidArgumentError, ValueError, TypeError, OverflowError, RecursionError):
        raise UnauthenticatedError(
            Reason.TOKEN_INVALID, "The token is damaged, or is not one of Takeback's. Copy it again, or get a new one."
        ) from None


def _untrusted(token: str) -> UnauthenticatedError:
    if issuer := jwt.decode(token, options={"verify_signature": False}).get("iss"):
        return UnauthenticatedError(
            Reason.ISSUER_UNKNOWN,
            f"The token is from {str(issuer)[:200]!r}, which this service does not trust. "
            "Use another token, or have that issuer added to TAKEBACK_TOKEN_ISSUERS_FILE.",
        )
    return UnauthenticatedError(
        Reason.TOKEN_INVALID, "The token is signed with a key that this service does not trust. Get a new one."
    )


def _parse_trust(keys_pem: bytes | None, revoked: bytes | None) -> _Trust:
    keys = {} if keys_pem is None else _parse_keys(keys_pem)
    return _Trust(keys=keys, revoked=_parse_revoked_ids(revoked or b""), checked={})


def _parse_keys(pem: bytes) -> dict[str, Ed25519PublicKey]:
    try:
        found = [serialization.load_pem_public_key(block) for block in _PEM_BLOCK.findall(pem)]
    except (ValueError, UnsupportedAlgorithm):
        found = []
    keys = [key for key in found if isinstance(key, Ed25519PublicKey)]
    if not keys or len(keys) != pem.count(b"-----BEGIN"):
        raise SettingsError("token_keys_file", "it must hold only public keys, as `takeback token keygen` writes them")
    return {key_id(key): key for key in keys}


def _parse_revoked_ids(text: bytes) -> frozenset[str]:
    ids = set()
    for number, line in enumerate(text.splitlines(), 1):
        token_id = line.partition(b"#")[0].strip().upper()
        if not re.fullmatch(rb"[A-Z0-9_-]*", token_id):
            raise SettingsError("revoked_tokens_file", f"line {number} is not one token's id")
        if token_id:
            ids.add(token_id.decode())
    return frozenset(ids)


def _base64(data: bytes) -> bytes:
    return base64.urlsafe_b64encode(data).rstrip(b"=")
