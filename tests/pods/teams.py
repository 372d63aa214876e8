"""A new installation on 2 cores that two teams share, with no token but those of service accounts."""

from contextlib import ExitStack

import pytest

from takeback_client import steps
from tests.cluster.kubernetes import CHART
from tests.cluster.servers import until
from tests.pods.installation import Installation
from tests.support.plans import refused
from tests.support.registry import layer, shell_layer

TEAMS = ("payments", "search")
AUTHORITY = "/var/run/secrets/takeback/tls/ca.crt"
TEAMS_RULE = {
    "claims": {"sub": "system:serviceaccount:*:builder"},
    "role": "admin",
    "namespaces_from": ["kubernetes.io", "namespace"],
}
PLATFORM_RULE = {"claims": {"sub": "system:serviceaccount:shared:default"}, "role": "admin", "namespaces": "*"}


def values(backing):
    return {
        "image": {"repository": "localhost/takeback", "tag": "checkout"},
        "secrets": {"tokens": {"name": ""}},
        "tokens": {"kubernetes": {"enabled": True, "rules": [TEAMS_RULE, PLATFORM_RULE]}},
        "namespaces": {
            "payments": {"secrets": {"KEY": {"name": "payments", "key": "key"}}},
            "search": {"quota": {"openPlans": 3}, "secrets": {"KEY": {"name": "never-made", "key": "key"}}},
        },
        "pruning": {"intervalHours": 24},
        "defaults": {
            "volumes": [{"name": "database-ca", "configMap": {"name": "database-ca"}}],
            "volumeMounts": [{"name": "database-ca", "mountPath": "/var/run/database-ca"}],
            "env": {"PGSSLROOTCERT": "/var/run/database-ca/ca.crt"},
        },
        "sandbox": {
            "replicas": 2,
            "allowedRegistries": [backing.registry.host],
            "env": {"TAKEBACK_REGISTRY_CA_FILE": AUTHORITY},
        },
    }


def install(node, backing, folder):
    site = Installation(node, backing, "shared", folder, "?sslmode=verify-full")
    node.kubectl("create", "namespace", site.namespace)
    site.kubectl("create", "configmap", "database-ca", f"--from-file=ca.crt={backing.pki.ca_file}")
    site.kubectl("create", "secret", "generic", "payments", "--from-literal=key=seven77")
    # On 2 cores the default requests fill the node and leave pods pending, which an upgrade must get out of.
    site.submit(CHART, values(backing))
    until(lambda: len(node.api.objects(site.namespace, "pods")) == 8, "the autoscalers have added their pods")
    small_limit = {"sandbox": {"resources": {"limits": {"memory": "1Gi"}}}}
    assert len(site.deploy(CHART, CHART / "values-small.yaml", values(backing), small_limit)) == 5
    return site


def add_team(site, team):
    site.node.kubectl("create", "namespace", team)
    site.node.kubectl("create", "serviceaccount", "builder", "--namespace", team)
    site.backing.registry.push(f"{team}/tools:1", shell_layer(), layer({"/etc/toolchain": f"of {team}\n"}))
    client = site.client(site.node.token(team, "builder"))
    image = f"{site.backing.registry.host}/{team}/tools:1"
    with site.client(site.node.token(site.namespace, "default")) as platform:
        platform.resources.add(f"{team}/app", site.backing.git.add(team, {"a": "1\n"}), image=image)
    client.projects.create(f"{team}/app", [f"{team}/app"])
    return client


@pytest.fixture(scope="module")
def site(node, backing, tmp_path_factory):
    installation = install(node, backing, tmp_path_factory.mktemp("shared"))
    yield installation
    installation.remove()


@pytest.fixture(scope="module")
def clients(site):
    with ExitStack() as stack:
        yield {team: stack.enter_context(add_team(site, team)) for team in TEAMS}


def applied_file(site, team, plan, path):
    assert plan.apply().state == "applied", plan.latest.error
    return site.backing.git.git(team, "show", f"takeback/{plan.plan_id}:{path}")


def test_each_team_works_live_in_its_own_image_and_sees_no_other(site, clients):
    plans = {team: clients[team].open_plan(f"{team}/app", live=True) for team in TEAMS}
    for team, plan in plans.items():
        assert plan.latest.created_by == f"system:serviceaccount:{team}:builder"
        assert not plan.latest.unconfined
        running = plan.start(steps.shell("cat /etc/toolchain; read word; echo $word > /tmp/word", stdin=True))
        assert next(running.output()) == f"of {team}\n".encode()
        running.write(b"typed\n")
        assert running.wait().ok
        assert plan.shell("cat /etc/toolchain /tmp/word > made && test ! -e /var/run/secrets").ok
    with refused("PLAN_NOT_FOUND"):
        clients["search"].plan(plans["payments"].plan_id).cancel()
    with refused("CHECKPOINT_NOT_FOUND"):
        clients["search"].checkpoints.get(plans["payments"].latest.head_checkpoint_id)
    for team, plan in plans.items():
        assert "+typed" in plan.diff().patch().decode()
        assert applied_file(site, team, plan, "made") == f"of {team}\ntyped"


def test_a_secret_and_a_quota_are_one_teams_own(clients):
    payments = clients["payments"].open_plan("payments/app", automation_profile="trusted")
    search = [clients["search"].open_plan("search/app", automation_profile="trusted") for _ in range(3)]
    with refused("QUOTA_EXCEEDED"):
        clients["search"].open_plan("search/app")
    assert payments.shell('echo "$KEY ${#KEY}"', secrets=["KEY"]).decision.output == b"*** 7\n"
    assert search[0].shell("true", secrets=["KEY"]).decision.run.error.reason == "SECRET_MISSING"
    for plan in (payments, *search):
        plan.cancel()


@pytest.mark.usefixtures("clients")
def test_other_tokens_of_the_cluster_are_refused(site):
    for token, reason in (
        (site.node.token("payments", "default"), "NO_ROLE_GRANTED"),
        (site.node.token(site.namespace, "tb-sandbox"), "NO_ROLE_GRANTED"),
        (site.node.token("payments", "builder", audience="another"), "TOKEN_INVALID"),
        (site.backing.pki.token("admin"), "TOKEN_INVALID"),
    ):
        with site.client(token) as client, refused(reason):
            client.open_plan("payments/app")


def test_steps_that_would_use_up_the_pods_memory_fail_and_say_why(site, clients):
    plan = clients["payments"].open_plan("payments/app")
    said = plan.shell("head -c 1500000000 /dev/zero > /tmp/big").decision.output.decode()
    assert "/tmp is full" in said or "about to run out of its 1024 MiB" in said, said
    both = "head -c 500000000 /dev/zero > /tmp/big; head -c 500000000 /dev/zero > /dev/shm/big; sleep 600"
    for command in (both, "tail /dev/zero"):
        said = plan.shell(command).decision.output.decode()
        assert "about to run out of its 1024 MiB" in said, said
    assert plan.shell("true").ok
    assert site.restarts() == 0
    plan.cancel()


def test_a_deleted_pod_finishes_its_step_and_holds_up_no_other_plan(site, clients):
    # Of three plans on two replicas, two share one.
    plans = [clients["search"].open_plan("search/app") for _ in range(3)]
    for plan in plans:
        assert plan.shell("echo 2 >> a").ok
    replicas = [site.replica_of(plan) for plan in plans]
    pod = max(replicas, key=replicas.count)
    long, other, *_ = (plan for plan, replica in zip(plans, replicas, strict=True) if replica == pod)
    running = long.start(steps.shell("echo started; read word; echo $word >> a", stdin=True))
    assert next(running.output()) == b"started\n"

    def is_unready():
        conditions = site.node.api.objects(site.namespace, "pods")[pod]["status"]["conditions"]
        return any((each["type"], each["status"]) == ("Ready", "False") for each in conditions)

    site.kubectl("delete", "pod", pod, "--wait=false")
    until(is_unready, "the pod drains")
    assert other.shell("echo 3 >> a").ok
    assert site.replica_of(other) != pod
    assert running.write(b"late\n")
    assert running.wait().ok
    site.node.wait_until_rolled_out(site.namespace)
    assert applied_file(site, "search", long, "a") == "1\n2\nlate"
    assert applied_file(site, "search", other, "a") == "1\n2\n3"


def test_a_step_outlasts_its_pod_being_killed(site, clients):
    plan = clients["payments"].open_plan("payments/app")
    running = plan.start(steps.shell("echo 2 >> a; echo started; sleep 15"))
    assert next(running.output()) == b"started\n"
    site.kubectl("delete", "pod", site.replica_of(plan), "--grace-period=1")
    assert running.wait().ok
    assert any("cut short" in event.message for event in plan.events())
    assert applied_file(site, "payments", plan, "a") == "1\n2"
