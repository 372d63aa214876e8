"""Prometheus itself reads the alerts and the dashboard's queries. tests/shared/test_telemetry.py checks their names."""

import json

from tests.cluster.servers import run, tool
from tests.support.monitoring import FOLDER, alerts, dashboard_targets

SERVICES = ("plan", "checkpoint", "invariant", "sandbox")
STEADY = "0+60x60"


def calls(code, method="any"):
    labels = f'job="takeback/takeback-sandbox",rpc_method="{method}",rpc_response_status_code="{code}"'
    return f"takeback_rpc_duration_seconds_count{{{labels}}}"


def checkpoints(within_a_second):
    bucket = "takeback_checkpoint_duration_seconds_bucket"
    slower = {f'{bucket}{{le="{bound}"}}': STEADY for bound in ("30", "+Inf")}
    return {f'{bucket}{{le="1"}}': within_a_second, **slower}


# One sample a minute, for an hour.
HEALTHY = {
    **{f'target_info{{job="takeback/takeback-{service}"}}': "1+0x60" for service in SERVICES},
    **checkpoints(STEADY),
    calls("OK"): STEADY,
    calls("NOT_FOUND"): STEADY,
    calls("INTERNAL"): "0+1x60",
    calls("UNAUTHENTICATED"): "0+1x60",
    calls("DATA_LOSS", "long ago"): "1+0x60",
    "takeback_plan_queued": "0+0x55 3+0x5",
    "takeback_plan_takeovers_total": "2+0x60",
    'takeback_prunes_total{outcome="done"}': "0+1x60",
}
TROUBLES = {
    "TakebackServiceAbsent": {'target_info{job="takeback/takeback-invariant"}': "1+0x30"},
    "TakebackCallsFailing": {calls("UNAVAILABLE"): STEADY},
    "TakebackDataLoss": {calls("DATA_LOSS"): "_x55 1+0x5"},
    "TakebackServiceTokenRefused": {
        calls("UNAUTHENTICATED", "takeback.sandbox.v1.WorkspaceService/OpenWorkspace"): STEADY
    },
    "TakebackResourcesExhausted": {calls("RESOURCE_EXHAUSTED"): STEADY},
    "TakebackPlansQueued": {"takeback_plan_queued": "3+0x60"},
    "TakebackPlansTakenOver": {"takeback_plan_takeovers_total": "0+0x55 1+0x5"},
    "TakebackCheckpointsSlow": checkpoints("0+0x60"),
    "TakebackPruneFailed": {'takeback_prunes_total{outcome="failed"}': "0+0x30 1+0x30"},
}


def case(series, firing):
    samples = [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in firing]
    query = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "1h", "exp_samples": samples}
    inputs = [{"series": name, "values": values} for name, values in series.items()]
    return {"interval": "1m", "input_series": inputs, "promql_expr_test": [query]}


def test_each_alert_fires_for_its_own_trouble_alone(tmp_path):
    assert list(TROUBLES) == [alert["alert"] for alert in alerts()]
    cases = [case(HEALTHY, []), *(case(HEALTHY | series, [name]) for name, series in TROUBLES.items())]
    (tmp_path / "test.json").write_text(json.dumps({"rule_files": [str(FOLDER / "alerts.yaml")], "tests": cases}))
    run(tool("promtool"), "test", "rules", tmp_path / "test.json")


def test_the_dashboards_queries_are_valid(tmp_path):
    expressions = [target["expr"].replace("$__rate_interval", "4m") for target in dashboard_targets()]
    rules = [{"record": f"panel_{number}", "expr": expression} for number, expression in enumerate(expressions)]
    (tmp_path / "rules.json").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    assert f"{len(rules)} rules found" in run(tool("promtool"), "check", "rules", tmp_path / "rules.json")
