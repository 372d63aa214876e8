"""Opens an S3 bucket as the settings say, and puts its failures into words."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, NamedTuple

from obstore.exceptions import BaseError
from obstore.store import S3Store

from takeback_shared.errors import InvalidArgumentError, SettingsError, UnavailableError
from takeback_shared.reasons import Reason

_PROBE_SECONDS = 5


class _S3Option(NamedTuple):
    variables: tuple[str, ...]
    """The standard ones that stand in for Takeback's setting, the strongest first."""
    pattern: str
    meaning: str


_TOKEN_PATTERN = r"[!-~]+"
_TOKEN_MEANING = "must have no spaces or special characters inside"
_OPTIONS = {
    "endpoint": _S3Option(
        ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"),
        r"https?://[\w.:\[\]-]+(/[\w./~%-]*)?",
        "must be an address such as https://s3.example.com",
    ),
    "region": _S3Option(("AWS_REGION", "AWS_DEFAULT_REGION"), r"[\w.-]+", "must be a name such as us-east-1"),
    "access_key_id": _S3Option(("AWS_ACCESS_KEY_ID",), _TOKEN_PATTERN, _TOKEN_MEANING),
    "secret_access_key": _S3Option(("AWS_SECRET_ACCESS_KEY",), r".+", "must be one line"),
    "session_token": _S3Option(("AWS_SESSION_TOKEN", "AWS_TOKEN"), _TOKEN_PATTERN, _TOKEN_MEANING),
}
_KEY_PARTS = ("access_key_id", "secret_access_key")

_CHECK_KEY = "Check TAKEBACK_S3_ACCESS_KEY_ID and TAKEBACK_S3_SECRET_ACCESS_KEY, or the AWS_ variables"
_CHECK_REGION = "Set TAKEBACK_S3_REGION to the bucket's region"
_REMEDIES = {
    "NoSuchBucket": "Create the bucket, or correct TAKEBACK_CONTENT_URL",
    "AccessDenied": "Allow the key to put, get, list and delete objects under TAKEBACK_CONTENT_URL",
    **dict.fromkeys(("InvalidAccessKeyId", "SignatureDoesNotMatch", "InvalidToken", "ExpiredToken"), _CHECK_KEY),
    **dict.fromkeys(("AuthorizationHeaderMalformed", "PermanentRedirect", "InvalidRegion"), _CHECK_REGION),
    "RequestTimeTooSkewed": "Set this machine's clock",
}


class Bucket(NamedTuple):
    store: S3Store
    probe_store: S3Store
    """The same for probes, which must not spend minutes on retries."""


def open_bucket(url: str, settings: Mapping[str, str]) -> Bucket:
    config: Any = _resolve(settings)
    client: Any = {"allow_http": config.get("endpoint", "").startswith("http://")}
    quick = timedelta(seconds=_PROBE_SECONDS)
    hidden = [variable for option in _OPTIONS.values() for variable in option.variables]
    if "access_key_id" in settings:
        hidden.append("AWS_SKIP_SIGNATURE")
    try:
        with _hiding(hidden):
            return Bucket(
                S3Store.from_url(url, config=config, client_options=client),
                S3Store.from_url(
                    url,
                    config=config,
                    client_options=client | {"timeout": quick},
                    retry_config={"max_retries": 2, "retry_timeout": quick},
                ),
            )
    except (BaseError, ValueError) as failure:
        raise SettingsError("content_url", str(failure).partition("\n")[0]) from None


def _resolve(settings: Mapping[str, str]) -> dict[str, str]:
    """Takeback's settings, then the standard variables. obstore panics on a value that a request cannot carry."""
    has_own_key = any(name in settings for name in _KEY_PARTS)
    config = {}
    for name, option in _OPTIONS.items():
        sources = {f"TAKEBACK_S3_{name.upper()}": settings.get(name, "")}
        # A key's parts come from one place. Another key's session token would have it refused.
        if not (has_own_key and name in (*_KEY_PARTS, "session_token")):
            sources |= {variable: os.environ.get(variable, "") for variable in option.variables}
        for variable, given in sources.items():
            # A secret that was made from a file usually ends in a newline.
            if value := given.strip():
                if not re.fullmatch(option.pattern, value, re.ASCII):
                    raise InvalidArgumentError(
                        Reason.INVALID_SETTING, f"{variable} is wrong: it {option.meaning}. Set it and start again."
                    )
                config[name] = value
                break
    if has_own_key:
        for name in _KEY_PARTS:
            if name not in config:
                raise SettingsError(f"s3_{name}", "it is required with the other half of the key")
    return config


@contextmanager
def _hiding(variables: list[str]) -> Iterator[None]:
    """obstore reads the environment as a store is made, and lets some of it win over what it is given."""
    saved = {name: os.environ.pop(name) for name in variables if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(saved)


def store_failed(failure: BaseException) -> UnavailableError:
    """Of S3's answer it takes only the code and the message. The rest can hold the key's id and a signature."""
    text = str(failure).partition("\n\nDebug source:")[0]
    answer = dict(re.findall(r"<(Code|Message)>([^<]*)</", text))
    if "redirect without LOCATION" in text:  # obstore drops this answer's body.
        answer = {"Code": "PermanentRedirect", "Message": "The bucket is in another region"}
    code = answer.get("Code", "")
    if code:
        cause = f"{code}: {answer.get('Message', '').rstrip('.')}"
        metadata = {"s3_code": code}
    else:
        cause = text.partition("\n")[0]
        metadata = {}
    remedy = _REMEDIES.get(code, "Check it")
    return UnavailableError(
        Reason.CONTENT_STORE_UNAVAILABLE,
        f"The content store failed ({' '.join(cause.split())[:400]}). {remedy}, then try again.",
        **metadata,
    )
