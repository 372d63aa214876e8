import re
import shutil
from pathlib import Path

import pytest

from takeback_shared import errors
from takeback_shared.auth.credentials import Credentials
from takeback_shared.rpc.peers import Peers
from takeback_shared.settings import ServiceSettings
from takeback_shared.telemetry.providers import Telemetry
from tests.shared.scripted import get, health, settings_with
from tests.support.pki import Pki
from tests.support.postgres import free_port


def without(settings, *names):
    return {name: value for name, value in settings.items() if name not in names}


def is_refused(channel):
    with pytest.raises(errors.TakebackError) as caught:
        get(channel)
    return caught.value.reason == "SERVICE_UNAVAILABLE" and "TAKEBACK_TLS_" in caught.value.message


@pytest.fixture(autouse=True)
def without_retries(monkeypatch):
    monkeypatch.setattr("takeback_shared.rpc.retries.PAUSE_SECONDS", ())


def test_mutual_tls_admits_only_certificates_of_its_authority(network, pki, tmp_path):
    replica = network.replica(**pki.service_settings())
    good = pki.client_settings("admin")
    other = Pki(tmp_path / "o")
    assert get(network.channel(replica.address, good)) == replica.address
    for settings in (
        without(good, "tls_cert_file", "tls_key_file"),
        good | other.certificate,
        good | {"tls_ca_file": other.ca_file},
        without(good, "tls_ca_file"),
        good | {"tls_server_name": "another.test"},
        {"token": good["token"], "insecure": True},
    ):
        assert is_refused(network.channel(replica.address, settings))
    assert len(replica.requests) == 1


def test_without_mutual_tls_a_token_and_the_authority_are_enough(network, pki):
    named = pki.new_certificate("named", ["takeback.test"])
    replica = network.replica(**without(pki.service_settings(), "tls_client_ca_file") | named)
    settings = {"token": pki.token("viewer"), "tls_ca_file": pki.ca_file}
    assert is_refused(network.channel(replica.address, settings))
    assert get(network.channel(replica.address, settings | {"tls_server_name": "takeback.test"})) == replica.address


def test_a_client_never_falls_back_to_plain_text(network, pki):
    replica = network.replica(insecure=True)
    assert is_refused(network.channel(replica.address, {"token": pki.token("admin")}))
    assert is_refused(network.channel(replica.address, {"tls_ca_file": pki.ca_file, "insecure": True}))
    assert replica.requests == []


def test_insecure_leaves_what_is_set_in_force(network, pki):
    tokens_only = network.replica(insecure=True, token_keys_file=pki.token_keys_file)
    assert get(network.channel(tokens_only.address, {"insecure": True, "token": pki.token("viewer")}))
    with pytest.raises(errors.UnauthenticatedError):
        get(network.channel(tokens_only.address, {"insecure": True}))
    tls_only = network.replica(insecure=True, **pki.certificate)
    assert get(network.channel(tls_only.address, {"tls_ca_file": pki.ca_file}))
    assert is_refused(network.channel(tls_only.address, {"insecure": True}))


def test_both_ends_take_up_new_certificates_without_a_restart(network, pki, tmp_path):
    replica = network.replica(**pki.service_settings())
    new = Pki(tmp_path / "new")
    old = pki.client_settings("viewer")
    old |= {name: shutil.copy(old[name], tmp_path) for name in ("tls_ca_file", "tls_cert_file", "tls_key_file")}
    lasting = network.channel(replica.address, pki.client_settings("viewer"))
    assert get(lasting)
    for name in ("ca.crt", "service.crt", "service.key"):
        shutil.copy(new.folder / name, pki.folder / name)
    assert is_refused(network.channel(replica.address, old))
    replica.close()
    network.replica(**pki.service_settings(), listen=replica.address)
    assert get(lasting) == replica.address


def test_a_half_renewed_certificate_leaves_the_old_one_in_use(network, pki, caplog):
    replica = network.replica(**pki.service_settings())
    settings = pki.client_settings("viewer") | pki.new_certificate("client")
    shutil.copy(settings["tls_cert_file"], pki.certificate["tls_cert_file"])
    assert [get(network.channel(replica.address, settings)) for _ in range(2)] == [replica.address] * 2
    assert caplog.text.count("TAKEBACK_TLS_KEY_FILE is wrong") == 1


def test_probes_get_health_and_nothing_else_without_tls(network, pki):
    probes = f"127.0.0.1:{free_port()}"
    replica = network.replica(**pki.service_settings(), health_listen=probes)
    plain = network.channel(probes, {"insecure": True})
    assert health(plain) == health(plain, "liveness") == "SERVING"
    with pytest.raises(errors.TakebackError, match="not found") as caught:
        get(plain)
    assert caught.value.reason == "UNIMPLEMENTED"
    assert health(network.channel(replica.address, without(pki.client_settings("viewer"), "token"))) == "SERVING"


WRONG_FOR_A_SERVER = [
    ("tls_cert_file", {"tls_cert_file": "", "tls_key_file": "", "tls_client_ca_file": ""}),
    ("tls_cert_file", {"tls_cert_file": "", "tls_key_file": "", "insecure": True}),
    ("tls_cert_file", {"tls_cert_file": "{0}/missing"}),
    ("tls_cert_file", {"tls_cert_file": "{0}/service.key"}),
    ("tls_key_file", {"tls_key_file": ""}),
    ("tls_key_file", {"tls_key_file": "{0}/token.key"}),
    ("tls_client_ca_file", {"tls_client_ca_file": "/dev/null"}),
    ("token_keys_file", {"token_keys_file": ""}),
    ("token_keys_file", {"token_keys_file": "", "revoked_tokens_file": "/dev/null", "insecure": True}),
    ("token_keys_file", {"token_keys_file": "{0}/token.key"}),
    ("token_keys_file", {"token_keys_file": "/dev/null"}),
    ("token_keys_file", {"listen": "unix:{0}/socket"}),
    ("revoked_tokens_file", {"revoked_tokens_file": "{0}/ca.crt"}),
    ("listen", {"listen": "127.0.0.1"}),
    ("listen", {"listen": "127.0.0.1:70000"}),
    ("listen", {"listen": "unix:{0}/no/socket", "token_keys_file": "", "tls_client_ca_file": ""}),
    ("health_listen", {"health_listen": "8080"}),
    ("insecure", {"insecure": "perhaps"}),
    ("shutdown_grace_seconds", {"shutdown_grace_seconds": "-1"}),
    ("log_format", {"log_format": "xml"}),
]
WRONG_FOR_PEERS = [
    ("sandbox_address", {"sandbox_address": ""}),
    ("sandbox_address", {"sandbox_address": "https://127.0.0.1:1"}),
    ("sandbox_address", {"sandbox_address": "localhost:1,127.0.0.1:2"}),
    ("sandbox_replica_address", {"sandbox_replica_address": "127.0.0.1:1"}),
    ("sandbox_replica_address", {"sandbox_replica_address": "127.0.0.{{replica}}"}),
    ("tls_ca_file", {"tls_ca_file": "{0}/token.key.pub"}),
    ("token", {"token": ""}),
    ("token", {"token": "two words"}),
    ("token", {"token": "not-a-token"}),
    ("token", {"token": "{1}"}),
    ("token_file", {"token_file": "{0}/ca.crt"}),
    ("token_file", {"token": "", "token_file": "{1}"}),
]


@pytest.mark.parametrize(("name", "changes"), WRONG_FOR_A_SERVER + WRONG_FOR_PEERS)
def test_a_wrong_setting_stops_start_up_with_its_name(network, pki, name, changes):
    admins = pki.token("admin")
    settings = pki.service_settings() | {key: str(value).format(pki.folder, admins) for key, value in changes.items()}

    def start():
        if (name, changes) in WRONG_FOR_PEERS:
            Peers(settings_with(**{"sandbox_address": "127.0.0.1:1", **settings}), Telemetry("test"), "sandbox").close()
        else:
            network.replica(**settings)

    with pytest.raises(errors.SettingsError) as caught:
        start()
    assert caught.value.message.startswith(f"TAKEBACK_{name.upper()} is wrong: ")
    assert admins not in caught.value.message


def test_a_list_that_is_not_json_is_refused_by_name(monkeypatch):
    class Settings(ServiceSettings):
        folders: list[Path]

    monkeypatch.setenv("TAKEBACK_FOLDERS", "/one,/two")
    with pytest.raises(errors.SettingsError, match="TAKEBACK_FOLDERS is wrong: it must be JSON"):
        Settings.load()


def test_a_misspelt_guard_is_not_passed_over(monkeypatch):
    for name in ("ADDRESS", "PLAN_ADDRESS", "HOME", "SIGNING_KEY_FILE", "SECRET_TOKEN", "SANDBOX_SERVICE_HOST"):
        monkeypatch.setenv(f"TAKEBACK_{name}", "")
    ServiceSettings.refuse_misspellings()
    monkeypatch.setenv("TAKEBACK_TLS_CLIENT_CA", "ca.crt")
    with pytest.raises(errors.SettingsError, match=re.escape("the nearest is TAKEBACK_TLS_CLIENT_CA_FILE.")):
        ServiceSettings.refuse_misspellings()


def test_a_clients_credentials_come_from_the_environment():
    credentials = Credentials.from_environment({"TAKEBACK_TOKEN": " hunter2\r\n", "TAKEBACK_INSECURE": "Yes"})
    assert credentials.token_source()() == "hunter2"
    assert not credentials.uses_tls
    assert "hunter2" not in repr(credentials)
    with pytest.raises(errors.SettingsError, match="TAKEBACK_INSECURE"):
        Credentials.from_environment({"TAKEBACK_INSECURE": "perhaps"})
