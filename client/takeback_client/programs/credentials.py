"""Tells credentials from the rest of a user's settings, as far as their names and shapes allow."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

LEFT_OUT = "takeback-left-out"

_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")
_NAME = re.compile(
    r"(^|[-_.])(apikey|token|secret|password|passwd|passphrase|credentials?|authorization|cookie)($|[-_.])"
    r"|[-_.](key|pat|pwd|pass|auth)$"
)
# These hold the name of a variable or a file, or a key of the keyboard.
_HARMLESS_NAME = re.compile(r"^env_key$|_(env_var|file|path|store|url|mechanism)$|^(leader|fzf|zvm)_")
_SWITCH = re.compile(r"\d{0,7}|true|false", re.IGNORECASE)
_SHAPES = re.compile(
    r"\b(?:sk-|sk_live_|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|npm_|hf_|AIza|AKIA)(?=[\w-]{0,99}[0-9A-Z])[\w-]{16,}"
    r"|(?<=://)[^/\s:@'\"$]{0,200}:[^/\s@'\"$]{1,500}(?=@)"
    r"|(?<=Bearer )(?=[\w.~+/-]{0,99}\d)[\w.~+/-]{16,}"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[^-]*(?:-----END [A-Z ]{0,20}PRIVATE KEY-----)?"
)
_ASSIGNMENT = re.compile(r"""(?<![\w.-])([\w.-]{1,100})=("[^"$`\n]+"|'[^'\n]+'|[^\s"'`$;&|(){}*]+)""")
_FILE_NAME = re.compile(
    r"^\.env(\.|$)|\.(env|pem|key|p12)$|^\.(netrc|npmrc|pypirc)$|^id_(rsa|ecdsa|ed25519)"
    r"|^\.?(\w+[-_.])?(secrets?|credentials?|tokens?|keys|auth)(\.(json|ya?ml|toml|txt|ini|sh|zsh|bash))?$",
    re.IGNORECASE,
)


def is_credential(name: str, value: object) -> bool:
    """Whether a setting, a variable or a flag of this name holds one."""
    if not isinstance(value, str) or _SWITCH.fullmatch(value):
        return False
    words = _WORD_START.sub("_", name).lower()
    return bool(_NAME.search(words)) and not _HARMLESS_NAME.search(words)


def is_credentials_file(name: str) -> bool:
    return _FILE_NAME.search(name) is not None


def without_known_shapes(text: str) -> str:
    """For prose and code, where an assignment to `token` is no secret."""
    return _SHAPES.sub(LEFT_OUT, text)


def without_assignments(text: str, on_found: Callable[[str], None]) -> str:
    """For shell scripts, command lines and URLs. `on_found` gets each name whose value is left out."""

    def replace(found: re.Match[str]) -> str:
        name, value = found.groups()
        if not is_credential(name, value.strip("\"'")):
            return found[0]
        on_found(name)
        return f"{name}={LEFT_OUT}"

    return without_known_shapes(_ASSIGNMENT.sub(replace, text))


def without_credentials(value: Any, on_found: Callable[[str], None]) -> Any:
    """For parsed settings. `on_found` gets the name of each entry that is left out."""
    if isinstance(value, dict):
        kept = {}
        for name, item in value.items():
            if is_credential(str(name), item):
                on_found(str(name))
            else:
                kept[name] = without_credentials(item, on_found)
        return kept
    if isinstance(value, list):
        items = []
        for before, item in zip(["", *value], value, strict=False):
            if (
                isinstance(before, str)
                and before.startswith("--")
                and "=" not in before
                and is_credential(before, item)
            ):
                on_found(before)
                items.append(LEFT_OUT)
            else:
                items.append(without_credentials(item, on_found))
        return items
    if isinstance(value, str):
        return without_assignments(value, on_found)
    return value
