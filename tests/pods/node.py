"""A Kubernetes cluster of one node. It must be started by `scripts/in-own-node`."""

import json
import os
import socket
from pathlib import Path

from tests.cluster.kubernetes import ApiServer
from tests.cluster.servers import Process, accepts, run, tool, until

ADDRESS = "10.244.0.1"
"""The node's own, on the pods' bridge."""
_API_ADDRESS = "10.96.0.1"
_CONTAINERD = "/run/containerd/containerd.sock"

_CONTAINERD_CONFIG = """
version = 3
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.nri.v1.nri"]
[plugins."io.containerd.cri.v1.images".pinned_images]
sandbox = "localhost/pause:1"
[plugins."io.containerd.cri.v1.runtime"]
restrict_oom_score_adj = true
disable_hugetlb_controller = true
disable_apparmor = true
[plugins."io.containerd.cri.v1.runtime".cni]
bin_dirs = ["{plugins}"]
conf_dir = "{folder}/cni"
"""
_NETWORK = {
    "cniVersion": "1.0.0",
    "name": "pods",
    "plugins": [
        {
            "type": "bridge",
            "bridge": "pods",
            "ipam": {"type": "host-local", "subnet": "10.244.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]},
        }
    ],
}
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": f"unix://{_CONTAINERD}",
    "cgroupDriver": "cgroupfs",
    "clusterDNS": [ADDRESS],
    "clusterDomain": "cluster.local",
    "resolvConf": "",
    "failSwapOn": False,
    "volumePluginDir": "/var/lib/kubelet/volume-plugins",
    # These leave the machine's settings alone, and keep its full disk or memory from evicting pods.
    "protectKernelDefaults": True,
    "oomScoreAdj": 0,
    "maxOpenFiles": 4096,
    "enforceNodeAllocatable": [],
    "makeIPTablesUtilChains": False,
    "evictionHard": dict.fromkeys(("memory.available", "nodefs.available", "imagefs.available"), "0%"),
    "imageGCHighThresholdPercent": 100,
}
_COREFILE = """
.:53 {{
    bind {address}
    kubernetes cluster.local {{
        kubeconfig {config} it
        ttl 1
    }}
}}
"""


class Node:
    def __init__(self, folder):
        assert socket.gethostname() == "node", "This changes the machine that it runs on. Run `make test-pods`."
        self._folder = folder
        self._tools = Path(os.environ["POD_TOOLS"])
        folder.mkdir()
        flags = {
            "bind-address": "0.0.0.0",
            "secure-port": 443,
            "advertise-address": ADDRESS,
            "service-cluster-ip-range": "10.96.0.0/24",
            "service-account-issuer": "https://kubernetes.default.svc.cluster.local",
        }
        self.api = ApiServer(folder, flags, hosts=("127.0.0.1", _API_ADDRESS, "kubernetes.default.svc"))
        self.helm = self.api.helm

    def start(self, *images):
        """What it starts ends with the namespaces."""
        folder = self._folder
        (folder / "cni").mkdir()
        (folder / "cni/pods.conflist").write_text(json.dumps(_NETWORK))
        plugins = self._tools / "debian/usr/lib/cni"
        (folder / "containerd.toml").write_text(_CONTAINERD_CONFIG.format(plugins=plugins, folder=folder))
        (folder / "kubelet.json").write_text(json.dumps(_KUBELET))
        (folder / "Corefile").write_text(_COREFILE.format(address=ADDRESS, config=folder / "config"))

        self._start("containerd", f"--config={folder}/containerd.toml").wait_until(Path(_CONTAINERD).exists)
        for image in ("pause:1", *images):
            self.add_image(image)
        self.api.start()
        config = f"--kubeconfig={folder}/config"
        alone = (config, "--leader-elect=false", "--secure-port=0")
        self._start(tool("kube-scheduler"), *alone)
        self._start(tool("kube-controller-manager"), *alone, f"--root-ca-file={self.api.ca_file}")
        self._start("coredns", f"-conf={folder}/Corefile").wait_until(lambda: accepts(ADDRESS, 53))
        kubelet = self._start("kubelet", config, f"--config={folder}/kubelet.json", f"--node-ip={ADDRESS}")
        kubelet.wait_until(lambda: " Ready " in self.kubectl("get", "nodes"))
        return self

    def add_image(self, image):
        archive = self._tools / f"images/{image}.tar"
        run(self._tools / "debian/usr/bin/ctr", "--namespace=k8s.io", "images", "import", "--local", archive)

    def kubectl(self, *arguments, **options):
        environment = {"HOME": self._folder, "KUBECONFIG": self._folder / "config"}
        return run(self._tools / "conda/bin/kubectl", *arguments, env=environment, **options)

    def apply(self, *objects):
        self.kubectl("apply", "--filename=-", input=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))

    def add_volume(self, namespace, claim):
        name = f"{namespace}-{claim}"
        path = Path("/var/lib/volumes", name)
        path.mkdir(parents=True)
        here = {"key": "kubernetes.io/hostname", "operator": "In", "values": ["node"]}
        spec = {
            "capacity": {"storage": "100Gi"},
            "accessModes": ["ReadWriteOnce"],
            "claimRef": {"namespace": namespace, "name": claim},
            "local": {"path": str(path)},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
        }
        self.apply({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec})

    def token(self, namespace, account, audience="takeback"):
        return self.kubectl("create", "token", account, f"--namespace={namespace}", f"--audience={audience}").strip()

    def wait_until_rolled_out(self, namespace):
        """Until each service has only ready pods of its latest template. Returns them by name."""

        def settled():
            owners = [*self.api.objects(namespace, "deployments").values()]
            owners += self.api.objects(namespace, "statefulsets").values()
            for owner in owners:
                status = owner["status"]
                counts = {status.get(key) for key in ("replicas", "readyReplicas", "updatedReplicas")}
                is_current = status.get("observedGeneration") == owner["metadata"]["generation"]
                if counts != {owner["spec"]["replicas"]} or not is_current:
                    return None
            pods = self.api.objects(namespace, "pods")
            return len(pods) == sum(owner["spec"]["replicas"] for owner in owners) and pods

        return until(settled, f"the pods of {namespace} are ready", 600, pause=1)

    def _start(self, program, *arguments):
        path = f"{self._tools}/debian/usr/bin:{self._tools}/conda/bin:/usr/sbin:/usr/bin"
        return Process(self._folder / f"{Path(program).name}.log", [program, *arguments], {"PATH": path}).start()
