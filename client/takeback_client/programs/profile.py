"""What Takeback knows about one agent, and what it knows about one start of it."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from takeback_client.programs.models import ModelChoice, Provider, choose_providers
from takeback_client.programs.setup import HOOK, SetupBuilder
from takeback_shared.contracts.programs import STAND_IN_KEY

# A call may wait at a gate for days, and an agent runs it once its hook has timed out. JavaScript's timers end at 24.
HOOK_TIMEOUT_SECONDS = 24 * 24 * 60 * 60


@dataclass(frozen=True, kw_only=True)
class AgentProfile:
    name: str
    configure: Callable[[Launch], None]
    """Reads the user's settings, connects the models, and writes the settings that the agent starts with."""
    resume: Callable[[Sequence[str]], Sequence[str]] = lambda _argv: ()
    """The command that goes on with the last conversation. Empty if the given one already says what to do."""
    install: str = ""
    has_hooks: bool = False
    folder: str = ""
    """Its settings' folder, relative to the home."""
    folder_variable: str = ""
    """The variable by which a user moves that folder."""
    copied: Sequence[str] = ()
    """Globs for what carries over from that folder, the most important first."""
    instructions: str = ""
    """The file there which may import others with `@PATH`."""
    passed_variables: Sequence[str] = ()
    """Globs for the user's variables that carry over."""
    env: Mapping[str, str] = field(default_factory=dict)
    conversation_folders: Sequence[str] = ()
    login_file: str = ""
    """Where it keeps a subscription's login, relative to the home."""
    login_hosts: Sequence[str] = ()


@dataclass(kw_only=True)
class Launch:
    profile: AgentProfile
    argv: list[str]
    project_folders: Sequence[str]
    """Where it will work. It need not ask whether to trust these."""
    choice: ModelChoice
    remote: bool
    share_login: bool
    setup: SetupBuilder = field(default_factory=SetupBuilder)
    providers: list[Provider] = field(default_factory=list)
    login: bytes = field(default=b"", repr=False)
    """What the profile has found to share, if that is not its `login_file` as it is."""

    @property
    def users_folder(self) -> Path:
        return Path(os.environ.get(self.profile.folder_variable) or Path.home() / self.profile.folder)

    def connect(self, known: Sequence[Provider], preferred: str = "", *, has_login: bool = False) -> list[Provider]:
        """Returns those that the gateway will serve, the main one first. With a shared login there are none."""
        if self.share_login:
            return []
        self.providers = choose_providers(
            self.profile.name, known, preferred, self.choice, remote=self.remote, has_login=has_login
        )
        for provider in self.providers:
            self.setup.env |= dict.fromkeys(provider.url_variables, provider.gateway_url)
            if provider.key_variable:
                self.setup.env[provider.key_variable] = STAND_IN_KEY
            if provider.key:
                self.setup.keys[provider.model_name] = provider.key
        return self.providers


def command_hooks(begin: str, finishes: Sequence[str], **fields: object) -> dict[str, Any]:
    """For these events, in the form that Claude Code, Codex and Gemini CLI share."""
    halves = {begin: "begin", **dict.fromkeys(finishes, "finish")}
    return {
        event: [
            {"hooks": [{"type": "command", "command": f"{HOOK} {half}", "timeout": HOOK_TIMEOUT_SECONDS, **fields}]}
        ]
        for event, half in halves.items()
    }
