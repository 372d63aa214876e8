"""`takeback token`. Neither command needs a service."""

from __future__ import annotations

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

import click

from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.options import length_of_time
from takeback_shared.auth.principal import Principal, Role
from takeback_shared.errors import AlreadyExistsError
from takeback_shared.reasons import Reason

_FILE = click.Path(dir_okay=False, path_type=Path)


@command("takeback token keygen signing.key")
@click.argument("file", type=_FILE)
def keygen(invocation: Invocation, file: Path) -> None:
    """Make a key that signs tokens.

    FILE gets the private key, which is for whoever issues tokens. FILE.pub gets the public key, which is for the
    services' TAKEBACK_TOKEN_KEYS_FILE.
    """
    from takeback_shared.auth.tokens import new_key_pair

    public_file = Path(f"{file}.pub")
    for path in (file, public_file):
        if os.path.lexists(path):
            raise AlreadyExistsError(
                Reason.KEY_EXISTS, f"{path} exists, and a key is never overwritten. Name a new file."
            )
    private_key, public_key = new_key_pair()
    _write_new_file(file, private_key, 0o600)
    _write_new_file(public_file, public_key, 0o644)
    value = {"private_key_file": str(file), "public_key_file": str(public_file)}
    invocation.report(value, f"Wrote {file}, to keep secret, and {public_file}, for the services.")


def _write_new_file(path: Path, content: bytes, mode: int) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    with open(descriptor, "wb") as file:
        file.write(content)


@command(
    "takeback token issue --key signing.key --role operator --subject ada",
    "takeback token issue --key signing.key --role admin --subject grace --namespace payments",
    "takeback token issue --key signing.key --role agent --subject fixer --plan $PLAN_ID --expires 1h",
)
@click.option("--key", type=_FILE, envvar="TAKEBACK_SIGNING_KEY_FILE", required=True, help="The private key's file.")
@click.option(
    "--role",
    type=click.Choice([role.value for role in Role], case_sensitive=False),
    required=True,
    help="What its bearer may do.",
)
@click.option("--subject", required=True, help="Who will use it, as the history is to name them.")
@click.option(
    "--namespace",
    "namespaces",
    multiple=True,
    metavar="NAME",
    help="A namespace in which the role is held. Can be repeated. With none, it is held in all.",
)
@click.option("--plan", default="", metavar="ID", help="The full id of the one plan that an agent may use.")
@click.option(
    "--expires", type=length_of_time, default="12h", show_default=True, metavar="TIME", help="How long it lasts."
)
def issue(
    invocation: Invocation,
    key: Path,
    role: str,
    subject: str,
    namespaces: tuple[str, ...],
    plan: str,
    expires: timedelta,
) -> None:
    """Print a token for TAKEBACK_TOKEN.

    Its id, by which it can be revoked, goes to standard error.
    """
    from takeback_shared.auth import tokens

    if expires < timedelta(seconds=1):
        raise click.BadParameter("it must be at least a second", param_hint="--expires")
    principal = Principal.with_role(subject, Role(role), namespaces, plan.strip().upper())
    token, grant = tokens.issue(key.read_bytes(), principal, expires.total_seconds())
    expiry = datetime.fromtimestamp(grant.expiry, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    value = {
        "token": token,
        "token_id": grant.token_id,
        "subject": subject,
        "role": role,
        "namespaces": sorted(binding.namespace for binding in principal.bindings),
        "plan_id": principal.plan_id,
        "expire_time": expiry,
    }
    invocation.report(value, lambda screen: screen.stream.write(token + "\n"))
    if not invocation.wants_json:
        invocation.notes.line(f"Token {grant.token_id} expires at {expiry}.")
