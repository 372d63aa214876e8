"""The names of OCI images, as `docker pull` takes them."""

from __future__ import annotations

import re
from typing import NamedTuple

from takeback_shared.contracts.hosts import Host, as_address

DIGEST = r"sha256:[0-9a-f]{64}"
_DOCKER_HUB = "docker.io"
_LONGEST = 500
_COMPONENT = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_REGISTRY = r"[A-Za-z0-9](?:[A-Za-z0-9.-]*[A-Za-z0-9])?(?::[0-9]{1,5})?"
_PATH = rf"{_COMPONENT}(?:/{_COMPONENT})*"
_REST = re.compile(rf"(?P<path>{_PATH})(?::(?P<tag>\w[\w.-]{{0,127}}))?(?:@(?P<digest>{DIGEST}))?", re.ASCII)
_PREFIX = re.compile(rf"{_REGISTRY}(?:/{_PATH})?")


class ImageReference(NamedTuple):
    registry: str
    path: str
    tag: str
    digest: str

    @classmethod
    def parse(cls, text: str) -> ImageReference:
        """Fills in Docker's defaults. Raises ValueError with what is wrong."""
        registry, has_slash, rest = text.partition("/")
        if not (has_slash and _looks_like_registry(registry)):
            registry = _DOCKER_HUB
            rest = text
        found = _REST.fullmatch(rest) if len(text) <= _LONGEST else None
        if found is None or not _is_registry(registry):
            raise ValueError(f"{_without_password(text)!r} is not an image's name")
        registry = registry.lower()
        if registry == f"index.{_DOCKER_HUB}":
            registry = _DOCKER_HUB
        path = found["path"]
        if registry == _DOCKER_HUB and "/" not in path:
            path = f"library/{path}"
        digest = found["digest"] or ""
        return cls(registry, path, found["tag"] or ("" if digest else "latest"), digest)

    def __str__(self) -> str:
        return self.repository + (f":{self.tag}" if self.tag else "") + (f"@{self.digest}" if self.digest else "")

    @property
    def repository(self) -> str:
        return f"{self.registry}/{self.path}"

    @property
    def is_on_loopback(self) -> bool:
        name = Host.parse(self.registry).name
        address = as_address(name)
        return address.is_loopback if address else name == "localhost"

    def at(self, digest: str) -> ImageReference:
        return self._replace(digest=digest)

    def is_under(self, prefix: str) -> bool:
        return f"{self.repository}/".startswith(f"{prefix.lower()}/")


def is_prefix(text: str) -> bool:
    """Whether it is a registry, perhaps with the start of a path."""
    return _PREFIX.fullmatch(text) is not None and _looks_like_registry(text.partition("/")[0])


def _looks_like_registry(word: str) -> bool:
    return "." in word or ":" in word or word == "localhost"


def _is_registry(word: str) -> bool:
    try:
        Host.parse(word)
    except ValueError:
        return False
    return re.fullmatch(_REGISTRY, word) is not None


def _without_password(text: str) -> str:
    return re.sub(r"^(\w+://)?[^/@]*@(?=.*/)", r"\1***@", text[:_LONGEST])
