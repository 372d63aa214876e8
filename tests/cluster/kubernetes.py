"""A real API server, and a stand-in for the kubelet that runs its pods' commands as processes."""

import base64
import json
import os
import re
import ssl
import sys
import urllib.request
from contextlib import suppress
from pathlib import Path

from tests.cluster.cluster import TAKEBACK, is_serving, unmount_below
from tests.cluster.servers import TOP, Process, run, tool
from tests.support.pki import Pki
from tests.support.postgres import free_port

CHART = TOP / "deploy/helm/takeback"
GROUPS = {
    "api/v1": ("secrets", "configmaps", "services", "serviceaccounts", "pods"),
    "apis/apps/v1": ("deployments", "statefulsets"),
    "apis/batch/v1": ("jobs",),
    "apis/policy/v1": ("poddisruptionbudgets",),
    "apis/autoscaling/v2": ("horizontalpodautoscalers",),
    "apis/networking.k8s.io/v1": ("networkpolicies",),
}


class ApiServer:
    def __init__(self, folder, flags=None, hosts=("127.0.0.1",)):
        self._folder = folder
        pki = Pki(folder / "pki")
        self.ca_file = pki.ca_file
        certificate = pki.new_certificate("api", hosts)
        flags = {"secure-port": free_port(), **(flags or {})}
        store = f"http://127.0.0.1:{free_port()}"
        peer = f"http://127.0.0.1:{free_port()}"
        self._url = f"https://127.0.0.1:{flags['secure-port']}"
        self._token = os.urandom(16).hex()
        self._tls = ssl.create_default_context(cafile=pki.ca_file)
        self._tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        (folder / "tokens").write_text(f"{self._token},admin,admin,system:masters\n")
        etcd = {
            "data-dir": folder / "etcd",
            "listen-client-urls": store,
            "advertise-client-urls": store,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"default={peer}",
        }
        api = {
            "etcd-servers": store,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",
            "tls-cert-file": certificate["tls_cert_file"],
            "tls-private-key-file": certificate["tls_key_file"],
            "token-auth-file": folder / "tokens",
            "authorization-mode": "RBAC",
            "service-account-issuer": self._url,
            "service-account-key-file": pki.certificate["tls_cert_file"],
            "service-account-signing-key-file": pki.certificate["tls_key_file"],
            "service-cluster-ip-range": "10.0.0.0/24",
            **flags,
        }
        self._processes = [
            Process(folder / f"{name}.log", [tool(name), *(f"--{flag}={value}" for flag, value in given.items())])
            for name, given in (("etcd", etcd), ("kube-apiserver", api))
        ]
        config = {
            "clusters": [{"name": "it", "cluster": {"server": self._url, "certificate-authority": pki.ca_file}}],
            "users": [{"name": "it", "user": {"token": self._token}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "current-context": "it",
        }
        (folder / "config").write_text(json.dumps(config))

    def start(self):
        def is_ready():
            with suppress(OSError):
                return self.send("readyz") == b"ok"

        for process in self._processes:
            process.start()
        self._processes[-1].wait_until(is_ready)
        return self

    def stop(self):
        for process in reversed(self._processes):
            process.kill()

    def helm(self, *arguments):
        return run(tool("helm"), *arguments, env={"HOME": self._folder, "KUBECONFIG": self._folder / "config"})

    def send(self, path, body=None):
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        request = urllib.request.Request(f"{self._url}/{path}", body and json.dumps(body).encode(), headers)
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=self._tls)
        )
        with opener.open(request, timeout=60) as response:
            return response.read()

    def create(self, namespace, kind, body):
        """An unknown field is an error. The answer is what was stored, which lacks what is switched off."""
        return json.loads(self.send(f"{_path(namespace, kind)}?fieldValidation=Strict", body))

    def objects(self, namespace, kind):
        return {item["metadata"]["name"]: item for item in json.loads(self.send(_path(namespace, kind)))["items"]}


def _path(namespace, kind):
    return f"{next(group for group, kinds in GROUPS.items() if kind in kinds)}/namespaces/{namespace}/{kind}"


class Kubelet:
    """Gives each pod a loopback address, its volumes at their own paths, and cluster DNS as a hosts file.

    It runs this checkout's `takeback` instead of an image, and applies no security context or limit.
    """

    def __init__(self, folder, api, namespace):
        self._folder = folder
        self._namespace = namespace
        self._services = api.objects(namespace, "services")
        self._secrets = {
            name: {key: base64.b64decode(value) for key, value in secret["data"].items()}
            for name, secret in api.objects(namespace, "secrets").items()
        }
        self.pods = {}
        self.hosts = {}
        self._probes = {}
        folder.mkdir()
        (folder / "hosts").touch()
        (folder / "nsswitch.conf").write_text("hosts: files\npasswd: files\ngroup: files\n")
        (folder / "host.conf").write_text("multi on\n")

    def add(self, name, template, subdomain=None):
        address = f"127.0.0.{10 + len(self.pods)}"
        (container,) = template["spec"]["containers"]
        env = self._variables(container, {"metadata.name": name, "status.podIP": address})
        names = [
            f"{service}.{self._namespace}.svc.cluster.local"
            for service, found in self._services.items()
            if found["spec"]["selector"].items() <= template["metadata"]["labels"].items()
            and found["spec"]["clusterIP"] == "None"
        ]
        names += [f"{name}.{host}" for host in names if host.partition(".")[0] == subdomain]
        with (self._folder / "hosts").open("a") as hosts:
            for host in names:
                hosts.write(f"{address} {host}\n")
                self.hosts.setdefault(host, []).append(address)
        probes = [container[kind]["grpc"] for kind in container if kind.endswith("Probe")]
        self._probes[name] = [(f"{address}:{probe['port']}", probe["service"]) for probe in probes]
        view = ["bwrap", "--dev-bind", "/", "/", "--tmpfs", "/run", "--tmpfs", "/var/lib"]
        for file in ("hosts", "nsswitch.conf", "host.conf"):
            view += ["--ro-bind", self._folder / file, f"/etc/{file}"] if os.path.exists(f"/etc/{file}") else []
        for mount in container.get("volumeMounts", ()):
            volume = self._volume(name, template["spec"], mount["name"])
            view += ["--bind", volume, mount["mountPath"].replace("/var/run/", "/run/")]
        # These stand in for the image, and a volume may have covered them: a checkout in /tmp, say.
        for folder in (sys.base_prefix, sys.prefix, Path(__file__).parents[2]):
            view += ["--ro-bind", folder, folder]
        # Unlike gRPC's own resolver, the system's asks no name server.
        env |= {"PATH": f"{TAKEBACK.parent}:{os.environ['PATH']}", "GRPC_DNS_RESOLVER": "native"}
        self.pods[name] = Process(self._folder / f"{name}.log", [*view, "--", *container["args"]], env)
        return self.pods[name]

    def passes_probes(self, name):
        return len(self._probes[name]) == 3 and all(is_serving(*probe) for probe in self._probes[name])

    def close(self):
        for pod in self.pods.values():
            pod.kill()
        unmount_below(self._folder)

    def _variables(self, container, fields):
        env = {}
        for variable in container["env"]:
            source = variable.get("valueFrom", {})
            if secret := source.get("secretKeyRef"):
                value = self._secrets[secret["name"]][secret["key"]].decode()
            elif source:
                value = fields[source["fieldRef"]["fieldPath"]]
            else:
                value = re.sub(r"\$\((\w+)\)", lambda found: env[found[1]], variable.get("value", ""))
            env[variable["name"]] = value
        return env

    def _volume(self, pod, spec, name):
        folder = self._folder / pod / name
        folder.mkdir(parents=True)
        if secret := next((each.get("secret") for each in spec["volumes"] if each["name"] == name), None):
            data = self._secrets[secret["secretName"]]
            for item in secret.get("items") or [{"key": key, "path": key} for key in data]:
                (folder / item["path"]).write_bytes(data[item["key"]])
        return folder
