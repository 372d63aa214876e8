"""Drives the real sandbox and checkpoint services as a team with its own agent loop would."""

import os
import random
import subprocess
from contextlib import closing

import sqlalchemy as sa
from google.protobuf.duration_pb2 import Duration

from takeback.checkpoint.v1 import checkpoint_pb2, content_pb2, retention_pb2
from takeback.checkpoint.v1.checkpoint_pb2_grpc import CheckpointServiceStub
from takeback.checkpoint.v1.content_pb2_grpc import ContentServiceStub
from takeback.checkpoint.v1.retention_pb2_grpc import RetentionServiceStub
from takeback.sandbox.v1.workspace_pb2_grpc import WorkspaceServiceStub
from takeback.type.v1.step_pb2 import Shell, WriteFile
from takeback_shared.db.database import Database
from takeback_shared.ids import new_id
from tests.support.sandboxes import add_resource, make_folder
from tests.support.workspace import Workspace, exported


def random_bytes(seed, size=400_000):
    return random.Random(seed).randbytes(size)


def mostly_dead_pack(services):
    workspace = services.workspace({f"f{number}": random_bytes(number) for number in range(5)})
    workspace.snapshot()
    workspace.release()
    workspace.plan_id = new_id()
    workspace.shell("rm f0 f1 f2 f4")
    return workspace.snapshot()


def record_calls(monkeypatch, owner, name):
    """Returns a list that gets the arguments of each call of a function or a method."""
    calls = []
    real = getattr(owner, name)

    def recording(*arguments):
        calls.append(arguments)
        return real(*arguments)

    monkeypatch.setattr(owner, name, recording)
    return calls


def feed_git(folder, data, *arguments, allowed=(0,)):
    isolated = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    done = subprocess.run(["git", *arguments], cwd=folder, env=isolated, input=data, capture_output=True, check=False)
    assert done.returncode in allowed, done.stderr
    return done.stdout


def ignored_by_git(folder, paths):
    asked = b"".join(b"./" + path + b"\0" for path in paths)
    answer = feed_git(folder, asked, "check-ignore", "-z", "--stdin", allowed=(0, 1))
    return {path.removeprefix(b"./") for path in answer.split(b"\0")[:-1]}


class CheckpointApi:
    def __init__(self, stack, folder):
        self.stack = stack
        self.folder = folder
        self._namespace = new_id()  # Tests that share a stack each have a resource `app`.
        self._opened = []
        self.checkpoints = stack.stub(CheckpointServiceStub)
        self.content = stack.stub(ContentServiceStub)
        self.retention = stack.stub(RetentionServiceStub)
        self.workspaces = stack.stub(WorkspaceServiceStub)

    def resource(self, files, name="app", strategy="copy_on_write", location=None):
        """Registers a folder that holds `files`, and returns the resource's id."""
        location = location or make_folder(self.folder / name, files)
        return add_resource(self.stack, f"{self._namespace}/{name}", location, strategy).resource_id

    def open(self, *resource_ids, plan_id=None):
        workspace = StrictWorkspace(self.stack, resource_ids, plan_id)
        self._opened.append(workspace)
        return workspace

    def close_workspaces(self):
        for workspace in self._opened:
            workspace.close()

    def workspace(self, files):
        return self.open(self.resource(files))

    def get(self, checkpoint_id, **fields):
        request = checkpoint_pb2.GetCheckpointRequest(checkpoint_id=checkpoint_id, **fields)
        return self.checkpoints.GetCheckpoint(request).checkpoint

    def changes(self, old, new, **fields):
        request = content_pb2.ListChangesRequest(
            from_checkpoint_id=old.checkpoint_id, to_checkpoint_id=new.checkpoint_id, **fields
        )
        found = []
        while True:
            page = self.content.ListChanges(request)
            found += page.changes
            if not page.next_page_token:
                return found
            request.page_token = page.next_page_token

    def patch(self, old, new, **fields):
        request = content_pb2.ReadPatchRequest(
            from_checkpoint_id=old.checkpoint_id, to_checkpoint_id=new.checkpoint_id, **fields
        )
        return b"".join(message.text for message in self.content.ReadPatch(request))

    def exported(self, checkpoint):
        return exported(self.stack, checkpoint)

    def files(self, checkpoint):
        """The bytes of each file, by its path inside its resource."""
        found = self.exported(checkpoint).items()
        return {os.fsdecode(path.partition(b"/")[2]): data for path, (kind, _, data) in found if kind == "file"}

    def prune(self, retention=0, grace=0, **fields):
        periods = {"retention": retention, "grace": grace}
        given = {name: Duration(seconds=seconds) for name, seconds in periods.items() if seconds is not None}
        return self.retention.Prune(retention_pb2.PruneRequest(**given, **fields))

    def verify(self, **fields):
        return self.retention.Verify(retention_pb2.VerifyRequest(**fields))

    def sql(self, statement):
        """Runs a statement on the checkpoint service's database, through a connection of its own."""
        with closing(Database(self.stack.database_url("checkpoint"))) as database, database.write() as connection:
            result = connection.execute(statement)
            return result.all() if result.returns_rows else None

    def count(self, table):
        return self.sql(sa.select(sa.func.count()).select_from(table))[0][0]

    def packs(self):
        return sorted((self.stack.home / "checkpoint/packs").iterdir())

    def pack_bytes(self):
        return sum(path.stat().st_size for path in self.packs())


class StrictWorkspace(Workspace):
    """A workspace whose steps must succeed."""

    def run(self, **step):
        result = self.step(**step)
        assert result.exit_code == 0, result.output
        return result.output

    def shell(self, command, **step):
        return self.run(shell=Shell(command=command), **step)

    def write(self, path, content, **step):
        self.run(write_file=WriteFile(path=os.fsencode(path), content=content), **step)

    def history(self, **fields):
        request = checkpoint_pb2.ListCheckpointsRequest(plan_id=self.plan_id, **fields)
        found = []
        while True:
            page = self.checkpoints.ListCheckpoints(request)
            found += page.checkpoints
            if not page.next_page_token:
                return found
            request.page_token = page.next_page_token

    def release(self):
        request = retention_pb2.ReleasePlanRequest(request_id=new_id(), plan_id=self.plan_id)
        self.services.stub(RetentionServiceStub).ReleasePlan(request)
