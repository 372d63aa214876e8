"""The rules that `plan open` and `plan use` are given, and those of a repository that they are not."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence

from takeback.invariant.v1.invariant_pb2 import Invariant
from takeback_client.cli.current_plan import CONFIG_NAME
from takeback_client.cli.file_inputs import config_file, invariant_file
from takeback_client.cli.invocation import Invocation
from takeback_client.client import Client
from takeback_client.plans import Plan


def read_plan_rules(client: Client, rule_files: Sequence[str], config_files: Sequence[str]) -> list[Invariant]:
    """The invariant service checks each."""
    rules: list[Invariant] = []
    for path in rule_files:
        with invariant_file(path) as rule:
            rules += client.invariants.validate(rule)
    for path in config_files:
        with config_file(path) as config:
            rules += client.invariants.validate(*config.invariants)
    return rules


def warn_of_unread_rules(invocation: Invocation, plan: Plan, config_files: Sequence[str]) -> None:
    """Only the short commands read a repository's file unasked, and its owner may count on it everywhere."""
    read = set(map(os.path.realpath, config_files))
    for resource in plan.definition().resources:
        path = os.path.join(resource.location, CONFIG_NAME)
        if os.path.isabs(path) and os.path.isfile(path) and os.path.realpath(path) not in read:
            invocation.notes.warning(
                f"This plan does not have the rules of {path}. For one that does, add --config {shlex.quote(path)}."
            )
