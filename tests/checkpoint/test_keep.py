"""KeepEffects, called directly: where it stops, and what it leaves alone."""

from takeback.checkpoint.v1.checkpoint_pb2 import EffectToKeep, KeepEffectsRequest
from takeback_checkpoint.store import lock
from takeback_checkpoint.store.tables import checkpoints
from takeback_checkpoint.store.upload import Upload
from takeback_shared.ids import new_id


def effects_of(workspace, *commands):
    effects = []
    for command in commands:
        before = workspace.snapshot()
        workspace.shell(command)
        after = workspace.snapshot()
        effects.append(
            EffectToKeep(
                decision_id=new_id(), from_checkpoint_id=before.checkpoint_id, to_checkpoint_id=after.checkpoint_id
            )
        )
    return effects


def keep(workspace, start, effects):
    request = KeepEffectsRequest(
        request_id=new_id(),
        workspace=workspace.ref,
        checkpoint_id=start.checkpoint_id,
        plan_id=workspace.plan_id,
        effects=effects,
    )
    return workspace.checkpoints.KeepEffects(request).kept


def test_it_stops_before_an_effect_that_starts_from_what_the_state_does_not_hold(shared_services):
    workspace = shared_services.workspace({"a": "1", "b": "1", "d/c": "1"})
    first, edit, addition = effects_of(workspace, "printf 2 > a", "printf 2 > b", "printf 2 > d/new")
    workspace.shell("printf 1 > a; printf 3 > b; rm -r d")
    start = workspace.snapshot()
    for unfit in (edit, addition):
        [kept] = keep(workspace, start, [first, unfit])
        assert shared_services.files(kept.after.checkpoint) == {"a": b"2", "b": b"3"}
    assert workspace.snapshot().tree_id == start.tree_id


def test_it_starts_over_if_a_prune_has_come_between(services, monkeypatch):
    workspace = services.workspace({"a": "1"})
    start = workspace.snapshot()
    effects = effects_of(workspace, "printf 2 > a")
    finish = Upload.finish

    def finish_beside_a_sweep(upload, nodes):
        monkeypatch.setattr(Upload, "finish", finish)
        with upload._objects.database.write() as connection:
            lock.count_sweep(connection)
        finish(upload, nodes)

    monkeypatch.setattr(Upload, "finish", finish_beside_a_sweep)
    stored = services.count(checkpoints)
    [kept] = keep(workspace, start, effects)
    assert services.files(kept.after.checkpoint) == {"a": b"2"}
    assert services.count(checkpoints) == stored + 2
