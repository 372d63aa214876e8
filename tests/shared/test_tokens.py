import json
import re
import stat
import threading
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import jwt
import pytest

from takeback.sandbox.v1 import resource_pb2, resource_pb2_grpc
from takeback_local.main import main
from takeback_shared import errors
from takeback_shared.auth import tokens
from takeback_shared.auth.permissions import PERMISSIONS, Permission
from takeback_shared.auth.principal import Principal, Role, RoleBinding
from takeback_shared.call_context import allowed_namespaces
from takeback_shared.call_metadata import USER_KEY
from takeback_shared.ids import new_id
from takeback_shared.rpc.channels import MAX_MESSAGE_BYTES
from takeback_shared.rpc.peers import Peers
from takeback_shared.rpc.servicer import caller
from takeback_shared.telemetry.providers import Telemetry
from tests.shared.scripted import get, read, settings_with
from tests.support.cli import ROOT
from tests.support.pki import Pki


@pytest.fixture
def revoked(tmp_path):
    (tmp_path / "revoked").touch()
    return tmp_path / "revoked"


@pytest.fixture
def replica(network, pki, revoked):
    made = network.replica(**pki.service_settings(), revoked_tokens_file=str(revoked))
    made.behave = caller
    return made


@pytest.fixture
def answer(network, pki, replica):
    """Who the server takes a token's bearer for, or why it refuses them."""
    channel = network.channel(replica.address, pki.client_settings("viewer") | {"token": ""}, ((USER_KEY, b"boss"),))

    def ask(token, scheme="Bearer"):
        try:
            return get(channel, metadata=(("authorization", f"{scheme} {token}"),) if token else ())
        except errors.UnauthenticatedError as error:
            return error.reason

    return ask


def test_the_caller_is_the_tokens_subject_whatever_the_client_says(answer, pki):
    assert answer(pki.token("viewer", "Zoë")) == answer(pki.token("viewer", "Zoë"), "bearer") == "Zoë"


def test_a_missing_or_wrong_token_never_reaches_a_handler(answer, pki, replica, tmp_path):
    key = Path(pki.signing_key_file).read_bytes()
    good = pki.token("viewer")
    header = {"kid": jwt.get_unverified_header(good)["kid"]}
    claims = jwt.decode(good, options={"verify_signature": 0})
    roleless = {name: value for name, value in claims.items() if name != "role"}
    wrong_roles = [None, {}, ["viewer"], {"a": []}, {"a": "viewer"}, {"a": 1}, {"a/b": ["viewer"]}, {"a": ["service"]}]
    head, _, signature = good.split(".")
    changes = [{"aud": "other"}, {"role": "root"}, {"role": "agent"}, {"plan": new_id()}, {"sub": "a\nb"}]
    changes += [{name: None} for name in ("exp", "jti", "sub", "role")] + [{"exp": "soon"}, {"iat": time.time() + 999}]
    changes += [{"roles": {"payments": ["viewer"]}}]
    wrong = [
        "nonsense",
        good[:-4],
        f"{head}.{pki.token('admin').split('.')[1]}.{signature}",
        Pki(tmp_path / "other").token("viewer"),
        jwt.encode(claims, None, "none", header),
        jwt.encode(claims, "k" * 32, "HS256", header),
        *(jwt.encode(claims | change, key, "EdDSA", header) for change in changes),
        *(jwt.encode(roleless | {"roles": roles}, key, "EdDSA", header) for roles in wrong_roles),
    ]
    assert [answer(token) for token in wrong] == ["TOKEN_INVALID"] * len(wrong)
    assert answer("") == answer(good, "Basic") == "TOKEN_MISSING"
    assert answer(pki.token("viewer", seconds=-1)) == "TOKEN_EXPIRED"
    assert replica.requests == []
    assert answer(jwt.encode(claims, key, "EdDSA", header)) == "some viewer"


def test_a_handler_is_told_where_the_caller_holds_a_role_for_its_rpc(answer, pki, replica, monkeypatch):
    method = "/takeback.sandbox.v1.ResourceService/GetResource"
    bindings = [RoleBinding(Role.VIEWER), RoleBinding(Role.ADMIN, "Payments"), RoleBinding(Role.OPERATOR, "search")]
    token, _ = tokens.issue(Path(pki.signing_key_file).read_bytes(), Principal.checked("ada", bindings), 60)
    replica.behave = lambda _context: " ".join(sorted(allowed_namespaces().names))

    def namespaces_if_it_takes(*roles, per_namespace=True):
        monkeypatch.setitem(PERMISSIONS, method, Permission(frozenset(roles), per_namespace=per_namespace))
        return answer(token)

    assert namespaces_if_it_takes(Role.ADMIN) == "payments"
    assert namespaces_if_it_takes(Role.ADMIN, Role.OPERATOR) == "payments search"
    assert namespaces_if_it_takes(Role.VIEWER, per_namespace=False) == "*"
    with pytest.raises(errors.PermissionDeniedError, match="GetResource spans all namespaces"):
        namespaces_if_it_takes(Role.ADMIN, per_namespace=False)
    with pytest.raises(errors.PermissionDeniedError, match="admin in payments, operator in search, viewer may not"):
        namespaces_if_it_takes(Role.SERVICE)


def test_a_namespaces_token_lacks_the_claim_that_the_first_release_requires(pki):
    claims = jwt.decode(pki.token("admin", namespaces=["payments"]), options={"verify_signature": False})
    assert "role" not in claims
    assert claims["roles"] == {"payments": ["admin"]}


def test_a_token_that_was_accepted_still_expires(answer, pki, monkeypatch):
    token = pki.token("viewer", seconds=600)
    now = time.time
    assert answer(token) == "some viewer"
    monkeypatch.setattr(tokens, "time", SimpleNamespace(time=lambda: now() + 601))
    assert answer(token) == "TOKEN_EXPIRED"


def test_keys_rotate_without_a_restart(answer, pki, tmp_path, monkeypatch):
    monkeypatch.setattr(tokens, "MAX_REMEMBERED_TOKENS", 1)
    new = Pki(tmp_path / "new")
    keys = Path(pki.token_keys_file)
    both = pki.token("viewer", "old"), new.token("viewer", "new")
    old_key = keys.read_text()
    new_key = Path(new.token_keys_file).read_text()
    for content, answers in [
        (old_key, ["old", "TOKEN_INVALID"]),
        (f"{old_key}# From May\n{new_key}", ["old", "new"]),
        (old_key + new_key[:40], ["old", "new"]),
        (new_key, ["TOKEN_INVALID", "new"]),
    ]:
        keys.write_text(content)
        assert list(map(answer, both)) == answers


def test_revoking_a_token_ends_its_open_stream_too(network, pki, replica, revoked, answer):
    settings = pki.client_settings("viewer")
    go_on = threading.Event()

    def answer_twice(_context):
        yield "a"
        go_on.wait()
        yield "b"

    replica.behave = answer_twice
    stream = read(network.channel(replica.address, settings))
    assert next(stream).data == b"a"
    token_id = jwt.decode(settings["token"], options={"verify_signature": False})["jti"]
    revoked.write_bytes(f"\ufeff{token_id.lower()}  # A lost laptop\r\n\r\n".encode())
    go_on.set()
    with pytest.raises(errors.UnauthenticatedError, match="revoked"):
        next(stream)
    replica.behave = caller
    assert [answer(settings["token"]), answer(pki.token("viewer"))] == ["TOKEN_REVOKED", "some viewer"]


def test_a_token_file_is_read_again_when_it_changes(network, pki, replica, tmp_path):
    file = tmp_path / "token"
    file.write_text(pki.token("viewer", "first") + "\n")
    channel = network.channel(replica.address, pki.client_settings("viewer") | {"token": "", "token_file": str(file)})
    assert get(channel) == "first"
    file.write_text(pki.token("viewer", "second"))
    assert get(channel) == "second"


def test_an_rpc_that_is_not_in_the_table_is_denied(network, pki, replica, monkeypatch):
    monkeypatch.delitem(PERMISSIONS, "/takeback.sandbox.v1.ResourceService/GetResource")
    with pytest.raises(errors.PermissionDeniedError, match="No role may call"):
        get(network.channel(replica.address, pki.client_settings("admin")))
    assert replica.requests == []


def test_an_rpc_that_is_not_served_says_so_only_to_a_valid_token(network, pki, replica):
    for token, reason in ((pki.token("viewer"), "UNIMPLEMENTED"), ("", "TOKEN_MISSING")):
        channel = network.channel(replica.address, pki.client_settings("viewer") | {"token": token})
        with pytest.raises(errors.TakebackError) as caught:
            channel.unary_unary("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo")(b"")
        assert caught.value.reason == reason


def test_the_docs_commands_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = re.findall(
        r"^takeback (token [^>\n]+)", (ROOT / "docs/how-to/set-up-tls-and-tokens.md").read_text(), re.MULTILINE
    )
    assert [main(line.replace('"$PLAN_ID"', new_id()).split()) for line in lines] == [0] * 4


def test_a_services_own_bad_token_is_not_blamed_on_its_caller(replica, pki, tmp_path):
    strangers = {"token": Pki(tmp_path / "other").token("service"), "token_keys_file": ""}
    settings = settings_with(**pki.service_settings() | strangers, sandbox_address=replica.address)
    with closing(Peers(settings, Telemetry("test"), "sandbox")) as peers:
        stub = peers.stub("sandbox", resource_pb2_grpc.ResourceServiceStub)
        with pytest.raises(errors.FailedPreconditionError, match=r"another service's token \(TOKEN_INVALID\)"):
            stub.GetResource(resource_pb2.GetResourceRequest())


def test_an_oversized_request_is_refused(network, pki, replica):
    channel = network.channel(replica.address, pki.client_settings("viewer"))
    request = resource_pb2.GetResourceRequest(name="x" * MAX_MESSAGE_BYTES)
    with pytest.raises(errors.ResourceExhaustedError) as caught:
        resource_pb2_grpc.ResourceServiceStub(channel).GetResource(request)
    assert caught.value.reason == "MESSAGE_TOO_LARGE"
    assert replica.requests == []
    assert get(channel) == "some viewer"


@pytest.mark.slow
def test_the_commands_make_a_key_and_tokens_that_a_service_accepts(answer, pki, tmp_path, capsys):
    key = tmp_path / "signing.key"
    assert main(["token", "keygen", str(key)]) == 0
    assert stat.S_IMODE(key.stat().st_mode) == 0o600
    first = key.read_bytes()
    assert main(["token", "keygen", str(key)]) == 1
    assert key.read_bytes() == first
    Path(pki.token_keys_file).write_bytes(Path(f"{key}.pub").read_bytes())
    capsys.readouterr()

    plan_id = new_id()
    issue = ["token", "issue", "--key", str(key), "--subject", "ada", "--role"]
    assert main([*issue, "Viewer"]) == 0
    assert answer(capsys.readouterr().out.removesuffix("\n")) == "ada"
    assert main([*issue, "agent", "--plan", plan_id.lower(), "--expires", "90m", "--format", "json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    claims = jwt.decode(printed["token"], Path(f"{key}.pub").read_bytes(), ["EdDSA"], audience="takeback")
    assert claims["plan"] == plan_id
    assert claims["jti"] == printed["token_id"]
    assert printed["plan_id"] == plan_id
    assert claims["exp"] - claims["iat"] in (5400, 5401)
    assert main([*issue, "admin", "--namespace", "Search", "--namespace", "payments", "--format", "json"]) == 0
    assert json.loads(capsys.readouterr().out)["namespaces"] == ["payments", "search"]

    for words, status, advice in [
        (["agent"], 1, "Give --plan"),
        (["agent", "--plan", plan_id[-8:]], 1, "all 26 characters"),
        (["admin", "--plan", plan_id], 1, "Leave out --plan"),
        (["admin", "--namespace", "a/b"], 1, "not a valid namespace"),
        (["service", "--namespace", "payments"], 1, "cannot be held to a namespace"),
        (["admin", "--subject", " "], 1, "printable"),
        (["admin", "--key", f"{key}.pub"], 1, "takeback token keygen"),
        (["admin", "--expires", "0"], 2, "at least a second"),
    ]:
        assert main([*issue, *words]) == status
        output = capsys.readouterr()
        assert output.out == ""
        assert advice in output.err
