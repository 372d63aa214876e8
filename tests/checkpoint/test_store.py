"""The schema, the content store and their settings."""

import errno
import os

import obstore
import pytest
from obstore.exceptions import GenericError
from obstore.store import S3Store

from takeback_checkpoint.store import tables
from takeback_checkpoint.store.packs import Packs
from takeback_shared.errors import ResourceExhaustedError, SettingsError, UnavailableError
from tests.checkpoint.driver import CheckpointApi, random_bytes
from tests.support.postgres import free_port


def test_a_pack_and_its_folder_are_synced_before_a_row_names_it(stack, tmp_path, monkeypatch):
    folder = tmp_path / "elsewhere"
    stack.settings["checkpoint"]["content_url"] = str(folder)
    services = CheckpointApi(stack.start("sandbox", "checkpoint"), tmp_path)
    workspace = services.workspace({"a": random_bytes(0)})
    synced = []
    real = os.fsync

    def fsync(descriptor):
        synced.append((os.readlink(f"/proc/self/fd/{descriptor}"), services.count(tables.packs)))
        real(descriptor)

    monkeypatch.setattr(os, "fsync", fsync)
    workspace.snapshot()
    (pack,) = folder.iterdir()
    assert synced == [(str(pack), 0), (str(folder), 0)]
    assert services.count(tables.packs) == 1


def test_a_full_disk_fails_the_checkpoint_and_loses_nothing(services, monkeypatch):
    def full(*_arguments, **_options):
        raise GenericError(f"Unable to copy data to file: No space left on device (os error {errno.ENOSPC})")

    workspace = services.workspace({"a": random_bytes(0)})
    with monkeypatch.context() as patch, pytest.raises(ResourceExhaustedError, match="disk is full"):  # noqa: PT012
        patch.setattr(obstore, "put", full)
        workspace.snapshot()
    assert workspace.history() == []
    assert services.files(workspace.snapshot()) == {"a": random_bytes(0)}


def test_a_store_that_is_out_of_reach_is_not_taken_for_damage():
    store = S3Store(
        "bucket",
        endpoint=f"http://127.0.0.1:{free_port()}",
        access_key_id="test",
        secret_access_key="test",
        client_options={"allow_http": True},
        retry_config={"max_retries": 0},
    )
    with pytest.raises(UnavailableError, match="The content store failed"):
        Packs(store, "test").read("pack", [(0, 1)])


@pytest.mark.parametrize("url", ["relative/folder", "ftp://127.0.0.1/packs", "s3://"])
def test_a_wrong_content_url_stops_start_up(stack, url):
    stack.settings["checkpoint"] = {
        "content_url": url,
        "s3_endpoint": f"http://127.0.0.1:{free_port()}",
        "s3_access_key_id": "test",
        "s3_secret_access_key": "test",
    }
    with pytest.raises(SettingsError, match="TAKEBACK_CONTENT_URL"):
        stack.start("checkpoint")
