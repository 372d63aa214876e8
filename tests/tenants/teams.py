"""Teams on one installation, each with a client and a token of its own."""

import pytest

from takeback_client import Client
from takeback_shared.auth.credentials import Credentials
from tests.support.sandboxes import make_folder
from tests.support.secured import SecuredStack
from tests.support.stack import SERVICES


class Installation(SecuredStack):
    def settings_for(self, role, *namespaces, subject=None):
        return self.pki.client_settings(role, subject, namespaces=namespaces)

    def client_for(self, role, *namespaces, subject=None):
        """With no namespace, it holds the role in all."""
        with pytest.MonkeyPatch.context() as patch:
            for name in SERVICES:
                patch.setenv(f"TAKEBACK_{name.upper()}_ADDRESS", self.address(name))
            client = Client(credentials=Credentials(**self.settings_for(role, *namespaces, subject=subject)))
        self._channels[object()] = client
        return client

    def add_team(self, namespace, project="shop", **settings):
        """Returns the client of its admin, who has made a project of a new folder."""
        admin = self.client_for("admin", namespace, subject=f"admin of {namespace}")
        folder = make_folder(self.resources / namespace / project, {"file": f"of {namespace}\n"})
        admin.resources.add(project, str(folder), strategy="copy_on_write")
        admin.projects.create(project, [project], **settings)
        return admin
