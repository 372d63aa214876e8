"""`takeback plan open`."""

from __future__ import annotations

from typing import Any

import click

from takeback_client.cli import options
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.plan_rules import read_plan_rules, warn_of_unread_rules
from takeback_client.cli.progress import wait_for_new_plan
from takeback_client.cli.views.plans import report_plan


@command("takeback plan open shop --automation-profile trusted")
@options.projects_argument
@options.profile_option
@options.strategy_option
@options.rules_option
@options.repository_rules_option
@click.option("--prompt", default="", help="What the plan is for.")
@click.option("--live", is_flag=True, help="Let steps share loopback and /tmp, and leave processes running.")
@options.waiting_options
def open_plan(
    invocation: Invocation,
    projects: tuple[str, ...],
    rule_files: tuple[str, ...],
    config_files: tuple[str, ...],
    detach: bool,
    **choices: Any,
) -> int:
    """Make a plan that you drive, one step at a time."""
    rules = read_plan_rules(invocation.client, rule_files, config_files)
    plan = invocation.client.open_plan(*projects, invariants=rules, detach=True, **choices)
    warn_of_unread_rules(invocation, plan, config_files)
    if not detach:
        wait_for_new_plan(invocation, plan)
    return report_plan(invocation, plan)
