"""Settings that every service has. Each comes from the environment, as `TAKEBACK_` and its name in capitals."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Self

from pydantic import Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from takeback_shared.errors import InvalidArgumentError


class SettingsError(InvalidArgumentError):
    def __init__(self, setting: str, problem: str) -> None:
        super().__init__("INVALID_SETTING", f"TAKEBACK_{setting.upper()} is wrong: {problem}. Set it and start again.")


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

    @classmethod
    def load(cls, **given: Any) -> Self:
        """Reads the environment, less the `given` values. A wrong setting is refused by name."""
        try:
            return cls(**given)
        except ValidationError as failure:
            first = failure.errors()[0]
            problem = "it is required" if first["type"] == "missing" else first["msg"]
            raise SettingsError(str(first["loc"][0]), problem) from None
