"""`takeback schema`."""

from __future__ import annotations

import json

import click

from takeback_client.cli.invocation import Invocation, command


@command("takeback schema action > action.schema.json")
@click.argument("kind", type=click.Choice(["action", "step", "invariant", "profile", "config"], case_sensitive=False))
def schema(invocation: Invocation, kind: str) -> None:
    """Print a file format's JSON Schema, for an editor."""
    from takeback_client.files.schemas import schema_files

    invocation.print_json(json.loads(schema_files()[f"{kind}.schema.json"]))
