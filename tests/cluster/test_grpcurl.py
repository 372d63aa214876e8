import os
from contextlib import closing

from tests.cluster.servers import run, tool
from tests.support.docs import blocks
from tests.support.secured import SecuredStack
from tests.support.stack import SERVICES


def test_the_page_takes_a_git_url_to_a_branch_through_one_address(tmp_path, git_server):
    with closing(SecuredStack(tmp_path)) as stack:
        named = stack.pki.new_certificate("named", ["takeback", "127.0.0.1"])
        for service in SERVICES:
            stack.settings[service] |= {**named, "tls_client_ca_file": ""}
        stack.settings["plan"]["gateway"] = True
        stack.settings["sandbox"]["allowed_hosts"] = [git_server.host]
        stack.start()
        (tmp_path / "bin").mkdir()
        (tmp_path / "bin/grpcurl").symlink_to(tool("grpcurl"))
        variables = {
            "PATH": f"{tmp_path}/bin:{os.defpath}",
            "TAKEBACK_ADDRESS": stack.address("plan"),
            "TAKEBACK_TLS_CA_FILE": stack.pki.ca_file,
            "TAKEBACK_TOKEN": stack.pki.token("operator", namespaces=["payments"]),
            "ADMIN_TOKEN": stack.pki.token("admin"),
            "REPOSITORY": git_server.add("shop", {"LICENSE": "MIT\n"}),
        }
        script = "".join(blocks("docs/how-to/call-with-grpcurl.md", "sh"))
        printed = run("bash", "-euo", "pipefail", "-c", script, env=variables).splitlines()
    shown = ["RUN_STATUS_SUCCEEDED", "Prices are in cents.", "+Prices are in cents.", "PLAN_STATE_APPLIED"]
    assert [line for line in printed if line in shown] == shown
    assert {"takeback.plan.v1.PlanService", "takeback.invariant.v1.InvariantService"} <= set(printed)
    assert git_server.git("shop", "show", "notes:NOTES") == "Prices are in cents."
    assert git_server.git("shop", "log", "-1", "--format=%s", "notes") == "Say what prices are in"
