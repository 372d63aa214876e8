"""Saved indexes, and the copies of them that stay in memory."""

import marshal
import secrets

import pytest

from takeback_sandbox.files import index_file
from takeback_sandbox.files.index_file import SavedIndex, read_index, write_index
from tests.sandbox.support import record_calls

RECORD = (1, 0o644, 1, b"hash", 5, b"signature", False)


@pytest.fixture
def saved():
    return SavedIndex({b"": {b"a": RECORD}}, {b"": b"digest"}, secrets.token_hex(), "timed")


def test_what_one_reader_changes_reaches_no_other(tmp_path, saved):
    write_index(tmp_path / "index", saved)
    for index in (saved, read_index(tmp_path / "index")):
        index.folders[b""].clear()
        index.digests.clear()
    assert read_index(tmp_path / "index")[:2] == ({b"": {b"a": RECORD}}, {b"": b"digest"})


def test_after_a_restart_an_index_is_decoded_once(tmp_path, saved, monkeypatch):
    write_index(tmp_path / "index", saved)
    index_file._cache.clear()
    decoded = record_calls(monkeypatch, index_file, "_decode")
    assert read_index(tmp_path / "index") == read_index(tmp_path / "index") == saved
    assert len(decoded) == 1


def test_indexes_without_a_closing_hash_are_read_and_never_mixed_up(tmp_path, saved):
    for folders in (saved.folders, {b"": {}}):
        (tmp_path / "index").write_bytes(marshal.dumps((index_file._FORMAT, folders, {}, ("a" * 64, "b" * 64))))
        assert read_index(tmp_path / "index").folders == folders


@pytest.mark.parametrize("kept_bytes", [0, 40])
def test_an_index_that_is_cut_short_is_not_used(tmp_path, saved, kept_bytes):
    file = tmp_path / "index"
    write_index(file, saved)
    file.write_bytes(file.read_bytes()[:kept_bytes])
    assert read_index(file) is None
