"""A wrapped program reaches its model through a gateway, which alone has the key."""

import json
import shlex
from http.server import BaseHTTPRequestHandler

import pytest

from tests.support.pki import Pki
from tests.support.plans import PlanApi, eventually, status
from tests.support.programs import KEEP_LICENSE, Agent
from tests.support.web import CompanyProxy, forget_proxies, serving

KEY = "sk-0123456789-the-real-key"
TURN = {"messages": [{"role": "user", "content": "Hi"}], "tools": [{"name": "Bash"}]}


class Model(BaseHTTPRequestHandler):
    """Streams its answer in two parts, and repeats the key across them."""

    def log_message(self, *_):
        pass

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.seen.append((self.path, self.headers, body))
        self.send_response(200)
        self.send_header("X-Echo", KEY)
        self.end_headers()
        self.wfile.write(b"first\n" + KEY[:9].encode())
        if self.path.endswith("?wait"):
            self.server.has_hung_up = self.rfile.read(1) == b""
        else:
            self.wfile.write(KEY[9:].encode() + b"\n")


@pytest.fixture
def model(monkeypatch):
    forget_proxies(monkeypatch)
    with serving(Model) as server:
        yield server


def wrap(plan, url, setup=None, **model):
    paths = ["/v1/messages", "/v1/messages/count_tokens", "/models/*"]
    setup = {"keys": {"m": f"{KEY}\n"}} if setup is None else setup
    setup = {**setup, "env": {"URL": "{{gateway.m}}", "API_KEY": KEY}}
    return Agent(plan, setup, models=[{"name": "m", "url": url, "paths": paths, **model}])


def post(agent, body=TURN, path="/v1/messages", options=""):
    return agent.run(f'curl -sS {options} -H "x-api-key: $API_KEY" -d {shlex.quote(json.dumps(body))} "$URL{path}"')


def test_the_gateway_adds_the_key_which_is_nowhere_else(api, live, model):
    plan = live()
    setup = {"keys": {"m": KEY}, "files": [{"path": "~/settings", "content": f"key={KEY}".encode()}]}
    agent = wrap(plan, f"http://{model.host}/base/", setup, key_header="x-api-key").started()
    answer = post(agent, path="/v1/messages?beta=true", options="-i -H 'Expect: 100-continue' -H 'Authorization: mine'")
    assert answer.endswith("\r\n\r\nfirst\n***\n")
    [(path, headers, body)] = model.seen
    assert (path, json.loads(body)) == ("/base/v1/messages?beta=true", TURN)
    assert (headers.get_all("x-api-key"), headers["Authorization"], headers["Host"]) == ([KEY], None, model.host)
    assert agent.run("echo $API_KEY; cat ~/settings") == "takeback-gateway-key\nkey=takeback-gateway-key"
    assert agent.result(agent.send(f"curl -sS --noproxy '*' http://{model.host}"))[0] == 7
    stored = [path for path in api.services.home.rglob("*") if path.is_file()]
    assert [path for path in stored if KEY.encode() in path.read_bytes()] == []


def test_a_model_needs_approval_as_any_host_does(live, model):
    plan = live(profile="trusted")
    agent = wrap(plan, f"http://{model.host}")
    eventually(lambda: plan.standing == "execute waiting approval")
    plan.approve()
    post(agent.started())
    assert model.seen[0][1]["Authorization"] == f"Bearer {KEY}"


@pytest.mark.parametrize(
    "path", ["/v1/files", "/models/a/b", "/models/%2e%2e", "/models/a%2fb", "/v1/messages/../files"]
)
def test_the_key_is_good_only_for_the_listed_paths(live, model, path):
    agent = wrap(live(), f"http://{model.host}").started()
    assert "passes on only /v1/messages" in post(agent, path=path, options="--path-as-is")
    assert model.seen == []


@pytest.mark.parametrize(
    ("name", "message"),
    [("messages", "content"), ("input", "content"), ("contents", "parts")],
)
def test_without_hooks_each_request_is_a_boundary_and_carries_the_news(live, model, name, message):
    plan = live(files={"LICENSE": "mine"}, invariants=KEEP_LICENSE)
    agent = wrap(plan, f"http://{model.host}").started()
    turn = {name: [{"role": "user"}]}
    for command in ("touch a", "true", "rm LICENSE", "true", "true", "true"):
        agent.run(command)
        post(agent, turn, "/models/big:stream")
    changes = [each for each in plan.decisions() if each.name == "changes by agent"]
    assert [status(each) for each in changes] == ["succeeded", "reverted"]
    added = [json.loads(body)[name][1:] for _, _, body in model.seen]
    assert list(map(len, added)) == [0, 0, 1, 1, 1, 0]
    assert "That put back app/LICENSE" in str(added[2][0][message])
    assert len(agent.attendance.events("warning")) == 1


@pytest.mark.parametrize("turn", [TURN, {"input": [{"type": "additional_tools", "tools": [{}]}, {"role": "user"}]}])
def test_only_a_real_turn_ends_an_open_call(live, model, turn):
    plan = live()
    agent = wrap(plan, f"http://{model.host}").started()
    agent.begin("never finished")
    post(agent, {"messages": TURN["messages"]})
    post(agent, {**TURN, "client_metadata": {"x-codex-turn-metadata": '{"thread_source":"thread_title"}'}})
    post(agent, TURN, "/v1/messages/count_tokens")
    post(agent, {"input": ["to embed"]})
    agent.run('curl -sS -d "not JSON" $URL/v1/messages; touch a')
    assert plan.standing == "execute processing"
    post(agent, turn)
    assert plan["Bash: never finished"].run.changed_paths == [b"app/a"]


def test_an_answer_streams_and_ends_when_the_program_hangs_up(live, model):
    model.has_hung_up = False
    agent = wrap(live(), f"http://{model.host}").started()
    agent.run('curl -sSN -d {} "$URL/v1/messages?wait" & true')
    agent.plan.await_printed(agent.id, b"first\n")
    agent.run("kill $!")
    eventually(lambda: model.has_hung_up)


def test_a_model_that_is_away_or_a_request_that_is_too_large_is_explained(live, model):
    with serving(Model) as gone:
        pass
    agent = wrap(live(), f"http://{gone.host}").started()
    assert f"The model at {gone.host} could not be reached: Connection refused" in post(agent)
    assert "up to 64 MiB" in agent.run("head -c 68000000 /dev/zero | curl -sS --data-binary @- $URL/v1/messages")


@pytest.mark.parametrize("is_proxied", [False, True])
def test_the_models_certificate_is_checked(live, model, monkeypatch, tmp_path, is_proxied):
    pki = Pki(tmp_path / "pki")
    with serving(Model, pki.new_certificate("model")) as secure, serving(CompanyProxy) as proxy:
        if is_proxied:
            monkeypatch.setenv("https_proxy", proxy.host)
        url = f"https://localhost:{secure.server_port}"
        assert "certificate verify failed" in post(wrap(live(), url).started())
        monkeypatch.setenv("SSL_CERT_FILE", str(pki.ca_file))
        assert post(wrap(live(), url).started()) == "first\n***\n"
    assert (len(secure.seen), len(proxy.seen)) == (1, 2 * is_proxied)


def test_the_key_may_be_a_secret_of_the_service(live, model, monkeypatch):
    missing = wrap(live(), f"http://{model.host}", {}, key_secret="MODEL")
    missing.attendance.ended()
    assert missing.plan.decision(missing.id).run.error.reason == "SECRET_MISSING"

    monkeypatch.setenv("TAKEBACK_SECRET_MODEL", KEY)
    post(wrap(live(), f"http://{model.host}", {}, key_secret="MODEL").started())
    post(wrap(live(), f"http://{model.host}", {}).started())
    assert [headers["Authorization"] for _, headers, _ in model.seen] == [f"Bearer {KEY}", None]

    mistyped = wrap(live(), f"http://{model.host}", {"keys": {"m": "“key”"}})
    mistyped.attendance.ended()
    assert "Copy it anew" in mistyped.plan.decision(mistyped.id).run.error.message


@pytest.mark.slow
def test_a_server_reaches_only_the_models_that_its_operator_allows(stack, tmp_path, model):
    stack.settings["sandbox"].update(allowed_roots=[tmp_path], allowed_hosts=[model.host, "localhost"])
    plan = PlanApi(stack.start(), tmp_path).run(live=True)
    assert post(wrap(plan, f"http://{model.host}").started()) == "first\n***\n"
    with serving(Model) as other:
        unlisted = wrap(plan, f"http://{other.host}")
        unlisted.attendance.ended()
        assert plan.decision(unlisted.id).run.error.reason == "HOST_NOT_ALLOWED"
        assert "not a public address" in post(wrap(plan, f"http://localhost:{other.server_port}").started())
    assert other.seen == []


def test_a_host_belongs_to_the_call_that_contacted_it(live, model):
    plan = live()
    agent = Agent(plan, step={"allow_hosts": [model.host]}).started()
    for command in (f"curl -sd 1 {model.host}", "true", f"curl -sd 2 {model.host}", "curl -s unlisted.invalid"):
        agent.call(command)
    calls = plan.steps()[1:]
    assert [[each.refused for each in call.run.hosts] for call in calls] == [[False], [], [False], [True]]
    [effect] = plan.rollback(calls[1].run.before_checkpoint_id).side_effects
    assert (effect.decision_id, effect.hosts) == (calls[2].decision_id, [model.host])
