"""Makes a workspace's folder and sandboxes, or opens them again."""

from __future__ import annotations

import itertools
import json
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from takeback.sandbox.v1 import workspace_pb2 as pb
from takeback.type.v1.workspace_pb2 import Strategy
from takeback_sandbox.images.library import ImageLibrary
from takeback_sandbox.images.tools import Watch
from takeback_sandbox.resources.location import overlap
from takeback_sandbox.resources.registry import ResourceRegistry
from takeback_sandbox.resources.resolved import ResolvedResource
from takeback_sandbox.strategies.choose import StrategyChooser
from takeback_sandbox.strategies.protocol import Opening, SandboxPlace
from takeback_sandbox.workspaces.commands import CommandMachinery
from takeback_sandbox.workspaces.open_workspace import (
    LIVE_MARK,
    MEMBERS_FILE,
    RUNS_FILE,
    OpenSandbox,
    OpenWorkspace,
    WorkspaceResource,
)
from takeback_shared.errors import FailedPreconditionError, InvalidArgumentError
from takeback_shared.faults import fault_point
from takeback_shared.reasons import Reason


class WorkspaceOpener:
    def __init__(
        self,
        resources: ResourceRegistry,
        chooser: StrategyChooser,
        images: ImageLibrary,
        machinery: CommandMachinery,
        records: Path,
    ) -> None:
        self._images = images
        self._resources = resources
        self._chooser = chooser
        self._machinery = machinery
        self._records = records

    def choose_members(self, request: pb.OpenWorkspaceRequest) -> list[WorkspaceResource]:
        """Checks the resources and gives each its strategy. It makes nothing."""
        resources = [self._resources.resolve(spec.resource_id) for spec in request.sandboxes]
        if not resources:
            raise InvalidArgumentError(Reason.INVALID_WORKSPACE, "A workspace needs a resource. Name at least one.")
        for one, other in itertools.combinations(resources, 2):
            _refuse_overlap(one, other)
        members = [
            WorkspaceResource(
                resource,
                self._chooser.choose(
                    resource,
                    spec.strategy,
                    for_scratch=request.scratch,
                    for_fork=request.HasField("like"),
                    for_restore=request.rebuild or request.reset,
                ),
                image_digest=spec.image_digest,
            )
            for resource, spec in zip(resources, request.sandboxes, strict=True)
        ]
        if self._machinery.confinement.unconfined and any(resource.has_host_environment for resource in resources):
            raise FailedPreconditionError(
                Reason.ENVIRONMENT_UNAVAILABLE,
                "The host environment needs bubblewrap, which does not work here. "
                "See `takeback doctor`, or set the resource's `environment` to minimal.",
            )
        if any(each.has_host_environment for each in resources) and any(each.has_image for each in resources):
            raise FailedPreconditionError(
                Reason.ENVIRONMENT_UNAVAILABLE,
                "If one resource has the host environment, all commands of the plan do, so no other can have an image. "
                "Use them in separate plans.",
            )
        if request.live:
            self._check_can_be_live(members)
        return members

    def make(
        self,
        folder: Path,
        members: list[WorkspaceResource],
        plan_id: str,
        watch: Watch,
        opening: Opening,
        *,
        live: bool,
        like: Path | None,
    ) -> OpenWorkspace:
        """`like` is the folder of a workspace that it may start like."""
        members = [self._with_image(member, folder, watch) for member in members]
        if live:
            _require_one_image(members)
        with ExitStack() as on_failure:
            opened = []
            for member in members:
                place = self._place(folder, member.resource, plan_id)
                if like is not None and (opening.will_be_restored or member.resource.is_database):
                    place = replace(place, like=self._place(like, member.resource, plan_id).folder)
                place.folder.mkdir(parents=True)
                sandbox, source_state = member.strategy.make(member.resource, place, opening)
                on_failure.callback(sandbox.close)
                opened.append(OpenSandbox(replace(member, source_state=source_state), sandbox))
            (folder / RUNS_FILE).touch()
            if live:
                (folder / LIVE_MARK).touch()
            workspace = OpenWorkspace(folder, plan_id, self._machinery, opened)
            on_failure.pop_all()
            on_failure.callback(workspace.close)
            workspace.restore_pending = opening.will_be_restored
            _save_members(workspace)
            on_failure.pop_all()
        return workspace

    def reopen(self, folder: Path) -> OpenWorkspace:
        """Raises FileNotFoundError if part of it is gone."""
        saved = json.loads((folder / MEMBERS_FILE).read_text())
        members = [
            self._saved_member(folder, resource_id, strategy, source_state)
            for resource_id, strategy, source_state in saved["members"]
        ]
        with ExitStack() as on_failure:
            opened = []
            for member in members:
                place = self._place(folder, member.resource, saved["plan_id"])
                if not place.folder.exists():
                    raise FileNotFoundError(place.folder)
                sandbox = member.strategy.reopen(member.resource, place)
                on_failure.callback(sandbox.close)
                opened.append(OpenSandbox(member, sandbox))
            workspace = OpenWorkspace(folder, saved["plan_id"], self._machinery, opened)
            on_failure.pop_all()
        return workspace

    def _with_image(self, member: WorkspaceResource, folder: Path, watch: Watch) -> WorkspaceResource:
        if not member.resource.has_image:
            return member
        return replace(member, image=self._images.attach(member.resource, member.image_digest, folder, watch))

    def _saved_member(
        self, folder: Path, resource_id: str, strategy: Strategy.ValueType, source_state: str
    ) -> WorkspaceResource:
        resource = self._resources.resolve(resource_id)
        image = self._images.attached(resource, folder) if resource.has_image else None
        return WorkspaceResource(resource, self._chooser.numbered(strategy), source_state, image=image)

    def _check_can_be_live(self, members: list[WorkspaceResource]) -> None:
        if self._machinery.confinement.unconfined:
            raise FailedPreconditionError(
                Reason.LIVE_UNAVAILABLE,
                "A live plan needs bubblewrap, which does not work here. See `takeback doctor`, or leave out `live`.",
            )
        for member in members:
            if member.claimed_folders:
                raise FailedPreconditionError(
                    Reason.LIVE_UNAVAILABLE,
                    f"A live plan cannot work on {member.resource.name} in place: a person's edits there could not be "
                    "told from its processes' writes. Use another strategy, or leave out `live`.",
                )

    def _place(self, folder: Path, resource: ResolvedResource, plan_id: str) -> SandboxPlace:
        return SandboxPlace(folder / "sandboxes" / resource.name, self._records / folder.name, plan_id, folder.name)


def _save_members(workspace: OpenWorkspace) -> None:
    """Comes last, since this file is what says that the workspace is whole."""
    rows = [
        (member.resource.resource_id, member.strategy.number, member.source_state)
        for member in workspace.members.values()
    ]
    draft = workspace.folder / "members.new"
    draft.write_text(json.dumps({"plan_id": workspace.plan_id, "members": rows}))
    fault_point("sandbox.workspace.filled")
    draft.rename(workspace.folder / MEMBERS_FILE)


def _require_one_image(members: list[WorkspaceResource]) -> None:
    with_commands = [member for member in members if not member.resource.is_database]
    if len({member.image and member.image.record.digest for member in with_commands}) > 1:
        names = ", ".join(member.resource.name for member in with_commands)
        raise FailedPreconditionError(
            Reason.LIVE_UNAVAILABLE,
            f"A live plan's steps share one root folder, and {names} do not all have the same image. "
            "Give them the same one, or leave out `live`.",
        )


def _refuse_overlap(one: ResolvedResource, other: ResolvedResource) -> None:
    """A database file may lie in a folder of the same plan."""
    is_same_place = overlap(one.path, other.path) if one.path and other.path else one.location == other.location
    if one.name == other.name:
        shared = "short name"
    elif is_same_place and one.is_database == other.is_database:
        shared = "files or rows"
    else:
        return
    raise InvalidArgumentError(
        Reason.INVALID_WORKSPACE,
        f"{one.definition.name} and {other.definition.name} have the same {shared}. Use only one of them in a plan.",
    )
