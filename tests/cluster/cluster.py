"""Two replicas of each service, as `takeback serve` processes with mutual TLS and tokens."""

import json
import os
import shutil
import sys
from pathlib import Path
from unittest import mock

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from takeback_client import Client
from takeback_shared.auth.credentials import Credentials
from tests.cluster.servers import Process, run
from tests.support.pki import Pki, environment
from tests.support.postgres import free_port
from tests.support.stack import SERVICES

TAKEBACK = Path(sys.executable).with_name("takeback")
# A replica's name is the last part of its loopback address, which stands in for a pod's name in DNS.
REPLICAS = ("2", "3")


def is_serving(address, service=""):
    """Asks as Kubernetes' gRPC probes do."""
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        try:
            answer = HealthStub(channel).Check(HealthCheckRequest(service=service), timeout=5)
        except grpc.RpcError:
            return False
    return answer.status == HealthCheckResponse.SERVING


def client_of(addresses, settings):
    variables = {f"TAKEBACK_{service.upper()}_ADDRESS": address for service, address in addresses.items()}
    with mock.patch.dict(os.environ, variables):
        return Client(credentials=Credentials(**settings))


def unmount_below(folder):
    """A sandbox replica that is killed leaves its overlays mounted."""
    for line in Path("/proc/self/mounts").read_text().splitlines():
        if Path(point := line.split()[1]).is_relative_to(folder):
            run("umount", "--lazy", point)


class Cluster:
    def __init__(self, folder, databases, s3, settings, release=None):
        """`settings` holds further ones for some of the services. A `release` runs in place of today's code."""
        self._command = release.command if release else [TAKEBACK]
        self._variables = release.variables if release else {}
        self.folder = folder
        self.databases = databases
        self.pki = Pki(folder / "pki")
        self._ports = {service: (free_port(), free_port()) for service in SERVICES}
        self.replicas = {}
        for service in SERVICES:
            for name in REPLICAS:
                own = {
                    **self.pki.service_settings(),
                    **{f"{peer}_address": self.address(peer) for peer in SERVICES if peer != "plan"},
                    "sandbox_replica_address": self.address("sandbox", "{replica}"),
                    "listen": self.address(service, name),
                    "health_listen": self._health_address(service, name),
                    "database_url": databases.url_of(service),
                    "data_dir": folder / f"{service}-{name}",
                    **{"sandbox": {"replica": name}, "checkpoint": s3.settings(folder.name)}.get(service, {}),
                    **settings.get(service, {}),
                }
                variables = environment({k: json.dumps(v) if isinstance(v, list) else v for k, v in own.items()})
                log = folder / f"{service}-{name}.log"
                self.replicas[service, name] = Process(
                    log, [*self._command, "serve", service], variables | self._variables
                )

    def address(self, service, *names):
        return ",".join(f"127.0.0.{name}:{self._ports[service][0]}" for name in names or REPLICAS)

    def migrate(self):
        for service in SERVICES:
            variables = {**self._variables, "TAKEBACK_DATABASE_URL": self.databases.url_of(service)}
            run(*self._command, "migrate", service, env=variables)

    def start(self, *replicas):
        for replica in replicas or self.replicas:
            self.replicas[replica].start()
        for replica in replicas or self.replicas:
            self.replicas[replica].wait_until(lambda replica=replica: is_serving(self._health_address(*replica)))

    def client(self, *plan_replicas, namespaces=()):
        addresses = {service: self.address(service) for service in SERVICES}
        settings = self.pki.client_settings("admin", namespaces=namespaces)
        return client_of(addresses | {"plan": self.address("plan", *plan_replicas)}, settings)

    def destroy_disk(self, service, name):
        unmount_below(self.folder / f"{service}-{name}")
        shutil.rmtree(self.folder / f"{service}-{name}")

    def log_lines(self):
        return [line for process in self.replicas.values() for line in process.log.read_text().splitlines()]

    def close(self):
        for process in self.replicas.values():
            process.kill()
        unmount_below(self.folder)

    def _health_address(self, service, name):
        return f"127.0.0.{name}:{self._ports[service][1]}"
