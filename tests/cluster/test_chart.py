import importlib
import json
import re
import shutil
from pathlib import Path

import pytest
import yaml

from takeback_client import Client
from takeback_client.version import VERSION
from takeback_plan.domain.quotas import quota_of
from takeback_shared.auth.credentials import Credentials
from takeback_shared.auth.issuers import parse_issuers
from tests.cluster.kubernetes import CHART, ApiServer, Kubelet
from tests.cluster.servers import TOP, run, tool
from tests.compatibility.released import COMMIT
from tests.support.monitoring import alerts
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
        kind = hook["kind"].lower() + "s"
        is_copy = hook["metadata"]["name"] in api.objects(namespace, kind)
        if not is_copy:
            api.create(namespace, kind, hook)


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


def test_switching_autoscaling_off_deletes_the_autoscalers_before_it_sets_the_replicas(api):
    install(api, "scaled")
    off = "--set=plan.autoscaling.enabled=false,plan.replicas=1,sandbox.autoscaling.enabled=false"
    api.helm("upgrade", "tb", CHART, "--namespace=scaled", "--no-hooks", off)
    hooks = filter(None, yaml.safe_load_all(api.helm("get", "hooks", "tb", "--namespace=scaled")))
    [hook] = [hook["metadata"] for hook in hooks if hook["kind"] == "HorizontalPodAutoscaler"]
    assert (hook["name"], hook["annotations"]["helm.sh/hook"]) == ("tb-plan", "pre-upgrade")
    assert api.objects("scaled", "deployments")["tb-plan"]["spec"]["replicas"] == 1
    assert set(api.objects("scaled", "horizontalpodautoscalers")) == STATELESS - {"tb-plan"}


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

        [address] = kubelet.hosts["tb-plan.live.svc.cluster.local"]
        credentials = Credentials(**pki.client_settings("admin"), tls_server_name="takeback")
        with Client(f"{address}:{port}", credentials=credentials) as client:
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


def pod_specs(found):
    kinds = ("Deployment", "StatefulSet", "Job")
    return {name: item["spec"]["template"] for (kind, name), item in found.items() if kind in kinds}


def with_values(tmp_path, values):
    (tmp_path / "values.json").write_text(json.dumps(values))
    return "--values", tmp_path / "values.json"


def test_a_migration_has_what_its_service_needs_to_reach_its_database(tmp_path):
    own = {
        "volumes": [
            {"name": "ca", "secret": {"secretName": "ca"}},
            {"name": "repositories", "persistentVolumeClaim": {"claimName": "repositories"}},
        ],
        "volumeMounts": [{"name": "ca", "mountPath": "/ca"}, {"name": "repositories", "mountPath": "/repositories"}],
        "envFromSecrets": ["more"],
        "env": {"PGSSLROOTCERT": "/ca/ca.crt"},
    }
    values = {"defaults": own, "env": {"PGSSLMODE": "verify-full"}, "secrets": {"tls": {"data": {"ca.crt": "x"}}}}
    options = with_values(tmp_path, values)
    pods = pod_specs(rendered(*options))
    everything = filter(None, yaml.safe_load_all(run(tool("helm"), "template", "tb", CHART, *options)))
    made_first = {
        (item["kind"], item["metadata"]["name"])
        for item in everything
        if item["metadata"].get("annotations", {}).get("helm.sh/hook-weight") == "-1"
    }
    for service in SERVICES:
        job = pods[f"tb-migrate-{service}"]["spec"]
        [container] = job["containers"]
        assert job["serviceAccountName"] == pods[f"tb-{service}"]["spec"]["serviceAccountName"]
        assert {("ServiceAccount", job["serviceAccountName"]), ("Secret", "takeback-tls")} <= made_first
        assert {"PGSSLROOTCERT", "PGSSLMODE"} <= {variable["name"] for variable in container["env"]}
        assert container["envFrom"] == [{"secretRef": {"name": "more"}}]
        for volumes in (job["volumes"], container["volumeMounts"]):
            assert {volume["name"] for volume in volumes} == {"ca", "tls", "tmp"}


def test_each_service_can_have_its_own_image_placement_labels_and_account(api, tmp_path):
    digest = "sha256:" + "a" * 64
    pool = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "pool", "operator": "Exists"}]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": pool}}
    placement = {"runtimeClassName": "kata", "priorityClassName": "high", "affinity": affinity}
    spread = {"maxSkew": 2, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}
    values = {
        "image": {"digest": digest},
        "defaults": {"podLabels": {"team": "platform", "app.kubernetes.io/component": "taken"}},
        "sandbox": {"image": {"repository": "tools"}, **placement},
        "plan": {"image": "registry/whole:1", "serviceAccountName": "mine", "topologySpreadConstraints": [spread]},
    }
    install(api, "placed", *with_values(tmp_path, values))
    owners = (
        api.objects("placed", "deployments") | api.objects("placed", "statefulsets") | api.objects("placed", "jobs")
    )
    pods = {name: owner["spec"]["template"] for name, owner in owners.items()}
    images = {"sandbox": f"tools:{VERSION}", "plan": "registry/whole:1", "invariant": f"takeback:{VERSION}@{digest}"}
    for prefix in ("", "migrate-"):
        for service, image in images.items():
            pod = pods[f"tb-{prefix}{service}"]
            assert pod["spec"]["containers"][0]["image"] == image
            assert pod["metadata"]["labels"]["team"] == "platform"
            assert pod["metadata"]["labels"]["app.kubernetes.io/component"] == prefix + service
            assert (placement.items() <= pod["spec"].items()) == (service == "sandbox")
        assert pods[f"tb-{prefix}plan"]["spec"]["serviceAccountName"] == "mine"
    assert "tb-plan" not in api.objects("placed", "serviceaccounts")
    selector = owners["tb-plan"]["spec"]["selector"]
    assert pods["tb-plan"]["spec"]["topologySpreadConstraints"] == [spread | {"labelSelector": selector}]


@pytest.mark.parametrize(("file", "cpus"), [("values.yaml", "6.5"), ("values-small.yaml", "0.75")])
def test_the_cpus_that_are_requested_are_stated(api, file, cpus):
    found = rendered("--values", CHART / file)
    total = 0
    for (kind, name), item in found.items():
        if kind in ("Deployment", "StatefulSet"):
            replicas = item["spec"].get("replicas") or found["HorizontalPodAutoscaler", name]["spec"]["minReplicas"]
            cpu = item["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"]
            total += replicas * (int(cpu.removesuffix("m")) if cpu.endswith("m") else int(cpu) * 1000)
    assert total == float(cpus) * 1000
    notes = api.helm("install", "tb", CHART, "--dry-run=server", "--values", CHART / file).partition("NOTES:")[2]
    for text in (notes, (CHART / file).read_text(), (TOP / "docs/how-to/deploy.md").read_text()):
        assert f"{cpus} CPUs" in text


def test_the_first_releases_values_are_enough_as_with_reuse_values(tmp_path):
    shutil.copytree(CHART, tmp_path / "chart")
    released = run("git", "show", f"{COMMIT}:deploy/helm/takeback/values.yaml", cwd=TOP)
    (tmp_path / "chart/values.yaml").write_text(released)
    assert run(tool("helm"), "template", "tb", tmp_path / "chart") == run(tool("helm"), "template", "tb", CHART)


def test_with_service_accounts_tokens_no_secret_holds_a_token(tmp_path):
    rule = {"claims": {"groups": "dev"}, "role": "viewer", "namespaces": "*"}
    issuer = {"issuer": "https://login.example.com", "audience": "takeback", "rules": [rule]}
    tokens = {"kubernetes": {"enabled": True, "issuer": "https://cluster", "rules": [rule]}, "issuers": [issuer]}
    found = rendered("--namespace=ns", *with_values(tmp_path, {"tokens": tokens, "secrets": {"tokens": {"name": ""}}}))
    assert "takeback-tokens" not in json.dumps(list(found.values()))
    issuers = parse_issuers(found["ConfigMap", "tb-config"]["data"]["issuers.yaml"].encode())
    assert list(issuers) == ["https://cluster", "https://login.example.com"]
    for service in SERVICES:
        claims = {"sub": f"system:serviceaccount:ns:tb-{service}", "groups": "dev"}
        calls_others = service != "sandbox"
        assert ("service" in issuers["https://cluster"].principal_of(claims).roles) == calls_others
        assert ('"audience": "takeback"' in json.dumps(pod_specs(found)[f"tb-{service}"])) == calls_others
        assert {"ports": [{"port": 443}, {"port": 6443}]} in found["NetworkPolicy", f"tb-{service}"]["spec"]["egress"]
    with pytest.raises(AssertionError, match="The services need a token"):
        rendered("--set=secrets.tokens.name=")


def test_the_services_take_the_values_for_teams_registries_and_pruning(api, tmp_path, monkeypatch):
    example = re.search(r"^namespaces: {}\n((?:#.*\n)+)", (CHART / "values.yaml").read_text(), re.MULTILINE)[1]
    values = {
        "namespaces": yaml.safe_load(re.sub(r"(?m)^#", "", example)),
        "pruning": {"intervalHours": 0.5, "keepCheckpointsDays": 7, "keepPlansDays": 30},
        "sandbox": {"allowedRegistries": ["registry.example/acme", "cache:5000"], "insecureRegistries": ["cache:5000"]},
    }
    install(api, "teams", *with_values(tmp_path, values))
    owners = api.objects("teams", "deployments") | api.objects("teams", "statefulsets")
    pods = {service: owners[f"tb-{service}"]["spec"]["template"]["spec"] for service in SERVICES}
    secrets_folder = "/var/run/secrets/takeback/namespaces"

    def settings_of(service):
        kind = importlib.import_module(f"takeback_{service}.app").Settings
        with monkeypatch.context() as patch:
            for variable in pods[service]["containers"][0]["env"]:
                value = variable.get("value", "").replace("$(POD_NAME)", "pod")
                patch.setenv(variable["name"], value.replace(secrets_folder, str(tmp_path)))
            kind.refuse_misspellings()
            return kind.load()

    settings = {service: settings_of(service) for service in SERVICES}
    assert {(each.prune_interval_hours, each.keep_plans_days) for each in settings.values()} == {(0.5, 30)}
    assert settings["checkpoint"].retention_days == 7
    quota = quota_of("payments", settings["plan"].namespace_quotas)
    assert (quota.open_plans, quota.running_steps, quota.stored_bytes) == (20, 16, None)
    assert quota_of("search", settings["plan"].namespace_quotas).stored_bytes == 50 << 30
    sandbox = settings["sandbox"]
    assert (sandbox.allowed_registries, sandbox.insecure_registries) == (
        ["registry.example/acme", "cache:5000"],
        ["cache:5000"],
    )
    assert sandbox.namespace_locations["payments"].hosts == ["git.example.com"]
    assert sandbox.namespace_secrets_dir == tmp_path
    projected = [
        (service, item["path"])
        for service, pod in pods.items()
        for volume in pod["volumes"]
        for source in volume.get("projected", {}).get("sources", ())
        for item in source["secret"]["items"]
    ]
    assert projected == [("sandbox", "payments/DEPLOY_KEY"), ("sandbox", "payments/shop/GIT_LOGIN")]
    for wrong in ("namespaces.Payments.hosts={a}", "namespaces.a.quota.plans=1", "pruning.keepPlansDays=1"):
        with pytest.raises(AssertionError, match=r"namespaces|pruning"):
            rendered(f"--set={wrong}")


def test_the_alerts_the_dashboard_and_one_outside_address_can_be_switched_on():
    switches = "monitoring.alerts.enabled=true,monitoring.dashboard.enabled=true,expose.enabled=true"
    found = rendered(f"--set={switches},expose.onlyPlan=true,monitoring.alerts.labels.release=prometheus")
    rules = found["PrometheusRule", "tb-alerts"]
    assert (rules["spec"]["groups"][0]["rules"], rules["metadata"]["labels"]["release"]) == (alerts(), "prometheus")
    dashboard = found["ConfigMap", "tb-dashboard"]
    assert dashboard["data"] == {"takeback.json": (CHART / "monitoring/dashboard.json").read_text()}
    assert dashboard["metadata"]["labels"]["grafana_dashboard"] == "1"
    assert [name for _, name in found if name.endswith("-outside")] == ["tb-plan-outside"]
