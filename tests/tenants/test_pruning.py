"""A team frees its own quota of stored bytes, and no other team loses anything."""

import re
import shlex
from contextlib import closing

import pytest

from takeback_client.cli.hints import error_with_hint
from tests.support.cli import Cli
from tests.support.plans import refused
from tests.tenants.teams import Installation


@pytest.fixture(params=["sqlite", "postgresql"])
def site(request, tmp_path):
    postgres = request.getfixturevalue("postgres") if request.param == "postgresql" else None
    with closing(Installation(tmp_path, postgres)) as made:
        made.settings["plan"] |= {"namespace_quotas": {"*": {"stored_bytes": "100KiB"}}}
        yield made.start()


def plan_with(client, command):
    plan = client.open_plan("shop", automation_profile="auto")
    return plan, plan.shell(command).decision.run.after_checkpoint_id


def test_the_command_in_the_quotas_message_frees_the_team_and_harms_no_other(site, tmp_path, monkeypatch):
    full, other = site.add_team("full"), site.add_team("other")
    theirs, their_checkpoint = plan_with(other, "echo same > made")
    theirs.apply()
    source, inherited = plan_with(full, "echo same > made")
    fork = source.fork(inherited)
    source.cancel()
    large, large_checkpoint = plan_with(full, "head -c 200000 /dev/urandom > large")
    large.cancel()
    with refused("QUOTA_EXCEEDED", "none of its ended plans can be reverted, forked") as caught:
        large.fork(large_checkpoint)
    remedy = shlex.split(re.search("`takeback (.*)`", error_with_hint(caught.value))[1])

    with refused("ROLE_NOT_ALLOWED"):
        site.client_for("operator", "full").checkpoints.prune_namespace("full", retention=0)
    for name, value in site.environment("admin", None, "", ["full"]).items():
        monkeypatch.setenv(name, value)
    cli = Cli()
    assert "--namespace" in cli.refusal("checkpoint", "prune")
    assert "all namespaces share" in cli.refusal(*remedy, "--grace", "0", status=2)
    assert "not a valid namespace" in cli.refusal("checkpoint", "prune", "--namespace", "")
    within_retention = cli("checkpoint", "prune", "--namespace", "Full")
    assert within_retention.out.startswith("Deleted 0 checkpoints")
    assert shlex.join(remedy) in within_retention.err
    preview = cli.json(*remedy, "--dry-run")
    assert preview["bytes_stored"] < 100_000 < 200_000 < preview["bytes_freed"]
    assert cli.json(*remedy) == {**preview, "dry_run": False}

    assert fork.shell("cat made").decision.output == b"same\n"
    assert full.checkpoints.read(inherited, "shop/made") == b"same\n"
    assert other.checkpoints.read(their_checkpoint, "shop/made") == b"same\n"
    for command in (["diff"], ["report", "--output", str(tmp_path / "report.html")]):
        assert "may have been pruned" in cli.refusal("plan", *command, large.plan_id)
    assert "have been pruned" in cli("checkpoint", "list", large.plan_id).err
    assert site.client_for("admin").checkpoints.prune(grace=0).bytes_freed > 200_000
