"""Pydantic AI's own conformance suite, whole."""

import os
from functools import partial

import anyio
import pytest
from pydantic_ai.workspaces.conformance import WorkspaceBackendSuite

from takeback_client.integrations.pydantic_ai import TakebackBackend

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def open_live_plan(takeback, tmp_path_factory):
    """A worker can come back to this module, and then the services have these names already."""
    takeback.resources.add("suite", tmp_path_factory.mktemp("suite"), update=True)
    takeback.projects.create("suite", ["suite"], update=True)
    return partial(takeback.open_plan, "suite", live=True)


@pytest.fixture(scope="module")
def shared_plan(open_live_plan):
    return open_live_plan()


class TestTakebackBackend(WorkspaceBackendSuite):
    @pytest.fixture
    def backend(self, shared_plan):
        return TakebackBackend(shared_plan)

    @pytest.fixture
    def fresh_backend(self, open_live_plan):
        return partial(TakebackBackend, open_live_plan)

    @pytest.fixture
    def attach_backend(self, takeback):
        return partial(TakebackBackend.attach, takeback)

    @pytest.fixture
    def filesystem_honors_shell_permissions(self):
        """Its test runs `chmod 000`. A plain user's service cannot checkpoint that file, and restores the step."""
        return os.geteuid() == 0

    @pytest.fixture
    def destroy_environment(self, takeback):
        async def cancel(backend):
            await anyio.to_thread.run_sync(takeback.plan(backend.ref.id).cancel)

        return cancel
