"""Tokens of an OpenID Connect issuer, at a real server."""

import re
from collections import deque
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from itertools import islice, repeat

import jwt
import pytest
import yaml
from cryptography.hazmat.primitives.asymmetric import ed25519, rsa

from takeback.sandbox.v1 import resource_pb2, resource_pb2_grpc
from takeback_shared import errors
from takeback_shared.auth import key_sets
from takeback_shared.auth.issuers import parse_issuers
from takeback_shared.call_context import served
from takeback_shared.rpc.peers import Peers
from takeback_shared.telemetry.providers import Telemetry
from tests.shared.scripted import eventually, get, merge, read, settings_with
from tests.support.cli import ROOT
from tests.support.issuer import DISCOVERY, Issuer
from tests.support.web import forget_proxies

ANYONE_VIEWS = {"claims": {"sub": "*"}, "role": "viewer", "namespaces": "*"}
ANYONE_SERVES = ANYONE_VIEWS | {"role": "service"}


@pytest.fixture
def issuer(pki, monkeypatch, quick_retries):
    forget_proxies(monkeypatch)
    monkeypatch.setattr(key_sets, "PAUSE_SECONDS", 0)
    monkeypatch.setattr(key_sets, "FAILURE_SECONDS", 0)
    monkeypatch.setattr(key_sets, "FETCH_SECONDS", 100)
    with Issuer(pki) as server:
        yield server


@pytest.fixture
def trust(issuer, pki, tmp_path):
    """Writes the issuers file, and returns the settings of a service that follows it."""

    def write(*rules, **more):
        entry = {"issuer": issuer.url, "audience": "takeback", "ca_file": pki.ca_file, "rules": list(rules)} | more
        entry = {name: value for name, value in entry.items() if value}
        (tmp_path / "issuers.yaml").write_text(yaml.safe_dump({"issuers": [entry]}))
        return pki.service_settings() | {"token_issuers_file": str(tmp_path / "issuers.yaml")}

    return write


class Server:
    def __init__(self, network, pki, settings):
        self.replica = network.replica(**settings)
        self.replica.behave = lambda _context: served.get().principal.subject
        self.channel = network.channel(self.replica.address, pki.client_settings("viewer") | {"token": ""})

    def answer(self, token):
        """Who it takes the bearer for, or why it refuses them."""
        try:
            return get(self.channel, metadata=bearing(token))
        except errors.TakebackError as error:
            self.message = error.message
            return error.reason


@pytest.fixture
def serve(network, pki):
    return lambda settings: Server(network, pki, settings)


def bearing(token):
    return (("authorization", f"Bearer {token}"),)


def roles_for(claims, *rules, **more):
    content = {"issuers": [{"issuer": "https://issuer", "audience": "a", "rules": list(rules), **more}]}
    issuer = parse_issuers(yaml.safe_dump(content).encode())["https://issuer"]
    try:
        return issuer.principal_of({"sub": "ada"} | claims).describe_roles()
    except errors.TakebackError as error:
        return error.reason


def test_an_issuers_tokens_are_taken_beside_takebacks_own_or_alone(serve, trust, issuer, pki):
    settings = trust(ANYONE_VIEWS, subject_claim="email", subject_prefix="sso:")
    theirs = issuer.token(email="ada@example.com", aud=["other", "takeback"], padding="x" * 4500)
    both = serve(settings)
    alone = serve(settings | {"token_keys_file": ""})
    assert [both.answer(theirs), both.answer(pki.token("viewer"))] == ["sso:ada@example.com", "some viewer"]
    assert [alone.answer(theirs), alone.answer(pki.token("viewer"))] == ["sso:ada@example.com", "TOKEN_INVALID"]
    assert alone.answer("") == "TOKEN_MISSING"
    for unusable in ({}, {"email": "ada@example.com", "email_verified": False}, {"email": "a\nb"}):
        assert both.answer(issuer.token(**unusable)) == "TOKEN_INVALID"


def test_a_wrong_token_never_reaches_a_handler(serve, trust, issuer, pki, tmp_path):
    issuer.published["shared"] = {"kty": "oct", "kid": "shared", "k": "a" * 43}
    issuer.published["odd"] = {"kty": "of the future", "kid": "odd"}
    (tmp_path / "revoked").write_text("lost\n")
    server = serve(trust(ANYONE_VIEWS | {"claims": {"sub": "ada"}}) | {"revoked_tokens_file": f"{tmp_path}/revoked"})
    header = {"kid": issuer.signing[0]}
    head, _, signature = issuer.token().split(".")
    wrong = [
        "nonsense",
        f"{head}.{issuer.token(more=1).split('.')[1]}.{signature}",
        jwt.encode(issuer.claims(), None, "none", header),
        jwt.encode(issuer.claims(), "k" * 32, "HS256", header),
        jwt.encode(issuer.claims(), jwt.PyJWK(issuer.published["shared"]).key, "HS256", {"kid": "shared"}),
        jwt.encode(issuer.claims(), ed25519.Ed25519PrivateKey.generate(), "EdDSA", header),
        *(issuer.token(**change) for change in ({"aud": None}, {"exp": None}, {"exp": "soon"}, {"nbf": 1 << 40})),
        issuer.token(aud="another"),
    ]
    assert [server.answer(token) for token in wrong] == ["TOKEN_INVALID"] * len(wrong)
    assert "Get one for 'takeback'" in server.message
    assert server.answer(issuer.token(exp=1)) == "TOKEN_EXPIRED"
    assert server.answer(issuer.token(jti="lost")) == "TOKEN_REVOKED"
    assert server.answer(issuer.token(sub="eve", role="admin")) == "NO_ROLE_GRANTED"
    with Issuer(pki) as stranger:
        assert server.answer(stranger.token()) == "ISSUER_UNKNOWN"
    assert stranger.url in server.message
    assert stranger.requests == server.replica.requests == []
    assert server.answer(issuer.token()) == "ada"


def test_a_new_key_works_at_once_for_each_kind_of_call_and_a_withdrawn_one_ends(serve, trust, issuer, monkeypatch):
    server = serve(trust(ANYONE_SERVES, ANYONE_VIEWS))
    old_key, old = issuer.signing[0], issuer.token()
    assert server.answer(old) == server.answer(old) == "ada"
    assert [path for path, _ in issuer.requests] == [DISCOVERY, "/keys"]
    issuer.add_key(rsa.generate_private_key(65537, 2048), "RS256")
    assert server.answer(issuer.token()) == "ada"
    issuer.add_key(ed25519.Ed25519PrivateKey.generate(), "EdDSA")
    assert [each.data for each in read(server.channel, metadata=bearing(issuer.token()))] == [b"a", b"d", b"a"]
    issuer.add_key()
    merge(server.channel, metadata=bearing(issuer.token()))
    assert len(server.replica.requests[-1]) == 1
    issuer.add_key()
    with pytest.raises(errors.TakebackError, match="not found"):
        server.channel.unary_unary("/no.Such/Method")(b"", metadata=bearing(issuer.token()))

    del issuer.published[old_key]
    monkeypatch.setattr(key_sets, "REFRESH_SECONDS", 0)
    eventually(lambda: server.answer(old) == "TOKEN_INVALID")
    assert server.answer(issuer.token()) == "ada"


def test_a_withdrawn_key_ends_a_stream_though_no_other_call_comes(serve, trust, issuer, monkeypatch):
    server = serve(trust(ANYONE_VIEWS))
    server.replica.behave = lambda _context: repeat("more")
    stream = read(server.channel, metadata=bearing(issuer.token()))
    assert next(stream).data == b"more"
    issuer.published.clear()
    monkeypatch.setattr(key_sets, "REFRESH_SECONDS", 0)
    with pytest.raises(errors.TakebackError) as caught:
        deque(stream, 0)
    assert caught.value.reason in ("TOKEN_INVALID", "ISSUER_UNAVAILABLE")


def test_a_silent_key_server_holds_up_only_a_few_calls_that_need_it(serve, trust, issuer, pki):
    server = serve(trust(ANYONE_VIEWS))
    known = issuer.token()
    assert server.answer(known) == "ada"
    issuer.answering.clear()
    issuer.add_key()
    with ThreadPoolExecutor(12) as pool:
        try:
            calls = [pool.submit(server.answer, issuer.token()) for _ in range(12)]
            assert [call.result() for call in islice(as_completed(calls), 4)] == ["ISSUER_UNAVAILABLE"] * 4
            assert [server.answer(known), server.answer(pki.token("viewer"))] == ["ada", "some viewer"]
        finally:
            issuer.answering.set()
    assert [call.result() for call in calls].count("ada") == 8


@pytest.mark.parametrize(
    ("path", "status", "body", "cause"),
    [
        (DISCOVERY, 503, "", "status 503"),
        (DISCOVERY, 302, "", "status 302"),
        (DISCOVERY, 200, "<html>", "no JSON object"),
        (DISCOVERY, 200, '{"issuer": "https://another"}', "for the issuer 'https://another'"),
        (DISCOVERY, 200, '{"issuer": "URL", "jwks_uri": "http://127.0.0.1:1"}', "not an https:// URL"),
        ("/keys", 200, "{}", "no set of keys"),
    ],
)
def test_keys_that_cannot_be_had_are_an_error_with_its_cause(serve, trust, issuer, path, status, body, cause):
    issuer.overrides[path] = status, body.replace("URL", issuer.url)
    server = serve(trust(ANYONE_VIEWS))
    assert server.answer(issuer.token()) == "ISSUER_UNAVAILABLE"
    assert cause in server.message
    issuer.overrides.clear()
    assert server.answer(issuer.token()) == "ada"


def test_known_keys_outlast_an_outage_and_a_change_of_rules_but_not_for_ever(serve, trust, issuer, monkeypatch):
    server = serve(trust(ANYONE_VIEWS))
    token = issuer.token()
    assert server.answer(token) == "ada"
    issuer.overrides[DISCOVERY] = 500, ""
    monkeypatch.setattr(key_sets, "REFRESH_SECONDS", 0)
    monkeypatch.setattr(key_sets, "FAILURE_SECONDS", 600)
    trust(ANYONE_VIEWS, subject_prefix="new:")
    assert server.answer(token) == "new:ada"
    monkeypatch.setattr(key_sets, "MAX_AGE_SECONDS", 0)
    assert [server.answer(token) for _ in range(3)] == ["ISSUER_UNAVAILABLE"] * 3
    assert len(issuer.requests) == 3


def test_a_key_server_must_have_a_trusted_certificate(serve, trust, issuer):
    server = serve(trust(ANYONE_VIEWS, ca_file=""))
    assert server.answer(issuer.token()) == "ISSUER_UNAVAILABLE"
    assert "CERTIFICATE_VERIFY_FAILED" in server.message


def test_a_service_calls_with_a_service_accounts_token_and_finds_its_cluster_by_one(serve, trust, issuer, tmp_path):
    account = "system:serviceaccount:takeback:plan"
    (tmp_path / "api").write_text(api_token := issuer.token(aud="the API server"))
    (tmp_path / "own").write_text(issuer.token(sub=account))
    rule = ANYONE_SERVES | {"claims": {"sub": account}}
    settings = trust(rule, issuer="", token_file=f"{tmp_path}/api", keys_url=f"{issuer.url}/keys")
    settings |= {"token_keys_file": "", "token": "", "token_file": f"{tmp_path}/own"}
    settings |= {"sandbox_address": serve(settings).replica.address}

    def start():
        return closing(Peers(settings_with(**settings), Telemetry("test"), "sandbox"))

    def ask(peers):
        stub = peers.stub("sandbox", resource_pb2_grpc.ResourceServiceStub)
        return stub.GetResource(resource_pb2.GetResourceRequest()).resource.name

    with start() as peers:
        assert ask(peers) == account
    assert set(issuer.requests) == {("/keys", f"Bearer {api_token}")}
    (tmp_path / "own").write_text(issuer.token(sub="another"))
    with pytest.raises(errors.SettingsError, match=r"TOKEN_FILE.*NO_ROLE_GRANTED"):
        start()
    issuer.overrides["/keys"] = 500, ""
    with start() as peers, pytest.raises(errors.FailedPreconditionError, match="another service's token"):
        ask(peers)


def test_the_docs_example_grants_what_the_page_says():
    example = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/reference/issuers.md").read_text(), re.DOTALL)[1]
    people, workflows = parse_issuers(example.encode()).values()
    ada = people.principal_of({"email": "ada@example.com", "groups": ["team-payments", "team-search", "platform"]})
    assert (ada.subject, ada.describe_roles()) == ("ada@example.com", "admin, operator in payments, operator in search")
    run = {"sub": "repo:acme/shop:ref:refs/heads/main", "repository": "acme/shop", "ref": "refs/heads/main"}
    assert workflows.principal_of(run).describe_roles() == "operator in payments"


@pytest.mark.parametrize(
    ("wanted", "claims", "matches"),
    [
        ({"groups": "dev"}, {"groups": ["ops", "dev"]}, True),
        ({"groups": ["a", "dev"]}, {"groups": "dev"}, True),
        ({"groups": "dev"}, {"groups": "developers"}, False),
        ({"groups": "dev"}, {"groups": "Dev"}, False),
        ({"groups": "*"}, {}, False),
        ({"groups": "*"}, {"groups": {"a": 1}}, False),
        ({"groups": "dev", "hd": "example.com"}, {"groups": "dev"}, False),
        ({"actor": "bot[x]?"}, {"actor": "bot[x]?"}, True),
        ({"actor": "bot[x]?"}, {"actor": "botxy"}, False),
        ({"email": "*@example.com"}, {"email": "a@example.com", "email_verified": True}, True),
        ({"email": "*@example.com"}, {"email": "a@example.com", "email_verified": False}, False),
        ({"protected": True, "id": 7}, {"protected": True, "id": 7}, True),
        ({"kubernetes.io": {"namespace": "ci"}}, {"kubernetes.io": {"namespace": "ci"}}, True),
        ({"kubernetes.io": {"namespace": "ci"}}, {"kubernetes.io": "ci"}, False),
    ],
)
def test_which_claims_match(wanted, claims, matches):
    assert roles_for(claims, ANYONE_VIEWS | {"claims": wanted}) == ("viewer" if matches else "NO_ROLE_GRANTED")


def test_a_claim_can_name_namespaces_but_never_all():
    rule = {"claims": {"sub": "*"}, "role": "admin", "namespaces_from": ["a", "b"], "namespace_prefix": "t-"}
    assert roles_for({"a": {"b": ["t-one", "t-*", "t-", "t-Two", "t-a/b", "other", 3]}}, rule) == "admin in one"
    assert roles_for({"a": "t-one"}, rule) == "NO_ROLE_GRANTED"


def one_issuer(rule="claims: {sub: a}, role: viewer, namespaces: a", fields="issuer: 'https://a', audience: a"):
    return f"- {{{fields}, rules: [{{{rule}}}]}}\n"


@pytest.mark.parametrize(
    ("entries", "problem"),
    [
        ("- [", "line 2 is not valid YAML"),
        ("- \x00", "must hold YAML"),
        (one_issuer() + "issuers: []", "a key twice"),
        (one_issuer() * 2, "lists https://a twice"),
        (one_issuer(fields="issuer: 'https://a'"), "issuers.0.audience"),
        (one_issuer(fields="issuer: 'http://a', audience: a"), "https://"),
        (one_issuer(fields="audience: a"), "needs `issuer`"),
        (one_issuer(fields="token_file: /missing, audience: a"), "`token_file` cannot be read"),
        (one_issuer("claims: {}, role: viewer, namespaces: a"), "must name a claim"),
        (one_issuer("claims: {a: {b: }}, role: viewer, namespaces: a"), "`b` must be a pattern"),
        (one_issuer("claims: {sub: a}, role: viewer"), "needs `namespaces`"),
        (one_issuer("claims: {sub: a}, role: viewer, namespace: a"), "rules.0.namespace"),
        (one_issuer("claims: {sub: a}, role: viewer, namespaces: a, namespace_prefix: b"), "goes with"),
        (one_issuer("claims: {sub: a}, role: viewer, namespaces: a/b"), "not a valid namespace"),
        (one_issuer("claims: {sub: a}, role: agent, namespaces: a"), "for one plan"),
        (one_issuer("claims: {sub: a}, role: service, namespaces_from: a"), "cannot be held to a namespace"),
    ],
)
def test_a_wrong_file_is_refused_with_the_place(entries, problem):
    with pytest.raises(errors.SettingsError, match=f"TOKEN_ISSUERS_FILE.*{problem}"):
        parse_issuers(f"issuers:\n{entries}".encode())
