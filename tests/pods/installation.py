"""One Helm release on the node, and plans that keep it busy."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from takeback_client import Client
from takeback_shared.auth.credentials import Credentials
from tests.cluster.cluster import client_of
from tests.cluster.servers import until
from tests.support.stack import SERVICES

STEPS = ("true", "head -c 600000 /dev/urandom > blob", "sleep 1", "true")


class Installation:
    def __init__(self, node, backing, namespace, folder, url_options=""):
        self.node = node
        self.backing = backing
        self.namespace = namespace
        self.databases = backing.new_databases()
        self._folder = folder
        self._values = backing.values(namespace, self.databases, url_options)
        for number in range(2):
            node.add_volume(namespace, f"data-tb-sandbox-{number}")

    def deploy(self, chart, *values):
        """Returns the pods, once they are ready."""
        self.submit(chart, *values)
        return self.node.wait_until_rolled_out(self.namespace)

    def submit(self, chart, *values):
        """Installs or upgrades, with values in files or mappings."""
        options = []
        for number, each in enumerate((*values, self._values)):
            file = each
            if isinstance(each, dict):
                file = self._folder / f"values-{number}.json"
                file.write_text(json.dumps(each))
            options.append(f"--values={file}")
        self.node.helm("upgrade", "--install", "tb", chart, "-n", self.namespace, "--create-namespace", *options)

    def remove(self):
        self.node.helm("uninstall", "tb", "-n", self.namespace)
        self.kubectl("delete", "pods", "--all", "--grace-period=1")

    def kubectl(self, *arguments):
        return self.node.kubectl("--namespace", self.namespace, *arguments)

    def address(self, service):
        return f"tb-{service}.{self.namespace}.svc.cluster.local:7000"

    def client(self, token):
        return Client(self.address("plan"), credentials=Credentials(**self._settings(token)))

    def client_of_each_service(self, token):
        return client_of({service: self.address(service) for service in SERVICES}, self._settings(token))

    def replica_of(self, plan):
        query = "SELECT replica FROM workspaces WHERE workspace_id = %s"
        return self.databases.rows("sandbox", query, plan.plan_id)[0][0]

    def restarts(self):
        pods = self.node.api.objects(self.namespace, "pods").values()
        return sum(each["restartCount"] for pod in pods for each in pod["status"].get("containerStatuses", ()))

    def _settings(self, token):
        return {"token": token, "tls_ca_file": self.backing.pki.ca_file, "tls_server_name": "takeback"}


@contextmanager
def under_load(client, git, project):
    """Two callers take plans from start to branch, before, during and after. Each step must count exactly once."""
    applied = []
    enough = threading.Event()

    def work():
        while not enough.is_set():
            plan = client.open_plan(project)
            for number, command in enumerate(STEPS):
                result = plan.shell(f"echo {number} >> log && {command}")
                assert result.ok, result.decision
            assert plan.apply().state == "applied", plan.latest.error
            assert git.git(project, "show", f"takeback/{plan.plan_id}:log").split() == ["0", "1", "2", "3"]
            applied.append(plan.plan_id)

    def wait_for_more():
        wanted = len(applied) + 2
        until(lambda: len(applied) >= wanted or any(each.done() for each in callers), "more plans are applied", 300)

    with ThreadPoolExecutor(2) as pool:
        callers = [pool.submit(work) for _ in range(2)]
        try:
            wait_for_more()
            yield applied
            wait_for_more()
        finally:
            enough.set()
    for caller in callers:
        caller.result()
