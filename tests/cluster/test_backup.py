"""The backup and restore of docs/how-to/back-up-and-restore.md."""

from contextlib import ExitStack

import obstore

from tests.cluster.cluster import Cluster
from tests.cluster.servers import Databases
from tests.support.stack import SERVICES


def test_a_plan_goes_on_from_a_backup_in_a_new_cluster(tmp_path, databases, s3, git_server):
    settings = {"sandbox": {"allowed_hosts": [git_server.host]}}
    with ExitStack() as stack:

        def cluster_on(name, server):
            cluster = Cluster(tmp_path / name, server, s3, settings)
            stack.callback(cluster.close)
            return cluster, stack.enter_context(cluster.client())

        old, client = cluster_on("backed-up", databases)
        old.migrate()
        old.start(*((service, "3") for service in SERVICES))
        client.resources.add("app", git_server.add("app", {"log": ""}))
        client.projects.create("app", ["app"])
        plan = client.open_plan("app")
        plan.shell("head -c 900000 /dev/urandom > blob; sha256sum blob > sum; echo before >> log")

        old.replicas["plan", "3"].kill()
        for service in SERVICES:
            databases.client("pg_dump", "--format=custom", "--file", tmp_path / service, databases.url_of(service))
        for name in s3.sizes("backed-up"):
            obstore.put(s3.store("restored"), name, obstore.get(s3.store("backed-up"), name).bytes())
        old.close()

        empty = Databases()
        stack.callback(empty.destroy)
        for service in SERVICES:
            empty.client("pg_restore", "--no-owner", "--dbname", empty.url_of(service), tmp_path / service)
        new, client = cluster_on("restored", empty)
        # Under other names, so that the plan also has to give up on the replica that it remembers.
        new.start(*((service, "2") for service in SERVICES))
        assert client.checkpoints.verify().damage_count == 0
        plan = client.plan(plan.plan_id)
        assert plan.shell("sha256sum -c sum && echo after >> log").decision.output == b"blob: OK\n"
        assert plan.apply().state == "applied", plan.latest.error
        assert git_server.git("app", "show", f"takeback/{plan.plan_id}:log") == "before\nafter"
