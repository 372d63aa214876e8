"""The work that a release's stored data holds: something of every kind, and a plan in every state that lasts."""

import json
import os
import random

import pytest

from takeback.plan.v1.plan_pb2 import ApplyPlanRequest
from takeback.plan.v1.plan_pb2_grpc import PlanServiceStub
from takeback_shared.errors import UnavailableError
from tests.compatibility.installation import TOP
from tests.plan.llm.provider import call, put, strategy
from tests.support.cli import make_app
from tests.support.sandboxes import make_folder

# Reads of these are recorded. The plan of a further one, `crashed`, moves on as soon as its data is opened.
PROJECTS = {"shop": ("app", "db"), "site": ("site",), "notes": ("notes",), "tools": ("tools",)}


def make_resources(site):
    app = make_app(TOP / "real/app")
    make_folder(app, {"build/ignored.o": b"\0\1", "main.py": "import util  # Not committed.\n"})
    # The long file has chunks, its noise needs a pack, and the wide folder has pages.
    long = b"".join(b"%d\n" % (number % 1000) for number in range(400_000)) + random.Random(0).randbytes(270_000)
    pages = make_folder(TOP / "real/site", {"long": long, os.fsdecode(b"caf\xe9"): "", "index": "1\n2\n3\n4\n5\n"})
    make_folder(pages / "wide", {str(number): "" for number in range(300)})
    (pages / "empty").mkdir(mode=0o700)
    (pages / "link").symlink_to("index")
    make_folder(TOP / "real/notes", {"todo": "one\n"})
    make_folder(TOP / "real/tools", {"a": "1\n", "b": "1\n"})
    make_folder(TOP / "real/crashed", dict.fromkeys("abcd", "old\n"))
    key = "INTEGER" if site.daemon else "serial"
    site.in_shop(f"CREATE TABLE t (id {key} PRIMARY KEY, v text, made timestamp DEFAULT CURRENT_TIMESTAMP)")
    site.in_shop("INSERT INTO t (v) VALUES ('first'), ('second'), ('third')")


def _file(name, **content):
    (TOP / f"{name}.json").write_text(json.dumps({"name": name, **content}))
    return f"{name}.json"


def _register(site):
    cli = site.cli
    cli("resource", "add", "app", "real/app", "--exclude", "*.tmp")
    cli("resource", "add", "db", site.shop)
    cli("resource", "add", "site", "real/site", "--strategy", "copy_on_write")
    cli("resource", "add", "notes", "real/notes", "--strategy", "snapshot")
    cli("resource", "add", "tools", "real/tools", "--allow-host", "example.com:443")
    cli("resource", "add", "crashed", "real/crashed")
    for project, resources in {**PROJECTS, "crashed": ("crashed",)}.items():
        cli("project", "create", project, *(word for name in resources for word in ("--resource", name)))
    gates = {"strategize": 0, "execute": 0, "decision": 0.8, "apply": 1}
    cli("profile", "create", "--config", _file("careful", gates=gates, limits={"max_decisions": 50}))
    cli("profile", "default", "trusted")
    cli("invariant", "create", "--config", _file("licence", text="It stays", protect=["LICENSE"]))
    rule = _file("rows", sql="SELECT id FROM t WHERE v IS NULL", when="before_apply")
    cli("invariant", "create", "--config", rule, "--project", "shop")
    steps = [
        {"name": "write", "shell": 'echo "$ARG_WORD" | tee "$ARG_WORD.txt"', "reads": []},
        {"name": "note", "write_file": {"path": "NOTES.md", "content": "Noted.\n"}},
        {"name": "record", "sql": "INSERT INTO t (v) VALUES ('added')", "confidence": 0.5},
    ]
    rules = [{"name": "few", "cel": "size(changes) < 10"}, {"name": "tests", "command": "true", "when": "before_apply"}]
    arguments = [{"name": "word", "type": "string", "required": True}]
    cli("action", "create", "--config", _file("change", arguments=arguments, steps=steps, invariants=rules))
    cli("action", "create", "--config", _file("spoil", steps=[{"name": "spoil", "shell": "rm LICENSE"}]))
    cli("action", "create", "--config", _file("ask", actor={"type": "llm", "model": "home-lab:small"}, prompt="Greet"))


def fill(site):
    """Does the work, and returns the commands that carry each unfinished plan on."""
    cli = site.cli
    _register(site)

    def made(*arguments, **options):
        return cli.json("plan", *arguments, **options)["plan_id"]

    def steps(plan):
        return [each["decision_id"] for each in cli.json("plan", "tree", plan) if each["type"] == "tool_invocation"]

    def shell(plan, script):
        return cli.json("plan", "step", plan, "--", "sh", "-c", script)["decision_id"]

    applied = made("use", "change", "shop", "--arg", "word=applied")
    cli("plan", "apply", applied, "--yes")
    corrected = made("use", "change", "shop", "--arg", "word=wrong")
    cli("plan", "correct", steps(corrected)[0], "--mode", "revert", "--step", _file("fix", shell="echo 1 > right.txt"))
    asking = made("use", "change", "shop", "--arg", "word=asked", "--automation-profile", "careful")
    migrating = made("open", "shop")
    for statement in (
        "CREATE TABLE u (id integer PRIMARY KEY, n real NOT NULL DEFAULT 1.5)",
        "CREATE INDEX u_by_n ON u (n)",
        "INSERT INTO u (id) VALUES (1)",
        "UPDATE t SET v = 'changed' WHERE id = 1",
        "DELETE FROM t WHERE id = 2",
        "DELETE FROM t WHERE id = 0",
        "ALTER TABLE t ADD old text; UPDATE t SET old = v WHERE id = 1; ALTER TABLE t DROP COLUMN old",
    ):
        cli("plan", "step", migrating, "--step", _file("statement", sql=statement))
    errored = made("use", "spoil", "shop", status=1)
    cli("plan", "cancel", made("open", "site"))

    driven = made("open", "site")
    undone = shell(driven, "sed -i s/1/one/ index")
    shell(driven, r"sed -i s/5/five/ index; echo more >> long; chmod 600 wide/7; printf 'a\0\377'")
    cli("plan", "undo", undone)
    marked = cli.json("checkpoint", "create", driven)["checkpoint_id"]
    shell(driven, "rm -r wide link")
    redo = cli.json("plan", "rollback", driven, marked)["saved_checkpoint_id"]
    forked = made("fork", driven, marked)

    in_place = made("open", "notes")
    shell(in_place, "echo two >> todo")

    live = made("open", "tools", "--live")
    shell(live, "echo 2 | tee a b")
    shell(live, "mv b c; touch -d 2001-02-03 c")
    cli("plan", "apply", live, "--path", "tools/a", "--yes")
    committing = made("open", "shop")
    shell(committing, "echo 1 > kept; git add kept; git commit -qm Keep")

    site.provider.will(call("read_file", path="index"), strategy(), put("hello", confidence=0.5))
    talking = made("use", "ask", "site", "--automation-profile", "careful")

    return [
        ["plan", "apply", corrected, "--yes"],
        ["plan", "apply", migrating, "--yes"],
        ["plan", "approve", steps(asking)[-1]],
        ["plan", "undo", steps(asking)[0]],
        ["plan", "status", asking],
        ["plan", "correct", steps(errored)[0], "--mode", "revert", "--step", "fix.json"],
        ["plan", "status", errored],
        ["plan", "rollback", driven, redo],
        ["plan", "apply", driven, "--yes"],
        ["plan", "step", forked, "--", "cat", "index"],
        ["plan", "cancel", in_place],
        ["plan", "step", live, "--", "date", "-u", "-r", "c", "+%F"],
        ["plan", "apply", live, "--yes"],
        ["plan", "apply", committing, "--yes", "--branch", "kept", "--keep-commits"],
        ["plan", "approve", steps(talking)[-1]],
        ["plan", "apply", talking, "--yes"],
        ["plan", "use", "change", "shop", "--arg", "word=new"],
        ["checkpoint", "prune"],
        ["checkpoint", "verify"],
    ]


def crash_in_an_apply(site):
    """Leaves the local daemon dead, half way through swapping files. Returns the commands that see it finished."""
    plan = site.cli.json("plan", "open", "crashed")["plan_id"]
    site.cli("plan", "step", plan, "--", "sh", "-c", "echo new | tee a b c d")
    reviewed = site.cli.json("plan", "diff", plan)["checkpoint_id"]
    site.daemon.restart(TAKEBACK_FAULT="sandbox.apply.swap:2")
    with pytest.raises(UnavailableError):
        site.daemon.stub(PlanServiceStub).ApplyPlan(ApplyPlanRequest(plan_id=plan, checkpoint_id=reviewed))
    site.daemon.wait_until_dead()
    assert {(TOP / "real/crashed" / name).read_text() for name in "abcd"} == {"old\n", "new\n"}
    return [["plan", "watch", plan], ["plan", "status", plan]]
