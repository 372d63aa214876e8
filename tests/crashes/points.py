"""The fault points that the source names."""

import ast
import re
from pathlib import Path

from takeback_sandbox.apply.apply_log import ApplyStage

_ROOT = Path(__file__).parents[2]
_PRUNE = _ROOT / "services/checkpoint/takeback_checkpoint/retention/prune.py"
# What the variable in a name can be, by the name's start.
_ENDINGS = {
    "sandbox.apply.": [*ApplyStage, "settled", "withdrawn"],
    "checkpoint.prune.": re.findall(r'_exclusively\("(\w+)"\)', _PRUNE.read_text()),
}


def named_points():
    names = set()
    for source in _ROOT.glob("services/**/*.py"):
        text = source.read_text()
        if "fault_point" not in text:
            continue
        for node in ast.walk(ast.parse(text)):
            match node:
                case ast.Call(func=ast.Name("fault_point"), args=[ast.Constant(name)]):
                    names.add(name)
                case ast.Call(func=ast.Name("fault_point"), args=[name]):
                    start = name.values[0].value
                    names.update(start + ending for ending in _ENDINGS[start[: start.rindex(".") + 1]])
    return names
