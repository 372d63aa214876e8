"""The sandbox service's settings."""

from __future__ import annotations

from pathlib import Path

from pydantic import Field

from takeback_shared.settings import ServiceSettings


class Settings(ServiceSettings):
    replica: str = "local"
    """This replica's stable name."""
    private_dirs: list[Path] = []  # noqa: RUF012
    """Folders that commands must never see and resources must not overlap, besides the data folder."""
    allow_unconfined: bool = False
    """Whether to run commands without bubblewrap where it does not work. Plans record that."""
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
    """How much a command may print before it is ended. 1 MiB of it is kept."""
    workspace_idle_seconds: float = Field(1800, gt=0)
    """After how long an unused workspace lets go of its mounts, watches and memory."""
