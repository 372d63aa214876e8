"""`takeback checkpoint`."""

from __future__ import annotations

from datetime import timedelta

import click

from takeback.checkpoint.v1.checkpoint_pb2 import Checkpoint, CheckpointType
from takeback.checkpoint.v1.retention_pb2 import PruneNamespaceResponse, PruneResponse
from takeback_client.cli import completion, options
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.progress import say_which_step_comes_first, with_progress
from takeback_client.cli.screen import NextCommand, Screen
from takeback_client.cli.views.paths import show_paths
from takeback_client.cli.views.plans import showing_new_warnings
from takeback_client.json_form import as_json
from takeback_client.presentation.text import Printable, Styled, fit_line
from takeback_client.presentation.words import counted, local_time, size_in_words
from takeback_shared.enums import enum_word
from takeback_shared.errors import DataLossError, PermissionDeniedError
from takeback_shared.ids import namespace_name, short_id
from takeback_shared.paths import full_path, path_to_text
from takeback_shared.reasons import Reason


@command("takeback checkpoint create 7QK2 --note 'before the upgrade'")
@options.plan_argument
@click.option("--note", default="", help="A note to find it by.")
def create(invocation: Invocation, plan_id: str, note: str) -> None:
    """Take a checkpoint of a plan's present state."""
    plan = invocation.client.plan(plan_id)
    say_which_step_comes_first(invocation, plan)
    with showing_new_warnings(invocation, plan):
        checkpoint = with_progress(invocation, "Taking a checkpoint", lambda: plan.checkpoint(note), plan)
        plan.refresh()
    invocation.report(as_json(checkpoint), f"Took checkpoint {checkpoint.checkpoint_id}.")
    invocation.suggest(
        NextCommand(f"plan rollback {short_id(plan.plan_id)} {short_id(checkpoint.checkpoint_id)}", "come back to it")
    )


@command("takeback checkpoint list 7QK2")
@options.plan_argument
def list_checkpoints(invocation: Invocation, plan_id: str) -> None:
    """List a plan's checkpoints, oldest first."""
    plan = invocation.client.plan(plan_id)
    decisions = () if invocation.wants_json else plan.decisions(include_superseded=True)
    names = {decision.decision_id: fit_line(decision.name, 40) for decision in decisions}

    def row(checkpoint: Checkpoint) -> list[Printable]:
        head = " *" if checkpoint.checkpoint_id == plan.latest.head_checkpoint_id else ""
        return [
            Styled(short_id(checkpoint.checkpoint_id) + head, "cyan"),
            enum_word(CheckpointType, checkpoint.type),
            local_time(checkpoint.create_time),
            f"{checkpoint.metadata.extra.diff_path_count or ''}",
            names.get(checkpoint.decision_id) or fit_line(checkpoint.note, 40),
        ]

    empty = "This plan has no checkpoints, because it has not started to execute."
    if plan.latest.head_checkpoint_id:
        empty = "This plan's checkpoints have been pruned."
    invocation.report_list(
        plan.checkpoints(), ("checkpoint", "type", "taken", "changes", "decision or note"), row, empty
    )


@command("takeback checkpoint show 9XWD")
@options.checkpoint_argument
def show(invocation: Invocation, checkpoint_id: str) -> None:
    """Show a checkpoint, and what it changed."""
    checkpoint = invocation.client.checkpoints.get(checkpoint_id)
    extra = checkpoint.metadata.extra

    def draw(screen: Screen) -> None:
        screen.line(
            Styled(f"Checkpoint {checkpoint.checkpoint_id}", "bold"), "  ", enum_word(CheckpointType, checkpoint.type)
        )
        screen.fields(
            [
                ("Plan", checkpoint.plan_id),
                ("Decision", checkpoint.decision_id),
                ("Parent", checkpoint.parent_id),
                ("Taken", local_time(checkpoint.create_time)),
                ("Note", checkpoint.note),
                ("Resources", ", ".join(part.resource for part in checkpoint.parts)),
                ("Tree", checkpoint.tree_id),
            ]
        )
        if extra.diff_path_count:
            screen.heading("Changed since its parent")
            show_paths(screen, extra.diff_paths, extra.diff_path_count, limit=len(extra.diff_paths))
        skipped = [full_path(part.resource, path) for part in checkpoint.parts for path in part.skipped_paths]
        if skipped:
            screen.heading("Sockets, pipes and devices, which are not captured")
            show_paths(screen, skipped, len(skipped))

    invocation.report(as_json(checkpoint), draw)


@command("takeback checkpoint export 9XWD ./as-it-was")
@options.checkpoint_argument
@click.argument("folder", type=click.Path(readable=False))
def export(invocation: Invocation, checkpoint_id: str, folder: str) -> None:
    """Write a checkpoint's files into a new or empty folder.

    It gets one subfolder for each file resource.
    """
    checkpoints = invocation.client.checkpoints
    full_id = checkpoints.get(checkpoint_id).checkpoint_id
    written = with_progress(invocation, "Exporting", lambda: checkpoints.export(full_id, folder))
    value = {"checkpoint_id": full_id, "folder": folder, "path_count": written}
    invocation.report(value, f"Exported {counted(written, 'path')} to {folder}.")


@command("takeback checkpoint verify")
@click.option("--plan", "plan_id", metavar="PLAN", shell_complete=completion.plans, help="Only this plan's.")
def verify(invocation: Invocation, plan_id: str | None) -> None:
    """Read back what is stored, and report any damage."""
    full_id = "" if plan_id is None else invocation.client.plan(plan_id).plan_id
    result = with_progress(invocation, "Verifying", lambda: invocation.client.checkpoints.verify(full_id))
    checked = f"{counted(result.checkpoint_count, 'checkpoint')} and {counted(result.object_count, 'stored object')}"
    value = {"ok": not result.damage_count, **as_json(result)}
    if not result.damage_count:
        invocation.report(value, f"Checked {checked}. All are intact.")
        return
    rows = [(short_id(each.checkpoint_id), path_to_text(each.path), each.problem) for each in result.damages]
    invocation.report(value, lambda screen: screen.table(rows, ("checkpoint", "path", "problem")))
    raise DataLossError(
        Reason.CONTENT_DAMAGED,
        f"Found {counted(result.damage_count, 'problem')} in {checked}. Those checkpoints cannot be restored until "
        "the store is put back from a backup.",
    )


@command(
    "takeback checkpoint prune --dry-run",
    "takeback checkpoint prune --retention 30d",
    "takeback checkpoint prune --namespace payments --retention 0",
)
@options.dry_run_option
@click.option("--namespace", metavar="NAME", help="Only this namespace's, which frees its quota. Its own admin may.")
@click.option("--retention", type=options.length_of_time, metavar="TIME", help="How long to keep ended plans'.")
@click.option("--grace", type=options.length_of_time, metavar="TIME", help="How long to keep unused content.")
def prune(
    invocation: Invocation, dry_run: bool, namespace: str | None, retention: timedelta | None, grace: timedelta | None
) -> None:
    """Delete old checkpoints of plans that have ended."""
    if namespace is None:
        _prune_store(invocation, dry_run, retention, grace)
    elif grace is None:
        _prune_namespace(invocation, namespace, dry_run, retention)
    else:
        raise click.UsageError("--grace is for content, which all namespaces share. Leave out it or --namespace.")


def _prune_store(invocation: Invocation, dry_run: bool, retention: timedelta | None, grace: timedelta | None) -> None:
    checkpoints = invocation.client.checkpoints
    try:
        result = with_progress(
            invocation, "Pruning", lambda: checkpoints.prune(dry_run=dry_run, retention=retention, grace=grace)
        )
    except PermissionDeniedError as error:
        if error.reason != Reason.NAMESPACE_NOT_ALLOWED:
            raise
        raise PermissionDeniedError(
            Reason.NAMESPACE_NOT_ALLOWED, "This token may not prune every namespace. Name its own with --namespace."
        ) from None
    waiting = (
        f", of which {size_in_words(result.bytes_waiting)} go after the grace period" if result.bytes_waiting else ""
    )
    kept = counted(result.checkpoints_kept, "checkpoint")
    left = f"That leaves {kept} and {size_in_words(result.bytes_stored)}{waiting}."
    invocation.report({**as_json(result), "dry_run": dry_run}, f"{_what_was_pruned(result, dry_run)}. {left}")


def _prune_namespace(invocation: Invocation, namespace: str, dry_run: bool, retention: timedelta | None) -> None:
    checkpoints = invocation.client.checkpoints
    result = with_progress(
        invocation, "Pruning", lambda: checkpoints.prune_namespace(namespace, dry_run=dry_run, retention=retention)
    )
    done = f"{_what_was_pruned(result, dry_run)} of the namespace's quota."
    left = f"That leaves it {counted(result.checkpoints_kept, 'checkpoint')} and {size_in_words(result.bytes_stored)}."
    invocation.report({**as_json(result), "dry_run": dry_run}, f"{done} {left}")
    if retention is None and result.checkpoints_kept:
        every = f"checkpoint prune --namespace {namespace_name(namespace)} --retention 0"
        invocation.suggest(NextCommand(every, "delete those of all its ended plans, which a revert or a fork needs"))


def _what_was_pruned(result: PruneResponse | PruneNamespaceResponse, dry_run: bool) -> str:
    deleted = counted(result.checkpoints_deleted, "checkpoint")
    freed = size_in_words(result.bytes_freed)
    return f"Would delete {deleted} and free {freed}" if dry_run else f"Deleted {deleted} and freed {freed}"
