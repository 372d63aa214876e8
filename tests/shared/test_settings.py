"""What a service says of a wrong setting."""

import pytest
from pydantic import SecretStr

from takeback_plan.app import Settings as PlanSettings
from takeback_sandbox.settings import Settings as SandboxSettings
from takeback_shared.auth.issuers import parse_issuers
from takeback_shared.errors import SettingsError

REQUIRED = {"listen": "unix:socket", "database_url": "sqlite:///db", "data_dir": "data"}


@pytest.mark.parametrize(
    ("name", "value", "problem"),
    [
        ("NAMESPACE_QUOTAS", '{"*": {"open_plan": 2}}', "at '*.open_plan', there is no such key, only open_plans, "),
        ("NAMESPACE_QUOTAS", '{"a": {"running_steps": 0}}', "at 'a.running_steps', Input should be greater"),
        ("NAMESPACE_QUOTAS", '{"a": {"stored_bytes": "5 apples"}}', "(the value is '5 apples')"),
        ("NAMESPACE_QUOTAS", "{*:{open_plans:2}}", 'it must be JSON, such as {"NAME": {"open_plans": '),
        ("NAMESPACE_QUOTAS", "{*:{open_plans:2}}", "character 2 (the value is '{*:{open_plans:2}}')"),
        ("NAMESPACE_LOCATIONS", '{"c": {"host": ["a"]}}', "at 'c.host', there is no such key, only roots, hosts"),
        ("GATEWAY", "true\r", "(the value is 'true\\r')"),
        ("GATEWAY", "y" * 5000, "yyy…)"),
    ],
    ids=lambda each: each[:30],
)
def test_it_names_the_key_and_shows_the_value(monkeypatch, name, value, problem):
    monkeypatch.setenv(f"TAKEBACK_{name}", value)
    with pytest.raises(SettingsError, match=f"^TAKEBACK_{name} is wrong: ") as caught:
        (SandboxSettings if name == "NAMESPACE_LOCATIONS" else PlanSettings).load(**REQUIRED)
    assert problem in caught.value.message


@pytest.mark.parametrize(
    "given",
    [
        {"token": 1234567},
        {"database_url": 1234567},
        {"token": SecretStr("1234567"), "namespace_quotas": {"a": {"password": "1234567"}}},
        {"max_calls": "postgresql://ada:1234567@db/plans"},
        {"max_calls": "postgresql://db/plans?password=1234567"},
    ],
)
def test_it_shows_no_secret(given):
    with pytest.raises(SettingsError) as caught:
        PlanSettings.load(**REQUIRED | given)
    assert "1234567" not in caught.value.message


def test_the_file_of_issuers_is_no_different():
    content = b"issuers: [{issuer: 'https://a.test', audience: a, rules: [{claims: {a: b}, role: boss}]}]"
    with pytest.raises(SettingsError, match=r"at issuers.0.rules.0.role, .*\(the value is 'boss'\)"):
        parse_issuers(content)
