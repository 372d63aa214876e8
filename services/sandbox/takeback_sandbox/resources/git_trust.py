"""Which git servers the operator vouches for. It is no login, so it holds for isolated resources too."""

from __future__ import annotations

import os
import ssl
from dataclasses import dataclass
from pathlib import Path

from takeback_sandbox.errors import unreachable


@dataclass(frozen=True)
class GitTrust:
    ca_file: Path | None = None
    known_hosts_file: Path | None = None

    def authorities(self) -> bytes:
        """Git and Git LFS take one file in place of the system's, so this has the system's too."""
        systems = os.environ.get("GIT_SSL_CAINFO") or ssl.get_default_verify_paths().cafile
        try:
            return b"\n".join(Path(file).read_bytes() for file in (self.ca_file, systems) if file)
        except OSError as failure:
            what = f"the authorities in {failure.filename}"
            raise unreachable(what, str(failure.strerror), "Ask the server's operator.") from None
