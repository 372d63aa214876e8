"""Where a model is. An action names only a provider: addresses and keys come from the service's environment."""

from __future__ import annotations

import importlib.util
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple
from urllib.parse import urlsplit

from takeback_shared.errors import FailedPreconditionError
from takeback_shared.reasons import Reason
from takeback_shared.text import one_line

WHERE = "where the plan service starts (locally: export it, then run `takeback daemon stop`)"


class Api(Enum):
    ANTHROPIC = auto()
    OPENAI = auto()
    OPENAI_CHAT = auto()
    COMPATIBLE = auto()


class _Provider(NamedTuple):
    api: Api
    url_variable: str
    key_variable: str
    default_url: str


_BUILT_IN = {
    "anthropic": _Provider(Api.ANTHROPIC, "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", "https://api.anthropic.com"),
    "openai": _Provider(Api.OPENAI, "OPENAI_BASE_URL", "OPENAI_API_KEY", "https://api.openai.com/v1"),
    "openai-chat": _Provider(Api.OPENAI_CHAT, "OPENAI_BASE_URL", "OPENAI_API_KEY", "https://api.openai.com/v1"),
}


@dataclass(frozen=True)
class Endpoint:
    api: Api
    provider: str
    model_name: str
    url: str
    key: str = field(repr=False)
    url_variable: str
    key_variable: str

    def __str__(self) -> str:
        return one_line(f"{self.provider}:{self.model_name}")


def find_endpoint(model: str, environment: Mapping[str, str]) -> Endpoint:
    """Refuses a model that this service cannot call. It imports nothing, and calls nobody."""
    provider, _, name = model.partition(":")
    prefix = f"TAKEBACK_LLM_{provider.upper().replace('-', '_')}"
    compatible = _Provider(Api.COMPATIBLE, f"{prefix}_URL", f"{prefix}_KEY", default_url="")
    api, url_variable, key_variable, default_url = _BUILT_IN.get(provider, compatible)
    client = "anthropic" if api is Api.ANTHROPIC else "openai"
    if not importlib.util.find_spec("pydantic_ai") or not importlib.util.find_spec(client):
        raise missing_extra()
    url = environment.get(url_variable, "").strip() or default_url
    key = environment.get(key_variable, "").strip()
    if not url:
        raise FailedPreconditionError(
            Reason.PROVIDER_UNKNOWN,
            f"There is no model provider {provider!r}. Use {', '.join(_BUILT_IN)}, "
            f"or set {url_variable} to an OpenAI-compatible address {WHERE}.",
        )
    if not _is_plain_address(url):
        raise FailedPreconditionError(
            Reason.PROVIDER_UNKNOWN,
            f"{url_variable} must be an http or https address with no password. Set it {WHERE}.",
        )
    if not key and api is not Api.COMPATIBLE:
        raise FailedPreconditionError(Reason.MODEL_KEY_MISSING, f"{provider} needs a key. Set {key_variable} {WHERE}.")
    # An HTTP library that refuses a header quotes it.
    if not re.fullmatch(r"[!-~]*", key):
        raise FailedPreconditionError(
            Reason.MODEL_KEY_MISSING,
            f"{key_variable} has a space or a character that no key has. Set it again {WHERE}.",
        )
    return Endpoint(api, provider, name, url, key, url_variable, key_variable)


def missing_extra() -> FailedPreconditionError:
    return FailedPreconditionError(
        Reason.EXTRA_MISSING,
        "The llm actor needs the `llm` extra. Run `pip install '.[llm]'` in Takeback's source, "
        "in the plan service's environment.",
    )


def _is_plain_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and not parts.password
    except ValueError:
        return False
