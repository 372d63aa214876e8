"""Reads one repository of a registry, through skopeo."""

from __future__ import annotations

import hashlib
import os
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from takeback_sandbox.images.manifests import Configuration, Manifest, UnusableImageError, parse
from takeback_sandbox.images.tools import ToolError, Watch, bytes_in, find_tool, run_tool
from takeback_sandbox.resources.image_reference import ImageReference

LAYOUT = "layout:image"
"""The folder and the tag under which an image is downloaded."""
_POLICY = Path("/etc/containers/policy.json")
_PASSED_ON = ("path", "http_proxy", "https_proxy", "no_proxy", "ssl_cert_file", "ssl_cert_dir")


class Described(NamedTuple):
    """The build of an image for this machine."""

    digest: str
    packed_bytes: int
    variables: dict[str, str]


@dataclass(frozen=True)
class Skopeo:
    reference: ImageReference
    folder: Path
    """An empty one, to work in."""
    auth_file: bytes
    ca_file: Path | None
    is_insecure: bool
    timeout_seconds: float
    watch: Watch

    def manifest(self, digest: str) -> tuple[str, Manifest]:
        """The one with this digest, or if that is empty the one that the tag leads to. Returns its digest too."""
        document = self._run("inspect", "--raw", self._source(digest))
        found = f"sha256:{hashlib.sha256(document).hexdigest()}"
        if digest and found != digest:
            raise ToolError(f"the registry answered {digest} with other content")
        return found, parse(Manifest, document)

    def describe(self, digest: str, manifest: Manifest) -> Described:
        if manifest.manifests is not None:
            digest, manifest = self.manifest(manifest.entry_for_this_machine().digest)
        if manifest.manifests is not None:
            raise UnusableImageError("has an index inside its index. Name the inner one by its digest")
        packed_bytes = manifest.packed_bytes()
        configuration = parse(Configuration, self._run("inspect", "--raw", "--config", self._source(digest)))
        configuration.check_platform()
        return Described(digest, packed_bytes, configuration.variables())

    def download(self, digest: str) -> None:
        """Skopeo checks each layer against its digest. Older versions of umoci read no other compression than gzip."""
        options = ("--quiet", "--remove-signatures", "--dest-compress-format=gzip")
        self._run("copy", *options, self._source(digest), f"oci:{LAYOUT}")

    def _source(self, digest: str) -> str:
        version = f"@{digest}" if digest else f":{self.reference.tag}"
        return f"docker://{self.reference.repository}{version}"

    def _run(self, verb: str, *arguments: str) -> bytes:
        # Skopeo looks for further logins in the home folder, and the service's own are not for its callers.
        variables = {name: value for name, value in os.environ.items() if name.lower() in _PASSED_ON}
        variables |= dict.fromkeys(("HOME", "TMPDIR", "XDG_RUNTIME_DIR"), str(self.folder))
        policy = [] if _POLICY.exists() else ["--insecure-policy"]
        with tempfile.TemporaryFile(buffering=0) as login:
            login.write(self.auth_file)
            options = self._options("--src-" if verb == "copy" else "--", login.fileno())
            command = [find_tool("skopeo"), *policy, f"--tmpdir={self.folder}", verb, *options, *arguments]
            return run_tool(command, self.folder, variables, self._watch_for_silence(), [login.fileno()])

    def _options(self, prefix: str, login: int) -> list[str]:
        options = [f"{prefix}authfile=/proc/self/fd/{login}"]
        if self.is_insecure:
            options.append(f"{prefix}tls-verify=false")
        if self.ca_file is not None:
            authorities = self.folder / "authorities"
            authorities.mkdir(exist_ok=True)
            (authorities / "ca.crt").write_bytes(self.ca_file.read_bytes())
            options.append(f"{prefix}cert-dir={authorities}")
        return options

    def _watch_for_silence(self) -> Watch:
        """A download may take any time while it grows."""
        size = 0
        grown_at = time.monotonic()

        def watch() -> None:
            nonlocal size, grown_at
            self.watch()
            if (new_size := bytes_in(self.folder)) != size:
                size = new_size
                grown_at = time.monotonic()
            if time.monotonic() - grown_at > self.timeout_seconds:
                raise ToolError(f"the registry sent nothing for {self.timeout_seconds:g} s")

        return watch
