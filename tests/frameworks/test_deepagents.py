"""The adapter for Deep Agents. The framework takes seconds to import, so only the tests that need it do."""

import asyncio
import base64

import pytest

from tests.frameworks.support import steps_of

pytestmark = [pytest.mark.slow, pytest.mark.anyio]


def sandbox_of(plan, **options):
    from takeback_client.integrations.deepagents import TakebackSandbox

    return TakebackSandbox(plan, **options)


def scripted(*calls):
    """A model that makes these calls one by one, and a list of the results that it is sent."""
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage

    results = []

    class Model(GenericFakeChatModel):
        def bind_tools(self, *_, **__):
            return self

        def _generate(self, messages, *more, **options):
            results[:] = [message for message in messages if message.type == "tool"]
            return super()._generate(messages, *more, **options)

    turns = [
        AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": f"call{number}"}])
        for number, (name, arguments) in enumerate(calls)
    ]
    return Model(messages=iter([*turns, "Done."])), results


def test_the_example(run_example, app):
    model, results = scripted(
        ("edit_file", {"file_path": f"{app}/util.py", "old_string": "2", "new_string": "3"}),
        ("execute", {"command": "rm LICENSE"}),
        ("write_file", {"file_path": f"{app}/LICENSE", "content": "Mine."}),
        ("write_file", {"file_path": "relative.txt", "content": ""}),
        ("execute", {"command": "seq 100000"}),
        ("read_file", {"file_path": "/large_tool_results/call4", "offset": 50_000, "limit": 1}),
    )
    plan = run_example("deepagents", model)
    edited, removed, written, misplaced, long, part = results
    assert edited.status == "success"
    assert "keep-licence" in removed.text
    assert "failed with exit code 125" in removed.text
    assert (written.status, misplaced.status) == ("error", "error")
    assert "keep-licence" in written.text
    assert f"files are in {app}" in misplaced.text
    assert "/large_tool_results/call4" in long.text
    assert "50001" in part.text
    assert steps_of(plan)[:4] == [
        ("read util.py", "succeeded"),
        ("edit util.py", "succeeded"),
        ("rm LICENSE", "reverted"),
        ("write LICENSE", "reverted"),
    ]


async def test_each_file_tool_is_a_named_decision(plan, app):
    sandbox = sandbox_of(plan, env={"WHO": "me"})
    assert sandbox.id == plan.plan_id
    assert (await sandbox.awrite(f"{app}/src/a.py", "one\r\ntwo\r\ntwo\r\n")).error is None
    assert (await sandbox.als(f"{app}/src")).entries == [{"path": f"{app}/src/a.py", "is_dir": False}]
    assert (await sandbox.aread(f"{app}/src/a.py", 1, 1)).file_data["content"].strip() == "two"
    assert [each["path"] for each in (await sandbox.agrep("one")).matches] == [f"{app}/src/a.py"]
    assert [each["path"] for each in (await sandbox.aglob("**/a.py")).matches] == [f"{app}/src/a.py"]
    assert (await sandbox.adelete(f"{app}/src")).error is None
    assert (await sandbox.aexecute("echo $WHO; echo err >&2; ls src 2>&-", timeout=0)).output == "me\nerr\n"
    assert [name for name, _ in steps_of(plan)][:-1] == [
        "write src/a.py",
        "list src",
        "read src/a.py",
        "grep one in .",
        "glob **/a.py in .",
        "delete src",
    ]


async def test_edits_keep_line_ends_and_lose_nothing_when_sent_together(plan):
    sandbox = sandbox_of(plan)
    for path in ("inside", "/tmp/outside"):
        sandbox.write(path, "one\r\ntwo\r\ntwo\r\n")
        edits = await asyncio.gather(sandbox.aedit(path, "one\n", "1\n"), sandbox.aedit(path, "two", "2", True))
        assert [edit.occurrences for edit in edits] == [1, 2]
        assert sandbox.download_files([path])[0].content == b"1\r\n2\r\n2\r\n"
    for old, cause in [("2", "occurs 2 times"), ("three", "does not hold"), ("", "no text")]:
        assert cause in sandbox.edit("inside", old, "new").error


def test_transfers_carry_any_bytes_and_fail_one_by_one(plan, app):
    sandbox = sandbox_of(plan)
    image = bytes(range(256))
    uploads = sandbox.upload_files([("LICENSE", b""), ("LICENSE/below", b""), ("/usr/new", b""), ("a.png", image)])
    assert "keep-licence" in uploads[0].error
    assert [each.error for each in uploads[1:]] == ["invalid_path", "permission_denied", None]
    downloads = sandbox.download_files(["missing", str(app), "a.png"])
    assert [(each.error, each.content) for each in downloads] == [
        ("file_not_found", None),
        ("is_directory", None),
        (None, image),
    ]
    assert base64.b64decode(sandbox.read("a.png").file_data["content"]) == image


def test_long_output_loses_its_middle_and_a_timeout_ends_the_command(plan):
    sandbox = sandbox_of(plan)
    long = sandbox.execute("seq 300000")
    assert long.truncated
    assert long.output.startswith("1\n2\n")
    assert long.output.endswith("\n300000\n")
    assert sandbox.execute("sleep 600", timeout=1).exit_code == 124


def test_no_tool_takes_a_step_that_did_not_run_for_an_empty_result(open_plan, app):
    sandbox = sandbox_of(open_plan(automation_profile="review"))
    assert "needs a person's approval" in sandbox.ls(str(app)).error
    for result in (
        sandbox.read("util.py"),
        sandbox.grep("double"),
        sandbox.glob("*.py"),
        sandbox.write("new", ""),
        sandbox.edit("util.py", "2", "3"),
        sandbox.delete("util.py"),
    ):
        assert "waits for an answer" in result.error
    without_python = sandbox_of(open_plan(), env={"PATH": "/nowhere"})
    assert "python3" in without_python.read("util.py").error
