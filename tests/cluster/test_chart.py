import json
from pathlib import Path

import pytest
import yaml

from tests.cluster.cluster import client_of
from tests.cluster.kubernetes import CHART, ApiServer, Kubelet
from tests.cluster.servers import run, tool
from tests.support.pki import Pki
from tests.support.postgres import free_port
from tests.support.stack import SERVICES

STATELESS = {"tb-plan", "tb-checkpoint", "tb-invariant"}
ALL = STATELESS | {"tb-sandbox"}


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    server = ApiServer(tmp_path_factory.mktemp("kubernetes"))
    try:
        yield server.start()
    finally:
        server.stop()


def install(api, namespace, *options):
    """No controller runs, so Helm cannot wait for its hooks, and they are submitted here."""
    api.helm("install", "tb", CHART, "--namespace", namespace, "--create-namespace", "--no-hooks", *options)
    for hook in filter(None, yaml.safe_load_all(api.helm("get", "hooks", "tb", "--namespace", namespace))):
        api.create(namespace, hook["kind"].lower() + "s", hook)


def rendered(*options):
    return {
        (item["kind"], item["metadata"]["name"]): item
        for item in filter(None, yaml.safe_load_all(run(tool("helm"), "template", "tb", CHART, *options)))
    }


def peers(rules, side):
    selectors = [peer.get("podSelector", {}) for rule in rules for peer in rule.get(side, ())]
    return {each["matchLabels"].get("app.kubernetes.io/component", "client") for each in selectors if each}


def test_the_api_server_takes_the_chart_with_its_default_values(api):
    run(tool("helm"), "lint", "--strict", CHART)
    install(api, "defaults")
    assert set(api.objects("defaults", "deployments")) == STATELESS
    assert set(api.objects("defaults", "horizontalpodautoscalers")) == STATELESS
    assert set(api.objects("defaults", "jobs")) == {f"tb-migrate-{service}" for service in SERVICES}
    for kind in ("services", "poddisruptionbudgets", "networkpolicies", "serviceaccounts"):
        assert set(api.objects("defaults", kind)) == ALL
    policies = {name: each["spec"] for name, each in api.objects("defaults", "networkpolicies").items()}
    assert {name: (peers(spec["ingress"], "from"), peers(spec["egress"], "to")) for name, spec in policies.items()} == {
        "tb-plan": ({"client"}, {"checkpoint", "invariant", "sandbox"}),
        "tb-invariant": ({"client", "plan"}, {"checkpoint", "sandbox"}),
        "tb-checkpoint": ({"client", "plan", "invariant"}, {"sandbox"}),
        "tb-sandbox": ({"client", "plan", "invariant", "checkpoint"}, set()),
    }

    # A pod is validated more strictly than its template.
    sandbox = api.objects("defaults", "statefulsets")["tb-sandbox"]["spec"]["template"]
    sandbox["spec"]["volumes"].append({"name": "data", "persistentVolumeClaim": {"claimName": "data-tb-sandbox-0"}})
    pod = api.create("defaults", "pods", {"metadata": {"name": "tb-sandbox-0"}, "spec": sandbox["spec"]})["spec"]
    security = pod["containers"][0]["securityContext"]
    assert (pod["hostUsers"], security["procMount"], security["capabilities"]) == (False, "Unmasked", {"drop": ["ALL"]})
    assert security["seccompProfile"] == security["appArmorProfile"] == {"type": "Unconfined"}


def test_the_stateless_pods_meet_the_restricted_standard(api):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    api.send("api/v1/namespaces", {"metadata": {"name": "restricted", "labels": labels}})
    install(api, "restricted", "--set=expose.enabled=true")
    for name, deployment in api.objects("restricted", "deployments").items():
        api.create("restricted", "pods", {"metadata": {"name": name}, "spec": deployment["spec"]["template"]["spec"]})
    assert set(api.objects("restricted", "pods")) == STATELESS
    assert set(api.objects("restricted", "services")) == ALL | {f"{name}-outside" for name in ALL}


def test_values_switch_things_off_and_a_misspelt_one_is_refused():
    found = rendered("--set=plan.autoscaling.enabled=false,plan.replicas=5", "--set-json=networkPolicy.clients=[]")
    assert ("HorizontalPodAutoscaler", "tb-plan") not in found
    assert found["Deployment", "tb-plan"]["spec"]["replicas"] == 5
    assert "ingress" not in found["NetworkPolicy", "tb-plan"]["spec"]
    with pytest.raises(AssertionError, match="allowedHost"):
        rendered("--set=sandbox.allowedHost={git.example.com}")


def test_the_rendered_commands_and_environment_run_a_plan(api, tmp_path, databases, s3, git_server):
    pki = Pki(tmp_path / "pki")
    certificate = pki.new_certificate("chart", ["takeback"])
    files = {"tls.crt": certificate["tls_cert_file"], "tls.key": certificate["tls_key_file"], "ca.crt": pki.ca_file}
    tokens = {"keys.pub": Path(pki.token_keys_file).read_text(), "service-token": pki.token("service"), "revoked": ""}
    port = free_port()
    values = {
        "listenAddress": "$(POD_IP)",
        "port": port,
        "healthPort": free_port(),
        "tls": {"mutual": True},
        "content": {"url": f"s3://{s3.BUCKET}/chart", "endpoint": s3.endpoint},
        "sandbox": {"allowedHosts": [git_server.host], "maxWorkspaces": 1},
        "secrets": {
            "databases": {"data": {service: databases.url_of(service) for service in SERVICES}},
            "tls": {"data": {key: Path(file).read_text() for key, file in files.items()}},
            "tokens": {"data": tokens},
            "s3": {"data": {"access-key-id": s3.KEY, "secret-access-key": s3.SECRET}},
            "git": {"name": "git", "data": {"config": "[user]\nname = From the Secret\n"}},
        },
    }
    (tmp_path / "values.json").write_text(json.dumps(values))
    install(api, "live", "--values", tmp_path / "values.json")
    kubelet = Kubelet(tmp_path / "node", api, "live")
    try:
        jobs = [kubelet.add(name, job["spec"]["template"]).start() for name, job in api.objects("live", "jobs").items()]
        assert [job.wait() for job in jobs] == [0] * 4, [job.log.read_text() for job in jobs]
        pods = {name: (each["spec"]["template"],) for name, each in api.objects("live", "deployments").items()}
        stateful = api.objects("live", "statefulsets")["tb-sandbox"]["spec"]
        pods |= {
            f"tb-sandbox-{n}": (stateful["template"], stateful["serviceName"]) for n in range(stateful["replicas"])
        }
        for pod in [kubelet.add(name, *parts) for name, parts in pods.items()]:
            pod.start()
        for name in pods:
            kubelet.pods[name].wait_until(lambda name=name: kubelet.passes_probes(name))

        addresses = {
            service: ",".join(f"{ip}:{port}" for ip in kubelet.hosts[f"tb-{service}.live.svc.cluster.local"])
            for service in SERVICES
        }
        with client_of(addresses, pki.client_settings("admin") | {"tls_server_name": "takeback"}) as client:
            client.resources.add("app", git_server.add("app", {"a": "1\n"}))
            client.projects.create("app", ["app"])
            plans = [client.open_plan("app") for _ in range(2)]
            for plan in plans:
                result = plan.shell(
                    "head -c 600000 /dev/urandom > bulk; echo 2 >> a; ls /var/run/secrets || echo hidden"
                )
                assert b"hidden" in result.decision.output
            holders = databases.rows("sandbox", "SELECT replica FROM workspaces WHERE is_open ORDER BY 1")
            assert holders == [("tb-sandbox-0",), ("tb-sandbox-1",)]
            for plan in plans:
                assert plan.apply().state == "applied", plan.latest.error
                assert git_server.git("app", "show", f"takeback/{plan.plan_id}:a") == "1\n2"
                assert (
                    git_server.git("app", "log", "-1", "--format=%an", f"takeback/{plan.plan_id}") == "From the Secret"
                )
        assert sum(s3.sizes("chart").values()) >= 2 * 600_000
    finally:
        kubelet.close()
