"""How a bucket is opened, and how its failures are told. `tests/cluster` has the same against a real store."""

import os
import re
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import sqlalchemy as sa
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from takeback_checkpoint.store import tables
from takeback_checkpoint.store.packs import open_packs
from takeback_shared.db.database import Database
from takeback_shared.errors import InvalidArgumentError, UnavailableError
from takeback_shared.rpc.channels import connect
from tests.shared.scripted import eventually
from tests.support.cli import Cli, point_at
from tests.support.postgres import free_port
from tests.support.sandboxes import WorkspaceHandle, add_resource, make_folder


class S3Handler(BaseHTTPRequestHandler):
    """As much of S3 as packs need. It answers every request with `server.failure`, while that is set."""

    def answer(self):
        server = self.server
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        server.seen.append((self.path, self.headers))
        if server.failure:
            status, code = server.failure
            error = f"<Error><Code>{code}</Code><Message>So says S3.</Message><AWSAccessKeyId>dummy-id</AWSAccessKeyId>"
            return self.send(status, f'<?xml version="1.0"?>\n{error}</Error>'.encode())
        if "list-type" in self.path:
            return self.send(200, b"<ListBucketResult></ListBucketResult>")
        if self.command == "PUT":
            server.objects[self.path] = body[::-1] if server.garbles else body
            return self.send(200)
        if self.command == "DELETE":
            del server.objects[self.path]
            return self.send(204)
        data = server.objects[self.path]
        if "range" not in self.headers:
            return self.send(200, data)
        first, last = map(int, re.findall(r"\d+", self.headers["range"]))
        return self.send(206, data[first : last + 1], {"content-range": f"bytes {first}-{last}/{len(data)}"})

    do_GET = do_HEAD = do_PUT = do_DELETE = answer

    def send(self, status, body=b"", headers=()):
        self.send_response(status)
        usual = {"content-length": len(body), "etag": '"1"', "last-modified": self.date_time_string()}
        for name, value in (usual | dict(headers)).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def s3(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_DISABLE_BULK_DELETE", "true")
    with ThreadingHTTPServer(("127.0.0.1", 0), S3Handler) as server:
        server.objects = {}
        server.seen = []
        server.failure = None
        server.garbles = False
        endpoint = f"http://127.0.0.1:{server.server_port}"
        server.options = {"endpoint": endpoint, "region": "own", "access_key_id": "dummy-id", "secret_access_key": "x"}
        server.settings = {"content_url": "s3://bucket/packs"} | {f"s3_{k}": v for k, v in server.options.items()}
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def bucket(options):
    return open_packs("s3://bucket/packs", None, options)


def test_takebacks_own_settings_win_and_lose_their_newlines(s3, monkeypatch):
    stray = {
        "AWS_SESSION_TOKEN": "stray",
        "AWS_ACCESS_KEY_ID": "stray",
        "AWS_REGION": "stray",
        "AWS_SKIP_SIGNATURE": "true",
        "AWS_ENDPOINT_URL_S3": f"{s3.options['endpoint']}/stray",
    }
    for name, value in stray.items():
        monkeypatch.setenv(name, value)
    bucket({name: f"{value}\n" for name, value in s3.options.items()}).probe()
    assert "stray" not in "".join(f"{path}{headers}" for path, headers in s3.seen)
    assert all(re.search(r"=dummy-id/\d+/own/", headers["authorization"]) for _, headers in s3.seen)
    assert s3.objects == {}
    assert {name: os.environ[name] for name in stray} == stray


def test_the_standard_variables_alone_reach_a_plain_http_store(s3, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3.options["endpoint"])
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        monkeypatch.setenv(name, "dummy\r\n")
    bucket({}).probe()
    assert {headers["x-amz-security-token"] for _, headers in s3.seen} == {"dummy"}


@pytest.mark.parametrize(
    ("name", "value"),
    [("endpoint", "127.0.0.1:1"), ("region", "us east"), ("access_key_id", "two\nlines"), ("secret_access_key", " ")],
)
def test_a_setting_that_no_request_can_carry_is_refused_by_name(s3, name, value):
    with pytest.raises(InvalidArgumentError, match=f"TAKEBACK_S3_{name.upper()} is wrong"):
        bucket(s3.options | {name: value})


@pytest.mark.parametrize(
    ("status", "code", "remedy"),
    [
        (404, "NoSuchBucket", "Create the bucket"),
        (400, "AuthorizationHeaderMalformed", "TAKEBACK_S3_REGION"),
        (301, "PermanentRedirect", "TAKEBACK_S3_REGION"),
        (403, "SignatureDoesNotMatch", "TAKEBACK_S3_SECRET_ACCESS_KEY"),
    ],
)
def test_a_failure_carries_s3s_code_and_a_remedy(s3, status, code, remedy):
    packs = bucket(s3.options)
    s3.failure = (status, code)
    for attempt in (lambda: packs.write("a", b"1"), lambda: packs.read("a", [(0, 1)]), packs.probe):
        with pytest.raises(UnavailableError, match=f"{code}: .*{remedy}") as raised:
            attempt()
        assert raised.value.metadata == {"s3_code": code}
        assert "dummy-id" not in raised.value.message


def test_a_panic_in_the_library_fails_the_call_instead_of_hanging_it(s3):
    with pytest.raises(UnavailableError, match="content store failed"):
        bucket(s3.options | {"endpoint": "http://127.0.0.1:1:1"}).write("a", b"1")


def test_a_missing_bucket_is_not_recorded_as_damage(s3, stack, tmp_path, quick_retries):
    stack.settings["checkpoint"] = s3.settings
    folder = make_folder(tmp_path / "real", {})
    workspace = WorkspaceHandle(
        stack, add_resource(stack.start("sandbox", "checkpoint"), "app", folder, "copy_on_write")
    )
    workspace.shell("head -c 1000000 /dev/urandom > big")
    full = workspace.checkpoint()
    workspace.restore(workspace.base)
    s3.failure = (404, "NoSuchBucket")
    with pytest.raises(UnavailableError, match="NoSuchBucket"):
        workspace.restore(full)
    database = Database(stack.database_url("checkpoint"))
    with database.read() as connection:
        assert connection.scalar(sa.select(tables.counters.c.damage_reports)) == 0
    database.close()


@pytest.mark.slow
def test_readiness_and_doctor_write_to_the_bucket_and_read_back(s3, stack, monkeypatch):
    monkeypatch.setattr("takeback_shared.rpc.health.RECHECK_SECONDS", 0.02)
    monkeypatch.setattr("takeback_shared.rpc.retries.PAUSE_SECONDS", ())
    s3.failure = (404, "NoSuchBucket")
    probes = f"127.0.0.1:{free_port()}"
    stack.settings["checkpoint"] = s3.settings | {"health_listen": probes}
    point_at(stack.start(), monkeypatch)
    with closing(connect("checkpoint", stack.address("checkpoint"))) as channel:

        def is_ready():
            return HealthStub(channel).Check(HealthCheckRequest()).status == HealthCheckResponse.SERVING

        assert not is_ready()
        assert "NoSuchBucket" in Cli()("doctor", status=1).out
        s3.failure = None
        eventually(is_ready)
        assert Cli().json("doctor")["ok"]
        s3.garbles = True
        assert "does not give back what was written" in " ".join(Cli()("doctor", status=1).out.split())
        eventually(lambda: not is_ready())
