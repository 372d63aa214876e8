"""Settings that every service has. Each comes from the environment, as `TAKEBACK_` and its name in capitals."""

from __future__ import annotations

import difflib
import json
import os
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, Literal, Self, get_args, get_origin

import pydantic_settings
from pydantic import BaseModel, Field, SecretStr, ValidationError, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from takeback_shared.errors import SettingsError

_LONGEST_VALUE_SHOWN = 200


class ServiceSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="TAKEBACK_", frozen=True, use_attribute_docstrings=True)

    listen: str
    """Where to serve: `unix:PATH` or `HOST:PORT`."""
    database_url: str
    """The service's own database: `sqlite:///PATH` or `postgresql://…`."""
    data_dir: Path
    """A private folder for the service's files."""
    checkpoint_address: str = ""
    """Where the checkpoint service is."""
    invariant_address: str = ""
    """Where the invariant service is."""
    sandbox_address: str = ""
    """Where the sandbox service is."""
    sandbox_replica_address: str = ""
    """Where one sandbox replica is, with `{replica}` for its name. Needed if there is more than one."""
    max_calls: int = Field(64, ge=1)
    """How many calls with a single response may run at once. More are refused with RESOURCE_EXHAUSTED."""
    max_streams: int = Field(128, ge=1)
    """How many calls with a stream of responses may be open at once."""
    max_process_streams: int = Field(512, ge=1)
    """How many followers of output and forwarded connections may be open at once, beside those streams."""

    tls_cert_file: str = ""
    """The service's certificate chain (PEM). It is also shown to peers that ask for a client certificate."""
    tls_key_file: str = ""
    """That certificate's private key (PEM, not encrypted)."""
    tls_ca_file: str = ""
    """The authorities that sign the peers' certificates (PEM). The default is the public ones."""
    tls_client_ca_file: str = ""
    """If set, each caller must show a certificate that one of these authorities signed (mutual TLS)."""
    tls_server_name: str = ""
    """The name to expect in the peers' certificates. The default is the host in each address."""
    token_keys_file: str = ""
    """The public keys that callers' tokens are signed with (PEM, one after the other)."""
    token_issuers_file: str = ""
    """The [OpenID Connect issuers](issuers.md) whose tokens are accepted too, and the roles that they grant (YAML)."""
    revoked_tokens_file: str = ""
    """The ids of tokens that are no longer accepted, one a line."""
    token: SecretStr = SecretStr("")
    """This service's own token, with the role `service`, for its calls to peers."""
    token_file: str = ""
    """A file that holds that token instead, so that it can be renewed without a restart."""
    insecure: bool = False
    """Allows TCP without a certificate, or without token keys and issuers. Whichever of them is set stays in force."""

    prune_interval_hours: float | None = Field(None, gt=0, le=8784)
    """How often the service deletes what is past its retention time. Unset, it never does so on a schedule."""
    keep_plans_days: float | None = Field(None, gt=0, le=1e6)
    """How long after its end a scheduled prune deletes a plan, with its history and events. Unset, all are kept."""

    health_listen: str = ""
    """A second `HOST:PORT` with only the health service, without TLS, for probes."""
    shutdown_delay_seconds: float = Field(0, ge=0, le=86400)
    """How long a stopping replica reports NOT_SERVING and still takes calls, so that balancers can notice."""
    shutdown_grace_seconds: float = Field(5, ge=0, le=86400)
    """How long running calls then get to finish, before they are cancelled."""
    connection_age_seconds: float = Field(300, ge=1, le=86400)
    """After this long a caller is asked to connect anew, which is how it finds new replicas. Its calls go on."""
    log_format: Literal["json", "text"] = "json"
    """How `takeback serve` writes its log, which goes to standard error."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """The least that `takeback serve` logs. At `debug` there is a line for every call."""

    @property
    def checks_tokens(self) -> bool:
        return bool(self.token_keys_file or self.token_issuers_file)

    @property
    def prune_interval_seconds(self) -> float | None:
        return None if self.prune_interval_hours is None else self.prune_interval_hours * 3600

    @property
    def plans_kept_microseconds(self) -> int | None:
        return None if self.keep_plans_days is None else int(self.keep_plans_days * 86400 * 1e6)

    @field_validator("keep_plans_days")
    @classmethod
    def _needs_a_schedule(cls, days: float | None, info: ValidationInfo) -> float | None:
        if days is not None and info.data.get("prune_interval_hours") is None:
            raise ValueError("it would delete nothing without TAKEBACK_PRUNE_INTERVAL_HOURS")
        return days

    @classmethod
    def load(cls, **given: Any) -> Self:
        """Reads the environment, less the `given` values. A wrong setting is refused by name."""
        try:
            return cls(**given)
        except ValidationError as failure:
            first = failure.errors()[0]
            name, *keys = map(str, first["loc"])
            kind = cls.model_fields[name].annotation if name in cls.model_fields else None
            if first["type"] == "missing":
                problem = "it is required"
            elif first["type"] == "extra_forbidden" and keys:
                problem = f"there is no such key, only {', '.join(_keys_of(kind))}"
            else:
                problem = first["msg"].removeprefix("Value error, ")
                if kind is not SecretStr and name != "database_url":
                    problem += value_in_message(first["input"])
            raise SettingsError(name, f"at {'.'.join(keys)!r}, {problem}" if keys else problem) from None
        except pydantic_settings.SettingsError as failure:
            name = re.findall(r'field "(\w+)"', str(failure))[0]
            problem = f"it must be JSON, such as {_example_of(cls.model_fields[name].annotation)}"
            if isinstance(mistake := failure.__cause__, json.JSONDecodeError):
                problem += f", and is not at character {mistake.pos + 1}{value_in_message(mistake.doc)}"
            raise SettingsError(name, problem) from None

    @classmethod
    def refuse_misspellings(cls, of_other_services: Callable[[], Collection[str]] = tuple) -> None:
        """A variable that is nearly a setting would leave that setting, perhaps a guard, quietly unset.

        Services may share their variables, so another's setting is no misspelling.
        """
        for variable in os.environ:
            prefix, _, name = variable.lower().partition("_")
            if prefix != "takeback" or name in cls.model_fields:
                continue
            nearest = difflib.get_close_matches(name, cls.model_fields, n=1, cutoff=0.82)
            if nearest and name not in of_other_services():
                raise SettingsError(name, f"there is no such setting, and the nearest is TAKEBACK_{nearest[0].upper()}")


def value_in_message(value: object) -> str:
    """To follow what is wrong with it. Empty for a whole list or map, and for what may have a password in a URL."""
    if not isinstance(value, str | int | float) or re.search(r":.*@|://.*\?", str(value), re.DOTALL):
        return ""
    shown = repr(value)
    if len(shown) > _LONGEST_VALUE_SHOWN:
        shown = f"{shown[:_LONGEST_VALUE_SHOWN]}…"
    return f" (the value is {shown})"


def _keys_of(kind: Any) -> list[str]:
    """Those that each entry of a map may have."""
    models = [each for each in get_args(kind) if isinstance(each, type) and issubclass(each, BaseModel)]
    return [key for model in models for key in model.model_fields]


def _example_of(kind: Any) -> str:
    if get_origin(kind) is not dict:
        return '["one", "two"]'
    keys = ", ".join(f'"{key}": …' for key in _keys_of(kind))
    return f'{{"NAME": {{{keys}}}}}'
