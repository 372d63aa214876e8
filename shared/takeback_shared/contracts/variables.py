"""Which of a user's environment variables may be sent to the sandbox service, and stored with a resource."""

from __future__ import annotations

import re

SEARCH_VARIABLES = ("PATH", "HOME")
"""They say where the user's programs are."""
INSTALLATION_VARIABLES = ("VIRTUAL_ENV", "CONDA_PREFIX", "JAVA_HOME", "MAVEN_HOME", "GRADLE_HOME", "GOROOT")
"""Each names a folder that has a `bin`."""
DATA_VARIABLES = (
    *("XDG_CACHE_HOME", "XDG_DATA_HOME", "PYENV_ROOT", "PIP_CACHE_DIR", "PIPX_HOME", "MAMBA_ROOT_PREFIX"),
    *("UV_CACHE_DIR", "UV_PYTHON_INSTALL_DIR", "UV_TOOL_DIR", "NVM_DIR", "npm_config_cache", "PNPM_HOME"),
    *("COREPACK_HOME", "VOLTA_HOME", "RUSTUP_HOME", "CARGO_HOME", "CARGO_TARGET_DIR", "GOPATH", "GOMODCACHE"),
    *("GOCACHE", "GRADLE_USER_HOME", "SDKMAN_DIR", "ASDF_DATA_DIR", "MISE_DATA_DIR", "RBENV_ROOT"),
)
"""Each names a folder that a tool writes to."""
_LOCALE_CATEGORIES = (
    *("ALL", "ADDRESS", "COLLATE", "CTYPE", "IDENTIFICATION", "MEASUREMENT", "MESSAGES", "MONETARY", "NAME"),
    *("NUMERIC", "PAPER", "TELEPHONE", "TIME"),
)
_PLAIN_VARIABLES = (
    *("LANG", "LANGUAGE", "TZ", "SHELL", "EDITOR", "VISUAL", "PYENV_VERSION", "CONDA_DEFAULT_ENV", "RBENV_VERSION"),
    *("RUSTUP_TOOLCHAIN", "RUSTFLAGS", "GOFLAGS", "GOTOOLCHAIN", "CGO_ENABLED", "CC", "CXX", "CFLAGS", "CXXFLAGS"),
    *("CPPFLAGS", "LDFLAGS", "PKG_CONFIG_PATH", "LD_LIBRARY_PATH"),
    *(f"LC_{category}" for category in _LOCALE_CATEGORIES),
)
ALLOWED_VARIABLES = frozenset((*SEARCH_VARIABLES, *INSTALLATION_VARIABLES, *DATA_VARIABLES, *_PLAIN_VARIABLES))

_MAX_VALUE_CHARACTERS = 32 * 1024 - 64  # In UTF-8 and with its name, it is then under the kernel's limit.
_CREDENTIALS = re.compile(r"://[^/\s]*@|(password|passwd|secret|token|api_?key)\w*=", re.IGNORECASE)


def variable_problem(name: str, value: str) -> str:
    """Why it may not travel. Empty if it may."""
    if name not in ALLOWED_VARIABLES:
        return "is not a path, locale or toolchain variable"
    if "\0" in value or len(value) > _MAX_VALUE_CHARACTERS:
        return "holds a NUL byte or is too long"
    if _CREDENTIALS.search(value):
        return "seems to hold a password"
    return ""
