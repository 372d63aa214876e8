"""A step reaches the hosts that are listed and no others, and each is on its record. All are the test's own servers."""

import base64
import itertools

import pytest

from takeback_shared.contracts.hosts import contact_label
from tests.support.plans import PlanApi, eventually, refused, sh, status, write
from tests.support.postgres import free_port
from tests.support.sandboxes import add_resource, make_folder
from tests.support.web import CompanyProxy, Files, forget_proxies, serving

CURL = "curl --silent --show-error"
# Runs each line that is sent to it, between steps.
SERVANT = 'while read line; do eval "$line"; echo done $line; done'
_numbers = itertools.count()


@pytest.fixture(autouse=True)
def no_proxy_of_this_machine(monkeypatch):
    forget_proxies(monkeypatch)


@pytest.fixture
def site(tmp_path):
    with serving(Files, directory=make_folder(tmp_path / "site", {"a": "hello"})) as server:
        yield server


@pytest.fixture
def other(tmp_path):
    with serving(Files, directory=make_folder(tmp_path / "other", {"a": "other"})) as server:
        yield server


def project_allowing(api, *hosts):
    space = f"hosts{next(_numbers)}"
    folder = make_folder(api.folder / space, {})
    resource = add_resource(api.services, f"{space}/app", folder, "copy_on_write", allow_hosts=hosts)
    return api.CreateProject(project={"name": f"{space}/project", "resources": [resource.name]}).project.name, folder


def record(decision):
    return [(contact_label(each), each.missing_host) for each in decision.run.hosts]


def test_a_step_reaches_a_listed_host_by_http_and_by_a_tunnel_and_no_other(api, site, other):
    plan = api.run()
    script = f"""
        {CURL} -H 'Host: elsewhere.test' --proxy-user a:b http://{site.host}/a; {CURL} --proxytunnel http://{site.host}/a
        {CURL} --fail http://{other.host}/a; {CURL} https://unlisted.test/; {CURL} --noproxy '*' http://{site.host}/a
    """
    step = plan.step(sh(script, "fetch", allow_hosts=[site.host]))
    assert step.output.startswith(b"hellohello")
    assert step.output.count(b" 403\n") == 2
    assert step.exit_code == 7
    assert record(step) == [(site.host, ""), (other.host, other.host), ("unlisted.test:443", "unlisted.test:443")]
    assert site.seen[0][1]["Host"] == site.host
    assert "Proxy-Authorization" not in site.seen[0][1]
    assert (len(site.seen), other.seen) == (2, [])

    assert plan.step("env | grep -ci proxy").output == b"0\n"
    plan.step(sh("true", "unused", allow_hosts=[site.host]))
    effects = plan.rollback(step.run.before_checkpoint_id).side_effects
    assert [(each.name, list(each.hosts)) for each in effects] == [("fetch", [site.host])]


def test_bodies_of_every_kind_pass_and_what_is_no_request_is_declined(api, site):
    closed = f"127.0.0.1:{free_port()}"
    script = f"""
        head -c 3000000 /dev/urandom > /tmp/sent
        for header in 'Expect: 100-continue' 'Transfer-Encoding: chunked'; do
            {CURL} -H "$header" --data-binary @/tmp/sent http://{site.host} | cmp - /tmp/sent && echo same
        done
        {CURL} --head http://{site.host}/a | grep -c 'Content-Length: 5'
        {CURL} --data-binary @/tmp/sent http://unlisted.test
        {CURL} --noproxy '*' $http_proxy
        {CURL} http://{closed}
    """
    step = api.run().step(sh(script, allow_hosts=[site.host, closed]))
    assert step.output.decode().splitlines() == [
        *("same", "same", "1"),
        "takeback: unlisted.test:80 was refused, since it is not listed. "
        "To allow it, add unlisted.test:80 to `allow_hosts`.",
        "takeback: The proxy takes CONNECT HOST:PORT, or a request for a whole http:// URL.",
        f"takeback: {closed} could not be reached: Connection refused.",
    ]


def test_a_name_for_a_private_address_needs_that_address_listed_too(api, site):
    plan = api.run()
    named = f"localhost:{site.server_port}"
    alone = plan.step(sh(f"{CURL} http://{named}/a", allow_hosts=[named]))
    assert b"is not a public address" in alone.output
    assert [each.refused for each in alone.run.hosts] == [True]
    assert site.seen == []
    assert plan.step(sh(f"{CURL} http://{named}/a", allow_hosts=[named, site.host])).output == b"hello"


def test_only_hosts_that_no_resource_lists_pass_the_gate(api, site, other):
    rule = {"name": "offline", "command": f"! {CURL} http://{site.host}/a", "time": "CHECK_TIME_EACH_DECISION"}
    plan = api.run(on=project_allowing(api, site.host), profile="trusted", invariants=[rule])
    first = plan.step(sh(f"{CURL} http://{site.host}/a | tee got", "plain"))
    assert (status(first), first.output) == ("succeeded", b"hello")
    assert status(plan.step(sh("true", allow_hosts=[site.host]))) == "succeeded"
    assert status(plan.step(sh(f"{CURL} http://{other.host}/a", "own", allow_hosts=[other.host]))) == "waiting"
    assert other.seen == []
    plan.approve()
    assert plan["own"].output == b"other"
    assert [each.name for each in plan.rollback(first.run.before_checkpoint_id).side_effects] == ["plain", "own"]


def test_a_correction_keeps_a_step_with_its_record_or_asks_before_it_runs_again(api, site):
    fetch = sh(f"{CURL} -o got http://{site.host}/a", "fetch", reads=["wanted"], allow_hosts=[site.host])
    plan = api.run(write("note", "1", "note"), write("wanted", "1", "want"), fetch)
    assert list(plan.correct("note", write("note", "2")).side_effects) == []
    assert record(plan["fetch"]) == [(site.host, "")]
    assert [list(each.hosts) for each in plan.correct("want", write("wanted", "2")).side_effects] == [[site.host]]
    assert plan.standing == "execute waiting approval"
    assert len(site.seen) == 1


def test_a_rollback_lists_what_an_earlier_try_contacted(api, site):
    fetch = sh(f"{CURL} --fail http://{site.host}/missing", "fetch", allow_hosts=[site.host])
    plan = api.run(fetch)
    before = plan["fetch"].run.before_checkpoint_id
    assert plan.execute() == "execute waiting approval"
    assert [list(each.hosts) for each in plan.rollback(before).side_effects] == [[site.host]]


@pytest.mark.slow
def test_a_step_with_hosts_of_its_own_asks_before_it_is_repeated_after_a_crash(own_api, fork_server, site):
    plan = own_api.run()
    before = plan.checkpoint()
    step = sh(f"{CURL} http://{site.host}/a", "fetch", allow_hosts=[site.host])
    own_api.services.stop("plan")
    assert fork_server.run_until_fault(own_api.services, "plan", "plan.decision.acted", lambda: plan.step(step))
    own_api.services.start("plan")
    assert plan.settled() == "execute waiting outcome_unknown"
    assert len(site.seen) == 1
    assert [each.name for each in plan.rollback(before).side_effects] == ["fetch"]


@pytest.mark.slow
def test_in_a_live_plan_a_process_keeps_its_steps_hosts_and_later_steps_do_not_get_them(api, site, other):
    plan = api.run(live=True, files={"a": "own"})
    hosts = [site.host, other.host]
    servant = plan.step(sh(SERVANT, "servant", background=True, stdin=True, allow_hosts=hosts))
    server = plan.step(sh("exec /usr/bin/python3 -u -m http.server 8000 --bind 127.0.0.1", background=True))
    plan.await_printed(server.decision_id, b"Serving")
    later = plan.step(f"{CURL} http://localhost:8000/a; {CURL} --noproxy '' http://{site.host}/a")
    assert later.output.startswith(b"owntakeback: ")
    assert record(later) == [(site.host, site.host)]
    assert b"cannot tell which step" in plan.step(f"{CURL} --interface 127.0.0.2 http://unlisted.test").output
    assert site.seen == []

    line = f"{CURL} http://{site.host}/a; {CURL} http://127.0.0.1:8000/a\n".encode()
    plan.send(servant.decision_id, data=line)
    plan.await_printed(servant.decision_id, b"helloowndone")
    assert record(plan.decision(servant.decision_id)) == [(site.host, "")]
    start = servant.run.before_checkpoint_id
    assert [list(each.hosts) for each in plan.rollback(start, dry_run=True).side_effects] == [[site.host]]
    plan.send(servant.decision_id, offset=len(line), data=f"{CURL} http://{other.host}/a; exit\n".encode())
    eventually(lambda: plan.processes()["servant"] == "ended")
    assert [list(each.hosts) for each in plan.rollback(start).side_effects] == [hosts]
    plan.cancel()
    assert record(plan.decision(servant.decision_id)) == [(site.host, ""), (other.host, "")]


def test_the_services_own_proxy_is_used_and_its_login_is_never_shown(api, site, other, monkeypatch):
    plan = api.run()
    script = f"""
        {CURL} http://{site.host}/a; echo; {CURL} --proxytunnel http://{site.host}/a; echo
        {CURL} http://{other.host}/a; echo; {CURL} https://127.0.0.1:1 2>&1 | grep -o 502; env | grep -c s.cret
    """
    fetch = sh(script, allow_hosts=[site.host, other.host, "127.0.0.1:1"])
    with serving(CompanyProxy) as company:
        monkeypatch.setenv("all_proxy", f"http://me:s%3Acret@{company.host}")
        monkeypatch.setenv("NO_PROXY", other.host)
        assert plan.step(fetch).output.decode().splitlines() == ["from the proxy", "hello", "other", "502", "0"]
    assert [line.rpartition(" ")[0] for line, _ in company.seen] == [
        *(f"GET http://{site.host}/a", f"CONNECT {site.host}", "CONNECT 127.0.0.1:1")
    ]
    assert {headers["Proxy-Authorization"] for _, headers in company.seen} == {
        f"Basic {base64.b64encode(b'me:s:cret').decode()}"
    }
    assert plan.step(fetch).output.count(b"own proxy does not answer") == 1
    monkeypatch.setenv("all_proxy", f"socks5://{company.host}")
    assert b"is not an http:// or https:// URL" in plan.step(fetch).output
    assert len(site.seen) == 1


def test_a_mistaken_list_is_refused(api):
    plan = api.run()
    with refused("INVALID_STEP", "no scheme or path"):
        plan.step(sh("true", allow_hosts=["https://example.test"]))
    with refused("INVALID_STEP", "not a command"):
        plan.step(write("a", "1", allow_hosts=["example.test"]))
    with refused("INVALID_RESOURCE", "no valid port"):
        project_allowing(api, "example.test:0")


def test_on_a_server_no_list_goes_beyond_the_operators(stack, tmp_path, site, other):
    stack.settings["sandbox"] = {"allowed_roots": [tmp_path], "allowed_hosts": [site.host]}
    api = PlanApi(stack.start(), tmp_path)
    with refused("HOST_NOT_ALLOWED", "TAKEBACK_ALLOWED_HOSTS"):
        project_allowing(api, "127.0.0.1")
    plan = api.run(on=project_allowing(api, site.host))
    assert plan.step(f"{CURL} http://{site.host}/a").output == b"hello"
    assert (
        plan.step(sh(f"{CURL} http://{other.host}/a", allow_hosts=[other.host])).run.error.reason == "HOST_NOT_ALLOWED"
    )
    stack.settings["sandbox"]["allowed_hosts"] = []
    stack.restart("sandbox")
    assert plan.step(f"{CURL} http://{site.host}/a").run.error.reason == "HOST_NOT_ALLOWED"
    assert (len(site.seen), other.seen) == (1, [])


@pytest.mark.slow
def test_a_running_steps_decision_can_be_read_while_the_sandbox_service_is_away(own_api, site):
    plan = own_api.run(live=True)
    step = plan.step(sh(f"{CURL} http://{site.host}/a; sleep 100 &", allow_hosts=[site.host]))
    own_api.services.stop("sandbox")
    assert record(plan.decision(step.decision_id)) == [(site.host, "")]
