import itertools
import os

import pytest

from tests.support.bench import FILE_STRATEGIES, Bench, add_resource, make_folder


@pytest.fixture
def services(stack):
    return stack.start("sandbox", "checkpoint")


@pytest.fixture(params=FILE_STRATEGIES)
def strategy(request):
    if request.param == "overlay" and os.geteuid() != 0:
        pytest.skip("Only root can mount overlays.")
    return request.param


@pytest.fixture
def real(tmp_path):
    """Where the user's folder goes."""
    return tmp_path / "real"


@pytest.fixture
def open_bench(services, real):
    """Opens a workspace on `real`, which is first filled with `files`."""
    names = (f"repo{number or ''}" for number in itertools.count())

    def opened(strategy, files=None, repository=False, **definition):
        if files is not None:
            make_folder(real, files, repository or strategy == "git_worktree")
        return Bench(services, add_resource(services, next(names), real, strategy, **definition))

    return opened
