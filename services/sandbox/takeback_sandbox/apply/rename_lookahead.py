"""Finds out from an Apply's list of changes, before its content arrives, that it will have to look for renames.

The caller then sends the whole stream again, with what the real folder has changed. The merge would ask for that too,
but only after all the content had been received once for nothing.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from takeback.sandbox.v1.transfer_pb2 import ChangeBatch
from takeback_sandbox.entries import FILE
from takeback_sandbox.files.folder import Folder
from takeback_sandbox.strategies.protocol import ApplyMethod
from takeback_sandbox.workspaces.open_workspace import OpenWorkspace
from takeback_sandbox.workspaces.spool import checked_path


def resource_that_lost_a_file(workspace: OpenWorkspace, batches: Sequence[ChangeBatch]) -> str | None:
    """The one resource that is changed, if a file that it edits or deletes is gone from its real folder.

    With several, the second stream could not ask again for the others, so that is left to the merge.
    """
    changes = [change for batch in batches for change in batch.changes]
    resources = {change.resource for change in changes}
    if len(resources) != 1:
        return None
    member = workspace.members.get(resources.pop())
    if member is None or member.strategy.apply_method is not ApplyMethod.MERGE_FILES or not member.resource.is_folder:
        return None
    paths = [
        checked_path(change.path)
        for change in changes
        if change.old_entry.kind == FILE and not change.ignored and not change.left_out
    ]
    try:
        with Folder(Path(member.resource.location)) as real:
            has_lost_one = any(real.stat(path) is None for path in paths)
    except OSError:
        return None  # The Apply itself meets the same failure, and explains it.
    return member.resource.name if has_lost_one else None
