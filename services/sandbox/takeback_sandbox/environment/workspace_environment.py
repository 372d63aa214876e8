"""Puts together what one workspace's commands see beside its sandboxes."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from takeback.type.v1.notice_pb2 import Notice
from takeback_sandbox.environment.account import PASSWD, account_for
from takeback_sandbox.environment.hints import HintFinder
from takeback_sandbox.environment.image import image_root
from takeback_sandbox.environment.paths import as_text, is_inside, names_in, real_path, text_of
from takeback_sandbox.environment.private_folders import PrivateFolders
from takeback_sandbox.environment.selection import Selection, Selector
from takeback_sandbox.environment.tool_settings import settings_files
from takeback_sandbox.files.mount import Mount, ReadOnlyMount
from takeback_sandbox.host.capabilities import HostCapabilities
from takeback_sandbox.images.cache import CachedImage
from takeback_sandbox.process.mount_places import make_file
from takeback_sandbox.resources.allowed_locations import AllowedLocations
from takeback_sandbox.resources.resolved import ResolvedResource


class MountedResource(NamedTuple):
    resource: ResolvedResource
    mount: Mount
    is_in_place: bool
    image: CachedImage | None


class WorkspaceEnvironment:
    """Its commands share their namespaces' layout, so if one resource has `host`, they all do."""

    def __init__(self, capabilities: HostCapabilities, folder: Path, members: Sequence[MountedResource]) -> None:
        self.mounts = [member.mount for member in members]
        """The sandboxes in the order of `members`, then the private folders."""
        self.hidden_paths: list[Path] = []
        self.shown: list[str] = []
        self.warnings: list[str] = []
        self.is_new = not folder.exists()
        self._capabilities = capabilities
        self._folder = folder
        self._members = members
        self._private = PrivateFolders(folder, capabilities)
        self._add_images()
        hosts = [member.resource for member in members if member.resource.has_host_environment]
        self.is_host = bool(hosts)
        if hosts:
            with ExitStack() as on_failure:
                on_failure.callback(self.close)
                self._add_host(hosts)
                on_failure.pop_all()

    def hint_for(self, index: int, output: bytes) -> Notice | None:
        """For a command that has failed in the sandbox with this index."""
        if self._members[index].image is not None:  # What it lacks is the image's to bring, and not the machine's.
            return None
        resource = self._members[index].resource
        return HintFinder(resource.access.allowed, resource, self.mounts).find(output)

    def outdate(self, clock: int) -> None:
        self._private.outdate(clock)

    def close(self) -> None:
        self._private.close()

    def _add_images(self) -> None:
        has_git_filters = any(mount.filter_kit for mount in self.mounts)
        for index, (resource, mount, _, image) in enumerate(self._members):
            if image is not None:
                folder = self._folder / f"image-{resource.name}"
                root = image_root(image, folder, self._capabilities.step_user, has_git_filters=has_git_filters)
                self.mounts[index] = replace(mount, image=root)

    def _add_host(self, hosts: list[ResolvedResource]) -> None:
        variables = hosts[0].definition.environment.variables
        selection = self._select(hosts)
        read_only = self._mount_folders(selection)
        repositories = [host.repository for host in hosts if host.repository]
        for path, content in settings_files(selection, variables, _allowed_for(hosts), repositories):
            self._write_private(path, content)
        self.shown = sorted(map(as_text, [*selection.folders, *selection.files, *repositories]))
        self.warnings += selection.warnings

        account = account_for(self._capabilities.step_user, selection.home, variables.get("SHELL", ""), text_of(PASSWD))
        passwd = self._folder / "passwd"
        passwd.write_bytes(account.passwd)
        passwd.chmod(0o644)
        identity = {"HOME": str(selection.home), "USER": account.name, "LOGNAME": account.name}
        mounts = []
        for resource, mount, is_in_place, _ in self._members:
            own = resource.definition.environment.variables if resource.has_host_environment else variables
            mounts.append(self._in_repository(replace(mount, variables={**own, **identity}), resource, is_in_place))
        real = [ReadOnlyMount(path, path) for path in (Path("/sys"), *read_only)]
        real += [ReadOnlyMount(self._private.readable_file(file), file) for file in sorted(selection.files)]
        first = mounts[0]
        mounts[0] = replace(
            first,
            read_only=(*first.read_only, ReadOnlyMount(passwd, real_path(PASSWD))),
            shown_if_there=(*first.shown_if_there, *real),
            links={**selection.links, **first.links},
        )
        self.mounts = mounts + self._private.mounts

    def _select(self, hosts: list[ResolvedResource]) -> Selection:
        home = hosts[0].definition.environment.variables["HOME"]
        selector = Selector(_allowed_for(hosts), home, [mount.seen_at for mount in self.mounts])
        for host in hosts:
            selector.add_terminal(host.definition.environment.variables)
            if host.path is not None:
                selector.add_project(host.path, host.definition.environment.reached_at)
        return selector.finish()

    def _mount_folders(self, selection: Selection) -> list[Path]:
        """Returns those that can only be shown read-only."""
        for folder in selection.empty_folders:
            self._private.add_empty(folder)
        read_only = []
        for folder, hidden in selection.folders.items():
            if not (os.access(folder, os.W_OK) and self._add_copy(folder, hidden)):
                read_only.append(folder)
                self.hidden_paths += [folder / path for path in hidden if not (folder / path).is_symlink()]
        return read_only

    def _add_copy(self, folder: Path, hidden: set[Path]) -> bool:
        cause = self._capabilities.overlay_unavailable_reason
        if not cause:
            try:
                self._private.add_copy(folder, hidden)
            except OSError as failure:
                cause = str(failure.strerror)
        if cause:
            self.warnings.append(f"Commands can only read {str(folder)!r}, since it cannot have an overlay: {cause}.")
        return not cause

    def _write_private(self, path: Path, content: bytes) -> None:
        """A folder that is shown read-only gets no settings."""
        if is_inside(path, self.hidden_paths):
            return
        holders = [mount for mount in self._private.mounts if path.is_relative_to(mount.seen_at)]
        if holders:
            holder = max(holders, key=lambda mount: len(mount.seen_at.parts))
            make_file(holder.folder, path.relative_to(holder.seen_at), content)

    def _in_repository(self, mount: Mount, resource: ResolvedResource, is_in_place: bool) -> Mount:
        """Shows the rest of a subfolder's repository read-only, with the sandbox's `.git` in place of the real one."""
        top = resource.repository
        if top is None:
            return mount
        names = [name for name in names_in(top) if name != ".git" or is_in_place]
        links = {top / name: os.readlink(top / name) for name in names if (top / name).is_symlink()}
        if not is_in_place:
            links[top / ".git"] = str(resource.path_in_repository / ".git")
        source = self._readable_repository(top)
        shown = tuple(ReadOnlyMount(source / name, top / name) for name in names if top / name not in links)
        variables = {**mount.variables, "GIT_DISCOVERY_ACROSS_FILESYSTEM": "1"}  # The subfolder is a mount of its own.
        return replace(mount, variables=variables, sealed_folders=(top,), shown_if_there=shown, links=links)

    def _readable_repository(self, top: Path) -> Path:
        """Its `.git` tells whether it was checked out under a umask that shuts other users out."""
        if self._private.is_closed_to_commands(top / ".git"):
            try:
                return self._private.overlay_of(top, hidden=())
            except OSError as failure:
                self.warnings.append(
                    f"Commands run as another user, who may be unable to read {str(top)!r}, "
                    f"and it cannot have an overlay: {failure.strerror}."
                )
        return top


def _allowed_for(hosts: Sequence[ResolvedResource]) -> AllowedLocations:
    """One selection serves them all, so an isolated resource's limits go before the server's."""
    return max(hosts, key=lambda host: host.access.is_isolated).access.allowed
