"""Keeps the server's own secrets from a caller who is held to namespaces, whoever has registered the resource."""

from __future__ import annotations

from collections.abc import Iterable

from takeback.type.v1.step_pb2 import Step
from takeback_shared.call_context import allowed_namespaces


def hold_to_own_secrets(steps: Iterable[Step]) -> None:
    """For steps that the present caller proposes, stores or sets going."""
    for step in steps:
        has_secrets = bool(step.secrets) or any(model.key_secret for model in step.wrapping.models)
        if has_secrets and not allowed_namespaces().is_all:
            step.own_secrets_only = True
