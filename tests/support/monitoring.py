"""The dashboard's and the alerts' queries, and the series that Prometheus makes of OTLP metrics."""

import json
import re
from collections import defaultdict

import yaml

from tests.shared.collector import attributes_of
from tests.support.cli import ROOT

FOLDER = ROOT / "deploy/helm/takeback/monitoring"
_UNITS = {"s": "_seconds", "By": "_bytes"}
_SELECTOR = re.compile(r"\b(takeback_\w+|target_info)(?:\{(.*?)\})?", re.DOTALL)
_MATCHER = re.compile(r'(\w+)(=~|!=|=)"(.*?)"')


def alerts():
    return [rule for group in yaml.safe_load((FOLDER / "alerts.yaml").read_text())["groups"] for rule in group["rules"]]


def dashboard_targets():
    panels = json.loads((FOLDER / "dashboard.json").read_text())["panels"]
    return [target for panel in panels for target in panel["targets"]]


def queries():
    """Each expression, with the labels that its legend or its annotations show."""
    for target in dashboard_targets():
        yield target["expr"], set(re.findall(r"\{\{(\w+)\}\}", target["legendFormat"]))
    for alert in alerts():
        yield alert["expr"], set(re.findall(r"\$labels\.(\w+)", str(alert["annotations"])))


def selectors(expression):
    """Each metric's name, with its matchers as label, operator and value."""
    return [(name, _MATCHER.findall(matchers)) for name, matchers in _SELECTOR.findall(expression)]


def grouping_labels(expression):
    return {label.strip() for labels in re.findall(r"by \((.*?)\)", expression) for label in labels.split(",")}


def exported_series(collector):
    """The values of each label, by series name, as OpenTelemetry's specification translates them for Prometheus."""
    series = defaultdict(lambda: defaultdict(set))
    for group in (group for request in collector.received["metrics"] for group in request.resource_metrics):
        resource = attributes_of(group.resource)
        job = f"{resource['service.namespace']}/{resource['service.name']}"
        series["target_info"]["job"].add(job)
        for metric in (metric for scope in group.scope_metrics for metric in scope.metrics):
            for name in _series_names(metric):
                labels = series[name]
                labels["job"].add(job)
                if name.endswith("_bucket"):
                    labels["le"].add("+Inf")
                for point in getattr(metric, metric.WhichOneof("data")).data_points:
                    for key, value in attributes_of(point).items():
                        labels[key.replace(".", "_")].add(value)
    return {name: dict(labels) for name, labels in series.items()}


def _series_names(metric):
    unit = "" if metric.unit.startswith("{") else _UNITS[metric.unit]
    name = metric.name.replace(".", "_") + unit
    if metric.HasField("histogram"):
        return [f"{name}_{part}" for part in ("bucket", "count", "sum")]
    return [f"{name}_total" if metric.sum.is_monotonic else name]
