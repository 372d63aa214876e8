from pathlib import Path

import pytest

from tests.cluster.servers import S3, Databases, GitServer


def pytest_ignore_collect(config):
    """These tests take minutes and need the programs in .tools, so they run only when they are named."""
    return None if any(Path(each).resolve().is_relative_to(Path(__file__).parent) for each in config.args) else True


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    server = S3(tmp_path_factory.mktemp("s3") / "data")
    try:
        yield server.start()
    finally:
        server.process.kill()


@pytest.fixture
def databases():
    server = Databases()
    yield server
    server.destroy()


@pytest.fixture
def git_server(tmp_path):
    server = GitServer(tmp_path / "git")
    yield server
    server.process.kill()
