"""What a caller needs on TCP: whom to trust, and how to prove who it is."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields

from takeback_shared.auth.reloading_file import ReloadingFile
from takeback_shared.errors import SettingsError


@dataclass(frozen=True)
class Credentials:
    """Each field is also a variable: `TAKEBACK_` and its name in capitals."""

    token: str = field(default="", repr=False)
    token_file: str = ""
    tls_ca_file: str = ""
    tls_cert_file: str = ""
    tls_key_file: str = ""
    tls_server_name: str = ""
    insecure: bool = False

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> Credentials:
        from configparser import ConfigParser  # Imported late: the local daemon needs no credentials.

        given = {each.name: environment.get(f"TAKEBACK_{each.name.upper()}", "") for each in fields(cls)}
        # The services read this with pydantic-settings, which is too slow to import for each command.
        insecure = ConfigParser.BOOLEAN_STATES.get(given.pop("insecure").strip().lower() or "false")
        if insecure is None:
            raise SettingsError("insecure", "it must be true or false")
        return cls(**given, insecure=insecure)

    @property
    def uses_tls(self) -> bool:
        has_tls_files = bool(self.tls_ca_file or self.tls_cert_file)
        return has_tls_files or not self.insecure

    @property
    def token_setting(self) -> str:
        return "token_file" if self.token_file else "token"

    def token_source(self) -> Callable[[], str]:
        """What gives the token for each call, which is empty if there is none."""
        if self.token and self.token_file:
            raise SettingsError("token_file", "TAKEBACK_TOKEN is set too, and only one of them can be")
        if self.token_file:
            return ReloadingFile(self._parse_token, token_file=self.token_file).get
        token = self._parse_token(self.token.encode(errors="replace")) if self.token else ""
        return lambda: token

    def _parse_token(self, raw: bytes) -> str:
        # gRPC refuses metadata of over 8 KiB.
        if not re.fullmatch(rb"[!-~]{1,7000}", raw.strip()):
            raise SettingsError(self.token_setting, "it must hold one token, as `takeback token issue` prints it")
        return raw.strip().decode()
