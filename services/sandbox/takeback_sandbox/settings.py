"""The sandbox service's settings."""

from __future__ import annotations

from pathlib import Path

from pydantic import DirectoryPath, Field, FilePath, field_validator

from takeback_sandbox.resources.access import NamespaceLocations
from takeback_sandbox.resources.allowed_locations import AllowedHosts, AllowedRoots
from takeback_sandbox.resources.image_reference import is_prefix
from takeback_shared.auth.tls import holds_certificates
from takeback_shared.ids import REPLICA_NAME, is_namespace
from takeback_shared.settings import ServiceSettings


class Settings(ServiceSettings):
    replica: str = Field("local", pattern=f"^{REPLICA_NAME}$")
    """This replica's stable name, which must be its own. It is a DNS label, since peers make an address of it."""
    heartbeat_seconds: float = Field(5, gt=0, le=3600)
    """How often a replica on PostgreSQL says that it is alive. After four misses it counts as gone."""
    max_workspaces: int = Field(256, ge=1)
    """How many workspaces this replica holds. When all replicas are full, plans queue."""
    allowed_roots: AllowedRoots = []  # noqa: RUF012
    """The folders under which resources and their read-only folders may be. On TCP, the default allows none."""
    allowed_hosts: AllowedHosts = []  # noqa: RUF012
    """The hosts that git and PostgreSQL URLs and `allow_hosts` may name: `name` or `*.name`, with `:port` or any."""
    namespace_locations: dict[str, NamespaceLocations] = {}  # noqa: RUF012
    """By namespace, the `roots` and `hosts` that it has in place of those two. See [tenants](tenants.md)."""
    namespace_secrets_dir: DirectoryPath | None = None
    """Has a file for each secret, as `NAMESPACE/NAME` or `NAMESPACE/RESOURCE/NAME`. Logins end in `_LOGIN`."""
    git_ca_file: FilePath | None = None
    """Authorities that sign git servers' certificates (PEM), besides the system's."""
    git_known_hosts_file: FilePath | None = None
    """Git servers' SSH keys, as `known_hosts`, for resources that are isolated or have a `credential`."""
    allowed_registries: list[str] = []  # noqa: RUF012
    """Where images may come from: `HOST[:PORT]`, perhaps with the start of a path. On TCP, the default allows none."""
    insecure_registries: list[str] = []  # noqa: RUF012
    """Those that may have no TLS, or a certificate that cannot be verified. They must be allowed too."""
    registry_ca_file: FilePath | None = None
    """Authorities that sign registries' certificates (PEM), besides the system's."""
    registry_timeout_seconds: float = Field(20, gt=0)
    """How long a registry may send nothing."""
    image_bytes: int = Field(16 << 30, ge=1)
    """How large an image may be, packed or unpacked."""
    postgresql_dirs: list[Path] = []  # noqa: RUF012
    """Folders with PostgreSQL's server programs for rehearsals, before those on the PATH and in the usual places."""
    rehearsal_idle_seconds: float = Field(300, gt=0)
    """After how long without a connection a rehearsal's server stops. It starts again when it is needed."""
    private_dirs: list[Path] = []  # noqa: RUF012
    """Folders that commands must never see and resources must not overlap, besides the data folder."""
    allow_unconfined: bool = False
    """Whether to run commands without bubblewrap where it does not work. Plans record that."""
    cgroup: Path | None = None
    """The folder of a cgroup v2 that is delegated to the service. By default its own, if systemd has marked that so."""
    step_uid: int = Field(65534, ge=1)
    """The user that a root service runs commands as."""
    step_gid: int = Field(65534, ge=1)
    """That user's group."""
    step_timeout_seconds: float = Field(600, gt=0)
    """How long a step or check may take, unless it says otherwise."""
    step_memory_bytes: int = Field(4 << 30, ge=16 << 20)
    """How much memory a command's processes may use together. Its temporary folders may hold as much again."""
    step_processes: int = Field(4096, ge=16)
    """How many processes and threads a command may have."""
    step_output_bytes: int = Field(256 << 20, ge=1)
    """How much a command may print before it is ended. 1 MiB of it is stored with its decision."""
    step_input_lease_seconds: float = Field(15, ge=1)
    """How long a step that reads its caller's input goes on without a word from that caller."""
    workspace_idle_seconds: float = Field(1800, gt=0)
    """After how long an unused workspace lets go of its mounts, watches and memory."""
    workspace_keep_seconds: float = Field(86400, gt=0)
    """After how long a plan's unused workspace is deleted. It is rebuilt from its checkpoint when it is needed."""
    workspace_yield_seconds: float = Field(60, gt=0)
    """After how long it may be deleted sooner, to make room on a full replica."""

    @property
    def is_bounded(self) -> bool:
        """Whether roots and hosts are enforced. A private socket's only caller could reach the same places itself."""
        has_limits = bool(self.allowed_roots or self.allowed_hosts or self.namespace_locations)
        return has_limits or not self.listen.startswith("unix:")

    @property
    def other_private_folders(self) -> list[Path]:
        """Besides the data folder."""
        return [*self.private_dirs, *filter(None, [self.namespace_secrets_dir])]

    @property
    def bounds_registries(self) -> bool:
        return self.is_bounded or bool(self.allowed_registries)

    @field_validator("git_ca_file", "registry_ca_file")
    @classmethod
    def _authorities(cls, file: Path | None) -> Path | None:
        if file is not None and not holds_certificates(file):
            raise ValueError("it must be readable, and hold certificates in PEM form")
        return file

    @field_validator("allowed_registries", "insecure_registries")
    @classmethod
    def _registries(cls, registries: list[str]) -> list[str]:
        if wrong := [registry for registry in registries if not is_prefix(registry)]:
            raise ValueError(
                f"{wrong[0]!r} is not a registry such as docker.io, registry.example/acme or localhost:5000"
            )
        return registries

    @field_validator("namespace_locations")
    @classmethod
    def _namespaces(cls, by_namespace: dict[str, NamespaceLocations]) -> dict[str, NamespaceLocations]:
        if wrong := [name for name in by_namespace if not is_namespace(name)]:
            raise ValueError(f"{wrong[0]!r} is not a namespace in lower case")
        return by_namespace
