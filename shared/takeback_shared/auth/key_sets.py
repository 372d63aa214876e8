"""An issuer's public keys, found by OpenID discovery.

Tokens are checked on the one thread that accepts a server's calls, so only `KeySet.wait` ever waits.
"""

from __future__ import annotations

import http.client
import json
import logging
import math
import ssl
import threading
import time
import urllib.request
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import jwt

from takeback_shared.errors import UnavailableError
from takeback_shared.reasons import Reason

REFRESH_SECONDS = 300.0
MAX_AGE_SECONDS = 3600.0
"""For how long keys are trusted while their server cannot be reached."""
FETCH_SECONDS = 3.0
PAUSE_SECONDS = 1.0
"""Between two fetches, since anyone can cause one."""
FAILURE_SECONDS = 2.0
"""For how long a failure is the answer, without another try."""
_MAX_WAITING_CALLS = 8
_MAX_BYTES = 1 << 20
log = logging.getLogger(__name__)


class KeySource(NamedTuple):
    issuer: str
    keys_url: str
    ca_file: str
    token_file: str


class PublicKey(NamedTuple):
    key: Any
    algorithm: str | None
    """The only one that it may be used with, if its issuer names one."""


class _Fetched(NamedTuple):
    keys: dict[str, PublicKey]
    time: float


class KeySet:
    def __init__(self, source: KeySource) -> None:
        self._source = source
        self._waiting_calls = threading.Semaphore(_MAX_WAITING_CALLS)
        self._lock = threading.RLock()
        self._fetched = _Fetched({}, -math.inf)
        self._fetching: threading.Event | None = None
        self._last_try = -math.inf
        self._problem = ""
        self._fetch()

    def key(self, key_id: str) -> PublicKey | None:
        """None if the issuer has no such key. Raises UnavailableError if that is not known."""
        if key_id in self._fetched.keys:
            self.prepare(key_id)  # A stream's token is checked again and again, and no new call may come.
        with self._lock:
            key = self._trusted(key_id)
            problem = self._problem or ("they are still being fetched" if self._fetching else "")
        if key is None and problem:
            raise UnavailableError(
                Reason.ISSUER_UNAVAILABLE,
                f"The token cannot be checked without the keys of {self._source.issuer}: {problem}. "
                "Try again, or check that the service can reach that issuer.",
            )
        return key

    def prepare(self, key_id: str) -> bool:
        """Starts a fetch if one is due, and returns whether this key is worth waiting for."""
        with self._lock:  # Or a fetch that ends just now would be followed by a needless one.
            is_known = self._trusted(key_id) is not None
            if is_known and time.monotonic() - self._fetched.time < REFRESH_SECONDS:
                return False
            return self._fetch() and not is_known

    def wait(self) -> None:
        """Returns at once if enough calls are waiting, so that a silent server takes few of the service's threads."""
        fetching = self._fetching
        if fetching and self._waiting_calls.acquire(blocking=False):
            fetching.wait(PAUSE_SECONDS + FETCH_SECONDS)
            self._waiting_calls.release()

    def _trusted(self, key_id: str) -> PublicKey | None:
        keys, fetch_time = self._fetched
        if time.monotonic() - fetch_time > MAX_AGE_SECONDS:
            return None
        if not key_id and len(keys) == 1:  # An issuer with one key need not name it.
            return next(iter(keys.values()))
        return keys.get(key_id)

    def _fetch(self) -> bool:
        """Returns whether a fetch is under way."""
        with self._lock:
            has_just_failed = self._problem and time.monotonic() - self._last_try < FAILURE_SECONDS
            if self._fetching is None and not has_just_failed:
                self._fetching = threading.Event()
                threading.Thread(target=self._run, args=(self._fetching,), name="issuer-keys", daemon=True).start()
            return self._fetching is not None

    def _run(self, done: threading.Event) -> None:
        time.sleep(max(self._last_try + PAUSE_SECONDS - time.monotonic(), 0))
        fetched = self._fetched
        problem = ""
        try:
            fetched = _Fetched(_download_keys(self._source), time.monotonic())
        except (OSError, ValueError, RecursionError, http.client.HTTPException) as failure:
            problem = str(failure)[:300] or type(failure).__name__
            if problem != self._problem:
                log.warning("The keys of %s cannot be fetched: %s", self._source.issuer, problem)
        finally:
            with self._lock:
                self._fetched = fetched
                self._problem = problem
                self._last_try = time.monotonic()
                self._fetching = None
            done.set()


def _download_keys(source: KeySource) -> dict[str, PublicKey]:
    url = source.keys_url
    if not url:
        discovered = _get(source, f"{source.issuer.rstrip('/')}/.well-known/openid-configuration")
        if discovered.get("issuer") != source.issuer:
            raise ValueError(f"its discovery document is for the issuer {discovered.get('issuer')!r}")
        url = str(discovered.get("jwks_uri"))
    listed = _get(source, url).get("keys")
    if not isinstance(listed, list):
        raise ValueError(f"{url} holds no set of keys")
    keys = {}
    for each in listed:
        # A shared secret that is published is none. Kinds that the library lacks are passed over.
        if isinstance(each, dict) and each.get("use", "sig") == "sig" and each.get("kty") != "oct":
            with suppress(jwt.PyJWTError, ValueError, TypeError, KeyError):
                keys[str(each.get("kid", ""))] = PublicKey(jwt.PyJWK(each).key, each.get("alg"))
    return keys


def _get(source: KeySource, url: str) -> dict[str, Any]:
    if not url.startswith("https://"):
        raise ValueError(f"{url!r} is not an https:// URL")
    tls = ssl.create_default_context(cafile=source.ca_file or None)
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Many clusters' own authorities lack extensions that it asks for.
    headers = {"Accept": "application/json, application/jwk-set+json", "User-Agent": "takeback"}
    if source.token_file:
        headers["Authorization"] = f"Bearer {''.join(Path(source.token_file).read_text().split())}"
    # Unlike the usual opener, this one follows no redirect, which could lead the token elsewhere.
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.ProxyHandler())
    opener.add_handler(urllib.request.HTTPSHandler(context=tls))
    with opener.open(urllib.request.Request(url, headers=headers), timeout=FETCH_SECONDS) as response:
        if response.status != http.HTTPStatus.OK:
            raise ValueError(f"{url} answers with the status {response.status}")
        content = response.read(_MAX_BYTES)
    with suppress(ValueError):
        if isinstance(document := json.loads(content), dict):
            return document
    raise ValueError(f"{url} holds no JSON object of up to 1 MiB")
