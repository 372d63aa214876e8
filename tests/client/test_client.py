import threading
import tomllib
from datetime import UTC, datetime, timedelta

import pytest

import takeback_client
from takeback.plan.v1.action_pb2 import Action, Argument
from takeback.plan.v1.plan_pb2 import PlanState
from takeback.plan.v1.profile_pb2 import Profile
from takeback.type.v1.change_pb2 import Entry
from takeback_client import (
    AbortedError,
    Client,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    TakebackError,
    UnavailableError,
    as_json,
    resuming,
    steps,
)
from takeback_client.durations import parse_duration
from takeback_client.files import read_invariant
from takeback_client.home import Home
from takeback_client.locations import absolute_location
from takeback_client.values import enum_value
from takeback_client.version import VERSION
from takeback_shared.enums import enum_word
from takeback_shared.rpc import paging
from tests.support.cli import ROOT


@pytest.fixture
def takeback(client, folder):
    client.resources.add("app", folder, update=True)
    client.projects.create("my-project", "app", update=True)
    return client


def test_a_plan_runs_rolls_back_and_applies(takeback, folder):
    plan = takeback.open_plan("my-project")
    start = plan.checkpoint()
    decision = plan.shell(r"rm LICENSE; printf 'caf\351'; exit 3")
    assert (decision.exit_code, decision.output, decision.decision.output) == (3, "caf\\xe9", b"caf\xe9")
    assert (decision.status, decision.ok) == ("failed", False)
    assert b"".join(takeback.decisions.output(decision.decision.run.run_id)) == b"caf\xe9"
    assert list(plan.rollback(start.checkpoint_id).changed_paths) == [b"app/LICENSE"]

    plan.step(steps.write_file("a.txt", b"a"))
    stale = plan.diff().checkpoint_id
    plan.step(steps.write_file("b.txt", "b"))
    with pytest.raises(AbortedError):
        plan.apply(stale)
    assert repr(plan.apply(plan.diff().checkpoint_id)) == f"<Plan {plan.plan_id} apply/applied>"
    assert sorted(path.name for path in folder.iterdir()) == ["LICENSE", "a.txt", "b.txt", "main.py", "util.py"]


def test_an_empty_checkpoint_id_is_not_taken_for_the_head(takeback):
    plan = takeback.open_plan("my-project")
    with pytest.raises(TakebackError):
        plan.apply("")
    assert plan.refresh().state == "waiting"


def test_a_repeated_request_id_runs_a_step_once(takeback):
    plan = takeback.open_plan("my-project")
    first = plan.step(steps.shell("echo x >> log"), request_id="mine")
    second = plan.step(steps.shell("echo x >> log"), request_id="mine")
    assert first.decision_id == second.decision_id
    assert plan.shell("cat log").output == "x\n"


def test_arguments_of_any_simple_type_reach_a_step(takeback):
    arguments = [Argument(name="n"), Argument(name="flag", type="ARGUMENT_TYPE_BOOLEAN")]
    takeback.actions.create(Action(name="echo", arguments=arguments, steps=[steps.shell("echo $ARG_N $ARG_FLAG")]))
    plan = takeback.use_action("echo", "my-project", arguments={"n": 2, "flag": True}, automation_profile="trusted")
    assert list(plan.decisions())[-1].output == b"2 true\n"


def test_verdicts_name_the_rule_that_was_broken(takeback):
    plan = takeback.open_plan("my-project", invariants=[read_invariant(ROOT / "examples" / "keep-licence.yaml")])
    assert plan.shell("rm LICENSE").status == "reverted"
    assert [(verdict.invariant, verdict.blocking) for verdict in plan.verdicts()] == [("keep-licence", True)]


@pytest.mark.usefixtures("stack")
def test_lists_cross_pages_and_filter_by_time(takeback, monkeypatch):
    monkeypatch.setattr(paging, "DEFAULT_PAGE_SIZE", 3)
    takeback.profiles.create(Profile(name="mine"))
    assert len({profile.name for profile in takeback.profiles.list()}) == 9
    plan = takeback.open_plan("my-project")
    hour_ago = datetime.now(UTC) - timedelta(hours=1)
    assert [each.plan_id for each in takeback.plans(since=hour_ago, states="waiting")] == [plan.plan_id]
    assert not list(takeback.plans(until=hour_ago))


def test_a_watch_sees_each_event_once_across_a_restart(takeback, stack):
    plan = takeback.open_plan("my-project")
    events = plan.watch()
    seen = [next(events).number for _ in range(plan.latest.last_event_number)]
    watcher = threading.Thread(target=lambda: seen.extend(event.number for event in events))
    watcher.start()
    stack.restart("plan")
    plan.shell("true")
    plan.cancel()
    watcher.join()
    assert seen == [event.number for event in plan.events()]


@pytest.mark.slow
def test_a_watch_gives_up_on_a_service_that_stays_away(takeback, stack, monkeypatch):
    monkeypatch.setattr(resuming, "_MAX_FAILURES", 1)
    plan = takeback.open_plan("my-project")
    stack.stop("plan")
    with pytest.raises(UnavailableError, match="plan service cannot be reached"):
        list(plan.watch())


def test_each_kind_of_error_can_be_caught_by_name(takeback):
    assert {kind.__name__ for kind in TakebackError.__subclasses__()} <= set(takeback_client.__all__)
    with pytest.raises(NotFoundError) as caught:
        takeback.plan("ZZZZ")
    assert caught.value.reason == "PLAN_NOT_FOUND"
    takeback.close()
    with pytest.raises(FailedPreconditionError, match="closed"):
        takeback.plan("ZZZZ")


def test_one_address_names_all_services_and_each_can_be_overridden(monkeypatch):
    assert Client().connection.address("plan") is None
    monkeypatch.setenv("TAKEBACK_ADDRESS", "127.0.0.1:1")
    monkeypatch.setenv("TAKEBACK_SANDBOX_ADDRESS", "127.0.0.1:2")
    assert [Client().connection.address(name) for name in ("plan", "sandbox")] == ["127.0.0.1:1", "127.0.0.1:2"]
    assert Client("127.0.0.1:3").connection.address("sandbox") == "127.0.0.1:3"
    assert Client(home="here").connection.address("plan") is None


def test_the_home_defaults_to_the_xdg_data_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_DATA_HOME", "relative, so ignored")
    assert Home.find().path == tmp_path / ".local/share/takeback"
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    assert Home.find().path == tmp_path / "data/takeback"


def test_locations_are_made_absolute(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a:b" / "deep").mkdir(parents=True)
    (tmp_path / "link").symlink_to("a:b/deep")
    (tmp_path / "x.db").touch()
    assert [absolute_location(each) for each in ("app/", "a:b", "link/..")] == [
        f"{tmp_path}/{name}" for name in ("app", "a:b", "a:b")
    ]
    for spelling in ("sqlite:///x.db", f"sqlite://{tmp_path}/x.db", f"sqlite:///{tmp_path}/x.db"):
        assert absolute_location(spelling) == f"sqlite:///{tmp_path}/x.db"
    for url in ("git@example.invalid:a/b.git", "file:///a/b#main", "postgresql://u@127.0.0.1/db", ""):
        assert absolute_location(url) == url


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), (" 1.5 ", 1.5), ("1H 30m", 5400), ("250ms", 0.25), ("2 minutes", 120), ("90d", 7776000), ("0", 0)],
)
def test_lengths_of_time(text, seconds):
    assert parse_duration(text) == timedelta(seconds=seconds)


@pytest.mark.parametrize("text", ["", "-1", "1,5s", "1:30", "1h30", "3 months", "1e3", "999999w", "s"])
def test_unclear_lengths_of_time_are_refused(text):
    with pytest.raises(ValueError, match="must be"):
        parse_duration(text)


def test_enums_are_short_words_even_from_a_newer_server():
    assert enum_word(PlanState, enum_value(PlanState, "Waiting")) == "waiting"
    assert enum_word(PlanState, 99) == "unknown_99"
    with pytest.raises(InvalidArgumentError, match="one of queued"):
        enum_value(PlanState, "asleep")


def test_json_spells_each_kind_of_bytes_in_its_own_way():
    step = as_json(steps.write_file(b"a\\b\xff", b"a\\b\xff"))
    assert step["write_file"] == {"path": r"a\\b\xff", "content": r"a\b\xff"}
    assert as_json(Entry(content_id=b"\x01\xff"))["content_id"] == "01ff"
    assert as_json(Entry())["content_id"] is None


def test_the_version_is_the_packages():
    assert tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"] == VERSION
