"""What a release said about its data, and what it made of it, in a form that later versions are compared with."""

import hashlib
import tempfile

from tests.compatibility.installation import TOP
from tests.support.sandboxes import walk

# The rest of what a mutation prints holds new ids and times.
_STABLE_KEYS = ("phase", "state", "status", "exit_code", "output", "changed_path_count", "damage_count", "conflicts")


def questions(cli, projects):
    """Commands that between them read all that is stored."""
    for kind in ("resource", "project", "action", "profile", "invariant"):
        yield [kind, "list"]
    yield ["profile", "default"]
    for project in projects:
        yield (listing := ["plan", "list", "--project", project])
        for plan in (each["plan_id"] for each in cli.json(*listing)):
            yield from (["plan", verb, plan] for verb in ("status", "audit", "diff"))
            yield ["invariant", "list", "--effective", plan]
            yield (tree := ["plan", "tree", plan, "--superseded"])
            yield from (["plan", "explain", each["decision_id"]] for each in cli.json(*tree))
            yield (checkpoints := ["checkpoint", "list", plan])
            distinct = {each["tree_id"]: each["checkpoint_id"] for each in cli.json(*checkpoints)}
            yield from (["checkpoint", "export", checkpoint] for checkpoint in distinct.values())


def answer(cli, question):
    if question[:2] != ["checkpoint", "export"]:
        return cli.json(*question)
    with tempfile.TemporaryDirectory() as folder:
        cli(*question, folder)
        return _digest(folder)


def outcome(site, commands):
    """Carries the plans on. Returns how each command ended, and what the resources then hold."""
    site.provider.will("Greeted.")
    printed = [site.cli.json(*command) for command in commands]
    return {
        "commands": [{key: value[key] for key in _STABLE_KEYS if key in value} for value in printed],
        "model": {"calls remembered": site.provider.last.called, "answered": site.provider.last.answered},
        "files": {folder.name: _digest(folder) for folder in (TOP / "real").iterdir()},
        "rows": [site.in_shop(f"SELECT {columns} ORDER BY 1") for columns in ("v FROM t", "id, n FROM u")],
    }


def lost(then, now, where="value"):
    """What an earlier JSON value had that a later one lacks. Only new keys may come."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key, value in then.items():
            yield from lost(value, now[key], f"{where}.{key}") if key in now else [f"{where}.{key} is gone"]
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for number, pair in enumerate(zip(then, now, strict=True)):
            yield from lost(*pair, f"{where}[{number}]")
    elif then != now:
        yield f"{where} was {then!r}, and is {now!r}"


def _digest(folder):
    return hashlib.sha256(repr(sorted(walk(folder).items())).encode()).hexdigest()
