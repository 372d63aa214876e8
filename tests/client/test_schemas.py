import json

import jsonschema
import pytest
import yaml

from takeback_client import InvalidArgumentError, files
from takeback_client.files.schemas import schema_files
from tests.support.cli import ROOT

SCHEMAS = {name.partition(".")[0]: json.loads(text) for name, text in schema_files().items()}
EXAMPLES = sorted((ROOT / "examples").glob("*.yaml"))
USUAL = {
    "config": [{"invariants": []}],
    "step": [
        {"shell": "make", "reads": ["*.py"], "timeout": "1h 30m", "env": {"A": 1}, "secrets": ["B"], "confidence": 1},
        {"read_file": {"path": "a", "offset": 3}, "timeout": 1.5},
        {"delete_file": "a", "resource": "team/App"},
    ],
    "invariant": [{"name": "a", "text": "Guidance"}, {"name": "a", "cel": "true", "when": "before_apply"}],
    "profile": [{"name": "a", "limits": {"max_tokens": 0}, "guards": {"allow_tools": ["sql"], "deny_tools": []}}],
    "action": [{"name": "a", "arguments": [{"name": "b", "type": "boolean", "default": False}]}],
}
WRONG = {
    "config": [{"allow_hosts": ["a"]}, {"invariants": [{}]}],
    "step": [
        {"name": "no tool"},
        {"shell": "a", "sql": "b"},
        {"sql": " "},
        {"write_file": {"path": "a"}},
        {"shell": "a", "timeout": "soon"},
        {"shell": "a", "timeout": 0},
        {"shell": "a", "env": {"A-B": "c"}},
        {"shell": "a", "secrets": ["1"]},
        {"shell": "a", "confidence": 2},
        {"shell": "a", "network": "maybe"},
    ],
    "invariant": [{"name": "a", "cel": "b", "sql": "c"}, {"name": "a b"}, {"name": "a", "when": "never"}, {}],
    "profile": [{"name": "a", "limits": {"max_tokens": 2**31}}, {"name": "a", "guards": {"allow_tools": []}}],
    "action": [{"name": "a", "colour": "red"}, {"name": "a", "steps": [{}]}, {"name": "a", "actor": {"model": "b"}}],
}


def verdicts(kind, value, tmp_path):
    """Whether the schema accepts it, and whether the reader does."""
    (tmp_path / "file.json").write_text(json.dumps(value))
    try:
        getattr(files, f"read_{kind}")(tmp_path / "file.json")
        read = True
    except InvalidArgumentError:
        read = False
    return jsonschema.Draft202012Validator(SCHEMAS[kind]).is_valid(value), read


def test_the_published_schemas_are_current():
    assert {path.name: path.read_text() for path in (ROOT / "schemas").iterdir()} == schema_files(), (
        "Run `make schemas`"
    )


@pytest.mark.parametrize("kind", SCHEMAS)
def test_the_schema_and_the_reader_agree(kind, tmp_path):
    jsonschema.Draft202012Validator.check_schema(SCHEMAS[kind])
    examples = [yaml.safe_load(path.read_text()) for path in EXAMPLES if f"/{kind}.schema.json" in path.read_text()]
    assert examples
    for value in examples + USUAL[kind]:
        assert verdicts(kind, value, tmp_path) == (True, True), value
    for value in WRONG[kind] + [{**example, "colour": "red"} for example in examples]:
        assert verdicts(kind, value, tmp_path) == (False, False), value
