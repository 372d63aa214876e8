"""What an OTLP receiver gets from the four services."""

import re
import sqlite3
import time
from contextlib import closing, suppress
from types import SimpleNamespace

import grpc
import pytest
from opentelemetry.sdk.trace import TracerProvider

from takeback.invariant.v1.invariant_pb2 import Invariant, Protect
from takeback_client import steps
from takeback_shared import errors
from takeback_shared.auth.permissions import PERMISSIONS
from takeback_shared.telemetry.providers import Telemetry
from tests.shared.collector import Collector, attributes_of
from tests.shared.scripted import eventually
from tests.support import monitoring
from tests.support.cli import ROOT
from tests.support.secured import SecuredStack
from tests.support.stack import SERVICES

SECRET = "correct-horse-battery"
QUEUED_TRACE = "5" * 32


@pytest.fixture(scope="module")
def observed(tmp_path_factory):
    """One decision run at once and one from the queue, a takeover, and some failures."""
    stack = SecuredStack(tmp_path_factory.mktemp("observed"))
    stack.settings["plan"] |= {"workers": 2, "namespace_quotas": {"*": {"open_plans": 3}}}
    stack.settings["checkpoint"]["prune_interval_hours"] = 24
    with Collector("grpc") as collector, pytest.MonkeyPatch.context() as patch, closing(stack):
        extra = {"OTEL_METRIC_EXPORT_INTERVAL": "300", "TAKEBACK_SECRET_DEPLOY": SECRET}
        for name, value in (collector.environment | extra).items():
            patch.setenv(name, value)
        admin = stack.start().client(patch, "admin")
        stack.add_project(admin, "app")
        rule = Invariant(name="keep", text="It stays", protect=Protect(globs=["file"]))
        plan, *busy = (admin.open_plan("app", automation_profile="trusted", invariants=[rule]) for _ in range(3))

        with TracerProvider(shutdown_on_exit=False).get_tracer("caller").start_as_current_span("agent") as span:
            direct = plan.shell(f"echo $DEPLOY {SECRET} > made", secrets=["DEPLOY"])
        assert direct.ok
        plan.diff().patch()
        with suppress(errors.NotFoundError):
            admin.plan(SECRET)
        with suppress(errors.PermissionDeniedError):
            stack.client(patch, "viewer").open_plan("app")
        with suppress(errors.ResourceExhaustedError):
            admin.open_plan("app")

        def level(name):
            return [point.as_int for point in collector.metrics().get(("takeback-plan", f"takeback.plan.{name}"), ())]

        def lose_lease():
            """As if another replica had claimed the plan, and died."""
            with closing(sqlite3.connect(stack.home / "plan.db", timeout=60)) as database, database:
                database.execute(
                    "UPDATE plans SET due_time = 0, epoch = epoch + 1 WHERE plan_id = ?", [busy[0].plan_id]
                )

        def taken_over_or_lose_lease():
            if any("another goes on" in event.message for event in busy[0].events()):
                return True
            lose_lease()
            time.sleep(0.2)
            return False

        busy[0].step(steps.shell("sleep 600"), detach=True)
        eventually(taken_over_or_lose_lease)
        busy[1].step(steps.shell("sleep 600"), detach=True)
        eventually(lambda: busy[1].refresh().state == "processing")
        patch.setenv("TRACEPARENT", f"00-{QUEUED_TRACE}-{'6' * 16}-01")
        queued = plan.step(steps.shell("echo again > made"), detach=True)
        patch.delenv("TRACEPARENT")
        eventually(lambda: (level("queued"), level("working")) == ([1], [2]))
        for each in busy:
            each.cancel()
        plan.wait()
    traces = {f"{span.get_span_context().trace_id:032x}": direct.decision_id, QUEUED_TRACE: queued.decision_id}
    tokens = [settings["token"] for settings in stack.settings.values()]
    return SimpleNamespace(collector=collector, plan_id=plan.plan_id, traces=traces, tokens=tokens)


@pytest.mark.parametrize("which", [0, 1], ids=["at once", "from the queue"])
def test_one_trace_follows_a_decision_through_all_four_services(observed, which):
    trace, decision_id = list(observed.traces.items())[which]
    spans = {span.id: span for span in observed.collector.spans() if span.trace == trace}

    def path(span):
        return [*path(spans[span.parent]), span.name] if span.parent in spans else [span.name]

    ends = {(span.service, *dict.fromkeys(path(span))) for span in spans.values() if span.served}
    decision = ("SubmitStep", "work", "decision")
    assert ends >= {
        ("takeback-plan", "SubmitStep"),
        ("takeback-sandbox", *decision, "RunTool"),
        ("takeback-checkpoint", *decision, "CreateWorkspaceSnapshot"),
        ("takeback-sandbox", *decision, "CreateWorkspaceSnapshot", "Capture"),
        ("takeback-invariant", *decision, "CheckInvariants"),
    }
    assert {span.attributes["takeback.plan_id"] for span in spans.values()} == {observed.plan_id}
    [decided] = [span.attributes for span in spans.values() if span.name == "decision"]
    assert decided["takeback.decision_id"] == decision_id
    assert decided["takeback.tool"] == "shell"
    assert not any(span.failed for span in spans.values())


def test_a_span_gives_a_failures_reason(observed):
    spans = observed.collector.spans()
    reasons = {(span.name, span.attributes.get("takeback.reason"), span.failed) for span in spans if span.served}
    assert reasons >= {("GetPlan", "PLAN_NOT_FOUND", False), ("OpenPlan", "ROLE_NOT_ALLOWED", False)}
    assert any(span.failed and span.attributes["error.type"] for span in spans if span.name == "decision")


def test_the_dashboard_and_the_alerts_ask_for_what_is_exported(observed):
    series = monitoring.exported_series(observed.collector)
    # These have more values than this run has seen.
    possible = {
        "rpc_method": {method[1:] for method in PERMISSIONS},
        "rpc_response_status_code": {code.name for code in grpc.StatusCode},
    }
    for label, values in possible.items():
        assert series["takeback_rpc_duration_seconds_count"][label] <= values
    for expression, shown in monitoring.queries():
        assert monitoring.selectors(expression)
        for name, matchers in monitoring.selectors(expression):
            labels = series[name]
            assert monitoring.grouping_labels(expression) <= set(labels), expression
            assert shown <= (monitoring.grouping_labels(expression) or {label for label, _, _ in matchers}), expression
            for label, _, values in matchers:
                assert set(values.split("|")) <= labels[label] | possible.get(label, set()), expression


def test_metrics_count_what_happened(observed):
    metrics = observed.collector.metrics()
    calls = {
        (labels["rpc.method"].rpartition("/")[2], labels["rpc.response.status_code"]): point.count
        for point in metrics["takeback-plan", "takeback.rpc.duration"]
        for labels in [attributes_of(point)]
    }
    assert calls["SubmitStep", "OK"] == 4
    assert calls["OpenPlan", "OK"] == 3
    assert calls["OpenPlan", "PERMISSION_DENIED"] == 1
    for service in SERVICES:
        assert {point.as_int for point in metrics[f"takeback-{service}", "takeback.rpc.active"]} == {0}
    assert [point.as_int for point in metrics["takeback-plan", "takeback.plan.queued"]] == [0]
    assert [point.as_int > 0 for point in metrics["takeback-plan", "takeback.plan.takeovers"]] == [True]
    made = [span for span in observed.collector.spans() if span.name == "CreateWorkspaceSnapshot" and span.served]
    for name in ("duration", "size"):
        points = metrics["takeback-checkpoint", f"takeback.checkpoint.{name}"]
        assert (
            sum(point.count for point in points) >= sum("takeback.reason" not in span.attributes for span in made) > 0
        )
        assert sum(point.sum for point in points) > 0


def test_every_metric_is_in_the_docs(observed):
    documented = re.findall(
        r"^\| `(takeback\.[a-z._]+)` \| \w", (ROOT / "docs/reference/observability.md").read_text(), re.M
    )
    assert {name for _, name in observed.collector.metrics() if name.startswith("takeback.")} <= set(documented)


def test_no_secret_and_none_of_a_users_text_is_exported(observed):
    exported = observed.collector.everything()
    assert observed.plan_id.encode() in exported
    for text in (SECRET, "for-the-collector", "eyJ", "sleep 600", *observed.tokens):
        assert text.encode() not in exported


def test_export_over_http_follows_the_standard_variables(monkeypatch):
    with Collector("http/protobuf") as collector:
        extra = {"OTEL_RESOURCE_ATTRIBUTES": "k8s.pod.name=one", "OTEL_SERVICE_NAME": "renamed"}
        for name, value in (collector.environment | extra).items():
            monkeypatch.setenv(name, value)
        for name, switch in [
            ("first", {}),
            ("second", {"OTEL_METRICS_EXPORTER": "none"}),
            ("third", {"OTEL_SDK_DISABLED": "true"}),
        ]:
            for variable, value in switch.items():
                monkeypatch.setenv(variable, value)
            with closing(Telemetry("plan")) as telemetry, telemetry.span(name):
                telemetry.meter.create_counter(name).add(1)
    first, second = collector.spans()
    assert first.name == "first"
    assert second.name == "second"
    assert first.service == "renamed"
    assert first.resource["k8s.pod.name"] == "one"
    assert first.resource["service.instance.id"] != second.resource["service.instance.id"]
    assert list(collector.metrics()) == [("renamed", "first")]
    assert collector.keys == {"for-the-collector"}


def export_a_span(collector, monkeypatch, variables):
    for name, value in (collector.environment | variables).items():
        monkeypatch.setenv(name, value)
    with closing(Telemetry("plan")) as telemetry, telemetry.span("sent"):
        telemetry.meter.create_counter("counted").add(1)
    return [span.name for span in collector.spans()]


@pytest.mark.parametrize(("given", "spoken"), [("http/json", "http/protobuf"), ("thrift", "grpc")])
def test_a_protocol_that_cannot_be_spoken_gets_a_warning_and_the_nearest(monkeypatch, caplog, given, spoken):
    with Collector(spoken) as collector:
        assert export_a_span(collector, monkeypatch, {"OTEL_EXPORTER_OTLP_PROTOCOL": given}) == ["sent"]
    assert f"OTEL_EXPORTER_OTLP_PROTOCOL is '{given}', which is not supported, so {spoken} is used" in caplog.text


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_other_wrong_values_get_a_warning_and_are_ignored(monkeypatch, caplog, protocol):
    wrong = {
        "OTEL_EXPORTER_OTLP_COMPRESSION": "zstd",
        "OTEL_EXPORTER_OTLP_TRACES_TIMEOUT": "10s",
        "OTEL_BSP_MAX_QUEUE_SIZE": "0",
        "OTEL_METRIC_EXPORT_INTERVAL": "-1",
        "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT": "many",
        "OTEL_METRICS_EXEMPLAR_FILTER": "some",
        "OTEL_TRACES_EXPORTER": "otlp,zipkin",
    }
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_METRICS_COMPRESSION", "none")
    with Collector(protocol) as collector:
        assert export_a_span(collector, monkeypatch, wrong) == ["sent"]
        assert list(collector.metrics()) == [("takeback-plan", "counted")]
    assert [name for name in wrong if name not in caplog.text] == []


def test_values_that_the_sdk_refuses_together_cost_only_that_signal(monkeypatch, caplog):
    clashing = {"OTEL_BSP_MAX_QUEUE_SIZE": "1", "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "2"}
    with Collector("grpc") as collector:
        assert export_a_span(collector, monkeypatch, clashing) == []
        assert list(collector.metrics()) == [("takeback-plan", "counted")]
    assert "No traces are exported" in caplog.text
