"""A file of authorities that holds no certificate stops start-up."""

import json

import pytest

from takeback_sandbox.settings import Settings
from takeback_shared.errors import SettingsError
from tests.tenants.teams import Installation


@pytest.fixture
def site(tmp_path):
    made = Installation(tmp_path)
    yield made
    made.close()


@pytest.mark.parametrize("setting", ["git_ca_file", "registry_ca_file"])
def test_a_private_key_is_no_authority(site, setting):
    settings = site.settings_of("sandbox")
    Settings.load(**settings, **{setting: site.pki.ca_file})
    with pytest.raises(SettingsError, match=f"TAKEBACK_{setting.upper()} .* certificates in PEM form"):
        Settings.load(**settings, **{setting: settings["tls_key_file"]})


@pytest.mark.parametrize("name", ["service.key", "missing"])
def test_an_issuers_authorities_must_be_usable(site, tmp_path, name):
    rule = {"claims": {"sub": "*"}, "role": "viewer", "namespaces": "*"}
    issuer = {"issuer": "https://127.0.0.1:1", "audience": "takeback", "rules": [rule]}
    file = tmp_path / "issuers.yaml"
    file.write_text(json.dumps({"issuers": [issuer | {"ca_file": f"{site.pki.folder}/{name}"}]}))
    site.settings["invariant"]["token_issuers_file"] = str(file)
    with pytest.raises(SettingsError, match=r"TAKEBACK_TOKEN_ISSUERS_FILE .*`ca_file` .* certificates in PEM form"):
        site.start("invariant")
