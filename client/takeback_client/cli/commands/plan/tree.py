"""`takeback plan tree`."""

from __future__ import annotations

import click

from takeback.plan.v1.decision_pb2 import DECISION_TYPE_UNDO
from takeback_client.cli import options
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.views.tree import show_tree
from takeback_client.json_form import as_json


@command("takeback plan tree 7QK2 --superseded")
@options.plan_argument
@click.option("--superseded", "--all", is_flag=True, help="Also show the decisions that were taken back.")
def tree(invocation: Invocation, plan_id: str, superseded: bool) -> None:
    """Show a plan's decisions."""
    plan = invocation.client.plan(plan_id)
    decisions = list(plan.decisions(include_superseded=superseded))
    has_undo = any(decision.type == DECISION_TYPE_UNDO for decision in decisions)
    undone_by = plan.diff().undone_by if has_undo else {}
    if invocation.wants_json:
        invocation.print_json([{**as_json(each), "undone_by": undone_by.get(each.decision_id)} for each in decisions])
    else:
        show_tree(invocation.out, decisions, undone_by)
