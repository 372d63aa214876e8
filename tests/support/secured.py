"""The real services in the test's process, on loopback TCP, with mutual TLS and tokens."""

from takeback_client import Client
from takeback_shared.auth.credentials import Credentials
from takeback_shared.rpc.channels import connect
from tests.support.pki import Pki, environment
from tests.support.postgres import free_port
from tests.support.stack import SERVICES, Stack


class SecuredStack(Stack):
    def __init__(self, folder, postgres=None):
        def new_database_url(name):
            return postgres.new_database() if postgres else f"sqlite:///{folder}/home/{name}.db"

        super().__init__(folder / "home", new_database_url)
        self.pki = Pki(folder / "pki")
        self.resources = folder / "resources"
        self._ports = {name: free_port() for name in SERVICES}
        self.settings = {name: self.pki.service_settings() for name in SERVICES}
        self.settings["sandbox"]["allowed_roots"] = [self.resources]

    def address(self, name):
        return f"127.0.0.1:{self._ports[name]}"

    def channel(self, name, settings, metadata=()):
        channel = connect(name, self.address(name), metadata, credentials=Credentials(**settings))
        self._channels[object()] = channel
        return channel

    def environment(self, *grant):
        """What a person or an agent with this role, subject and plan would have set."""
        addresses = {f"{name}_address": self.address(name) for name in SERVICES}
        return environment(addresses | self.pki.client_settings(*grant))

    def client(self, monkeypatch, *grant):
        for name, value in self.environment(*grant).items():
            monkeypatch.setenv(name, value)
        client = Client(credentials=Credentials(**self.pki.client_settings(*grant)))
        self._channels[object()] = client
        return client

    def add_project(self, admin, name):
        (self.resources / name).mkdir(parents=True)
        (self.resources / name / "file").write_text(f"of {name}\n")
        admin.resources.add(name, str(self.resources / name), strategy="copy_on_write")
        admin.projects.create(name, [name])
