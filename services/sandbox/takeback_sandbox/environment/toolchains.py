"""The well-known folders of toolchains and package caches, and the names under which credentials are kept."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple


class Toolchain(NamedTuple):
    default: str
    """Its folder. It starts with `~`, or with a variable of `_BASES`."""
    variable: str = ""
    """The one that moves it."""
    only: tuple[str, ...] = ()
    """If set, all other names at its top are hidden. Such a folder also has settings or logs, with passwords."""

    def folder(self, variables: Mapping[str, str], home: Path) -> Path:
        if variables.get(self.variable, "").startswith("/"):
            return Path(variables[self.variable])
        base, _, rest = self.default.partition("/")
        moved = variables.get(base, "").partition(":")[0]
        if moved.startswith("/"):
            return Path(moved, rest)
        return home / _BASES[base] / rest


_BASES = {"~": "", "XDG_CACHE_HOME": ".cache", "XDG_DATA_HOME": ".local/share", "GOPATH": "go"}

CARGO = Toolchain("~/.cargo", "CARGO_HOME", only=("bin", "registry", "git", "env", ".crates.toml", ".crates2.json"))
MAVEN = Toolchain("~/.m2", only=("repository", "wrapper", "toolchains.xml"))
PNPM = Toolchain("XDG_DATA_HOME/pnpm", "PNPM_HOME")
TOOLCHAINS = (
    Toolchain("~/.pyenv", "PYENV_ROOT"),
    Toolchain("XDG_CACHE_HOME/pip", "PIP_CACHE_DIR"),
    Toolchain("XDG_DATA_HOME/pipx", "PIPX_HOME", only=("venvs", "shared")),
    Toolchain("~/.local/pipx", only=("venvs", "shared")),
    Toolchain("XDG_CACHE_HOME/uv", "UV_CACHE_DIR"),
    Toolchain("XDG_DATA_HOME/uv/python", "UV_PYTHON_INSTALL_DIR"),
    Toolchain("XDG_DATA_HOME/uv/tools", "UV_TOOL_DIR"),
    Toolchain("~/.conda", only=("envs", "pkgs", "environments.txt")),
    Toolchain("~/miniconda3"),
    Toolchain("~/anaconda3"),
    Toolchain("~/miniforge3"),
    Toolchain("~/micromamba", "MAMBA_ROOT_PREFIX"),
    Toolchain("~/.nvm", "NVM_DIR"),
    Toolchain("~/.volta", "VOLTA_HOME"),
    Toolchain("~/.npm", "npm_config_cache", only=("_cacache", "_npx")),
    Toolchain("XDG_CACHE_HOME/node/corepack", "COREPACK_HOME"),
    Toolchain("XDG_CACHE_HOME/node-gyp"),
    PNPM,
    Toolchain("XDG_CACHE_HOME/pnpm"),
    Toolchain("~/.rustup", "RUSTUP_HOME"),
    CARGO,
    Toolchain("GOPATH/pkg/mod", "GOMODCACHE"),
    Toolchain("XDG_CACHE_HOME/go-build", "GOCACHE"),
    MAVEN,
    Toolchain("~/.gradle", "GRADLE_USER_HOME", only=("caches", "wrapper", "jdks", "native")),
    Toolchain("~/.sdkman", "SDKMAN_DIR"),
    Toolchain("~/.rbenv", "RBENV_ROOT"),
    Toolchain("~/.asdf", "ASDF_DATA_DIR"),
    Toolchain("XDG_DATA_HOME/mise", "MISE_DATA_DIR"),
)

CREDENTIAL_NAMES = (
    *(".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".netrc", ".git-credentials", ".pgpass", ".env"),
    *(".npmrc", ".yarnrc.yml", ".pypirc", ".condarc", ".mambarc", "pip.conf", "credentials", "credentials.toml"),
    *("settings-security.xml", "gradle.properties", ".password-store", "keyrings"),
)
"""Hidden at the top of every folder that is shown, even if they are made while a plan is open."""
CREDENTIAL_GLOBS = (
    *(".git/config", ".env.*", "etc/npmrc", "versions/node/*/etc/npmrc", "versions/*/pip.conf"),
    *("envs/*/.condarc", "envs/*/pip.conf", "envs/*/etc/npmrc", "envs/*/conda-meta/state", "conda-meta/state"),
    *("pkgs/urls", "pkgs/urls.txt"),
)
"""Hidden below every folder that is shown."""
VERSION_FILES = (
    *(".python-version", ".tool-versions", ".nvmrc", ".node-version", ".ruby-version", ".java-version"),
    *("rust-toolchain", "rust-toolchain.toml"),
)
"""A version manager looks for these in each folder above the project."""
