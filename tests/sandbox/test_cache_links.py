"""Which cached data is in use."""

import os

from takeback_sandbox.files.cache_links import in_use


def test_a_workspace_that_is_removed_while_its_link_is_read_is_passed_over(tmp_path, monkeypatch):
    workspaces = tmp_path / "workspaces"
    for name in ("closing", "open"):
        link = workspaces / name / "sandboxes/app/uses-base"
        link.parent.mkdir(parents=True)
        link.symlink_to(tmp_path / f"base of {name}")
    readlink = os.readlink

    def close_and_read(path):
        if "/closing/" in path:
            os.unlink(path)
        return readlink(path)

    monkeypatch.setattr(os, "readlink", close_and_read)
    assert in_use(workspaces) == [tmp_path / "base of open"]
