"""What programs can rely on beside the protos: Python names, commands, settings, and the keys of files and tools.

Each thing is a name with the inputs that it takes by position, by name, and cannot do without.
"""

import importlib
import inspect
import json

import click

import takeback_client.files
from takeback_client.cli.app import root_command
from takeback_client.mcp.tools import TOOLS
from takeback_local.main import COMMANDS
from tests.support.cli import ROOT
from tests.support.stack import SERVICES


def surface():
    things = [*_python(), *_commands("takeback", root_command(COMMANDS))]
    for service in SERVICES:
        fields = importlib.import_module(f"takeback_{service}.app").Settings.model_fields
        things.append((f"settings {service}", _takes(fields, [key for key in fields if fields[key].is_required()])))
    schemas = {f"file {path.name.partition('.')[0]}": path for path in (ROOT / "schemas").glob("*.json")}
    schemas["chart"] = ROOT / "deploy/helm/takeback/values.schema.json"
    schemas = {name: json.loads(path.read_text()) for name, path in schemas.items()}
    schemas |= {f"mcp {name}": tool.model_json_schema() for name, tool in TOOLS.items()}
    for name, schema in schemas.items():
        things += _keys(name, schema, schema)
    return dict(sorted(things, key=lambda thing: thing[0]))


def breaks(released, present):
    """How a program that was written against one surface could fail on the other."""
    for name in released:
        if name not in present:
            yield f"{name} is gone"
            continue
        was, now = ({"ordered": [], "named": [], "required": [], **side[name]} for side in (released, present))
        if now["ordered"][: len(was["ordered"])] != was["ordered"]:
            yield f"{name} took {was['ordered']} in order, and now {now['ordered']}"
        yield from (f"{name} no longer takes {key}" for key in was["named"] if key not in now["named"])
        yield from (f"{name} now needs {key}" for key in now["required"] if key not in was["required"])


def _takes(named=(), required=(), ordered=()):
    inputs = {"ordered": list(ordered), "named": sorted(named), "required": sorted(required)}
    return {kind: names for kind, names in inputs.items() if names}


def _python():
    """What the public modules export, and the members of our classes among that. Most of those only Takeback makes."""
    todo = [("takeback_client", takeback_client), ("files", takeback_client.files)]
    with takeback_client.Client("unix:/nowhere") as client:
        yield from ((f"python takeback_client.Client.{key}", {}) for key in vars(client) if not key.startswith("_"))
        yield "python takeback_client.Client.connection.stub", _parameters(client.connection.stub)
    while todo:
        name, value = todo.pop()
        called = inspect.isfunction(value) or value in (takeback_client.Client, takeback_client.Credentials)
        yield f"python {name}", _parameters(value) if called else {}
        todo += [(f"{name}.{key}", getattr(value, key, None)) for key in _members(value) if not key.startswith("_")]


def _members(owner):
    if inspect.ismodule(owner):
        return owner.__all__
    ours = [kind for kind in getattr(owner, "__mro__", ()) if kind.__module__.startswith("takeback_")]
    return {key for kind in ours for key in (*vars(kind), *inspect.get_annotations(kind))}


def _parameters(value):
    given = [each for each in inspect.signature(value).parameters.values() if each.name != "self"]
    single = [each for each in given if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    return _takes(
        [each.name for each in single if each.kind is not each.POSITIONAL_ONLY],
        [each.name for each in single if each.default is each.empty],
        [each.name for each in given if each.kind <= each.VAR_POSITIONAL],
    )


def _commands(name, command):
    context = click.Context(command)
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    flags = [flag for each in command.params if each not in arguments for flag in (*each.opts, *each.secondary_opts)]
    choices = [f"{each.opts[0]}={word}" for each in command.params for word in getattr(each.type, "choices", ())]
    required = [each.opts[0] for each in command.params if each.required]
    yield name, _takes(flags + choices, required, [each.name for each in arguments])
    if isinstance(command, click.Group):
        for word in command.list_commands(context):
            yield from _commands(f"{name} {word}", command.get_command(context, word))


def _keys(name, schema, document):
    forms = list(_forms(schema, document))
    keys = {key: inner for form in forms for key, inner in form.get("properties", {}).items()}
    words = [str(word) for form in forms for word in form.get("enum", ())]
    if keys or words:
        yield name, _takes({*keys, *words}, {key for form in forms for key in form.get("required", ())})
    for key, inner in keys.items():
        yield from _keys(f"{name}.{key}", inner, document)


def _forms(schema, document):
    """A JSON Schema, with all that it refers to, offers as an alternative, or is a list of."""
    if not isinstance(schema, dict):
        return
    yield schema
    inner = [*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ()), schema.get("items")]
    if "$ref" in schema:
        _, section, key = schema["$ref"].split("/")
        inner.append(document[section][key])
    for each in inner:
        yield from _forms(each, document)
