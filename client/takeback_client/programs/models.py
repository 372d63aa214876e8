"""Chooses the models that a program may reach through the gateway, and finds their keys."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from takeback.type.v1.program_pb2 import Model
from takeback_shared.contracts.programs import ModelAddress, gateway_placeholder
from takeback_shared.errors import FailedPreconditionError, InvalidArgumentError
from takeback_shared.reasons import Reason


class Api(NamedTuple):
    key_header: str
    paths: Sequence[str]
    """Only those that ask a model or list models: the same key often opens files, batches and billing too."""


def _with_versions(paths: str, *versions: str) -> list[str]:
    """Some programs' base URLs end with the version, and others' do not."""
    return [version + path for version in ("", *versions) for path in paths.split()]


APIS = {
    "anthropic": Api("x-api-key", _with_versions("/messages /messages/count_tokens /models /models/*", "/v1")),
    "openai": Api(
        "Authorization",
        _with_versions("/chat/completions /responses /responses/compact /embeddings /models /models/*", "/v1"),
    ),
    "gemini": Api("x-goog-api-key", _with_versions("/models /models/*", "/v1", "/v1beta", "/v1alpha")),
}


@dataclass(frozen=True, kw_only=True)
class ModelChoice:
    """What the caller says about the model. Whatever is left empty comes from the user's variables and settings."""

    provider: str = ""
    """Which of the program's providers is meant. For a program with no profile: anthropic, openai or gemini."""
    url: str = ""
    key_variable: str = ""
    """The caller's variable that holds the key."""
    key_secret: str = ""
    """The sandbox service's secret that holds the key."""
    no_key: bool = False


@dataclass(frozen=True)
class Provider:
    name: str
    api: str
    url: str
    key_variable: str
    """Where the program looks for the key. Empty if the provider needs none."""
    url_variables: Sequence[str] = ()
    """Where the program looks for another base URL."""
    key: str = ""
    key_header: str = ""
    """If it is not the API's usual one."""
    key_secret: str = ""

    def __repr__(self) -> str:
        return f"<Provider {self.name}>"

    @property
    def model_name(self) -> str:
        return re.sub(r"[^\w.-]", "-", self.name, flags=re.ASCII)

    @property
    def gateway_url(self) -> str:
        return gateway_placeholder(self.model_name)

    def with_variables(self, variables: Mapping[str, str]) -> Provider:
        urls = [variables[name] for name in self.url_variables if variables.get(name)]
        return replace(self, url=urls[0] if urls else self.url, key=variables.get(self.key_variable) or self.key)

    def to_message(self) -> Model:
        api = APIS[self.api]
        return Model(
            name=self.model_name,
            url=self.url.strip().rstrip("/"),
            paths=api.paths,
            key_header=self.key_header or api.key_header,
            key_secret=self.key_secret,
        )


# As their makers' libraries read them.
ANTHROPIC = Provider("anthropic", "anthropic", "https://api.anthropic.com", "ANTHROPIC_API_KEY", ["ANTHROPIC_BASE_URL"])
OPENAI = Provider(
    "openai", "openai", "https://api.openai.com/v1", "OPENAI_API_KEY", ["OPENAI_BASE_URL", "OPENAI_API_BASE"]
)
GEMINI = Provider(
    "gemini", "gemini", "https://generativelanguage.googleapis.com", "GEMINI_API_KEY", ["GOOGLE_GEMINI_BASE_URL"]
)
OPENROUTER = Provider("openrouter", "openai", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY")
DEEPSEEK = Provider("deepseek", "openai", "https://api.deepseek.com", "DEEPSEEK_API_KEY")
GROQ = Provider("groq", "openai", "https://api.groq.com/openai/v1", "GROQ_API_KEY")
MISTRAL = Provider("mistral", "openai", "https://api.mistral.ai/v1", "MISTRAL_API_KEY")
XAI = Provider("xai", "openai", "https://api.x.ai/v1", "XAI_API_KEY")


def choose_providers(
    program: str, known: Sequence[Provider], preferred: str, choice: ModelChoice, *, remote: bool, has_login: bool
) -> list[Provider]:
    """The one that the program will use, and then the others for which the user has a key, to switch to."""
    usable = [each for each in known if each.key or not each.key_variable]
    name = choice.provider or preferred or (usable or known)[0].name
    main = next((each for each in known if each.name == name), None)
    if main is None:
        raise InvalidArgumentError(
            Reason.MODEL_UNSUPPORTED,
            f"The gateway knows no provider {name!r} for {program}. Use one of "
            f"{', '.join(each.name for each in known)}, or give it a base URL in {program}'s own settings.",
        )
    main = _with_key(program, replace(main, url=choice.url or main.url), choice, remote, has_login)
    if problem := _url_problem(main):
        raise InvalidArgumentError(
            Reason.MODEL_UNSUPPORTED, f"The gateway cannot serve the provider {main.name}: {problem}."
        )
    if remote or choice != ModelChoice():
        return [main]
    return [main, *(each for each in usable if each.name != name and not _url_problem(each))]


def _with_key(program: str, provider: Provider, choice: ModelChoice, remote: bool, has_login: bool) -> Provider:
    variable = choice.key_variable or provider.key_variable
    if choice.no_key:
        return replace(provider, key="")
    if remote or choice.key_secret:
        return replace(provider, key="", key_secret=choice.key_secret or variable)
    key = os.environ.get(variable, "") if choice.key_variable else provider.key
    if variable and not key.strip():
        raise FailedPreconditionError(
            Reason.MODEL_KEY_MISSING,
            f"{program} has no key for its model. Set {variable}.",
            instead="login" if has_login else "",
        )
    return replace(provider, key=key.strip())


def _url_problem(provider: Provider) -> str:
    try:
        ModelAddress.parse(provider.url.strip())
    except ValueError as mistake:
        return str(mistake).replace("its `url`", "its base URL")
    return ""
