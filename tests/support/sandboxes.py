"""Drives a workspace through the sandbox and checkpoint services, as a team's own agent loop would."""

import os
import stat
import subprocess
from pathlib import Path

from takeback.checkpoint.v1 import content_pb2
from takeback.checkpoint.v1.content_pb2_grpc import ContentServiceStub
from takeback.sandbox.v1 import resource_pb2, workspace_pb2
from takeback.sandbox.v1.process_pb2 import ResumeProcessesRequest
from takeback.sandbox.v1.process_pb2_grpc import ProcessServiceStub
from takeback.sandbox.v1.resource_pb2_grpc import ResourceServiceStub
from takeback_shared.ids import new_id
from tests.support.workspace import Workspace, exported

FILE_STRATEGIES = ("git_worktree", "copy_on_write", "overlay", "snapshot")


def walk(top, skip=(b".git",)):
    """An account of a folder that shares no code with the product: each path's kind, mode and bytes."""
    top = os.fsencode(top)
    found = {}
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


class WorkspaceHandle(Workspace):
    """A workspace on these resources, with its first checkpoint as its base."""

    def __init__(self, services, *resources, **opening):
        super().__init__(services, [resource.resource_id for resource in resources], **opening)
        self.resources = resources
        self.base = self.checkpoint()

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

    def attempt(self, command, **more):
        return self.step(shell={"command": command}, **more)

    def shell(self, command, **more):
        result = self.attempt(command, **more)
        assert result.exit_code == 0, result.output
        return result.output.decode(errors="replace").strip()

    def resume(self):
        """Lets a live workspace's processes go on, until the next call that needs the workspace."""
        self.services.stub(ProcessServiceStub).ResumeProcesses(ResumeProcessesRequest(workspace=self.ref))

    def sql(self, statement):
        result = self.step(sql={"statement": statement})
        assert result.exit_code == 0, result.output
        return result.output.decode()

    def check(self, **check):
        return self.workspaces.RunCheck(workspace_pb2.RunCheckRequest(workspace=self.ref, **check))

    def checkpoint(self):
        return self.snapshot().checkpoint_id

    def apply(self, reviewed="", request_id="", **options):
        options = {"applied_by": "tester", **options}
        return super().apply(self.base, reviewed or self.checkpoint(), request_id=request_id, options=options)

    def changed(self):
        """The paths that differ from the base."""
        request = content_pb2.ListChangesRequest(from_checkpoint_id=self.base, to_checkpoint_id=self.checkpoint())
        return [change.path for change in self.services.stub(ContentServiceStub).ListChanges(request).changes]

    def stored(self, checkpoint_id, skip=(b".git",)):
        """What a checkpoint holds, in the form that `walk` gives."""
        found = {path.partition(b"/")[2]: held for path, held in exported(self.services, checkpoint_id).items()}
        return {path: held for path, held in found.items() if path and path.partition(b"/")[0] not in skip}
