import json
import logging
import os
import signal
import subprocess

import pytest

from takeback.invariant.v1 import invariant_pb2, invariant_pb2_grpc
from takeback_shared import errors
from takeback_shared.call_metadata import PLAN_KEY
from takeback_shared.ids import new_id
from takeback_shared.telemetry.logs import MaskingFormatter
from tests.shared.collector import Collector
from tests.shared.scripted import eventually, health
from tests.support.daemon import COMMAND
from tests.support.pki import environment
from tests.support.postgres import free_port


@pytest.mark.parametrize("as_json", [True, False])
def test_secrets_are_masked_in_messages_and_tracebacks(pki, as_json):
    variables = {
        "TAKEBACK_SECRET_DEPLOY": "two\nlines-é",
        "TAKEBACK_S3_SECRET_ACCESS_KEY": "bucket-secret",
        "TAKEBACK_DATABASE_URL": "postgresql://plan:p%40ssword@127.0.0.1/plan",
        "TAKEBACK_TOKEN_FILE": "/run/token",
    }
    token = pki.token("admin")
    texts = ["two\nlines-é", "bucket-secret", "p@ssword", token, "https://me:elsewhere@host/x", "password=inline"]
    failure = ValueError(texts, texts[0].encode(), "/run/token")
    record = logging.makeLogRecord(
        {"msg": "Got %s", "args": (" ".join(texts),), "exc_info": (ValueError, failure, None)}
    )
    line = MaskingFormatter("plan", variables, as_json=as_json).format(record)
    assert "Got *** *** *** *** https://me:***@host/x password=***" in line
    assert "/run/token" in line
    assert [part for part in ("lines-", "bucket-", "ssword'", token[-20:], "elsewhere", "inline") if part in line] == []


@pytest.mark.slow
def test_serve_logs_json_with_ids_and_drains_on_sigterm(network, pki, tmp_path):
    collector = network.enter_context(Collector("grpc"))
    plan_id = new_id()
    trace = "7" * 32
    probes = f"127.0.0.1:{free_port()}"
    viewer = pki.client_settings("viewer", "vera")
    settings = pki.service_settings() | {
        "listen": "127.0.0.1:0",
        "health_listen": probes,
        "database_url": f"sqlite:///{tmp_path}/db",
        "data_dir": tmp_path,
        "sandbox_address": f"unix:{tmp_path}/none",
        "checkpoint_address": f"unix:{tmp_path}/none",
        "log_level": "debug",
        "shutdown_delay_seconds": 3,
    }
    variables = os.environ | environment(settings) | collector.environment
    command = [COMMAND, "serve", "invariant"]
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().split()[-1].rstrip(".")
            metadata = (("traceparent", f"00-{trace}-{'8' * 16}-01"), (PLAN_KEY, plan_id))
            stub = invariant_pb2_grpc.InvariantServiceStub(network.channel(address, viewer, metadata))
            stub.ListInvariants(invariant_pb2.ListInvariantsRequest())
            with pytest.raises(errors.PermissionDeniedError):
                stub.DeleteInvariant(invariant_pb2.DeleteInvariantRequest())
            probe = network.channel(probes, {"insecure": True})
            assert health(probe) == "SERVING"
        finally:
            server.send_signal(signal.SIGTERM)
        eventually(lambda: health(probe) == "NOT_SERVING")
        log = server.stderr.read()
    assert server.returncode == 0
    lines = [json.loads(line) for line in log.splitlines()]
    assert [line["message"] for line in lines[-2:]] == ["Draining", "Stopped"]
    calls = [line for line in lines if "method" in line]
    assert [(line["level"], line["status"]) for line in calls] == [("debug", "OK"), ("warning", "PERMISSION_DENIED")]
    for line, span in zip(calls, collector.spans(), strict=True):
        assert line["trace_id"] == trace
        assert line["span_id"] == span.id
        assert line["plan_id"] == plan_id
        assert line["service"] == "takeback-invariant"
        assert line["subject"] == "vera"
        assert line["role"] == "viewer"
    assert "eyJ" not in log
