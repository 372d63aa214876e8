"""Drives a workspace through the sandbox and checkpoint services, as a team's own agent loop would."""

import os
import stat
import subprocess
from pathlib import Path

from takeback.checkpoint.v1 import checkpoint_pb2 as checkpoints
from takeback.checkpoint.v1 import content_pb2
from takeback.checkpoint.v1.checkpoint_pb2_grpc import CheckpointServiceStub
from takeback.checkpoint.v1.content_pb2_grpc import ContentServiceStub
from takeback.sandbox.v1 import resource_pb2, workspace_pb2
from takeback.sandbox.v1.resource_pb2_grpc import ResourceServiceStub
from takeback.sandbox.v1.workspace_pb2_grpc import WorkspaceServiceStub
from takeback.type.v1.step_pb2 import Step
from takeback.type.v1.workspace_pb2 import WorkspaceRef
from takeback_shared.ids import new_id

FILE_STRATEGIES = ("git_worktree", "copy_on_write", "overlay", "snapshot")


def walk(top, skip=(b".git",)):
    """An account of a folder that shares no code with the product: each path's kind, mode and bytes."""
    top, found = os.fsencode(top), {}
    for folder, folders, files in os.walk(top):
        if folder == top:
            folders[:], files[:] = ([name for name in names if name not in skip] for names in (folders, files))
        for name in folders + files:
            path = os.path.join(folder, name)
            mode = os.lstat(path).st_mode
            if stat.S_ISLNK(mode):
                found[path[len(top) + 1 :]] = ("symlink", 0, os.readlink(path))
            elif stat.S_ISDIR(mode):
                found[path[len(top) + 1 :]] = ("folder", stat.S_IMODE(mode), b"")
            elif stat.S_ISREG(mode):
                found[path[len(top) + 1 :]] = ("file", stat.S_IMODE(mode), Path(os.fsdecode(path)).read_bytes())
    return found


def git(folder, *arguments):
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": "/dev/null", "GIT_OPTIONAL_LOCKS": "0"}
    command = ["git", "-c", "user.name=Test", "-c", "user.email=test@localhost", "-c", "safe.directory=*", *arguments]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def make_folder(top, files, repository=False):
    top.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    if repository:
        git(top, "init", "-q", "-b", "main")
        git(top, "add", "-A")
        git(top, "commit", "-q", "--allow-empty", "-m", "Start")
    return top


def add_resource(services, name, location, strategy="auto", **more):
    resource = resource_pb2.Resource(name=name, location=str(location), strategy=f"STRATEGY_{strategy.upper()}", **more)
    request = resource_pb2.CreateResourceRequest(request_id=new_id(), resource=resource)
    return services.stub(ResourceServiceStub).CreateResource(request).resource


class Bench:
    """`services` is anything with a `home` and a `stub` method: a `Stack`, or a daemon."""

    def __init__(self, services, *resources, **opening):
        self.services = services
        self.resources = resources
        self.plan_id = new_id()
        self.ref = WorkspaceRef(workspace_id=new_id(), epoch=1)
        self.opened = self.open(**opening)
        self.base = self.checkpoint()

    @property
    def workspaces(self):
        return self.services.stub(WorkspaceServiceStub)

    @property
    def checkpoints(self):
        return self.services.stub(CheckpointServiceStub)

    @property
    def folder(self):
        return Path(self.services.home, "sandbox/workspaces", self.ref.workspace_id)

    @property
    def files(self):
        """The first sandbox's files, on this machine."""
        first = self.opened.sandboxes[0]
        return (
            Path(self.resources[0].location) if first.in_place else self.folder / "sandboxes" / first.resource / "files"
        )

    def open(self, **opening):
        specs = [{"resource_id": resource.resource_id} for resource in self.resources]
        request = workspace_pb2.OpenWorkspaceRequest(
            workspace=self.ref, sandboxes=specs, plan_id=self.plan_id, **opening
        )
        return self.workspaces.OpenWorkspace(request)

    def close(self):
        self.workspaces.CloseWorkspace(workspace_pb2.CloseWorkspaceRequest(workspace=self.ref))

    def step(self, request_id="", **step):
        request = workspace_pb2.RunToolRequest(request_id=request_id or new_id(), workspace=self.ref, step=Step(**step))
        return self.workspaces.RunTool(request)

    def attempt(self, command, **more):
        return self.step(shell={"command": command}, **more)

    def shell(self, command, **more):
        result = self.attempt(command, **more)
        assert result.exit_code == 0, result.output
        return result.output.decode(errors="replace").strip()

    def sql(self, statement):
        result = self.step(sql={"statement": statement})
        assert result.exit_code == 0, result.output
        return result.output.decode()

    def check(self, **check):
        return self.workspaces.RunCheck(workspace_pb2.RunCheckRequest(workspace=self.ref, **check))

    def snapshot(self, **more):
        request = checkpoints.CreateWorkspaceSnapshotRequest(
            request_id=new_id(), workspace=self.ref, plan_id=self.plan_id, **more
        )
        return self.checkpoints.CreateWorkspaceSnapshot(request).checkpoint

    def checkpoint(self):
        return self.snapshot().checkpoint_id

    def restore(self, checkpoint_id, request_id=""):
        return self.checkpoints.RestoreCheckpoint(
            checkpoints.RestoreCheckpointRequest(
                request_id=request_id or new_id(), workspace=self.ref, checkpoint_id=checkpoint_id, plan_id=self.plan_id
            )
        )

    def merge(self, old, new, **more):
        return self.checkpoints.MergeCheckpoints(
            checkpoints.MergeCheckpointsRequest(
                workspace=self.ref, from_checkpoint_id=old, to_checkpoint_id=new, **more
            )
        )

    def apply(self, reviewed="", request_id="", **options):
        return self.checkpoints.ApplyCheckpoint(
            checkpoints.ApplyCheckpointRequest(
                request_id=request_id or new_id(),
                workspace=self.ref,
                base_checkpoint_id=self.base,
                checkpoint_id=reviewed or self.checkpoint(),
                options={"applied_by": "tester", **options},
            )
        )

    def changed(self):
        """The paths that differ from the base."""
        request = content_pb2.ListChangesRequest(from_checkpoint_id=self.base, to_checkpoint_id=self.checkpoint())
        return [change.path for change in self.services.stub(ContentServiceStub).ListChanges(request).changes]

    def stored(self, checkpoint_id, skip=(b".git",)):
        """What a checkpoint holds, in the form that `walk` gives."""
        found, kinds = {}, {1: "file", 2: "folder", 3: "symlink"}
        request = content_pb2.ExportCheckpointRequest(checkpoint_id=checkpoint_id)
        for message in self.services.stub(ContentServiceStub).ExportCheckpoint(request):
            for item in message.paths:
                if item.path:
                    path = item.path.partition(b"/")[2]
                    found[path] = (kinds[item.entry.kind], item.entry.mode, item.entry.link_target)
                found[path] = (*found[path][:2], found[path][2] + item.data)
        return {path: held for path, held in found.items() if path and path.partition(b"/")[0] not in skip}
