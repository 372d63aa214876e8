"""What the services and the client agree on about wrapped programs."""

from __future__ import annotations

import re
from typing import NamedTuple
from urllib.parse import urlsplit

from takeback.type.v1.program_pb2 import Model, ProgramCall
from takeback.type.v1.step_pb2 import Step
from takeback_shared.contracts.hosts import Host
from takeback_shared.contracts.limits import is_too_long
from takeback_shared.contracts.steps import is_variable_name

STAND_IN_KEY = "takeback-gateway-key"
"""What a program has in place of each model's key."""
HOME_PLACEHOLDER = "{{home}}"
CONVERSATION = ".conversation"
"""The name by which a workspace's conversations are captured and restored. No resource can have it."""
CONVERSATIONS_FOLDER = "/run/takeback/conversations"
"""Where every live workspace's commands see them."""

_NAME = re.compile(r"[a-z0-9][a-z0-9-]{0,62}")
_MODEL_NAME = re.compile(r"[\w.-]{1,100}", re.ASCII)
_HEADER_NAME = re.compile(r"[A-Za-z0-9_-]{0,100}")
_URL_PATH = re.compile(r"[\w.~%!$&'()*+,;=:@/-]*", re.ASCII)
_MOST_MODELS = 32
_MOST_FOLDERS = 32
_DEFAULT_PORTS = {"http": 80, "https": 443}


class ModelAddress(NamedTuple):
    host: Host
    authority: str
    """As a Host header gives it."""
    has_tls: bool
    path: str

    @classmethod
    def parse(cls, url: str) -> ModelAddress:
        """Raises ValueError. Its message leaves the URL out, since that may hold a password."""
        try:
            parts = urlsplit(url)
            named = Host.parse(parts.netloc)
        except ValueError:
            raise ValueError("its `url` has no plain host. Leave out any login") from None
        is_plain = not (named.is_wildcard or parts.query or parts.fragment) and _URL_PATH.fullmatch(parts.path)
        if parts.scheme not in _DEFAULT_PORTS or not is_plain:
            raise ValueError("its `url` is not an http:// or https:// URL without a query")
        host = Host(named.name, named.port or _DEFAULT_PORTS[parts.scheme])
        return cls(host, str(named), parts.scheme == "https", parts.path.rstrip("/"))


def gateway_placeholder(model_name: str) -> str:
    return "{{gateway." + model_name + "}}"


def call_name(call: ProgramCall) -> str:
    return ": ".join(filter(None, (call.tool, call.subject)))


def is_plain_relative(path: str) -> bool:
    names = path.split("/")
    return "\0" not in path and not {"", ".", ".."}.intersection(names) and not is_too_long(path.encode())


def wrapping_problem(step: Step) -> str:
    """Empty if there is none."""
    wrapping = step.wrapping
    if not step.background:
        return "is wrapped, which only a background command can be. Set `background`"
    if not _NAME.fullmatch(wrapping.name):
        return "has no valid `wrapping.name`. Use up to 63 lower-case letters, digits and `-`"
    if step.network and wrapping.models:
        return "has `network`, from which the gateway cannot be reached. Give `allow_hosts` instead"
    folders = wrapping.conversation_folders
    if len(folders) > _MOST_FOLDERS or not all(map(is_plain_relative, folders)):
        return f"has wrong `conversation_folders`. Give up to {_MOST_FOLDERS} paths inside the home folder"
    if any(b"\0" in word for word in wrapping.resume_argv):
        return "has a NUL byte in `resume_argv`, which no process can be given. Remove it"
    names = {model.name for model in wrapping.models}
    if len(names) > _MOST_MODELS or len(names) < len(wrapping.models):
        return f"has too many models, or two of one name. Give up to {_MOST_MODELS}"
    for model in wrapping.models:
        if problem := _model_problem(model):
            return f"has a mistake in model {model.name[:100]!r}: {problem}"
    return ""


def _model_problem(model: Model) -> str:
    if not _MODEL_NAME.fullmatch(model.name):
        return "use letters, digits, `.`, `_` and `-` in its name"
    if not model.paths or not all(path.startswith("/") for path in model.paths):
        return "give the `paths` that may be requested, each starting with `/`"
    if not _HEADER_NAME.fullmatch(model.key_header):
        return "its `key_header` is not a header's name"
    if model.key_secret and not is_variable_name(model.key_secret):
        return "its `key_secret` is not a secret's name. Use letters, digits and `_`"
    try:
        ModelAddress.parse(model.url)
    except ValueError as mistake:
        return str(mistake)
    return ""
