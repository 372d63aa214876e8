"""The calls that the sandbox and checkpoint services take for one workspace."""

from takeback.checkpoint.v1 import checkpoint_pb2 as api
from takeback.checkpoint.v1.checkpoint_pb2_grpc import CheckpointServiceStub
from takeback.checkpoint.v1.content_pb2 import ExportCheckpointRequest
from takeback.checkpoint.v1.content_pb2_grpc import ContentServiceStub
from takeback.sandbox.v1 import workspace_pb2
from takeback.sandbox.v1.workspace_pb2_grpc import WorkspaceServiceStub
from takeback.type.v1.change_pb2 import EntryKind
from takeback.type.v1.step_pb2 import Step
from takeback.type.v1.workspace_pb2 import WorkspaceRef
from takeback_shared.ids import new_id


def id_of(checkpoint):
    return getattr(checkpoint, "checkpoint_id", checkpoint)


def exported(services, checkpoint):
    """A checkpoint in the shape that `walk` gives, with each path under its resource's name."""
    found = {}
    request = ExportCheckpointRequest(checkpoint_id=id_of(checkpoint))
    for message in services.stub(ContentServiceStub).ExportCheckpoint(request):
        for item in message.paths:
            if item.path:
                data = bytearray(item.entry.link_target)
                kind = EntryKind.Name(item.entry.kind).removeprefix("ENTRY_KIND_").lower()
                found[item.path] = kind, item.entry.mode, data
            data += item.data
    return {path: (kind, mode, bytes(data)) for path, (kind, mode, data) in found.items()}


class Workspace:
    """`services` is anything with a `stub` method: a `Stack`, or a daemon. A checkpoint is a message or an id."""

    def __init__(self, services, resource_ids, plan_id=None, **opening):
        self.services = services
        self.plan_id = new_id() if plan_id is None else plan_id
        self.ref = WorkspaceRef(workspace_id=new_id(), epoch=1)
        self._sandboxes = [{"resource_id": resource_id} for resource_id in resource_ids]
        self.opened = self.open(**opening)

    @property
    def workspaces(self):
        return self.services.stub(WorkspaceServiceStub)

    @property
    def checkpoints(self):
        return self.services.stub(CheckpointServiceStub)

    def open(self, **opening):
        request = workspace_pb2.OpenWorkspaceRequest(
            workspace=self.ref, sandboxes=self._sandboxes, plan_id=self.plan_id, **opening
        )
        return self.workspaces.OpenWorkspace(request)

    def close(self):
        self.workspaces.CloseWorkspace(workspace_pb2.CloseWorkspaceRequest(workspace=self.ref))

    def step(self, request_id="", **step):
        return self.workspaces.RunTool(self._request(workspace_pb2.RunToolRequest, request_id, step=Step(**step)))

    def snapshot_request(self, **fields):
        return self._request(api.CreateWorkspaceSnapshotRequest, plan_id=self.plan_id, **fields)

    def snapshot(self, **fields):
        return self.checkpoints.CreateWorkspaceSnapshot(self.snapshot_request(**fields)).checkpoint

    def restore(self, checkpoint, request_id="", **fields):
        fields |= {"plan_id": self.plan_id, "checkpoint_id": id_of(checkpoint)}
        return self.checkpoints.RestoreCheckpoint(self._request(api.RestoreCheckpointRequest, request_id, **fields))

    def merge(self, old, new, **fields):
        fields |= {"from_checkpoint_id": id_of(old), "to_checkpoint_id": id_of(new)}
        return self.checkpoints.MergeCheckpoints(self._request(api.MergeCheckpointsRequest, **fields))

    def apply(self, base, reviewed, **fields):
        fields |= {"base_checkpoint_id": id_of(base), "checkpoint_id": id_of(reviewed)}
        return self.checkpoints.ApplyCheckpoint(self._request(api.ApplyCheckpointRequest, **fields))

    def _request(self, kind, request_id="", **fields):
        return kind(request_id=request_id or new_id(), workspace=self.ref, **fields)
