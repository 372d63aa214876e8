"""Reads a real repository, and gives a sandbox a `.git` of its own that borrows the objects."""

from __future__ import annotations

import os
import re
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from blake3 import blake3

from takeback_sandbox.entries import Owner
from takeback_sandbox.files.folder import Folder
from takeback_sandbox.git import object_copies
from takeback_sandbox.git.config import as_file, read_settings
from takeback_sandbox.git.object_copies import copy_file, is_lfs_object
from takeback_sandbox.git.outer_ignores import patterns_below
from takeback_sandbox.git.restamping import restamp
from takeback_sandbox.host.git_command import Git

# The settings that decide how the index and the working files compare. Nothing that names a program is carried.
_CARRIED = r"^(core\.(autocrlf|eol|filemode|symlinks|ignorecase|sparsecheckout.*)|index\.sparse|user\.(name|email))$"
_COPIED = ("index", "shallow", "info/attributes", "info/sparse-checkout")
_TOP = Path()
_RELATIVE_WORK_TREE = re.compile(rb'^(\s*worktree = "?)(?=\.\./)', re.MULTILINE)


class Repository:
    def __init__(self, checkout: Path, subfolder: Path = _TOP) -> None:
        """`subfolder` is the part of it that a sandbox holds."""
        self.top = checkout
        self.prefix = b"".join(os.fsencode(name) + b"/" for name in subfolder.parts)
        """What that part's paths start with in the repository."""
        self._subfolder = subfolder
        self._git = Git(checkout)
        questions = ("--git-dir", "--git-common-dir", "--show-object-format")
        answers = self._git.line("rev-parse", "--path-format=absolute", *questions).split("\n")
        if len(answers) != len(questions):  # A path holds a line break.
            answers = [self._git.line("rev-parse", "--path-format=absolute", question) for question in questions]
        own, common, self._format = answers
        self._own = Path(own)
        self._common = Path(common)
        self._owner = checkout.stat().st_uid
        self._is_linked = self._own != checkout / ".git"

    def unavailable_reason(self) -> str:
        """Why git would not work in a sandbox. Empty if it would."""
        if not self.is_open_to_its_owner():
            return "its `.git` points to a repository that its owner may not read"
        if self._is_linked and (self._own / "modules").exists():
            return "its submodules keep their data outside its folder, because it is itself a linked worktree"
        return ""

    def is_open_to_its_owner(self) -> bool:
        return all(map(self._owner_may_read, (self._own, self._common, self._common / "objects")))

    def excludes(self) -> bytes:
        """The ignore patterns that are in none of the sandbox's files, as if they were at its top."""
        if not self.prefix:
            return self._unversioned_excludes()
        names = self.prefix.split(b"/")[:-1]
        patterns = patterns_below(self._unversioned_excludes(), names)
        for depth, text in enumerate(self._texts_above(".gitignore")):
            patterns += patterns_below(text, names[depth:])
        return patterns

    def personal_attributes(self) -> bytes:
        return self._text_of(self._personal_file("core.attributesFile", "attributes"))

    def other_attributes(self) -> bytes:
        """Those that are neither personal nor in a file of the sandbox."""
        unversioned = self._text_of(Path("/etc/gitattributes"), self._common / "info/attributes")
        return b"\n".join([unversioned, *self._texts_above(".gitattributes")])

    def has_lfs_object(self, name: str) -> bool:
        return is_lfs_object(self._common, self._common / "lfs/objects" / name[:2] / name[2:4] / name)

    def tracked_but_ignored(self) -> list[bytes]:
        """As paths in the sandbox."""
        return [
            path.removeprefix(self.prefix) for path in self._all_tracked_but_ignored() if path.startswith(self.prefix)
        ]

    def _all_tracked_but_ignored(self) -> list[bytes]:
        if self._git.line("config", "--bool", "core.sparseCheckout") != "true":
            return self._git("ls-files", "-z", "--cached", "--ignored", "--exclude-standard").split(b"\0")[:-1]
        # That would read each `.gitignore` outside the checkout too, which a partial clone does not have.
        lines = self._git("ls-files", "-z", "-t").split(b"\0")[:-1]
        present = b"".join(b"./%b\0" % line[2:] for line in lines if not line.startswith(b"S "))
        found = self._git.attempt("check-ignore", "--no-index", "-z", "--stdin", stdin=present, accept=(0, 1))
        return [path.removeprefix(b"./") for path in found.stdout.split(b"\0")[:-1]]

    def index_hash(self) -> bytes:
        index = self._own / "index"
        return blake3(index.read_bytes() if index.is_file() else b"").digest()

    def make_private(self, target: Path, branch: str, objects_seen_at: Path, included: Path, owner: Owner) -> str:
        """Writes a `.git` with the user's refs and index, on a new branch, and returns the commit that it starts at.

        Its settings include the file `included`, if that is there. Call `copy_objects` afterwards.
        """
        ref = f"refs/heads/{branch}"
        head = self._git.commit_at("HEAD")
        listed = self._git(
            "for-each-ref", "--format=%(objectname) %(refname)", "refs/heads", "refs/tags", "refs/remotes"
        )
        in_the_way = (b" " + ref.encode(), b" refs/heads/takeback")
        files = {
            "HEAD": f"ref: {ref}\n".encode(),
            "config": self._config(included),
            "packed-refs": b"".join(line + b"\n" for line in listed.splitlines() if not line.endswith(in_the_way)),
            "info/exclude": self._unversioned_excludes(),
            "objects/info/alternates": bytes(objects_seen_at) + b"\n",
        }
        if head:
            files[ref] = f"{head}\n".encode()
        for name in ("objects/pack", "objects/info", "info", "refs/tags", os.path.dirname(ref)):
            (target / name).mkdir(parents=True, exist_ok=True)
        for name, data in files.items():
            (target / name).write_bytes(data)
        for name in [*_COPIED, *(shared.name for shared in self._own.glob("sharedindex.*"))]:
            source = next((top / name for top in (self._own, self._common) if _is_plain_file(top / name)), None)
            if source is not None:
                copy_file(source, target / name)  # Git compares the index's own mtime with its entries'.
        if (self._own / "modules").is_dir() and not (self._own / "modules").is_symlink():
            shutil.copytree(
                self._own / "modules", target / "modules", symlinks=True, ignore=_special_files, copy_function=copy_file
            )
            self._repoint_submodules(target / "modules")
        if owner is not None:
            for path in [target, *target.rglob("*")]:
                os.chown(path, *owner, follow_symlinks=False)
        return head

    def restamp_private(self, files: Path, paths: set[bytes]) -> None:
        """Has git in the copy at `files` know these paths as unchanged, if git knows that here."""
        if paths and (files / ".git/index").exists():
            with Folder(self._git.folder) as real, Folder(files) as copy:
                restamp(files / ".git/index", self._format, paths, real, copy, self.prefix)

    def copy_objects(self, target: Path, is_shared: bool) -> None:
        """`is_shared` says that another sandbox reads `target`, so that nothing may be removed from it."""
        object_copies.copy_objects(self._object_stores, target, is_shared)

    def copy_lfs_objects(self, target: Path, is_shared: bool) -> None:
        object_copies.copy_lfs_objects(self._common, target, is_shared)

    def _unversioned_excludes(self) -> bytes:
        return self._text_of(self._personal_file("core.excludesFile", "ignore"), self._common / "info/exclude")

    def _texts_above(self, name: str) -> list[bytes]:
        """From each folder above the subfolder, the top first. Like git, this follows no symlink."""
        files = [self.top / folder / name for folder in reversed(self._subfolder.parents)]
        return [b"" if file.is_symlink() else self._text_of(file) for file in files]

    def _repoint_submodules(self, modules: Path) -> None:
        """Each names its files from its own place, which in a subfolder's `.git` is deeper."""
        further_up = b"../" * len(self._subfolder.parts)
        for config in modules.rglob("config"):
            if further_up and _is_plain_file(config):
                config.write_bytes(_RELATIVE_WORK_TREE.sub(rb"\1" + further_up, config.read_bytes()))

    def _personal_file(self, setting: str, default_name: str) -> Path:
        config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        return self._git.folder / (self._git.line("config", "--path", setting) or config / "git" / default_name)

    def _text_of(self, *files: Path) -> bytes:
        """Like git, this passes over a file that is missing or cannot be read."""
        readable = [file for file in files if os.path.isfile(file) and os.access(file, os.R_OK)]
        return b"\n".join(file.read_bytes() for file in readable if self._owner_may_read(file))

    def _owner_may_read(self, path: Path) -> bool:
        """A repository names paths outside itself. Root must not follow one that would be closed to its owner."""
        if os.geteuid() != 0 or self._owner == 0:
            return True
        status = path.stat()
        if status.st_uid == self._owner:
            return True
        real = path.resolve()
        if real.is_relative_to(self._git.folder):
            return True
        if not status.st_mode & stat.S_IROTH:
            return False
        return all(
            above.st_mode & stat.S_IXOTH or above.st_uid == self._owner for above in map(Path.stat, real.parents)
        )

    def _object_stores(self) -> Iterator[Path]:
        stores = [self._common / "objects"]
        for store in stores:
            yield store
            alternates = store / "info/alternates"
            if not alternates.is_file():
                continue
            for line in os.fsdecode(alternates.read_bytes()).split("\n"):
                if not line or line.startswith("#"):
                    continue
                other = (store / line).resolve()
                if other not in stores and other.is_dir() and self._owner_may_read(other):
                    stores.append(other)

    def _config(self, included: Path) -> bytes:
        values = {"core.repositoryformatversion": "0", "core.logallrefupdates": "true", "gc.auto": "0"}
        values |= {"user.name": "Takeback", "user.email": "takeback@localhost"}
        if self._format != "sha1":
            values |= {"core.repositoryformatversion": "1", "extensions.objectformat": self._format}
        values |= dict(read_settings(self._git, _CARRIED))
        if self.prefix:
            values["core.worktree"] = "/".join([".."] * (len(self._subfolder.parts) + 1))
        values["include.path"] = str(included)
        return as_file(values.items())


def _is_plain_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def _special_files(folder: str, names: list[str]) -> list[str]:
    return [name for name in names if Path(folder, name).is_socket() or Path(folder, name).is_fifo()]
