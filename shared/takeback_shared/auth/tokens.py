"""Tokens: JWTs signed with Ed25519. Services hold only public keys, so none of them can issue one."""

from __future__ import annotations

import base64
import hashlib
import re
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import jwt
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from takeback_shared.auth.permissions import Principal, Role
from takeback_shared.auth.reloading_file import ReloadingFile
from takeback_shared.errors import InvalidArgumentError, SettingsError, UnauthenticatedError
from takeback_shared.ids import is_id, new_id
from takeback_shared.reasons import Reason

AUDIENCE = "takeback"
_ALGORITHM = "EdDSA"
_MAX_SUBJECT_LENGTH = 200
_CLOCK_SKEW_SECONDS = 60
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
    _check_principal(principal)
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
    claims: dict[str, Any] = {"aud": AUDIENCE, "sub": principal.subject, "role": principal.role, "jti": grant.token_id}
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

    def __init__(self, keys_file: str, revoked_file: str) -> None:
        self._trust = ReloadingFile(_parse_trust, token_keys_file=keys_file, revoked_tokens_file=revoked_file)

    def verify(self, token: str) -> Principal:
        if not token:
            raise UnauthenticatedError(
                Reason.TOKEN_MISSING,
                "This service needs a token. Set TAKEBACK_TOKEN to one from `takeback token issue`.",
            )
        trust = self._trust.get()
        grant = trust.checked.get(token)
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


def _check_principal(principal: Principal) -> None:
    subject, role, plan_id = principal
    if not subject.strip() or len(subject) > _MAX_SUBJECT_LENGTH or not subject.isprintable():
        raise InvalidArgumentError(
            Reason.INVALID_SUBJECT,
            f"A subject is 1 to {_MAX_SUBJECT_LENGTH} printable characters. Name who will use the token.",
        )
    if role is Role.AGENT and not is_id(plan_id):
        raise InvalidArgumentError(
            Reason.PLAN_REQUIRED, "An agent's token is for one plan. Give all 26 characters of its id."
        )
    if role is not Role.AGENT and plan_id:
        raise InvalidArgumentError(
            Reason.PLAN_NOT_ALLOWED,
            f"The role {role} cannot be held to one plan. Name no plan, or use the role agent.",
        )


def _decode(token: str, keys: Mapping[str, Ed25519PublicKey]) -> Grant:
    try:
        key = keys.get(jwt.get_unverified_header(token).get("kid", ""))
        if key is None:
            raise UnauthenticatedError(
                Reason.TOKEN_INVALID, "The token is signed with a key that this service does not trust. Get a new one."
            )
        # Expiry is checked at each use instead, and without leeway.
        options: Any = {"require": ["sub", "exp", "jti", "role"], "verify_exp": False}
        claims = jwt.decode(token, key, [_ALGORITHM], options, audience=AUDIENCE, leeway=_CLOCK_SKEW_SECONDS)
        principal = Principal(claims["sub"], Role(claims["role"]), claims.get("plan", ""))
        _check_principal(principal)
        return Grant(principal, claims["jti"], int(claims["exp"]))
    except jwt.ImmatureSignatureError:
        raise UnauthenticatedError(
            Reason.TOKEN_INVALID, "The token is dated in the future. Check the clocks."
        ) from None
    except (jwt.InvalidTokenError, InvalidArgumentError, ValueError, TypeError, OverflowError):
        raise UnauthenticatedError(
            Reason.TOKEN_INVALID, "The token is damaged, or is not one of Takeback's. Copy it again, or get a new one."
        ) from None


def _parse_trust(keys_pem: bytes, revoked: bytes | None) -> _Trust:
    return _Trust(keys=_parse_keys(keys_pem), revoked=_parse_revoked_ids(revoked or b""), checked={})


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
