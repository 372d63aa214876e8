import itertools
import os
import tempfile
from pathlib import Path

import pytest

from tests.crashes.disks import mounted
from tests.support.bench import FILE_STRATEGIES, Bench, add_resource, make_folder

collect_ignore = ["test_plain_user.py"] if os.geteuid() == 0 else []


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


@pytest.fixture
def public_folder():
    """A folder that other users can reach, which a test's own is not."""
    with tempfile.TemporaryDirectory(prefix="takeback-test-") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


@pytest.fixture
def small_disk(tmp_path):
    """A file system of 2 MiB."""
    if os.geteuid() != 0:
        pytest.skip("Only root can mount a small disk.")
    with mounted(tmp_path / "small", 2) as folder:
        yield folder
