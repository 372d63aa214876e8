"""`takeback plan use`."""

from __future__ import annotations

from typing import Any

import click

from takeback_client.cli import completion, options
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.plan_rules import read_plan_rules, warn_of_unread_rules
from takeback_client.cli.progress import wait_for_new_plan
from takeback_client.cli.views.plans import report_plan


@command("takeback plan use rename-module shop --arg new_name=helpers")
@click.argument("action", shell_complete=completion.actions)
@options.projects_argument
@options.arg_option
@options.profile_option
@options.strategy_option
@options.rules_option
@options.repository_rules_option
@options.waiting_options
def use(
    invocation: Invocation,
    action: str,
    projects: tuple[str, ...],
    rule_files: tuple[str, ...],
    config_files: tuple[str, ...],
    detach: bool,
    **choices: Any,
) -> int:
    """Make a plan from an action.

    It goes as far as its automation profile allows.
    """
    rules = read_plan_rules(invocation.client, rule_files, config_files)
    plan = invocation.client.use_action(action, *projects, invariants=rules, detach=True, **choices)
    warn_of_unread_rules(invocation, plan, config_files)
    if not detach:
        wait_for_new_plan(invocation, plan)
    return report_plan(invocation, plan)
