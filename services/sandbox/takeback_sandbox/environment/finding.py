"""What `takeback doctor` says of the `host` environment."""

from __future__ import annotations

from takeback.sandbox.v1.workspace_pb2 import Finding
from takeback.type.v1.environment_pb2 import Environment
from takeback_sandbox.environment.paths import as_text
from takeback_sandbox.environment.selection import Selector
from takeback_sandbox.host.capabilities import HostCapabilities
from takeback_sandbox.resources.allowed_locations import AllowedLocations
from takeback_sandbox.resources.environment import check_variables


def host_finding(environment: Environment, allowed: AllowedLocations, capabilities: HostCapabilities) -> Finding:
    """Lists what it would show this caller, whatever the project."""
    check_variables(environment)
    selector = Selector(allowed, environment.variables["HOME"], [])
    selector.add_terminal(environment.variables)
    selection = selector.finish()
    shown = sorted(map(as_text, [*selection.folders, *selection.files]))
    problems = selection.warnings
    if selection.folders and capabilities.overlay_unavailable_reason:
        problems.append("Without overlays, commands can only read these folders. See the line on overlay.")
    detail = f"it shows {', '.join(shown) or 'no folder beyond those of the system'}"
    return Finding(name="host environment", works=not problems, detail=detail, remedy=" ".join(problems))
