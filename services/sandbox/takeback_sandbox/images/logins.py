"""Turns a secret's value into the file from which skopeo takes a registry's login."""

from __future__ import annotations

import base64
import json

from pydantic import BaseModel, ValidationError

NO_LOGIN = b'{"auths": {}}'


class _Login(BaseModel):
    auth: str = ""
    username: str = ""
    password: str = ""
    identitytoken: str = ""

    def for_skopeo(self) -> dict[str, str]:
        pair = base64.b64encode(f"{self.username}:{self.password}".encode()).decode()
        return {"auth": self.auth or pair, "identitytoken": self.identitytoken}


class _DockerConfig(BaseModel):
    """Its `credHelpers` and `credsStore` name programs to run, so they are passed over."""

    auths: dict[str, _Login]


def auth_file(secret: bytes, registry: str) -> bytes:
    """Raises ValueError, with none of the secret, unless it is `USER:PASSWORD` or Docker's `config.json`."""
    secret = secret.strip()
    if secret.startswith(b"{"):
        try:
            logins = _DockerConfig.model_validate_json(secret).auths
        except ValidationError:
            raise ValueError("it has no valid `auths`") from None
    elif b":" in secret:
        logins = {registry: _Login(auth=base64.b64encode(secret).decode())}
    else:
        raise ValueError("it has no colon")
    return json.dumps({"auths": {name: login.for_skopeo() for name, login in logins.items()}}).encode()
