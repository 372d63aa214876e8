"""The adapter for the OpenAI Agents SDK. That takes seconds to import, so only the tests that need it do."""

import io
import json
import tarfile
from pathlib import Path

import pytest

from tests.frameworks.support import steps_of

pytestmark = [pytest.mark.slow, pytest.mark.anyio]


def client_of(plan, **options):
    from takeback_client.integrations.openai_agents import TakebackSandboxClient

    return TakebackSandboxClient(plan, **options)


def scripted(*calls):
    """A model that makes these calls one by one. Text is a patch, and a mapping the arguments of a command."""
    from agents.testing import ScriptedModel, assistant_message, function_call
    from openai.types.responses import ResponseCustomToolCall

    def item(call, call_id):
        if isinstance(call, dict):
            return function_call("exec_command", call, call_id=call_id)
        patch = f"*** Begin Patch\n{call}\n*** End Patch\n"
        return ResponseCustomToolCall(type="custom_tool_call", name="apply_patch", call_id=call_id, input=patch)

    turns = [[item(call, f"call{number}")] for number, call in enumerate(calls)]
    return ScriptedModel([*turns, [assistant_message("Done.")]])


def results_sent_to(model):
    return [item["output"] for item in model.calls[-1].input if item.get("type", "").endswith("call_output")]


def test_the_example(run_example, tmp_path):
    model = scripted(
        "*** Update File: util.py\n@@\n-    return 2 * n\n+    return 3 * n",
        {"cmd": "rm LICENSE"},
        "*** Delete File: LICENSE",
        "*** Update File: LICENSE\n@@\n-All rights reserved.\n+Mine.",
        "*** Add File: main.py\n+replaced",
        {"cmd": "sleep 600", "yield_time_ms": 0},
    )
    plan = run_example("openai_agents", model)
    updated, removed, deleted, rewritten, added, slept = results_sent_to(model)
    assert updated == "Updated util.py"
    assert "exited with code 125" in removed
    for result in (removed, deleted, rewritten):
        assert "Takeback reverted" in result
        assert "keep-licence" in result
    assert "already exists" in added
    assert "timed out" in slept
    assert [step for step in steps_of(plan) if not step[0].startswith("read")] == [
        ("write util.py", "succeeded"),
        ("rm LICENSE", "reverted"),
        ("delete LICENSE", "reverted"),
        ("write LICENSE", "reverted"),
        ("sleep 600", "failed"),
    ]
    assert list(tmp_path.rglob("*.tar")) == []


async def test_an_agents_manifest_folders_and_moves(plan, app):
    from agents import RunConfig, Runner
    from agents.sandbox import Manifest, SandboxAgent, SandboxRunConfig
    from agents.sandbox.entries import File

    manifest = Manifest(entries={"it's here/task": File(content=b"do\n")}, environment={"value": {"WHO": "me"}})
    model = scripted(
        {"cmd": "echo $WHO $PWD $PATH", "workdir": "it's here"},
        {"cmd": "echo ${BASH_VERSION:+bash}", "shell": "bash", "login": False},
        "*** Add File: new/a.txt\n+one",
        "*** Update File: new/a.txt\n*** Move to: b.txt\n@@\n-one\n+two",
    )
    config = RunConfig(sandbox=SandboxRunConfig(client=client_of(plan, env={"PATH": "/usr/bin:/bin:/own"})))
    await Runner.run(SandboxAgent(name="coder", model=model, default_manifest=manifest), "Go.", run_config=config)
    echoed, in_bash, *_ = results_sent_to(model)
    assert echoed.endswith(f"me {app}/it's here /usr/bin:/bin:/own\n")
    assert in_bash.endswith("\nbash\n")
    names = [name for name, _ in steps_of(plan)]
    assert "echo $WHO $PWD $PATH" in names
    assert names[-4:] == ["write new/a.txt", "read new/a.txt", "write b.txt", "delete new/a.txt"]
    plan.apply()
    assert (app / "it's here/task").read_text() == "do\n"
    assert (app / "b.txt").read_text().strip() == "two"


async def test_a_sessions_own_methods(plan, app):
    from agents.sandbox import Manifest, errors

    client = client_of(plan)
    async with await client.create() as session:
        await session.mkdir("data")
        await session.write(Path("data/a"), io.BytesIO(b"\0\xff"))
        await session.mv("data/a", f"{app}/data/b")
        assert [entry.path for entry in await session.ls("data")] == [f"{app}/data/b"]
        assert await session.same_file("data/b", "data/../data/b")
        assert (await session.read(Path("data/b"))).read() == b"\0\xff"
        assert [name for name, _ in steps_of(plan)][:4] == [
            "mkdir data",
            "write data/a",
            "move data/a to data/b",
            "list data",
        ]
        result = await session.exec("printf out; printf err >&2; exit 3")
        assert (result.stdout, result.stderr, result.exit_code) == (b"out", b"err", 3)
        with pytest.raises(errors.WorkspaceReadNotFoundError):
            await session.read(Path("missing"))
        with pytest.raises(errors.SandboxError, match="Is a directory"):
            await session.read(Path("data"))
        with pytest.raises(errors.InvalidManifestPathError):
            await session.write(Path("../outside"), io.BytesIO())
        with pytest.raises(ValueError, match="one user"):
            await session.exec("true", user="root")
        for manifest, cause in [(Manifest(root="/srv"), "not at /srv"), (Manifest(users=[{"name": "a"}]), "one user")]:
            with pytest.raises(ValueError, match=cause):
                await client.create(manifest=manifest)
        assert await session.running()
        plan.cancel()
        assert not await session.running()
        with pytest.raises(errors.SandboxError, match="is cancelled"):
            await session.exec("true")


async def test_a_snapshot_fills_a_new_session_but_does_not_undo_a_persons_rollback(open_plan, tmp_path):
    from agents.sandbox import errors
    from agents.sandbox.snapshot import LocalSnapshotSpec

    plan = open_plan()
    start = plan.checkpoint().checkpoint_id
    client = client_of(plan)
    async with await client.create(snapshot=LocalSnapshotSpec(base_path=tmp_path / "saved")) as session:
        await session.write(Path("note"), io.BytesIO(b"saved"))
    saved = json.dumps(client.serialize_session_state(session.state))
    await client.delete(session)
    plan.rollback(start)
    async with await client.resume(client.deserialize_session_state(json.loads(saved))) as resumed:
        assert not (await resumed.exec("test -e note")).ok()
        await resumed.write(Path("later"), io.BytesIO(b"saved later"))

    other = client_of(open_plan(invariants=[]))
    with pytest.raises(ValueError, match="not of plan"):
        await other.resume(session.state)
    async with await other.create(snapshot=session.state.snapshot) as filled:
        assert (await filled.exec("cat later && git status --short")).stdout == b"saved later?? later\n"
        for name, cause in [("../outside", "not unpacked"), ("later/below", "Could not unpack")]:
            archive = io.BytesIO()
            with tarfile.open(fileobj=archive, mode="w") as writer:
                writer.addfile(tarfile.TarInfo(name))
            with pytest.raises(errors.SandboxError, match=cause):
                await filled.hydrate_workspace(io.BytesIO(archive.getvalue()))
