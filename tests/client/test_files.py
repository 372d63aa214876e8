import codecs
import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from takeback_client import InvalidArgumentError, as_json, steps
from takeback_client.files import read_action, read_invariant, read_profile, read_step
from takeback_client.files.decoding import MAX_FILE_BYTES
from takeback_client.files.document import parse
from takeback_client.files.nodes import DocumentError
from takeback_shared.contracts.limits import MAX_STEPS
from tests.support.cli import ROOT

EXAMPLES = {
    "rename-module": ("action", read_action),
    "add-email-column": ("action", read_action),
    "careful-profile": ("profile", read_profile),
    "keep-licence": ("invariant", read_invariant),
    "note-step": ("step", read_step),
}
SAVED_AS = {
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be without a bom": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "no last line end": lambda text: text.rstrip("\n").encode(),
    "document marks": lambda text: f"---\n{text}---\n".encode(),
    "json": lambda text: json.dumps(yaml.safe_load(text)).encode(),
    "json with tabs": lambda text: json.dumps({"$schema": "x", **yaml.safe_load(text)}, indent="\t").encode(),
    "json with comments": lambda text: (
        "// Mine.\n" + json.dumps(yaml.safe_load(text), indent=2).replace(",\n", ", /* a\n*/ // b\n")[:-1] + ",}"
    ).encode(),
    "dumped by a program": lambda text: yaml.safe_dump(yaml.safe_load(text)).encode(),
    "dumped with tags": lambda text: yaml.safe_dump(yaml.safe_load(text), canonical=True).encode(),
}


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "file.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / "file.yaml"

    return save


@pytest.mark.parametrize("form", SAVED_AS)
def test_however_a_file_is_saved_it_means_the_same(saved, form):
    for name, (_, read) in EXAMPLES.items():
        clean = ROOT / "examples" / f"{name}.yaml"
        assert read(saved(SAVED_AS[form](clean.read_text()))) == read(clean)


def test_an_action_keeps_all_that_was_written(saved):
    action = read_action(
        saved("""
name: team/tidy
automation_profile: trusted
arguments: [{name: level, type: Integer, default: 3}, {name: who, required: yes}]
steps:
  - &base {name: a, shell: make, reads: [], timeout: 1m30s, network: on, env: {A: b}, secrets: KEY, confidence: .5}
  - {<<: *base, name: b, Allow-Failure: TRUE, resource: app}
  - edit_file: {path: f, oldText: " x ", new_text: "", replace_all: true}
  - delete_file: f
  - read_file: {path: f, offset: 3}
  - list_files: {recursive: true}
invariants:
  - {name: " rule ", cel: size(changes) < 3, severity: INFORMATIONAL, when: Before-Apply, timeout: 5}
""")
    )
    shared = {"reads": [], "timeout": 90, "network": True, "env": {"A": "b"}, "secrets": ["KEY"], "confidence": 0.5}
    assert list(action.steps) == [
        steps.shell("make", name="a", **shared),
        steps.shell("make", name="b", allow_failure=True, resource="app", **shared),
        steps.edit_file("f", " x ", "", replace_all=True),
        steps.delete_file("f"),
        steps.read_file("f", offset=3),
        steps.list_files(recursive=True),
    ]
    assert action.steps[0].HasField("reads")
    value = as_json(action)
    assert (value["name"], value["automation_profile"]) == ("team/tidy", "trusted")
    assert [(each["type"], each.get("default_value"), each["required"]) for each in value["arguments"]] == [
        ("integer", "3", False),
        (None, None, True),
    ]
    rule = value["invariants"][0]
    assert (rule["name"], rule["severity"], rule["time"], rule["timeout"]) == (
        "rule",
        "informational",
        "before_apply",
        5,
    )


def test_an_llm_action_has_an_actor_and_a_prompt(saved):
    action = read_action(saved("name: a\nactor: {type: LLM, model: 'x:y'}\nprompt: Tidy up\ndescription:\n"))
    assert as_json(action.actor) == {"type": "llm", "model": "x:y"}
    assert action.prompt == "Tidy up"


def test_a_gate_at_zero_differs_from_one_left_out(saved):
    profile = read_profile(saved("name: p\ngates: {execute: 0, Side Effects: '1.0'}\nguards: {allow_tools: Shell}"))
    assert as_json(profile) == {
        "name": "p",
        "gates": {"execute": 0, "side_effects": 1},
        "guards": {"allow_tools": ["shell"], "deny_tools": []},
    }


@pytest.mark.parametrize(
    "text", ["no", "on", "1.10", "0755", "2026-01-02", "1:30", "1e3", "0x1F", "NULL", "=", "1_000"]
)
def test_text_that_yaml_would_convert_stays_as_written(saved, text):
    step = read_step(saved(f"name: {text}\nshell: {text}\nenv:\n  A: {text}\n  on: x\nreads: [{text}]"))
    assert step == steps.shell(text, name=text, env={"A": text, "on": "x"}, reads=[text])


@settings(max_examples=60)
@given(st.text('a \t\r\n"\\/*,]}#\x01\x7f\x85\xa0\u2028\ufeff\uffff\U0001f600'), st.booleans())
def test_any_text_survives_json(text, ensure_ascii):
    assert parse(json.dumps({"key": text}, ensure_ascii=ensure_ascii).encode()) == {"key": text}


@settings(max_examples=100)
@given(st.lists(st.sampled_from(["make", "a" * 70, "\n", "'", '"', "#1", "é", "-x"]), min_size=9), st.booleans())
def test_text_that_a_program_wrapped_is_read_as_it_was_meant(words, allow_unicode):
    text = " ".join(words)
    dumped = yaml.safe_dump({"steps": [{"content": text}]}, allow_unicode=allow_unicode)
    content = parse(dumped.encode())["steps"][0]["content"]
    assert (content, content.joined, content.cut) == (text, False, False)


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*"-:[]{},&*!|>'\"#%?\n\t \\", "a", "<<", "a: ", "---", "\u2028", "\\ud800"])))
def test_any_mistake_is_explained_with_a_line(pieces):
    try:
        found = parse("".join(pieces).encode())
    except DocumentError as failure:
        found = failure
    assert found.line >= 1


BOMB = "a: &a [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{new}: &{new} [{', '.join(['*' + old] * 9)}]\n" for old, new in zip("abcdefgh", "bcdefghi", strict=True)
)
MISTAKES = [
    (read_action, "name: a\nstep:\n  - shell: x", 2, "unknown key 'step'. The nearest valid key is `steps`"),
    (read_action, "name: a\nsteps:\n  - shell: x\n  - name: b\n    shel: x", 5, "nearest valid key is `shell`"),
    (read_action, "name: a\nsteps:\n  - shell: x\n  - name: b", 4, "item 2 of `steps` has no tool"),
    (read_action, "name: a\nsteps:\n  shell: x", 2, "`steps` must be a list"),
    (read_action, "name: a\nsteps:\n  - make", 3, "must be a set of `key: value` pairs"),
    (read_action, "description: d", 1, "`name` is missing"),
    (read_action, "name: two words", 1, "must be `name` or `namespace/name`"),
    (read_action, "name: a\narguments:\n  - {name: new-name}", 3, "letters, digits and `_`"),
    (read_action, "name: a\n\nname: b", 3, "'name' is also on line 1"),
    (read_action, "name: a\nName: b", 2, "`name` is also on line 1"),
    (read_action, "name: a\n---\nname: b", 3, "a second document"),
    (read_action, "# nothing\n", 1, "the file is empty"),
    (read_action, "- a", 1, "one set of `key: value` lines"),
    (read_action, "name: a\nsteps:\n\t- shell: x", 3, "not tabs"),
    (read_action, "name:\xa0a\nsteps: []", 1, "no-break space"),
    (read_action, "name: a\nactor:\n  type: llm\n  \xa0model: m", 4, "no-break space"),
    (read_action, "```yaml\nname: a\n```", 1, "Markdown code fence"),
    (read_action, "name: a\n\xa0\xa0description: x", 2, "no-break space"),
    (read_action, b"name: a\ndescription: caf\xe9", 2, "not valid UTF-8"),
    (read_action, "name: a\ndescription: \x1b[0m", 2, "control character U+001B"),
    (read_action, "name: a\ndescription: 'open\nsteps: []", 2, "not valid YAML"),
    (read_action, "name: a\n<<: text", 2, "`<<` can only merge"),
    (read_action, BOMB, 6, "500,000 values here, with any aliases expanded"),
    (read_action, f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 90}]", 2, "8 MiB of text"),
    (read_action, '{"a": ' * 100_000, 1, "nested far too deeply"),
    (read_action, '{"name": "a"\n "steps": []}', 2, "not valid JSON (expecting ',' delimiter)"),
    (read_action, "name:a", 1, "a space after each colon"),
    (read_action, "name: a\n<<<<<<< HEAD\nprompt: b\n=======", 2, "merge conflict"),
    (read_action, "name: a\n\ufeffprompt: b", 2, "an invisible one"),
    (read_action, "name: a\nsteps:\n  - shell:\xa0make", 3, "no-break space"),
    (read_action, b"name: a\n" + "prompt: b".encode("utf-16-le"), 2, "partly UTF-16"),
    (read_action, "name: a\nprompt: b\u2028c", 2, "line separator U+2028"),
    (read_action, "name: a\ngates: {fix: 0}", 2, "the right kind of file"),
    (read_action, "name: a\nsteps:\n  - run: make", 3, "nearest valid key is `shell`"),
    (read_action, "name: a\narguments:\n- {name: b, type: boolean,\n  default: maybe}", 4, "`true` or `false`"),
    (read_step, "name: a\nshell:\n  cd src\n  make", 2, "which YAML would join"),
    (read_step, 'shell: "cd src\n  make"', 1, "which YAML would join"),
    (read_step, f"shell: {'x' * 80} \\\n  --flag", 1, "which YAML would join"),
    (read_step, "sql: DELETE FROM t -- the old ones\n  WHERE old", 1, "which YAML would join"),
    (read_step, "shell: a\nreads:\n  - b\n    - c", 3, "check the commas and dashes"),
    (read_step, "shell: a\nreads:\n  - b, c", 3, "an item of its own"),
    (read_step, 'shell: a\nreads: ["src\\test"]', 2, "Separate folders with `/`"),
    (read_step, "shell: a\nreads: [src\\main]", 2, "Separate folders with `/`"),
    (read_step, "shell: a\nreads: NULL", 2, "may mean nothing or that word"),
    (read_step, "write_file:\n  path: a\n  content: Fixes #12", 3, "cut short at ` #`"),
    (read_step, "sql: SELECT data #>> '{a}' FROM t", 1, "cut short at ` #`"),
    (read_step, "write_file:\n  path: a\n  content: &copy 2020", 3, "would drop `&copy`"),
    (read_step, "shell: git commit -m \u201cFix it\u201d", 1, "has U+201C"),
    (read_step, "shell: rm \u2013rf build", 1, "has U+2013"),
    (read_step, "shell: make\xa0test", 1, "has U+00A0"),
    (read_step, "shell: a\ntimeout: 010", 2, "can be read in two ways"),
    (read_step, "shell: a\ntimeout: 1.000", 2, "can be read in two ways"),
    (read_step, "shell: a\nenv:\n  A: b\n  'A ': c", 4, "'A' is also on line 3"),
    (read_step, "shell: a\n<<: {name: b}\n<<: {name: c}", 3, "'<<' is also on line 2"),
    (read_invariant, "name: a\nprotect: b\nresource: None", 3, "may mean nothing or that word"),
    (read_profile, "name: a\nguards:\n  allow_tools:", 3, "`allow_tools` has no value"),
    (read_action, "a: " + "[" * 21, 1, "nested more than 20"),
    (read_action, "[" * 100_000, 1, "nest"),
    (read_action, "name: a\n" + "#" * MAX_FILE_BYTES, 1, "larger than 16 MiB"),
    (read_action, "name: a\nx: &x [*x]", 2, "names no earlier anchor"),
    (read_step, "shell: a\nsql: b", 1, "has shell and sql"),
    (read_step, "name: a\nshell:", 2, "`shell` has no value"),
    (read_step, "shell: [ -f x ]", 1, "put it in quotes"),
    (read_step, "shell: echo a: b", 1, "quote a value"),
    (read_step, 'shell: git commit -m "Fix #12"', 1, "cut this value short"),
    (read_step, 'shell: "grep \\d"', 1, "a backslash is an escape"),
    (read_step, 'shell: "a\\0"', 1, "NUL character"),
    (read_step, "shell: {{ command }}", 1, "a key must be text"),
    (read_step, "shell: a\nnetwork: maybe", 2, "must be `true` or `false`"),
    (read_step, "shell: a\ntimeout: 1:30", 2, "such as `90s`"),
    (read_step, "shell: a\ntimeout: 0", 2, "longer than 0"),
    (read_step, "shell: a\nenv:\n  A: b\n  B: null", 4, "`B` has no value"),
    (read_step, "shell: a\nenv: A=b", 2, "`NAME: value` pairs"),
    (read_step, "shell: a\nreads: a.py b.py", 2, "must be a list"),
    (read_step, "name: a\ndelete_file: ' '", 2, "`path` is empty"),
    (read_step, "name: a\nwrite_file:\n  path: a", 2, "`content` is missing"),
    (read_invariant, "name: a\ncommand: ! grep -r TODO .", 2, "would drop the `!`"),
    (read_invariant, "name: a\ncommand: !!python/name:os.system x", 2, "would drop the `!`"),
    (read_invariant, "name: a\nprotect: [*.py]", 2, "quote a value"),
    (read_invariant, "name: a\nprotect: [\u201cLICENSE\u201d]", 2, "curly quotes"),
    (read_invariant, "name: a\ntext: b\nprotect:", 3, "`protect` has no value"),
    (read_invariant, "name: a\ncel: b\nsql: c", 1, "has cel and sql"),
    (read_invariant, "name: a\nwhen: always", 2, "one of each_decision, before_apply"),
    (read_invariant, "{name: a, text: Yes, really}", 1, "quote that value"),
    (read_profile, "name: a\ngates:\n  fix: 0,8", 3, "from 0 to 1"),
    (read_profile, "name: a\ngates:\n  fix: 80", 3, "from 0 to 1"),
    (read_profile, "name: a\ngates:\n  fix: .nan", 3, "from 0 to 1"),
    (read_profile, "name: a\nlimits:\n  max_tokens: 1.000", 3, "whole number"),
    (read_profile, "name: a\nlimits:\n  max_tokens: 010", 3, "whole number"),
    (read_profile, "name: a\nguards:\n  allow_tools: []", 3, "is empty"),
]


@pytest.mark.parametrize(("read", "content", "line", "cause"), MISTAKES, ids=[row[3] for row in MISTAKES])
def test_a_mistake_gets_one_line_with_its_place_and_cause(saved, read, content, line, cause):
    path = saved(content)
    with pytest.raises(InvalidArgumentError) as caught:
        read(path)
    assert caught.value.message.startswith(f"{path}, line {line}: ")
    assert cause in caught.value.message
    assert "\n" not in caught.value.message


def test_a_comment_after_balanced_quotes_is_only_a_comment(saved):
    assert read_step(saved("""shell: echo "a" don't # it's "fine"\n""")).shell.command == """echo "a" don't"""


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("shell: >-\n  make\n  test", steps.shell("make test")),
        ("shell: |\r\n  cd src\r\n  make\r\n", steps.shell("cd src\nmake\n")),
        ("shell: make #quickly\ntimeout: 2 hrs #at most", steps.shell("make", timeout=7200)),
        ("shell: echo don\u2019t '\u201ca\xa0b\u201d'", steps.shell("echo don\u2019t '\u201ca\xa0b\u201d'")),
        ("name: a\n  b # c\nsql: SELECT 1\n  FROM t", steps.sql("SELECT 1 FROM t", name="a b")),
        ("name: &both make\nshell: *both", steps.shell("make", name="make")),
        ("delete_file: a.txt\u200b", steps.delete_file("a.txt")),
        ('write_file: {path: a.bat, content: "a\\r\\n"}', steps.write_file("a.bat", "a\r\n")),
        ('{"shell": "curl http://a/*,] \\ud83d\\ude00", // b\n}', steps.shell("curl http://a/*,] \U0001f600")),
        ('{"shell": curl http://a}', steps.shell("curl http://a")),
    ],
)
def test_what_only_looks_like_a_mistake_is_read(saved, written, meant):
    assert read_step(saved(written)) == meant


def test_a_default_is_read_as_its_arguments_type(saved):
    kinds = {"boolean": "Yes", "integer": "' 3 '", "string": "Yes"}
    lines = "".join(f"- {{default: {default}, name: {kind}, type: {kind}}}\n" for kind, default in kinds.items())
    action = read_action(saved(f"name: a\narguments:\n{lines}"))
    assert [argument.default_value for argument in action.arguments] == ["true", "3", "Yes"]


def test_steps_are_limited(saved):
    with pytest.raises(InvalidArgumentError, match=f"line 2: `steps` has more than {MAX_STEPS} items"):
        read_action(saved("name: a\nsteps:\n" + "- shell: x\n" * (MAX_STEPS + 1)))


@pytest.mark.parametrize(("name", "cause"), [("missing.yaml", "No such file"), (".", "Is a directory")])
def test_a_file_that_cannot_be_read_is_named(tmp_path, name, cause):
    with pytest.raises(InvalidArgumentError, match=f"Cannot read .*: {cause}"):
        read_action(tmp_path / name)


def test_a_path_is_spelled_as_listings_spell_it(saved):
    assert read_step(saved(r"read_file: a\\b\xff\c")).read_file.path == b"a\\b\xff\\c"
