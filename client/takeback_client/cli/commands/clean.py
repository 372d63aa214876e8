"""`takeback clean`."""

from __future__ import annotations

from typing import Any

import click

from takeback.checkpoint.v1.retention_pb2 import PruneResponse
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.progress import with_progress
from takeback_client.cli.screen import NextCommand, Screen
from takeback_client.disk import DiskUsage
from takeback_client.json_form import as_json
from takeback_client.presentation.text import Printable, Styled
from takeback_client.presentation.words import counted, size_in_words

_CONTENTS = {
    "checkpoints": "every state that a plan can return to",
    "workspaces": "open plans' sandboxes",
    "bases": "copies of your folders, which sandboxes share",
    "git_objects": "copies of your repositories' objects, and of Git LFS files",
    "clones": "checkouts of git URLs",
    "images": "resources' toolchain images, unpacked",
    "rehearsals": "copies of your PostgreSQL databases, which plans share",
    "trash": "what is being deleted",
    "databases": "plans, their history and output, and definitions",
    "logs": "the daemon's",
    "other": "indexes, sockets and the rest",
}


@command("takeback clean", "takeback clean --all --dry-run")
@click.option(
    "--all",
    "ended_plans",
    is_flag=True,
    help="Also delete the checkpoints of plans that have ended, which can then not be reverted, forked or diffed.",
)
@click.option("--dry-run", is_flag=True, help="Only say what uses the disk, and how many checkpoints would go.")
def clean(invocation: Invocation, ended_plans: bool, dry_run: bool) -> None:
    """Say what uses the disk, and free what no open plan needs.

    It deletes caches, which the next plan makes again, and checkpoints that are past their retention time.
    """
    disk = invocation.client.disk
    before = with_progress(invocation, "Measuring", disk.usage)
    pruned = with_progress(invocation, "Cleaning", lambda: disk.clean(ended_plans=ended_plans, dry_run=dry_run))
    after = before if dry_run else with_progress(invocation, "Measuring", disk.usage)
    if (after.replica, after.folder) != (before.replica, before.folder):  # Two replicas' figures have no difference.
        before = after
    value = {**_usage_json(before, after), "checkpoints": as_json(pruned), "all": ended_plans, "dry_run": dry_run}
    invocation.report(value, lambda screen: _show(screen, value, pruned))
    if after.replica:
        invocation.notes.line(
            f"The table is of the sandbox replica {after.replica} alone. Each call reaches one replica, "
            "so to clean a certain one, set TAKEBACK_SANDBOX_ADDRESS."
        )
    if not ended_plans and pruned.checkpoints_kept:
        invocation.suggest(
            NextCommand("clean --all", "also delete ended plans' checkpoints, which a revert or a fork needs")
        )


def _usage_json(before: DiskUsage, after: DiskUsage) -> dict[str, Any]:
    names = dict.fromkeys([*(name for name in _CONTENTS if name in after.bytes_by_part), *after.bytes_by_part])
    total_before = sum(before.bytes_by_part.values())
    total = sum(after.bytes_by_part.values())
    return {
        "folder": str(after.folder),
        "replica": after.replica or None,
        "parts": [
            {"name": name, "bytes_before": before.bytes_by_part[name], "bytes": after.bytes_by_part[name]}
            for name in names
        ],
        "total_bytes_before": total_before,
        "total_bytes": total,
        "freed_bytes": max(total_before - total, 0),
    }


def _show(screen: Screen, value: dict[str, Any], pruned: PruneResponse) -> None:
    def row(name: Printable, before: int, after: int, contents: str) -> list[Printable]:
        sizes = [after] if value["dry_run"] else [before, after]
        return [name, *map(size_in_words, sizes), Styled(contents, "dim")]

    rows = [
        row(part["name"].replace("_", " "), part["bytes_before"], part["bytes"], _CONTENTS.get(part["name"], ""))
        for part in value["parts"]
    ]
    rows.append(row(Styled("total", "bold"), value["total_bytes_before"], value["total_bytes"], value["folder"]))
    screen.table(rows, ("part", "size", "holds") if value["dry_run"] else ("part", "before", "now", "holds"))
    screen.line()
    deleted = counted(pruned.checkpoints_deleted, "checkpoint")
    kept = f"{counted(pruned.checkpoints_kept, 'checkpoint')}, with {size_in_words(pruned.bytes_stored)} of content"
    if value["dry_run"]:
        screen.line(f"Would delete unused caches and {deleted}, and keep {kept}.")
    else:
        screen.line(f"Freed {size_in_words(value['freed_bytes'])}. Deleted {deleted}, and kept {kept}.")
