"""The issuers file: whose tokens a service accepts besides Takeback's own, and which roles their claims grant."""

from __future__ import annotations

import fnmatch
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Self

import jwt
import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from takeback_shared.auth.principal import Principal, Role, RoleBinding
from takeback_shared.errors import InvalidArgumentError, PermissionDeniedError, SettingsError, UnauthenticatedError
from takeback_shared.ids import namespace_name
from takeback_shared.reasons import Reason
from takeback_shared.settings import value_in_message

Claims = Mapping[str, Any]
_SETTING = "token_issuers_file"


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _https(url: str) -> str:
    if not re.fullmatch(r"https://[^\s/]+\S*", url):
        raise ValueError("it must be an https:// URL")
    return url


_Text = Annotated[str, Field(min_length=1)]
_Texts = Annotated[tuple[_Text, ...], BeforeValidator(_as_list), Field(min_length=1)]
_Url = Annotated[str, AfterValidator(_https)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Rule(_Section):
    """Grants one role to the tokens whose claims all match."""

    claims: dict[str, Any]
    role: Role
    namespaces: _Texts = ()
    namespaces_from: _Texts = ()
    """The path to a claim whose values name namespaces."""
    namespace_prefix: str = ""

    def bindings(self, claims: Claims) -> list[RoleBinding]:
        if not _matches(self.claims, claims):
            return []
        return [RoleBinding(self.role, namespace) for namespace in (*self.namespaces, *self._named_by(claims))]

    def _named_by(self, claims: Claims) -> list[str]:
        found: Any = claims
        for name in self.namespaces_from:
            found = found.get(name) if isinstance(found, dict) else None
        named = []
        for value in _as_list(found):
            if isinstance(value, str) and value.startswith(self.namespace_prefix):
                name = value.removeprefix(self.namespace_prefix)
                # A group called `*`, or `Payments` beside `payments`, names no namespace.
                with suppress(InvalidArgumentError):
                    if namespace_name(name) == name:
                        named.append(name)
        return named

    @field_validator("claims")
    @classmethod
    def _patterns(cls, claims: dict[str, Any]) -> dict[str, Any]:
        if not claims:
            raise ValueError("a rule must name a claim. For every token of the issuer, write `sub: '*'`")
        for name, wanted in claims.items():
            if isinstance(wanted, dict):
                cls._patterns(wanted)
            elif not wanted or not all(isinstance(pattern, str) and pattern for pattern in _as_list(wanted)):
                raise ValueError(f"`{name}` must be a pattern, a list of them, or claims of its own")
        return claims

    @model_validator(mode="after")
    def _grants_something_valid(self) -> Self:
        if self.role is Role.AGENT:
            raise ValueError("an agent's token is for one plan, so only `takeback token issue` makes one")
        if not (self.namespaces or self.namespaces_from):
            raise ValueError("a rule needs `namespaces` or `namespaces_from`. For all, write `namespaces: '*'`")
        if self.namespace_prefix and not self.namespaces_from:
            raise ValueError("`namespace_prefix` goes with `namespaces_from`")
        example = ["example"] if self.namespaces_from else []
        try:
            Principal.with_role("example", self.role, [*self.namespaces, *example])
        except InvalidArgumentError as error:
            raise ValueError(error.message.rstrip(".")) from None
        return self


class Issuer(_Section):
    issuer: _Text = ""
    """What its tokens have as `iss`. By default, what the token in `token_file` has."""
    audience: _Texts
    keys_url: _Url = ""
    ca_file: str = ""
    token_file: str = ""
    subject_claim: _Text = "sub"
    subject_prefix: str = ""
    rules: tuple[Rule, ...] = Field(min_length=1)

    def principal_of(self, claims: Claims) -> Principal:
        if claims.get("email_verified", True) not in (True, "true"):
            claims = {name: value for name, value in claims.items() if name != "email"}
        name = claims.get(self.subject_claim)
        if not isinstance(name, str) or not name:
            raise UnauthenticatedError(
                Reason.TOKEN_INVALID,
                f"The token has no `{self.subject_claim}`, or an unverified one, and that names its bearer here. "
                "Get one that has it.",
            )
        subject = self.subject_prefix + name
        bindings = [binding for rule in self.rules for binding in rule.bindings(claims)]
        if not bindings:
            raise PermissionDeniedError(
                Reason.NO_ROLE_GRANTED,
                f"The token of {subject[:200]!r} is valid, but no rule for {self.issuer} gives it a role. "
                "Ask for one in TAKEBACK_TOKEN_ISSUERS_FILE.",
            )
        return Principal.checked(subject, bindings)

    @model_validator(mode="after")
    def _can_be_found(self) -> Self:
        if not (self.issuer or self.token_file):
            raise ValueError("it needs `issuer`, or a `token_file` to take that from")
        if self.issuer and not self.keys_url:
            _https(self.issuer)
        return self


class _IssuersFile(_Section):
    issuers: tuple[Issuer, ...]


class _TextLoader(yaml.BaseLoader):
    """Every value stays text, so that `no` and `007` match as they are written. A repeated key is an error."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) != len(node.value):
            raise yaml.MarkedYAMLError(problem="this mapping has a key twice", problem_mark=node.start_mark)
        return mapping


def parse_issuers(content: bytes) -> dict[str, Issuer]:
    """By the `iss` of their tokens."""
    try:
        listed = _IssuersFile.model_validate(yaml.load(content, _TextLoader) or {}).issuers
    except yaml.MarkedYAMLError as failure:
        line = failure.problem_mark.line + 1 if failure.problem_mark else 1
        raise SettingsError(_SETTING, f"line {line} is not valid YAML ({failure.problem})") from None
    except (yaml.YAMLError, RecursionError):
        raise SettingsError(_SETTING, "it must hold YAML, in UTF-8") from None
    except ValidationError as failure:
        first = failure.errors()[0]
        where = ".".join(map(str, first["loc"])) or "the top"
        problem = first["msg"].removeprefix("Value error, ")
        if first["type"] != "extra_forbidden" and first["loc"]:  # What the file should not hold may be a secret.
            problem += value_in_message(first["input"])
        raise SettingsError(_SETTING, f"at {where}, {problem}") from None
    issuers: dict[str, Issuer] = {}
    for issuer in listed:
        name = issuer.issuer or _issuer_of(issuer.token_file)
        if name in issuers:
            raise SettingsError(_SETTING, f"it lists {name} twice")
        issuers[name] = issuer.model_copy(update={"issuer": name})
    return issuers


def _issuer_of(token_file: str) -> str:
    try:
        return str(jwt.decode(Path(token_file).read_bytes().strip(), options={"verify_signature": False})["iss"])
    except (OSError, KeyError, jwt.InvalidTokenError):
        raise SettingsError(_SETTING, "a `token_file` cannot be read, or holds no token with an `iss`") from None


def _matches(wanted: Any, found: Any) -> bool:
    """A list on either side matches if any of its items does."""
    if isinstance(found, list):
        return any(_matches(wanted, item) for item in found)
    if isinstance(wanted, dict):
        return isinstance(found, dict) and all(_matches(each, found.get(name)) for name, each in wanted.items())
    if found is None or isinstance(found, dict):
        return False
    text = found if isinstance(found, str) else json.dumps(found)
    # Only `*` is special.
    return any(fnmatch.fnmatchcase(text, re.sub(r"[\[?]", r"[\g<0>]", pattern)) for pattern in _as_list(wanted))
