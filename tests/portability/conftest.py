from pathlib import Path


def pytest_ignore_collect(config):
    """These tests need the builds in .portability, so they run only when named. See `make test-portability`."""
    return None if any(Path(each).resolve().is_relative_to(Path(__file__).parent) for each in config.args) else True
