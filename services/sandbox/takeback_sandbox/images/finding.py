"""What `takeback doctor` says of images."""

from __future__ import annotations

import subprocess

from takeback.sandbox.v1.workspace_pb2 import Finding
from takeback_sandbox.images.manifests import this_platform
from takeback_sandbox.images.tools import TOOLS, find_tool
from takeback_sandbox.settings import Settings
from takeback_shared.errors import FailedPreconditionError


def images_finding(settings: Settings, *, unconfined: bool) -> Finding:
    if unconfined:
        return _refused("commands run unconfined", "For resources with an image, make bubblewrap work.")
    try:
        versions = " and ".join(map(_version_of, TOOLS))
    except (FailedPreconditionError, OSError, subprocess.CalledProcessError):
        return _refused(f"they need {' and '.join(TOOLS)}", "For resources with an image, install both.")
    if settings.bounds_registries and not settings.allowed_registries:
        return _refused("no registry is allowed", "For resources with an image, set TAKEBACK_ALLOWED_REGISTRIES.")
    registries = ", ".join(settings.allowed_registries) or "any registry"
    return Finding(name="images", works=True, detail=f"{versions} fetch images for {this_platform()} from {registries}")


def _version_of(tool: str) -> str:
    said = subprocess.run([find_tool(tool), "--version"], capture_output=True, errors="replace", check=True).stdout
    return " ".join(said.replace(" version", "").split()[:2])


def _refused(cause: str, remedy: str) -> Finding:
    return Finding(name="images", detail=cause, remedy=remedy)
