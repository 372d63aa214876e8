"""The trees: Debian's Linux 6.1 source, 1,000 of its files, and generated ones of any size."""

from __future__ import annotations

import shutil
from pathlib import Path

from benchmarks.measuring import run, say

PACKAGE = "linux-source-6.1"
SMALL_FILES = 1000


def pristine_source(cache: Path) -> Path:
    """Downloads and unpacks the source once."""
    tree = cache / PACKAGE
    if not tree.exists():
        say(f"Fetching {PACKAGE} from Debian")
        download = cache / "download"
        shutil.rmtree(download, ignore_errors=True)
        download.mkdir(parents=True)
        run("apt-get", "download", PACKAGE, cwd=download)
        run("dpkg-deb", "--extract", next(download.glob("*.deb")), download)
        run("tar", "--extract", "--no-same-owner", "--file", download / f"usr/src/{PACKAGE}.tar.xz", cwd=download)
        (download / PACKAGE).rename(tree)
        shutil.rmtree(download)
    return tree


def copy_large(source: Path, target: Path) -> Path:
    run("cp", "--recursive", "--no-dereference", "--preserve=mode,timestamps", source, target)
    ignore = target / ".gitignore"
    ignore.write_text(ignore.read_text().removesuffix("/*\n!/debian/\n"))  # Debian's two rules ignore everything.
    return target


def copy_small(source: Path, target: Path) -> Path:
    for path in sorted(path for path in (source / "fs").rglob("*") if path.is_file())[:SMALL_FILES]:
        (target / path.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, target / path.relative_to(source))
    return target


def copy_some_folders(source: Path, target: Path, one_in: int) -> Path:
    """Copies the files of every so-manyth folder, which keeps the sizes of files and folders as they are."""
    folders = sorted(path for path in source.rglob("*") if path.is_dir() and not path.is_symlink())
    for folder in folders[::one_in]:
        (target / folder.relative_to(source)).mkdir(parents=True, exist_ok=True)
        for path in folder.iterdir():
            if path.is_symlink() or path.is_file():
                shutil.copy2(path, target / path.relative_to(source), follow_symlinks=False)
    return target


def generated_path(number: int, per_folder: int) -> str:
    folder = number // per_folder
    return f"part{folder // 1000}/group{folder // 30}/folder{folder}/file{number}.c"


def generate(target: Path, files: int, per_folder: int) -> Path:
    """Each file is one line, and no two are the same."""
    for number in range(files):
        path = target / generated_path(number, per_folder)
        if number % per_folder == 0:
            path.parent.mkdir(parents=True)
        path.write_text(f"int value{number};\n")
    return target


def count_files(tree: Path) -> int:
    return sum(path.is_symlink() or path.is_file() for path in tree.rglob("*"))
