"""Makes the read-only folder by which git's filters work in a sandbox. No filter runs to make it.

In the sandbox, every filter is `filter.sh`, which describes how it uses the folder:

    config            sends each filter to `filter.sh`
    commands          the user's own commands
    system-config     `/etc/gitconfig` less its `process` commands, which would overrule `config`
    attributes        the user's global attributes
    runner/           an empty repository, through which a command is run on one file
    <n>/clean/<working form>/<path>, <n>/smudge/<stored form>/<path>
                      each holds the other form of a file that was unchanged when the sandbox was made
    <n>/opened/<path> a filtered file that had been changed by then
    <n>/sample/       one file in both forms, to try the command on

`<n>` numbers a filter, and forms and paths are named by their SHA-256.
"""

from __future__ import annotations

import hashlib
import os
import re
import shlex
import shutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from takeback_sandbox.entries import FILE, is_kind, join
from takeback_sandbox.errors import path_failed
from takeback_sandbox.files.folder import Folder, is_absent
from takeback_sandbox.files.index import Index
from takeback_sandbox.git.config import Setting, as_file, as_variables, read_settings
from takeback_sandbox.git.filters import COMMAND_KEYS, Drivers, filters_of, is_lfs, read_drivers, switched_off
from takeback_sandbox.git.repository import Repository
from takeback_sandbox.host.git_command import Git, GitError, as_owner
from takeback_sandbox.host.trash import delete_tree

KIT_NAME = "git-filter-kit"
SYSTEM_CONFIG = Path("/etc/gitconfig")
_POINTER_BYTES = 1024
_LFS_OBJECT = re.compile(rb"^oid sha256:([0-9a-f]{64})$", re.MULTILINE)
_INDEX_ENTRY = re.compile(rb"100\d{3} \w+ 0\t([^\0]+)\0[^\0]*?mtime: (\d+):(\d+)\n[^\0]*?size: (\d+)")
# The usual ways of giving a password on a command line.
_HOLDS_CREDENTIALS = re.compile(
    r"\bpass:|\bopenssl\b.*\s-[kK]\s|://[^/\s]*@|--(password|passphrase|token|secret)[=\s]"
    r"|(^|\s)[A-Z_]*(KEY|TOKEN|SECRET|PASSWORD|PASSPHRASE)="
)


class KitPaths(NamedTuple):
    """Where commands see the kit, and the copy of the user's Git LFS objects."""

    kit: Path
    lfs_objects: Path


class _FilteredFile(NamedTuple):
    path: bytes
    filter: str
    mtime_ns: int
    size: int
    """The working file's, modulo 2**32, when git last found it unchanged."""


def make_kit(
    kit: Path, seen: KitPaths, real: Index, objects: Callable[[], Path], around: Repository | None
) -> set[bytes]:
    """Returns the filtered files, and makes nothing if no filter could apply.

    `objects` gives a copy of the repository's objects. `around` is the repository that the files are a subfolder of.
    """
    checkouts = [Path(os.fsdecode(join(real.top, folder))) for folder in _folders_with(real, b".git") if folder]
    top = around.top if around else Path(os.fsdecode(real.top))
    repository = around or _repository_at(top)
    if not (repository or checkouts):
        return set()
    filtered = _filtered_files(real, repository) if repository else []
    drivers = _drivers(top, checkouts, filtered)
    if not drivers:
        return set()
    kit.mkdir()
    attributes = repository.personal_attributes() if repository else b""
    _write_settings(kit, seen, drivers, attributes)
    if repository and filtered:
        folders = {name: kit / str(number) for number, name in enumerate(drivers)}
        _record_forms(kit / "stored", folders, filtered, repository, top, objects())
        _drop_unused_forms(folders, drivers)
    for path in [kit, *kit.rglob("*")]:  # Commands may run as another user.
        path.chmod(0o755 if path.is_dir() else 0o644)
    return {file.path for file in filtered}


def variables_for(kits: Mapping[Path, Path], unconfined: bool) -> dict[str, str]:
    """Points each repository in a sandbox at its kit. It takes each top folder and its kit, as commands see them."""
    settings = []
    variables = {}
    for top, kit in kits.items():
        pattern = re.sub(r"[*\[\\\n]", "?", str(top))
        settings.append((f"includeIf.gitdir:{pattern}/.path", str(kit / "config")))
        if unconfined and (kit / "system-config").exists():  # Otherwise it is mounted in the real one's place.
            variables["GIT_CONFIG_SYSTEM"] = str(kit / "system-config")
    return variables | as_variables(settings)


def without_filter_processes(config: Path) -> bytes | None:
    """None if the file has no such commands."""
    settings = read_settings(Git(Path("/")), ".", "--file", str(config)) if config.is_file() else []
    kept = [(key, value) for key, value in settings if not (re.match(COMMAND_KEYS, key) and key.endswith(".process"))]
    return None if kept == settings else as_file(kept)


def _repository_at(top: Path) -> Repository | None:
    """None unless there is one in which git would work in a sandbox."""
    if not os.path.lexists(top / ".git"):
        return None
    try:
        repository = Repository(top)
    except GitError:
        return None
    return repository if repository.is_open_to_its_owner() else None


def _folders_with(index: Index, name: bytes) -> Iterator[bytes]:
    return (folder for folder, children in index.folders.items() if name in children)


def _drivers(top: Path, nested: list[Path], filtered: list[_FilteredFile]) -> Drivers:
    """A name with no commands is one that only attributes or a nested repository know. `filter.sh` asks the latter."""
    drivers: dict[str, Mapping[str, str]] = {file.filter: {} for file in filtered}
    for checkout in nested:
        drivers |= {name: {} for name in _drivers_in(Git(checkout))}
    owner = as_owner(top)
    if owner.user is not None:
        drivers |= read_drivers(replace(owner, folder=Path("/")))
    return drivers | dict(_drivers_in(Git(top)))


def _drivers_in(git: Git) -> Drivers:
    try:
        return read_drivers(git)
    except GitError:
        return {}  # A `.git` that git refuses here is refused in the sandbox too, so no filter runs for it.


def _filtered_files(real: Index, repository: Repository) -> list[_FilteredFile]:
    """The tracked files with a filter, less the excluded ones."""
    attributes = [repository.personal_attributes(), repository.other_attributes()]
    with Folder(real.top) as folder:
        for path in (join(parent, b".gitattributes") for parent in _folders_with(real, b".gitattributes")):
            if is_kind(real.entry(path), FILE):
                with folder.open(path) as file:
                    attributes.append(file.read())
    if not any(b"filter=" in text for text in attributes):
        return []
    git = Git(repository.top)
    listed = _INDEX_ENTRY.findall(git("ls-files", "-z", "--stage", "--debug"))
    inside = [path for path, *_ in listed if path.startswith(repository.prefix)]
    names = filters_of(
        git, [path for path in inside if is_kind(real.entry(path.removeprefix(repository.prefix)), FILE)]
    )
    return [
        _FilteredFile(path, names[path], int(seconds) * 10**9 + int(nanoseconds), int(size))
        for path, seconds, nanoseconds, size in listed
        if path in names
    ]


def _write_settings(kit: Path, seen: KitPaths, drivers: Drivers, attributes: bytes) -> None:
    config: list[Setting] = [("core.attributesFile", str(seen.kit / "attributes"))] if attributes else []
    own: list[Setting] = []
    for number, (name, commands) in enumerate(drivers.items()):
        lfs_objects = str(seen.lfs_objects) if is_lfs(commands) or (name == "lfs" and not commands) else ""
        script = shlex.join(["exec", "sh", str(seen.kit / "filter.sh"), str(number), name, lfs_objects])
        for kind in ("clean", "smudge"):
            config.append((f"filter.{name}.{kind}", f"{script.replace('%', '%%')} {kind} %f"))
        config.append((f"filter.{name}.required", "true"))
        for kind, command in commands.items():
            own.append((f"filter.{name}.{kind}", "false" if _HOLDS_CREDENTIALS.search(command) else command))
    contents = {
        "filter.sh": files(__package__).joinpath("filter.sh").read_bytes(),
        "config": as_file(config),
        "commands": as_file(own),
        "attributes": attributes,
        "runner/HEAD": b"ref: refs/heads/none\n",
        "runner/info/attributes": b"* filter=own -text -ident !eol !working-tree-encoding\n",
    }
    if (system_config := without_filter_processes(SYSTEM_CONFIG)) is not None:
        contents["system-config"] = system_config
    for folder in ("runner/info", "runner/refs"):
        (kit / folder).mkdir(parents=True)
    for name, data in contents.items():
        (kit / name).write_bytes(data)


def _record_forms(
    scratch: Path,
    folders: Mapping[str, Path],
    filtered: list[_FilteredFile],
    repository: Repository,
    top: Path,
    objects: Path,
) -> None:
    """The stored form is as a filter meets it, after git's own conversions."""
    scratch.mkdir()
    git = Git(top, {"GIT_OBJECT_DIRECTORY": str(objects), **as_variables(switched_off(folders))})
    paths = b"".join(file.path + b"\0" for file in filtered)
    git("checkout-index", f"--prefix={scratch}/", "-z", "--stdin", stdin=paths)
    with Folder(top) as real:
        # The smallest comes first, to be the sample.
        for file in sorted(filtered, key=lambda file: file.size):
            stored = scratch / os.fsdecode(file.path)
            if not _is_in_lfs_store(stored, repository):
                _record(folders[file.filter], file, stored, real)
    delete_tree(scratch)


def _drop_unused_forms(folders: Mapping[str, Path], drivers: Drivers) -> None:
    """A filter that has no command, and has changed no file, passes its input on here as it does outside."""
    for name, folder in folders.items():
        if name != "lfs" and not drivers[name] and folder.exists() and not (folder / "sample").exists():
            delete_tree(folder)


def _is_in_lfs_store(stored: Path, repository: Repository) -> bool:
    pointer = _LFS_OBJECT.search(stored.read_bytes()) if stored.stat().st_size < _POINTER_BYTES else None
    return pointer is not None and repository.has_lfs_object(pointer[1].decode())


def _record(folder: Path, file: _FilteredFile, stored: Path, real: Folder) -> None:
    path_name = hashlib.sha256(file.path).hexdigest()
    working = folder / "opened" / path_name
    working.parent.mkdir(parents=True, exist_ok=True)
    try:
        with real.open(file.path) as original, working.open("wb") as copy:
            shutil.copyfileobj(original, copy)
            status = os.fstat(original.fileno())
    except OSError as failure:
        if is_absent(failure):
            return
        raise path_failed("read", file.path, failure) from None
    # A git that was built without nanoseconds records none.
    mtime_ns = status.st_mtime_ns
    if file.mtime_ns % 10**9 == 0:
        mtime_ns -= mtime_ns % 10**9
    if (mtime_ns, status.st_size % 2**32) != (file.mtime_ns, file.size):
        return
    working_name = _sha256(working)
    stored_name = _sha256(stored)
    _link(stored, folder / "clean" / working_name / path_name)
    _link(working, folder / "smudge" / stored_name / path_name)
    if working_name != stored_name and not (folder / "sample").exists():
        _link(stored, folder / "sample/stored")
        _link(working, folder / "sample/working")
        (folder / "sample/path").write_bytes(file.path)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _link(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    target.hardlink_to(source)
