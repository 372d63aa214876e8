"""What Takeback reads of an image's JSON documents, which are the same in OCI's format and in Docker's."""

from __future__ import annotations

import platform
from typing import TypeVar

from pydantic import BaseModel, Field, ValidationError

from takeback_sandbox.resources.image_reference import DIGEST

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_BASELINE_VARIANTS = ("", "v1", "v8")
_MOST_LISTED = 10


class UnusableImageError(Exception):
    """Carries what is wrong with the image, and what to do, as the end of a sentence that starts with its name."""


class Platform(BaseModel):
    os: str = ""
    architecture: str = ""
    variant: str = ""

    @property
    def name(self) -> str:
        return f"{self.os}/{self.architecture}"


class Descriptor(BaseModel):
    digest: str = Field(pattern=f"^{DIGEST}$")
    size: int = Field(ge=0)
    urls: list[str] | None = None
    platform: Platform = Platform()


class Manifest(BaseModel):
    """An index has `manifests`, one for each platform. An image has the other two."""

    manifests: list[Descriptor] | None = None
    config: Descriptor | None = None
    layers: list[Descriptor] | None = None

    def entry_for_this_machine(self) -> Descriptor:
        entries = self.manifests or []
        fitting = [entry for entry in entries if entry.platform.name == this_platform()]
        if not fitting:
            raise _wrong_platform([entry.platform for entry in entries if entry.platform.os != "unknown"])
        return min(fitting, key=lambda entry: entry.platform.variant not in _BASELINE_VARIANTS)

    def packed_bytes(self) -> int:
        """Raises unless it is an image whose parts all lie in its registry."""
        if self.config is None or not self.layers:
            raise UnusableImageError("has no layers in OCI's or Docker's present format. Build and push it again")
        parts = [self.config, *self.layers]
        if any(part.urls for part in parts):  # They would lead to hosts that nobody has allowed.
            raise UnusableImageError("has parts outside its registry. Push it with all of its layers")
        return sum(part.size for part in parts)


class _Process(BaseModel):
    variables: list[str] | None = Field(None, alias="Env")


class Configuration(Platform):
    config: _Process | None = None

    def check_platform(self) -> None:
        if self.name != this_platform():
            raise _wrong_platform([self])

    def variables(self) -> dict[str, str]:
        found = {}
        for line in (self.config and self.config.variables) or ():
            name, has_value, value = line.partition("=")
            if not (name and has_value) or "\0" in line:
                raise UnusableImageError(f"has the variable {line[:100]!r}, which no process can be given. Remove it")
            found[name] = value
        return found


_Document = TypeVar("_Document", bound=BaseModel)


def parse(kind: type[_Document], document: bytes) -> _Document:
    try:
        return kind.model_validate_json(document)
    except ValidationError:
        raise UnusableImageError(f"has a {kind.__name__.lower()} that is not valid. Build and push it again") from None


def this_platform() -> str:
    machine = platform.machine()
    return f"linux/{_ARCHITECTURES.get(machine, machine)}"


def _wrong_platform(offered: list[Platform]) -> UnusableImageError:
    names = ", ".join(repr(each.name[:40]) for each in offered[:_MOST_LISTED]) or "no platform"
    return UnusableImageError(f"is for {names}, and this machine is {this_platform()}. Use a build for that")
