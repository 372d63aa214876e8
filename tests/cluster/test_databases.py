import subprocess

import psycopg
import pytest

from tests.cluster.cluster import TAKEBACK, Cluster
from tests.support.stack import SERVICES


def test_no_role_can_enter_another_services_database(databases):
    for service in SERVICES:
        assert databases.rows(service, "SELECT current_user") == [(f"takeback_{service}",)]
        for other in set(SERVICES) - {service}:
            with pytest.raises(psycopg.OperationalError, match="permission denied"):
                psycopg.connect(databases.url_of(service, other))


def test_a_service_refuses_a_schema_that_it_does_not_know_and_a_wrong_setting(tmp_path, databases, s3):
    cluster = Cluster(tmp_path / "schemas", databases, s3, {})

    def refusal(verb, service, **changed):
        env = cluster.replicas[service, "2"].env | changed
        done = subprocess.run(
            [TAKEBACK, verb, service], env=env, capture_output=True, text=True, timeout=60, check=False
        )
        assert (done.returncode, "Traceback" in done.stderr) == (1, False), done.stderr
        return done.stderr

    assert "takeback migrate" in refusal("serve", "invariant")
    cluster.migrate()
    cluster.migrate()
    for service, other in zip(SERVICES, SERVICES[1:] + SERVICES[:1], strict=True):
        assert "another service" in refusal("serve", service, TAKEBACK_DATABASE_URL=databases.url_of(other))
    assert "another service" in refusal("migrate", "plan", TAKEBACK_DATABASE_URL=databases.url_of("sandbox"))
    for name, value in {
        "REPLICA": "evil.example.com/",
        "ALLOWED_HOSTS": '["https://x"]',
        "ALLOWED_ROOTS": "/srv",
    }.items():
        assert f"TAKEBACK_{name}" in refusal("serve", "sandbox", **{f"TAKEBACK_{name}": value})
