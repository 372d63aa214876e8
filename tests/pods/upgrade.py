"""From release 0.1.0 and its own chart to this checkout, and on to service accounts' tokens, while plans run."""

import json
import os
from pathlib import Path

import pytest

from tests.cluster.kubernetes import CHART
from tests.pods.installation import Installation, under_load

RELEASED_CHART = Path(os.environ.get("POD_TOOLS", ""), "released/deploy/helm/takeback")
IMAGE = "localhost/takeback"
LITTLE = {"resources": {"requests": {"cpu": "50m", "memory": "128Mi"}}}
ONE_EACH = {"defaults": {"replicas": 1, "autoscaling": {"enabled": False}}, "sandbox": {"replicas": 2}}


def released_values(pki):
    tokens = {"keys.pub": Path(pki.token_keys_file).read_text(), "service-token": pki.token("service"), "revoked": ""}
    return {
        "image": {"repository": IMAGE},
        "secrets": {"tokens": {"data": tokens}},
        **dict.fromkeys(("defaults", "invariant", "sandbox"), LITTLE),
    }


@pytest.fixture
def site(node, backing, tmp_path):
    installation = Installation(node, backing, "upgraded", tmp_path)
    yield installation
    installation.remove()


def test_plans_go_on_through_an_upgrade_and_a_change_of_tokens(site, backing):
    released = released_values(backing.pki)
    site.deploy(RELEASED_CHART, released)
    with site.client_of_each_service(backing.pki.token("admin")) as admin:
        admin.resources.add("shop", backing.git.add("shop", {"a": "1\n"}))
        admin.projects.create("shop", ["shop"])
        resting = admin.open_plan("shop")
        assert resting.shell("echo 2 >> a").ok

        with under_load(admin, backing.git, "shop") as applied:
            upgraded = {"image": {"tag": "checkout"}, "tokens": {"kubernetes": {"enabled": True, "forServices": False}}}
            pods = site.deploy(CHART, released, ONE_EACH, upgraded)
            assert [pod["spec"]["containers"][0]["image"] for pod in pods.values()] == [f"{IMAGE}:checkout"] * 5

            upgraded["tokens"]["kubernetes"]["forServices"] = True
            pods = site.deploy(CHART, released, ONE_EACH, upgraded)
            assert "service-token" not in json.dumps(pods)
        print(f"{len(applied)} plans were applied meanwhile.")

    with site.client(backing.pki.token("admin")) as admin:
        resting = admin.plan(resting.plan_id)
        assert resting.shell("echo 3 >> a").ok
        assert resting.apply().state == "applied"
        assert backing.git.git("shop", "show", f"takeback/{resting.plan_id}:a") == "1\n2\n3"
        assert not list(admin.checkpoints.verify().damages)
    assert sum(backing.s3.sizes("upgraded").values()) >= len(applied) * 600_000
    assert site.restarts() == 0
