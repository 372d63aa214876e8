"""A registry on loopback, and images that are made of this machine's busybox and git."""

import base64
import functools
import gzip
import hashlib
import io
import json
import re
import shutil
import subprocess
import tarfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import NamedTuple

import zstandard

from takeback_sandbox.images.manifests import this_platform
from tests.support.web import serving

ARCHITECTURE = this_platform().removeprefix("linux/")
_TYPES = {
    "oci": ("oci.image.manifest.v1+json", "oci.image.config.v1+json", "oci.image.layer.v1.tar+gzip"),
    "zstd": ("oci.image.manifest.v1+json", "oci.image.config.v1+json", "oci.image.layer.v1.tar+zstd"),
    "docker": (
        "docker.distribution.manifest.v2+json",
        "docker.container.image.v1+json",
        "docker.image.rootfs.diff.tar.gzip",
    ),
}


class Link(NamedTuple):
    target: str


class File(NamedTuple):
    content: bytes = b""
    mode: int = 0o755
    kind: bytes = tarfile.REGTYPE


def layer(entries):
    """A tar archive. Each entry is a file's text, a `File` or a `Link`."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for path, entry in entries.items():
            info = tarfile.TarInfo(path.lstrip("/"))
            if isinstance(entry, Link):
                info.type, info.linkname = tarfile.SYMTYPE, entry.target
                tar.addfile(info)
                continue
            file = File(entry.encode(), 0o644) if isinstance(entry, str) else entry
            info.size, info.mode, info.type = len(file.content), file.mode, file.kind
            tar.addfile(info, io.BytesIO(file.content))
    return archive.getvalue()


def _program(name):
    """With the libraries that it needs."""
    program = shutil.which(name, path="/usr/bin:/bin")
    needed = subprocess.run(["ldd", program], capture_output=True, text=True, check=False).stdout
    libraries = {path: File(Path(path).read_bytes()) for path in re.findall(r"(/\S+) \(0x", needed)}
    return {f"/usr/bin/{name}": File(Path(program).read_bytes()), **libraries}


@functools.cache
def shell_layer():
    applets = subprocess.run(["busybox", "--list"], capture_output=True, text=True, check=True).stdout.split()
    links = {f"/usr/bin/{name}": Link("busybox") for name in applets if name != "busybox"}
    return layer(
        {**_program("busybox"), **links, "/bin": Link("usr/bin"), "/etc/passwd": "root:x:0:0::/root:/bin/sh\n"}
    )


@functools.cache
def git_layer():
    return layer(_program("git"))


def digest_of(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


@functools.cache
def _packed(archive, form):
    return zstandard.compress(archive, 1) if form == "zstd" else gzip.compress(archive, 1, mtime=0)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        registry = self.server.registry
        self.server.seen.append(self.path)
        if "/blobs/" in self.path and self.path.endswith(tuple(registry.held)):
            registry.is_holding.set()
            registry.released.wait()
        login = "Basic " + base64.b64encode(registry.login.encode()).decode()
        if registry.login and self.headers["Authorization"] != login:
            self._refuse(401, "UNAUTHORIZED", "authentication required")
        elif self.path == "/v2/":
            self._answer(200, "application/json", b"{}")
        elif self.path in registry.contents:
            self._answer(200, *registry.contents[self.path])
        else:
            self._refuse(404, "MANIFEST_UNKNOWN", "manifest unknown")

    def handle(self):
        try:
            super().handle()
        except OSError:
            self.close_connection = True  # The client has given up, or does not trust the certificate.

    def handle_one_request(self):
        if self.rfile.peek(1).startswith(b"\x16"):  # As Go's server does, so that clients can tell it has no TLS.
            self.wfile.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")
        else:
            super().handle_one_request()

    def log_message(self, *_):
        pass

    def _refuse(self, status, code, message):
        self._answer(status, "application/json", json.dumps({"errors": [{"code": code, "message": message}]}).encode())

    def _answer(self, status, media_type, body):
        self.send_response(status)
        self.send_header("Content-Type", media_type)
        self.send_header("Content-Length", str(len(body)))
        if status == 401:
            self.send_header("WWW-Authenticate", 'Basic realm="test"')
        self.end_headers()
        self.wfile.write(body)


class Registry:
    def __init__(self, server, login):
        self.host = server.host
        self.seen = server.seen
        self.login = login
        self.contents = {}
        self.held = []
        """The digests of blobs whose download waits for `released`."""
        self.is_holding = threading.Event()
        self.released = threading.Event()

    def push(self, name, *layers, variables=(), architecture=ARCHITECTURE, form="oci", **layer_keys):
        """`name` is `repository:tag`. Returns the manifest's descriptor."""
        manifest_type, config_type, layer_type = _TYPES[form]
        platform = {"os": "linux", "architecture": architecture}
        rootfs = {"type": "layers", "diff_ids": list(map(digest_of, layers))}
        config = json.dumps({**platform, "config": {"Env": variables}, "rootfs": rootfs}).encode()
        manifest = {
            "config": self._store(name, "blobs", config_type, config),
            "layers": [self._store(name, "blobs", layer_type, _packed(each, form)) | layer_keys for each in layers],
        }
        return self.push_manifest(name, manifest_type, manifest) | {"platform": platform}

    def push_index(self, name, *descriptors):
        return self.push_manifest(name, "oci.image.index.v1+json", {"manifests": descriptors})

    def push_manifest(self, name, kind, keys):
        document = json.dumps({"schemaVersion": 2, "mediaType": f"application/vnd.{kind}", **keys}).encode()
        descriptor = self._store(name, "manifests", kind, document)
        repository, _, tag = name.partition(":")
        self.contents[f"/v2/{repository}/manifests/{tag}"] = (descriptor["mediaType"], document)
        return descriptor

    def hold(self, archive):
        self.held.append(digest_of(_packed(archive, "oci")))

    def downloads(self, archive):
        return sum(path.endswith(digest_of(_packed(archive, "oci"))) for path in self.seen)

    def _store(self, name, folder, kind, content):
        descriptor = {"mediaType": f"application/vnd.{kind}", "digest": digest_of(content), "size": len(content)}
        self.contents[f"/v2/{name.partition(':')[0]}/{folder}/{descriptor['digest']}"] = (
            descriptor["mediaType"],
            content,
        )
        return descriptor


@contextmanager
def running_registry(login="", certificate=None):
    with serving(_Handler, certificate) as server:
        server.registry = Registry(server, login)
        try:
            yield server.registry
        finally:
            server.registry.released.set()
