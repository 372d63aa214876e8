"""Pins resources' images, and gives them to workspaces."""

from __future__ import annotations

import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from takeback_sandbox.host.data_folders import DataFolders
from takeback_sandbox.host.trash import Trash
from takeback_sandbox.images.cache import LINKS, CachedImage, ImageCache, ImageRecord
from takeback_sandbox.images.logins import NO_LOGIN, auth_file
from takeback_sandbox.images.manifests import Manifest, UnusableImageError
from takeback_sandbox.images.skopeo import Described, Skopeo
from takeback_sandbox.images.tools import TOOLS, ToolError, Watch, bytes_in, find_tool
from takeback_sandbox.images.unpacking import ROOT, unpack
from takeback_sandbox.process.confinement import Confinement
from takeback_sandbox.resources.image_reference import DIGEST, ImageReference
from takeback_sandbox.resources.resolved import ResolvedResource
from takeback_sandbox.settings import Settings
from takeback_shared.errors import FailedPreconditionError, InvalidArgumentError, PermissionDeniedError
from takeback_shared.reasons import Reason

_REFUSED = r"unauthori[sz]ed|denied|authenticat|password"
_ADVICE = {
    _REFUSED: "Check its name, and give its login as the image's `secret`.",
    r"x509|certificate": "Put the registry's authority in TAKEBACK_REGISTRY_CA_FILE.",
    r"HTTP response to HTTPS": "For a registry without TLS, list it in TAKEBACK_INSECURE_REGISTRIES.",
    r"manifest unknown|name unknown|not found": "Check its name, and that it is still in the registry.",
    r"": "Check that the sandbox service can reach the registry, and try again.",
}


class ImageLibrary:
    def __init__(self, settings: Settings, folders: DataFolders, trash: Trash, confinement: Confinement) -> None:
        self.cache = ImageCache(folders, trash)
        self._settings = settings
        self._scratch = folders.scratch
        self._trash = trash
        self._confinement = confinement

    def check_new(self, resource: ResolvedResource) -> None:
        """Asks the registry even for an image that is cached, which may have been fetched with another's login."""
        if resource.has_image:
            with self._reading(resource, self._allowed_reference(resource)) as skopeo:
                self._describe(skopeo, *skopeo.manifest(skopeo.reference.digest))

    def pin(self, resource: ResolvedResource) -> str:
        """The digest that its reference stands for now."""
        reference = self._allowed_reference(resource)
        if reference.digest and self.cache.entry_for(reference).exists():
            return reference.digest
        with self._reading(resource, reference) as skopeo:
            digest, manifest = skopeo.manifest(reference.digest)
            if not self.cache.entry_for(reference.at(digest)).exists():
                self._describe(skopeo, digest, manifest)
        return digest

    def attach(self, resource: ResolvedResource, digest: str, workspace: Path, watch: Watch) -> CachedImage:
        """Keeps the image for as long as the workspace's folder is there. Without a digest, it pins the image now."""
        reference = self._allowed_reference(resource)
        if digest and (not re.fullmatch(DIGEST, digest) or reference.digest not in ("", digest)):
            raise InvalidArgumentError(
                Reason.INVALID_WORKSPACE, f"That is no digest of {reference}. Give the one that GetResource pinned."
            )
        pinned = reference.at(digest or self.pin(resource))
        entry = self.cache.entry_for(pinned)
        with self.cache.reserving(entry, workspace / LINKS / resource.name, watch):
            if not entry.exists():
                with self._reading(resource, pinned, watch) as skopeo:
                    self._fetch(skopeo, entry)
        return CachedImage.at(entry)

    def attached(self, resource: ResolvedResource, workspace: Path) -> CachedImage:
        """Raises FileNotFoundError if it is gone."""
        self._allowed_reference(resource)
        return CachedImage.at(workspace / LINKS / resource.name)

    def _allowed_reference(self, resource: ResolvedResource) -> ImageReference:
        """Asked at each use, since the operator's settings can change."""
        reference = ImageReference.parse(resource.definition.environment.image.reference)
        if self._settings.bounds_registries and not any(map(reference.is_under, self._settings.allowed_registries)):
            raise PermissionDeniedError(
                Reason.REGISTRY_NOT_ALLOWED,
                f"This server may not use the image {reference}, which is not within TAKEBACK_ALLOWED_REGISTRIES. "
                "Choose another, or ask its operator.",
            )
        if self._confinement.unconfined:
            raise FailedPreconditionError(
                Reason.ENVIRONMENT_UNAVAILABLE,
                "An image needs bubblewrap, which does not work here. See `takeback doctor`, or leave out the image.",
            )
        return reference

    def _describe(self, skopeo: Skopeo, digest: str, manifest: Manifest) -> Described:
        described = skopeo.describe(digest, manifest)
        self._check_size(described.packed_bytes)
        return described

    def _fetch(self, skopeo: Skopeo, entry: Path) -> None:
        def watch_unpacking() -> None:
            skopeo.watch()
            if (skopeo.folder / ROOT).is_dir():
                self._check_size(bytes_in(skopeo.folder / ROOT))

        described = self._describe(skopeo, *skopeo.manifest(skopeo.reference.digest))
        skopeo.download(described.digest)
        root = unpack(skopeo.folder, self._confinement, watch_unpacking)
        watch_unpacking()
        self.cache.add(entry, root, ImageRecord(digest=skopeo.reference.digest, variables=described.variables))

    def _check_size(self, size: int) -> None:
        if size > self._settings.image_bytes:
            limit = f"{self._settings.image_bytes:,} bytes"
            raise UnusableImageError(f"takes more than {limit}. Use a smaller one, or raise TAKEBACK_IMAGE_BYTES")

    @contextmanager
    def _reading(
        self, resource: ResolvedResource, reference: ImageReference, watch: Watch = lambda: None
    ) -> Iterator[Skopeo]:
        for tool in TOOLS:
            find_tool(tool)
        settings = self._settings
        is_own = reference.is_on_loopback and not settings.is_bounded
        is_insecure = is_own or any(map(reference.is_under, settings.insecure_registries))
        login = _login(resource, reference)
        folder = self._scratch / secrets.token_hex(8)
        folder.mkdir(parents=True)
        try:
            yield Skopeo(
                reference,
                folder,
                login,
                settings.registry_ca_file,
                is_insecure,
                settings.registry_timeout_seconds,
                watch,
            )
        except UnusableImageError as problem:
            raise FailedPreconditionError(Reason.IMAGE_UNUSABLE, f"The image {reference} {problem}.") from None
        except ToolError as failure:
            advice = _advice(failure, resource.definition.environment.image.secret)
            raise FailedPreconditionError(
                Reason.IMAGE_UNREACHABLE, f"The image {reference} cannot be fetched: {failure}. {advice}"
            ) from None
        finally:
            self._trash.take(folder)


def _advice(failure: ToolError, secret: str) -> str:
    if secret and re.search(_REFUSED, str(failure), re.IGNORECASE):
        return f"Check its name, and that the secret {secret} holds a valid login that may pull it."
    return next(text for cause, text in _ADVICE.items() if re.search(cause, str(failure), re.IGNORECASE))


def _login(resource: ResolvedResource, reference: ImageReference) -> bytes:
    name = resource.definition.environment.image.secret
    if not name:
        return NO_LOGIN
    try:
        return auth_file(resource.access.secrets.login(name), reference.registry)
    except ValueError as problem:
        raise FailedPreconditionError(
            Reason.IMAGE_UNREACHABLE,
            f"The secret {name} is no login for a registry: {problem}. Make it USER:PASSWORD, or Docker's config.json.",
        ) from None
