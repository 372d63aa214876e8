"""The step that a command line proposes: a command after `--`, or a file."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext

import click

from takeback.type.v1.step_pb2 import Step
from takeback_client import steps


def proposed_step(argv: tuple[str, ...], file: str | None) -> AbstractContextManager[Step]:
    """Send the step inside the `with` block, so that a refusal names its line in the file."""
    if bool(argv) == (file is not None):
        raise click.UsageError("Give either a command after `--`, or --step FILE.")
    if file is None:
        return nullcontext(steps.shell(argv))
    from takeback_client.files import formats, reading

    return reading.Source(formats.Step, file)
