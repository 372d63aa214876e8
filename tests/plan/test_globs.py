"""`reads`, `exclude` and `protect` take the same globs, and match the same paths with them."""

from contextlib import closing

import pytest
import sqlalchemy as sa

from takeback.sandbox.v1.resource_pb2 import Resource
from takeback.type.v1.change_pb2 import LAYOUT_FILES, Change
from takeback.type.v1.step_pb2 import Step
from takeback_plan.domain.drift import Drift
from takeback_plan.domain.footprints import Footprint
from takeback_sandbox.entries import Scope
from takeback_sandbox.store.tables import resources
from takeback_shared.db.database import Database
from takeback_shared.errors import InvalidArgumentError
from tests.support.plans import sh, standing, status
from tests.support.sandboxes import add_resource, make_folder

MISTAKES = {
    "[[:digit:]].txt": "named class",
    "[:digit:].txt": "named class",
    " src/": "starts with a space",
    "*.{pem,key}": "braces",
    "src\\main": "Separate folders",
    "a[b": "unclosed",
    "!keep": "exception to nothing",
    "src//a": "which no path has",
}
ODD_PATH = "new\nline/a.txt"


@pytest.mark.parametrize(("glob", "cause"), MISTAKES.items())
def test_each_use_refuses_a_glob_that_cannot_mean_what_it_seems_to(api, tmp_path, glob, cause):
    with pytest.raises(InvalidArgumentError, match=cause):
        api.action(sh("true", reads=[glob]))
    with pytest.raises(InvalidArgumentError, match=cause):
        add_resource(api.services, "excluding", make_folder(tmp_path / "folder", {}), exclude=[glob])
    with pytest.raises(InvalidArgumentError, match=cause):
        api.CreateInvariant(invariant={"name": "protecting", "scope": "SCOPE_GLOBAL", "protect": {"globs": [glob]}})


def test_a_step_that_reads_a_path_with_a_newline_runs_again(api):
    edit = sh('for f in */a.txt; do echo 2 > "$f"; done', "edit")
    plan = api.run(edit, sh("cat */*.txt > all", "gather", reads=["*.txt"]), files={ODD_PATH: "1\n"})
    plan.correct("edit", sh('for f in */a.txt; do echo 3 > "$f"; done'))
    assert status(plan["gather"]) == "succeeded"
    assert plan.files()["all"] == "3\n"


def test_a_path_with_a_newline_is_excluded_like_any_other(api, tmp_path):
    folder = make_folder(tmp_path / "folder", {ODD_PATH: "key", "a.txt\n": "not a text file"})
    add_resource(api.services, "odd/app", folder, "copy_on_write", exclude=["*.txt"])
    api.CreateProject(project={"name": "odd/project", "resources": ["odd/app"]})
    assert api.run(sh("true"), on=("odd/project", folder)).files() == {"a.txt\n": "not a text file"}


@pytest.mark.filterwarnings("ignore:Possible nested set")
@pytest.mark.parametrize("glob", MISTAKES)
def test_a_stored_mistake_excludes_nothing_more_and_reads_everything(glob):
    assert not Scope((glob,)).leaves_out(b"other", 0o100644)
    footprint = Footprint(Step(**sh("true", reads=[glob])), "app", touched_paths=[], writes=[])
    assert footprint.affected_by(Drift([Change(resource="app", path=b"other", layout=LAYOUT_FILES)]))


def test_a_resource_with_a_stored_mistake_opens_with_a_warning(own_api):
    project, folder = own_api.project({"a.pem": "key"})
    store_exclude(own_api, "*.{pem,key}")
    plan = own_api.run(sh("true"), on=(project, folder))
    assert standing(plan.view) == "execute complete"
    assert plan.files() == {"a.pem": "key"}
    assert "has braces" in "".join(plan.view.warnings)


@pytest.mark.slow
def test_apply_does_not_delete_a_checkpointed_path_that_a_stored_glob_has_come_to_match(own_api):
    plan = own_api.run(sh("echo new > new"), files={ODD_PATH: "key"})
    store_exclude(own_api, "*.txt")
    plan.step("true")
    assert standing(plan.apply()) == "apply constrained"
    assert (plan.folder / ODD_PATH).read_text() == "key"


def store_exclude(api, glob):
    """Gives the only resource a glob behind the service's back, and has its workspaces made anew."""
    api.services.stop("sandbox")
    with closing(Database(api.services.database_url("sandbox"))) as database, database.write() as connection:
        stored = Resource.FromString(connection.scalar(sa.select(resources.c.definition)))
        stored.exclude.append(glob)
        connection.execute(resources.update().values(definition=stored.SerializeToString()))
    (api.services.home / "sandbox/boot-id").unlink()
    api.services.start("sandbox")
