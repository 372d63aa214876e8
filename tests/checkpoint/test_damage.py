"""Damaged content is refused, named, and healed when its bytes come by again."""

import os
import random

import pytest
import sqlalchemy as sa
import zstandard
from blake3 import blake3

from takeback.checkpoint.v1 import content_pb2
from takeback_checkpoint.store import frames, presence_check
from takeback_checkpoint.store.tables import objects
from takeback_shared.errors import DataLossError
from tests.support.sandboxes import walk

BULK = random.Random(0).randbytes(400_000)
LARGE = random.Random(1).randbytes(3 << 20)


def row_of(data):
    return objects.c.object_id == blake3(data).digest()


def truncate_pack(services, _data):
    os.truncate(services.packs()[0], 1000)


def remove_pack(services, _data):
    services.packs()[0].unlink()


def flip_bits(services, _data):
    pack = services.packs()[0]
    data = bytearray(pack.read_bytes())
    for at in range(1000, len(data), 50_000):
        data[at] ^= 1
    pack.write_bytes(data)


def truncate_row(services, data):
    services.sql(objects.update().where(row_of(data)).values(frame=sa.func.substr(objects.c.frame, 1, 10)))


def swap_row(services, data):
    services.sql(objects.update().where(row_of(data)).values(frame=zstandard.compress(data.upper())))


def remove_row(services, data):
    services.sql(objects.delete().where(row_of(data)))


def reverse_chunks(services, data):
    ((frame,),) = services.sql(sa.select(objects.c.frame).where(row_of(data)))
    chunks = frames.PlainObject(frames.ObjectKind.CHUNK_LIST, zstandard.decompress(frame)).chunk_ids()
    reordered = zstandard.compress(b"".join(reversed(chunks)))
    services.sql(objects.update().where(row_of(data)).values(frame=reordered))


HARMS = [
    (truncate_pack, BULK),
    (remove_pack, BULK),
    (flip_bits, BULK),
    (flip_bits, LARGE),
    (truncate_row, b"small"),
    (swap_row, b"small"),
    (remove_row, b"small"),
    (reverse_chunks, LARGE),
]


def check_refusal_and_healing(services, harm, data):
    resource = services.resource({"d/victim": data})
    workspace = services.open(resource)
    base = workspace.snapshot()
    workspace.shell("rm d/victim; echo 2 > a")
    edited = workspace.snapshot()
    harm(services, data)

    with pytest.raises(DataLossError, match="The stored copy of app/d/victim ") as refusal:
        workspace.restore(base)
    assert refusal.value.reason == "CONTENT_DAMAGED"
    assert workspace.shell("cat a; ls d") == b"2\n"
    assert workspace.snapshot().tree_id == edited.tree_id

    assert services.files(services.open(resource).snapshot()) == {"d/victim": data}
    workspace.restore(base)
    assert workspace.snapshot().tree_id == base.tree_id
    assert services.verify().damage_count == 0


@pytest.mark.slow
@pytest.mark.parametrize(("harm", "data"), HARMS, ids=[f"{harm.__name__}-{len(data)}" for harm, data in HARMS])
def test_a_restore_is_refused_and_a_new_plan_heals_the_damage(services, monkeypatch, harm, data):
    monkeypatch.setattr(presence_check, "READ_BACK_BYTES", 0)
    check_refusal_and_healing(services, harm, data)


@pytest.mark.slow
def test_healing_works_on_each_database(services_on_each_database):
    check_refusal_and_healing(services_on_each_database, truncate_pack, LARGE)


@pytest.mark.parametrize(("harm", "budget"), [(flip_bits, 8 << 20), (truncate_pack, 0)])
def test_a_capture_does_not_rely_on_damage_that_nobody_has_reported(services, monkeypatch, harm, budget):
    monkeypatch.setattr(presence_check, "READ_BACK_BYTES", budget)
    workspace = services.workspace({"a": BULK})
    workspace.snapshot()
    harm(services, BULK)
    workspace.shell("cp a b")
    assert services.files(workspace.snapshot()) == {"a": BULK, "b": BULK}


@pytest.mark.slow
def test_verify_names_the_damage_and_a_live_workspace_heals_it(services_on_each_database):
    services = services_on_each_database
    workspace = services.workspace({"bulk": BULK, "d/large": LARGE})
    base = workspace.snapshot()
    workspace.write("small", b"small")
    later = workspace.snapshot()
    other = services.open(services.resource({"x": b"x"}, name="other"))
    other.snapshot()
    whole = services.verify()
    assert whole.checkpoint_count == 3
    assert whole.object_count == services.count(objects)
    assert whole.damage_count == 0

    flip_bits(services, None)
    truncate_row(services, b"small")
    found = services.verify()
    assert {(one.checkpoint_id, one.path) for one in found.damages} == {
        (base.checkpoint_id, b"app/bulk"),
        (base.checkpoint_id, b"app/d/large"),
        (later.checkpoint_id, b"app/small"),
    }
    assert services.verify(plan_id=other.plan_id).damage_count == 0
    with pytest.raises(DataLossError, match="app/bulk"):
        services.exported(base)

    workspace.snapshot()
    assert services.verify().damage_count == 0


def test_apply_writes_nothing_from_a_damaged_checkpoint(services, tmp_path):
    workspace = services.workspace({"a": b"1"})
    base = workspace.snapshot()
    untouched = walk(tmp_path / "app")
    workspace.shell("echo 2 > a; printf small > z")
    reviewed = workspace.snapshot()
    swap_row(services, b"small")

    with pytest.raises(DataLossError, match="app/z does not match its hash"):
        workspace.apply(base, reviewed)
    assert walk(tmp_path / "app") == untouched


def lose_top_node(services, checkpoint):
    services.sql(objects.delete().where(objects.c.object_id == bytes.fromhex(checkpoint.parts[0].tree_id)))
    services.stack.restart("checkpoint")


def test_a_damaged_tree_stops_checkpoints_and_prunes_but_not_a_restore(services):
    workspace = services.workspace({"a": b"0"})
    good = workspace.snapshot()
    workspace.write("a", b"1")
    bad = workspace.snapshot()
    lose_top_node(services, bad)
    workspace.write("a", b"2")

    entry = content_pb2.GetEntryRequest(checkpoint_id=bad.checkpoint_id, resource="app", path=b"a")
    for refused in (workspace.snapshot, services.prune, lambda: services.content.GetEntry(entry)):
        with pytest.raises(DataLossError, match=r"app/a? is missing"):
            refused()
    assert [(one.checkpoint_id, one.path) for one in services.verify().damages] == [(bad.checkpoint_id, b"app/")]

    saved = services.get(workspace.restore(good).saved_checkpoint_id)
    assert saved.parent_id == ""
    assert services.files(saved) == {"a": b"2"}
    assert workspace.snapshot().parent_id == good.checkpoint_id


@pytest.mark.parametrize("harm", [lose_top_node, truncate_pack, remove_pack])
def test_a_new_plan_notices_and_heals_a_damaged_source_state(services, harm):
    resource = services.resource({"a": BULK})
    services.open(resource).snapshot()
    first = services.open(resource).snapshot()
    harm(services, first)
    second = services.open(resource).snapshot()
    assert services.files(first) == services.files(second) == {"a": BULK}


def test_a_prune_keeps_the_chunks_of_a_damaged_list(services):
    services.workspace({"large": LARGE}).snapshot()
    truncate_row(services, LARGE)
    with pytest.raises(DataLossError, match="app/large"):
        services.prune()
    assert services.pack_bytes() > len(LARGE)
