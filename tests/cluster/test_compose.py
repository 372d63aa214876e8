"""No container engine is needed: Compose resolves the file, and the services read the settings that result."""

import importlib
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from takeback_shared.auth.principal import Role
from takeback_shared.auth.tokens import Verifier
from tests.cluster.cluster import TAKEBACK
from tests.cluster.servers import TOP, run, tool
from tests.support.stack import SERVICES


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    copy = tmp_path_factory.mktemp("deploy") / "compose"
    shutil.copytree(TOP / "deploy/compose", copy, ignore=shutil.ignore_patterns(".env", "secrets"))
    run(copy / "prepare", env={"PATH": f"{TAKEBACK.parent}:{os.environ['PATH']}"})
    return copy


@pytest.mark.parametrize("service", SERVICES)
def test_each_service_has_settings_that_it_takes_and_the_files_that_they_name(folder, monkeypatch, service):
    project = json.loads(run(tool("docker-compose"), "config", "--format=json", cwd=folder, env={"HOME": folder}))
    container = project["services"][service]
    migration = project["services"][f"migrate-{service}"]
    for name, value in container["environment"].items():
        monkeypatch.setenv(name, value)
    kind = importlib.import_module(f"takeback_{service}.app").Settings
    assert {name.removeprefix("TAKEBACK_").lower() for name in container["environment"]} <= set(kind.model_fields)
    settings = kind.load()
    assert (container["command"][1:], migration["command"][1:]) == (["serve", service], ["migrate", service])
    assert migration["environment"] == {"TAKEBACK_DATABASE_URL": settings.database_url}
    password = project["services"]["postgres"]["environment"][f"{service.upper()}_PASSWORD"]
    assert settings.database_url == f"postgresql://takeback_{service}:{password}@postgres/takeback_{service}"
    assert [port["host_ip"] for port in container["ports"]] == ["127.0.0.1"]

    mounted = {each["target"]: project["secrets"][each["source"]]["file"] for each in container["secrets"]}
    files = {name: mounted[value] for name, value in settings if name.endswith("_file") and value}
    run("openssl", "verify", "-CAfile", files["tls_ca_file"], "-verify_hostname", "takeback", files["tls_cert_file"])
    if service != "sandbox":
        token = Path(files["token_file"]).read_text().strip()
        assert Verifier(files["token_keys_file"], "").verify(token).roles == {Role.SERVICE}


def test_preparing_again_keeps_the_passwords(folder):
    before = (folder / ".env").read_text()
    assert subprocess.run([folder / "prepare"], capture_output=True, check=False).returncode == 1
    assert (folder / ".env").read_text() == before
