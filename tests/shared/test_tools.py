"""The tool catalogue, against the `Step` message."""

import pytest
from pydantic import ValidationError

from takeback.type.v1 import step_pb2
from takeback.type.v1.step_pb2 import Step
from takeback_shared.contracts.tools import TOOLS, ReadFile, Shell, Tool, extend

# Nobody can propose a wrapped program's `call`.
TOOL_FIELDS = {field.name: field for field in Step.DESCRIPTOR.oneofs_by_name["tool"].fields if field.name != "call"}
SAMPLE_BY_TYPE = {str: "text", int: 7, bool: True, list[str]: ["text"]}


def test_every_tool_of_a_step_is_in_the_catalogue():
    assert list(TOOLS) == list(TOOL_FIELDS)


@pytest.mark.parametrize("name", TOOL_FIELDS)
def test_a_call_fills_every_field_of_its_tools_message(name):
    tool = TOOLS[name]
    arguments = {key: SAMPLE_BY_TYPE[field.annotation] for key, field in tool.model_fields.items()}
    step = tool(**arguments).step()

    assert step.WhichOneof("tool") == name
    assert step.resource == "text"
    filled = {field.name for field, _ in getattr(step, name).ListFields()}
    # `argv` is for programs. Agents and files give a script.
    assert filled == set(TOOL_FIELDS[name].message_type.fields_by_name) - {"argv"}


def test_a_path_is_read_as_listings_spell_it():
    assert ReadFile(path=r"caf\xe9").step().read_file.path == b"caf\xe9"


def test_a_user_of_the_catalogue_adds_its_own_fields():
    class WithRationale(Tool):
        rationale: str = ""
        """Why."""

    extended = extend(Shell, WithRationale)
    schema = extended.model_json_schema()
    assert schema["description"] == Shell.__doc__
    assert set(schema["properties"]) == {"resource", "command", "network", "allow_hosts", "rationale"}
    assert schema["properties"]["rationale"]["description"] == "Why."

    call = extended(command="make", network=True, rationale="To build")
    assert call.step() == Step(shell=step_pb2.Shell(command="make"), network=True)
    with pytest.raises(ValidationError, match="secrets"):
        extended(command="make", secrets=["KEY"])
