"""Checks the tokens of OpenID Connect issuers, of which a Kubernetes cluster is one."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import jwt

from takeback_shared.auth.issuers import Issuer, parse_issuers
from takeback_shared.auth.key_sets import KeySet, KeySource, PublicKey
from takeback_shared.auth.reloading_file import ReloadingFile
from takeback_shared.auth.tls import holds_certificates
from takeback_shared.auth.tokens import CLOCK_SKEW_SECONDS, MAX_REMEMBERED_TOKENS, Grant
from takeback_shared.errors import InvalidArgumentError, SettingsError, UnauthenticatedError
from takeback_shared.reasons import Reason

_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")


class _Origin(NamedTuple):
    """What a token says of itself, before it is checked."""

    issuer: str
    key_id: str


class _Checked(NamedTuple):
    grant: Grant
    key: PublicKey


class _TrustedIssuer(NamedTuple):
    issuer: Issuer
    keys: KeySet
    checked: dict[str, _Checked]
    """By token. Each holds for as long as its key is the one that was fetched last."""


class IssuedTokens:
    """Follows an issuers file, which may change."""

    def __init__(self, issuers_file: str) -> None:
        self._key_sets: dict[KeySource, KeySet] = {}
        self._trusted = ReloadingFile(self._load, token_issuers_file=issuers_file)

    def keys_to_wait_for(self, token: str) -> KeySet | None:
        """The keys that are being fetched, if the token cannot be judged without them."""
        origin = _origin(token)
        trusted = self._trusted.get().get(origin.issuer)
        if trusted and trusted.keys.prepare(origin.key_id):
            return trusted.keys
        return None

    def grant(self, token: str) -> Grant | None:
        """None if the token names none of these issuers. It never waits."""
        origin = _origin(token)
        trusted = self._trusted.get().get(origin.issuer)
        if trusted is None:
            return None
        key = trusted.keys.key(origin.key_id)
        if key is None:
            raise _invalid(f"is signed with a key that {origin.issuer} does not publish. Get a new one")
        checked = trusted.checked.get(token)
        if checked is None or checked.key is not key:
            checked = _Checked(_decode(token, trusted.issuer, key), key)
            if len(trusted.checked) >= MAX_REMEMBERED_TOKENS:
                trusted.checked.clear()
            trusted.checked[token] = checked
        return checked.grant

    def _load(self, content: bytes) -> dict[str, _TrustedIssuer]:
        """A change to the rules must not cost the keys, whose server may be away."""
        trusted = {}
        key_sets = {}
        for name, issuer in parse_issuers(content).items():
            if issuer.ca_file and not holds_certificates(issuer.ca_file):
                problem = f"the `ca_file` of {name} must be readable, and hold certificates in PEM form"
                raise SettingsError("token_issuers_file", problem)
            source = KeySource(name, issuer.keys_url, issuer.ca_file, issuer.token_file)
            key_sets[source] = self._key_sets.get(source) or KeySet(source)
            trusted[name] = _TrustedIssuer(issuer, key_sets[source], checked={})
        self._key_sets = key_sets
        return trusted


@functools.lru_cache(MAX_REMEMBERED_TOKENS)
def _origin(token: str) -> _Origin:
    try:
        unchecked = jwt.decode_complete(token, options={"verify_signature": False})
    except (jwt.InvalidTokenError, ValueError, RecursionError):
        return _Origin("", "")
    return _Origin(str(unchecked["payload"].get("iss", "")), unchecked["header"].get("kid", ""))


def _decode(token: str, issuer: Issuer, key: PublicKey) -> Grant:
    algorithms = [name for name in _ALGORITHMS if key.algorithm in (name, None)]
    # Expiry is checked at each use instead, and without leeway.
    options: Any = {"require": ["exp", "aud"], "verify_exp": False}
    try:
        claims = jwt.decode(
            token,
            key.key,
            algorithms,
            options,
            audience=issuer.audience,
            issuer=issuer.issuer,
            leeway=CLOCK_SKEW_SECONDS,
        )
        return Grant(issuer.principal_of(claims), claims.get("jti", ""), int(claims["exp"]))
    except jwt.InvalidAudienceError:
        raise _invalid(f"is for another audience. Get one for {issuer.audience[0]!r}") from None
    except jwt.ImmatureSignatureError:
        raise _invalid("is dated in the future. Check the clocks") from None
    except InvalidArgumentError as error:
        raise _invalid(f"cannot be used. {error.message.rstrip('.')}") from None
    except (jwt.PyJWTError, ValueError, TypeError, OverflowError):
        raise _invalid("is damaged, or lacks `aud` or `exp`. Copy it again, or get a new one") from None


def _invalid(problem: str) -> UnauthenticatedError:
    return UnauthenticatedError(Reason.TOKEN_INVALID, f"The token {problem}.")
