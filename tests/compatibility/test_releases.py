"""Today's code against the record of each release."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from takeback_client.version import VERSION
from tests.compatibility import answers
from tests.compatibility.installation import KINDS, RELEASES, TOP, installation
from tests.compatibility.schemas import declared_schema, schema_of
from tests.compatibility.surface import breaks, surface
from tests.support.cli import ROOT
from tests.support.stack import SERVICES

each_release = pytest.mark.parametrize("release", sorted(RELEASES.iterdir()), ids=lambda folder: folder.name)


def buf_breaking(top, release):
    command = [Path(sys.executable).with_name("buf"), "breaking", "--against", release / "protos.binpb"]
    done = subprocess.run(command, cwd=top, capture_output=True, text=True, check=False)
    return done.returncode, done.stdout + done.stderr


def test_this_version_is_the_charts_and_has_a_record():
    assert yaml.safe_load((ROOT / "deploy/helm/takeback/Chart.yaml").read_text())["appVersion"] == VERSION
    assert (RELEASES / VERSION).is_dir(), "Run `make release`."


@each_release
def test_the_protos_break_nothing(release):
    assert buf_breaking(ROOT, release) == (0, "")


@each_release
def test_names_flags_and_keys_stay(release):
    assert list(breaks(json.loads((release / "surface.json").read_text()), surface())) == []


@pytest.mark.slow
@each_release
@pytest.mark.parametrize("kind", KINDS)
def test_stored_data_opens_whole_and_its_plans_go_on(release, kind, request, tmp_path):
    postgres = request.getfixturevalue("postgres") if kind == "postgresql" else None
    recorded = json.loads((release / f"{kind}.json").read_text())
    with installation(postgres, release / f"{kind}.tar.xz") as site:
        site.start()
        for service in SERVICES:
            empty = postgres.new_database() if postgres else f"sqlite:///{tmp_path}/{service}.db"
            assert schema_of(site.database_url(service)) == declared_schema(service, empty)
        for question, then in json.loads((TOP / "answers.json").read_text()):
            assert list(answers.lost(then, answers.answer(site.cli, question))) == [], question
        assert list(answers.lost(recorded["outcome"], answers.outcome(site, recorded["commands"]))) == []


def test_a_renamed_field_is_a_break(tmp_path):
    shutil.copytree(ROOT / "protos/takeback", tmp_path / "protos/takeback")
    shutil.copy(ROOT / "buf.yaml", tmp_path)
    proto = tmp_path / "protos/takeback/plan/v1/plan.proto"
    proto.write_text(re.sub(r"\bplan_id =", "plan_key =", proto.read_text(), count=1))
    status, printed = buf_breaking(tmp_path, RELEASES / VERSION)
    assert status == 100
    assert 'changed name from "plan_id" to "plan_key"' in printed


def test_only_additions_leave_a_surface_unbroken():
    was = {"f": {"ordered": ["a", "b"], "named": ["a", "b"], "required": ["a"]}, "g": {}}
    assert not list(breaks(was, {"f": {"ordered": ["a", "b", "c"], "named": ["a", "b", "c"]}, "g": {}, "h": {}}))
    assert list(breaks(was, {"f": {"ordered": ["c", "a"], "named": ["a", "c"], "required": ["a", "c"]}})) == [
        "f took ['a', 'b'] in order, and now ['c', 'a']",
        "f no longer takes b",
        "f now needs c",
        "g is gone",
    ]


def test_only_new_keys_leave_an_answer_whole():
    then = {"a": [{"b": 1}], "c": [], "d": 0}
    assert not list(answers.lost(then, {"a": [{"b": 1, "new": 2}], "c": [], "d": 0, "new": 3}))
    assert list(answers.lost(then, {"a": [{"b": 2}], "c": [1]})) == [
        "value.a[0].b was 1, and is 2",
        "value.c was [], and is [1]",
        "value.d is gone",
    ]
