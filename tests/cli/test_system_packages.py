"""The script that `make demo` and `make test` call, on a machine that has only the programs given to it."""

import shutil
import subprocess

import pytest

from tests.support.cli import ROOT


@pytest.fixture
def install(tmp_path):
    (tmp_path / "sh").symlink_to(shutil.which("sh"))

    def run(*wanted, **programs):
        for name, script in programs.items():
            path = tmp_path / name.replace("_", "-")
            path.write_text(f"#!/bin/sh\n{script}\n")
            path.chmod(0o755)
        command = [shutil.which("bash"), ROOT / "scripts/install-system-packages", *wanted]
        return subprocess.run(command, env={"PATH": str(tmp_path)}, capture_output=True, text=True, check=False)

    return run


def test_root_installs_only_what_is_missing(install):
    done = install("git", "bubblewrap", git="", id="echo 0", apt_get='echo "$@"')
    assert done.stdout.splitlines() == ["update -qq", "install -y -qq --no-install-recommends bubblewrap"]
    assert install("git", "bubblewrap", bwrap="").stdout == ""


def test_a_user_without_sudo_is_given_the_one_command(install):
    done = install("bubblewrap", id="echo 1000", dnf="echo installing", sudo="exit 1")
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.endswith("  sudo sh -c 'dnf install -y bubblewrap'\n")


@pytest.mark.parametrize(("status", "shown"), [(0, "Installing\n"), (3, "Installing\npages\n")])
def test_an_installers_output_is_shown_only_if_it_fails(status, shown):
    installer = f"echo Installing >&2; echo pages; exit {status}"
    done = subprocess.run(
        [ROOT / "scripts/quietly", "sh", "-c", installer], capture_output=True, text=True, check=False
    )
    assert (done.returncode, done.stdout, done.stderr) == (status, "", shown)


def test_an_old_python_is_named(install):
    done = install("python", python3="exit 1")
    assert done.returncode == 1
    assert "Python 3.11 or later" in done.stderr
