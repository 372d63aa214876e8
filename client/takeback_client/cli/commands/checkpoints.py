"""`takeback checkpoint`."""

from __future__ import annotations

from datetime import timedelta

import click

from takeback.checkpoint.v1.checkpoint_pb2 import Checkpoint, CheckpointType
from takeback_client.cli import completion, options
from takeback_client.cli.progress import working
from takeback_client.cli.screen import Screen, Styled, Text, shorten
from takeback_client.cli.session import Session, command
from takeback_client.cli.views.words import count, local_time, short, show_paths, size
from takeback_client.values import as_json, word
from takeback_shared.errors import DataLossError
from takeback_shared.paths import path_to_text
from takeback_shared.reasons import Reason


@command("takeback checkpoint create 7QK2 --note 'before the upgrade'")
@options.plan_argument
@click.option("--note", default="", help="A note to find it by.")
def create(session: Session, plan_id: str, note: str) -> None:
    """Take a checkpoint of a plan's present state."""
    plan = session.client.plan(plan_id)
    checkpoint = working(session, "Taking a checkpoint", lambda: plan.checkpoint(note), plan)
    session.report(as_json(checkpoint), f"Took checkpoint {checkpoint.checkpoint_id}.")
    session.hint((f"plan rollback {short(plan.plan_id)} {short(checkpoint.checkpoint_id)}", "come back to it"))


@command("takeback checkpoint list 7QK2")
@options.plan_argument
def list_checkpoints(session: Session, plan_id: str) -> None:
    """List a plan's checkpoints, oldest first."""
    plan = session.client.plan(plan_id)
    decisions = () if session.wants_json else plan.decisions(include_superseded=True)
    names = {decision.decision_id: shorten(decision.name, 40) for decision in decisions}

    def row(checkpoint: Checkpoint) -> list[Text]:
        head = " *" if checkpoint.checkpoint_id == plan.latest.head_checkpoint_id else ""
        return [
            Styled(short(checkpoint.checkpoint_id) + head, "cyan"),
            word(CheckpointType, checkpoint.type),
            local_time(checkpoint.create_time),
            f"{checkpoint.metadata.extra.diff_path_count or ''}",
            names.get(checkpoint.decision_id) or shorten(checkpoint.note, 40),
        ]

    empty = "This plan has no checkpoints, because it has not started to execute."
    session.report_list(plan.checkpoints(), ("checkpoint", "type", "taken", "changes", "decision or note"), row, empty)


@command("takeback checkpoint show 9XWD")
@options.checkpoint_argument
def show(session: Session, checkpoint_id: str) -> None:
    """Show a checkpoint, and what it changed."""
    checkpoint = session.client.checkpoints.get(checkpoint_id)
    extra = checkpoint.metadata.extra

    def draw(screen: Screen) -> None:
        screen.line(
            Styled(f"Checkpoint {checkpoint.checkpoint_id}", "bold"), "  ", word(CheckpointType, checkpoint.type)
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
        if skipped := [
            b"%s/%s" % (part.resource.encode(), path) for part in checkpoint.parts for path in part.skipped_paths
        ]:
            screen.heading("Sockets, pipes and devices, which are not captured")
            show_paths(screen, skipped, len(skipped))

    session.report(as_json(checkpoint), draw)


@command("takeback checkpoint export 9XWD ./as-it-was")
@options.checkpoint_argument
@click.argument("folder", type=click.Path(readable=False))
def export(session: Session, checkpoint_id: str, folder: str) -> None:
    """Write a checkpoint's files into a new or empty folder.

    It gets one subfolder for each file resource.
    """
    checkpoints = session.client.checkpoints
    full_id = checkpoints.get(checkpoint_id).checkpoint_id
    written = working(session, "Exporting", lambda: checkpoints.export(full_id, folder))
    value = {"checkpoint_id": full_id, "folder": folder, "path_count": written}
    session.report(value, f"Exported {count(written, 'path')} to {folder}.")


@command("takeback checkpoint verify")
@click.option("--plan", "plan_id", metavar="PLAN", shell_complete=completion.plans, help="Only this plan's.")
def verify(session: Session, plan_id: str | None) -> None:
    """Read back what is stored, and report any damage."""
    full_id = "" if plan_id is None else session.client.plan(plan_id).plan_id
    result = working(session, "Verifying", lambda: session.client.checkpoints.verify(full_id))
    checked = f"{count(result.checkpoint_count, 'checkpoint')} and {count(result.object_count, 'stored object')}"
    value = {"ok": not result.damage_count, **as_json(result)}
    if not result.damage_count:
        session.report(value, f"Checked {checked}. All are intact.")
        return
    rows = [(short(each.checkpoint_id), path_to_text(each.path), each.problem) for each in result.damages]
    session.report(value, lambda screen: screen.table(rows, ("checkpoint", "path", "problem")))
    raise DataLossError(
        Reason.CONTENT_DAMAGED,
        f"Found {count(result.damage_count, 'problem')} in {checked}. Those checkpoints cannot be restored until "
        "the store is put back from a backup.",
    )


@command("takeback checkpoint prune --dry-run", "takeback checkpoint prune --retention 30d")
@options.dry_run_option
@click.option("--retention", type=options.length_of_time, metavar="TIME", help="How long to keep ended plans'.")
@click.option("--grace", type=options.length_of_time, metavar="TIME", help="How long to keep unused content.")
def prune(session: Session, dry_run: bool, retention: timedelta | None, grace: timedelta | None) -> None:
    """Delete old checkpoints of plans that have ended."""
    checkpoints = session.client.checkpoints
    result = working(session, "Pruning", lambda: checkpoints.prune(dry_run=dry_run, retention=retention, grace=grace))
    deleted, freed = count(result.checkpoints_deleted, "checkpoint"), size(result.bytes_freed)
    done = f"Would delete {deleted} and free {freed}." if dry_run else f"Deleted {deleted} and freed {freed}."
    waiting = f", of which {size(result.bytes_waiting)} go after the grace period" if result.bytes_waiting else ""
    left = f"That leaves {count(result.checkpoints_kept, 'checkpoint')} and {size(result.bytes_stored)}{waiting}."
    session.report({**as_json(result), "dry_run": dry_run}, f"{done} {left}")
