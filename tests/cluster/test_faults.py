"""Fifty plans become fifty right branches, while each part of the cluster fails in turn.

Plans come in waves, and each wave's fault strikes while one of its steps is known to be running.
"""

import hashlib
import json
import signal
import subprocess

import pytest

from takeback.plan.v1 import decision_pb2, history_pb2
from takeback.plan.v1.action_pb2 import Action
from tests.cluster.cluster import Cluster
from tests.cluster.servers import until

REPOSITORIES = ("alpha", "beta", "gamma")
LEASE_SECONDS = 6
# Each step appends, so one that is lost or doubled shows. A slow one has appended by the time that a fault strikes.
STEPS = {
    "first": "true",
    "bulk": "head -c 1500000 /dev/urandom > blob && sha256sum blob > blob.sum",
    "slow": "sleep 2",
    "commit": "git add -A && git commit -qm Halfway && mkdir made && mv doomed.txt made/moved.txt",
    "slow-again": "sleep 1",
    "last": "sha256sum -c blob.sum && git fsck && test $(git rev-list --count HEAD) = 2",
}
ACTION = Action(
    name="journey",
    automation_profile="full-auto",
    arguments=[{"name": "number", "type": "ARGUMENT_TYPE_STRING", "required": True}],
    steps=[
        {"name": name, "shell": {"command": f'echo "$ARG_NUMBER {name}" >> log.txt && {command}'}}
        for name, command in STEPS.items()
    ],
    invariants=[
        {"name": "keep-licence", "text": "The licence stays", "protect": {"globs": ["LICENSE"]}},
        {"name": "no-repeats", "text": "No line twice", "command": 'test -z "$(sort log.txt | uniq -d)"'},
    ],
)


@pytest.fixture
def cluster(tmp_path, databases, s3, git_server):
    settings = {
        "plan": {"lease_seconds": LEASE_SECONDS, "outage_seconds": 12},
        "sandbox": {"max_workspaces": 4, "heartbeat_seconds": 1, "allowed_hosts": [git_server.host]},
    }
    cluster = Cluster(tmp_path / "faults", databases, s3, settings)
    try:
        cluster.migrate()
        cluster.start()
        yield cluster
    finally:
        cluster.close()


class Traffic:
    """Submits plans to plan replica 2, which then works on them, and reads them through replica 3."""

    def __init__(self, cluster, writer, reader):
        self._cluster = cluster
        self._writer = writer
        self._reader = reader
        self.plans = []
        self.wave = []

    def submit(self, count):
        self.wave = []
        for number in range(len(self.plans), len(self.plans) + count):
            project = REPOSITORIES[number % len(REPOSITORIES)]
            made = self._writer.use_action(ACTION.name, project, arguments={"number": number}, detach=True)
            self.wave.append(self._reader.plan(made.plan_id))
        self.plans += self.wave
        return self

    def until_mid_step(self):
        """Returns the name of the sandbox replica on which a slow step is running."""

        def running():
            for plan in self.wave:
                last = list(plan.decisions())[-1]
                if last.name.startswith("slow") and last.status == decision_pb2.RUN_STATUS_RUNNING:
                    return plan
            return None

        plan = until(running, "a slow step runs")
        query = "SELECT replica FROM workspaces WHERE workspace_id = %s"
        return self._cluster.databases.rows("sandbox", query, plan.plan_id)[0][0]

    def events(self):
        return [event for plan in self.wave for event in plan.events()]

    def takeovers(self):
        return [event for event in self.events() if event.type == history_pb2.EVENT_TYPE_TAKEN_OVER]

    def finish(self):
        for plan in self.wave:
            assert plan.wait().state == "applied", plan.latest.error
        unfinished = ("plan", "SELECT 1 FROM plans WHERE due_time IS NOT NULL")
        left_open = ("sandbox", "SELECT 1 FROM workspaces WHERE is_open")
        until(lambda: not any(self._cluster.databases.rows(*each) for each in (unfinished, left_open)), "all is closed")


def kill_a_plan_replica(cluster, traffic):
    traffic.submit(6).until_mid_step()
    cluster.replicas["plan", "2"].kill()
    traffic.finish()
    assert traffic.takeovers()
    cluster.start(("plan", "2"))


def pause_a_plan_replica_past_its_lease(cluster, traffic):
    traffic.submit(6).until_mid_step()
    cluster.replicas["plan", "2"].send(signal.SIGSTOP)

    def all_have_moved():
        taken = {event.plan_id for event in traffic.takeovers()}
        return taken and all(plan.plan_id in taken or plan.refresh().state == "applied" for plan in traffic.wave)

    until(all_have_moved, "every plan is taken over")
    # It wakes while its successor is at work on the same plans.
    cluster.replicas["plan", "2"].send(signal.SIGCONT)
    traffic.finish()


def kill_checkpoint_and_invariant_replicas(cluster, traffic):
    traffic.submit(6).until_mid_step()
    for name in ("2", "3"):
        victims = [("checkpoint", name), ("invariant", name)]
        for victim in victims:
            cluster.replicas[victim].kill()
        cluster.start(*victims)
    traffic.finish()


def kill_a_sandbox_replica_that_comes_back(cluster, traffic):
    victim = ("sandbox", traffic.submit(6).until_mid_step())
    cluster.replicas[victim].kill()
    cluster.start(victim)
    traffic.finish()


def lose_a_sandbox_disk(cluster, traffic):
    victim = ("sandbox", traffic.submit(6).until_mid_step())
    cluster.replicas[victim].kill()
    cluster.destroy_disk(*victim)
    held = "SELECT workspace_id FROM workspaces WHERE is_open AND replica = %s"
    lost = cluster.databases.rows("sandbox", held, victim[1])
    until(lambda: set(lost) - set(cluster.databases.rows("sandbox", held, victim[1])), "a workspace has moved")
    cluster.start(victim)
    traffic.finish()


def restart_postgresql_with_plans_queued(cluster, traffic):
    traffic.submit(14).until_mid_step()
    cluster.databases.stop()
    cluster.databases.start()
    traffic.finish()
    assert any("room" in event.message for event in traffic.events())


def drain_one_of_each(cluster, traffic):
    name = traffic.submit(6).until_mid_step()
    leaving = [("plan", "2"), ("checkpoint", name), ("invariant", name), ("sandbox", name)]
    for replica in leaving:
        cluster.replicas[replica].send(signal.SIGTERM)
    assert [cluster.replicas[replica].wait() for replica in leaving] == [0, 0, 0, 0]
    cluster.start(*leaving)
    traffic.finish()


FAULTS = (
    kill_a_plan_replica,
    pause_a_plan_replica_past_its_lease,
    kill_checkpoint_and_invariant_replicas,
    kill_a_sandbox_replica_that_comes_back,
    lose_a_sandbox_disk,
    restart_postgresql_with_plans_queued,
    drain_one_of_each,
)


def check_branch(git_server, number, plan):
    repository = REPOSITORIES[number % len(REPOSITORIES)]
    branch = f"takeback/{plan.plan_id}"

    def git(*arguments):
        return git_server.git(repository, *arguments)

    assert git("show", f"{branch}:log.txt").splitlines() == [f"{number} {name}" for name in STEPS]
    assert git("ls-tree", "-r", "--name-only", branch).split() == [
        *("LICENSE", "blob", "blob.sum", "log.txt", "made/moved.txt")
    ]
    blob = subprocess.check_output(["git", "show", f"{branch}:blob"], cwd=git_server.folder / f"{repository}.git")
    assert git("show", f"{branch}:blob.sum") == f"{hashlib.sha256(blob).hexdigest()}  blob"
    assert git("rev-list", branch).split() == [plan.latest.receipt.deliveries[0].commit, git("rev-parse", "main")]
    steps = [each for each in plan.decisions() if each.type == decision_pb2.DECISION_TYPE_TOOL_INVOCATION]
    assert [(each.name, each.status) for each in steps] == [(name, decision_pb2.RUN_STATUS_SUCCEEDED) for name in STEPS]


@pytest.mark.timeout(900)
def test_fifty_plans_end_as_fifty_right_branches_whatever_fails(cluster, git_server, s3):
    with cluster.client("2") as writer, cluster.client("3") as reader:
        for name in REPOSITORIES:
            writer.resources.add(name, git_server.add(name, {"LICENSE": "MIT\n", "doomed.txt": name}))
            writer.projects.create(name, [name])
        writer.actions.create(ACTION)
        traffic = Traffic(cluster, writer, reader)
        for fault in FAULTS:
            print(fault.__name__)
            fault(cluster, traffic)

        assert len(traffic.plans) == 50
        for number, plan in enumerate(traffic.plans):
            check_branch(git_server, number, plan)
        branches = [
            branch for name in REPOSITORIES for branch in git_server.git(name, "branch", "--list", "takeback/*").split()
        ]
        assert sorted(branches) == sorted(f"takeback/{plan.plan_id}" for plan in traffic.plans)
        assert not list(reader.checkpoints.verify().damages)
    assert sum(s3.sizes("faults").values()) >= 50 * 1_500_000
    records = [json.loads(line) for line in cluster.log_lines() if line.startswith("{")]
    assert records
    assert [record for record in records if record["level"] == "error"] == []
