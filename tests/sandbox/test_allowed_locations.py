"""What a server may use. URLs that name other hosts are only read, and never connected to."""

from pathlib import Path

import pytest

from takeback_sandbox.resources.reachable_hosts import reached_by_git, reached_by_libpq
from takeback_sandbox.settings import Settings
from takeback_shared.contracts.hosts import Host
from takeback_shared.errors import PermissionDeniedError, SettingsError
from tests.support.sandboxes import WorkspaceHandle, add_resource, git, make_folder


@pytest.mark.parametrize(
    ("url", "host"),
    [
        ("https://Git.Example/a/b.git#main", "git.example:443"),
        ("http://user:p%40ss@git.example:8080/a", "git.example:8080"),
        ("https://git.example@other.example/a", "other.example:443"),
        ("https://other.example#@git.example/a", "other.example:443"),
        ("ssh://git@git.example:2222/a", "git.example:2222"),
        ("ssh://git@[::1]/a", "[::1]:22"),
        ("git://git.example/a", "git.example:9418"),
        ("git@git.example:a/b@other.example:c", "git.example:22"),
    ],
)
def test_a_git_url_names_one_host(url, host):
    assert list(map(str, reached_by_git(url))) == [host]


@pytest.mark.parametrize(
    "url",
    [
        "ssh://other.example%2f@git.example/a",
        "ssh://git.example/a@[other.example]/b",
        "ssh://git.example/a@%5bother.example%5d/b",
        "git@git.example:a@[other.example]:b",
        "git@git.example://other.example/a",
        "ssh://-oProxyCommand=x/a",
        "https://git.example\\@other.example/a",
        "https://a@other.example@git.example/a",
        "https://other.example?@git.example/a",
        "https://git.example\n.other.example/a",
        "file://host/srv/a",
        "file:///srv/%2e%2e/a",
        "ext::sh",
    ],
)
def test_a_git_url_that_can_be_read_in_two_ways_is_refused(url):
    with pytest.raises(ValueError, match=r"certain|file:///PATH"):
        reached_by_git(url)


@pytest.mark.parametrize(
    ("url", "reached"),
    [
        ("postgresql://u:p@db/name?sslrootcert=system", [Host("db", 5432)]),
        ("postgresql://db/name?host=other&port=1", [Host("other", 1)]),
        ("postgresql://db:1,other:2/name", [Host("db", 1), Host("other", 2)]),
        ("postgresql://db/name?hostaddr=127.0.0.9", [Host("db", 5432), Host("127.0.0.9", 5432)]),
        ("postgresql://%2Fsockets/name", [Path("/sockets")]),
        ("postgresql://db/name?passfile=/private/pgpass", [Path("/private/pgpass"), Host("db", 5432)]),
    ],
)
def test_every_place_that_libpq_would_reach_is_found(url, reached):
    assert reached_by_libpq(url) == reached


@pytest.mark.parametrize(
    "rest", ["/name", "db,/name", "db/name?service=x", "/name?host=@abstract", "db/name?port=1,2", "db/name?nonsense=1"]
)
def test_a_postgresql_url_that_leaves_its_host_open_is_refused(rest):
    with pytest.raises(ValueError, match=r"plainly|service|not a PostgreSQL"):
        reached_by_libpq(f"postgresql://{rest}")


def test_a_pattern_matches_whole_labels_and_its_port():
    host = Host("git.corp.example", 443)
    fitting = ["git.corp.example", "GIT.corp.example:443", "*.corp.example", "*.example:443"]
    others = ["corp.example", "*.git.corp.example", "*.orp.example", "git.corp.example:22", "git.corp"]
    assert [pattern for pattern in fitting + others if Host.parse(pattern).covers(host)] == fitting


def test_on_tcp_nothing_is_allowed_until_it_is_named(stack):
    given = stack.settings_of("sandbox")
    assert not Settings.load(**given).is_bounded
    assert Settings.load(**given | {"listen": "127.0.0.1:0"}).is_bounded
    for name, wrong in {"allowed_roots": ["relative"], "allowed_hosts": ["*"], "replica": "a.b"}.items():
        with pytest.raises(SettingsError, match=name.upper()):
            Settings.load(**given | {name: wrong})


@pytest.fixture
def root(stack, tmp_path):
    root = tmp_path / "root"
    root.mkdir()
    make_folder(tmp_path / "root-beside", {"a": "secret"}, repository=True)
    stack.settings["sandbox"] = {"allowed_roots": [root]}
    stack.start("sandbox", "checkpoint")
    return root


def test_no_spelling_or_link_leads_out_of_the_roots(stack, root, tmp_path):
    outside = tmp_path / "root-beside"
    (root / "link").symlink_to(outside)
    (root / "suffixed.git").symlink_to(outside)
    make_folder(root / "pointer", {".git": f"gitdir: {outside}/.git\n"})
    git(outside, "worktree", "add", "-q", root / "worktree")
    git(root, "clone", "-q", "--shared", outside, "borrower")
    git(root, "clone", "-q", "--shared", "--bare", root / "borrower", "second-hand.git")
    paths = [outside, tmp_path / "missing", f"{root}/../root-beside", root / "link"]
    paths += [root / name for name in ("pointer", "worktree", "borrower", "second-hand.git")]
    for location in [*paths, *(f"file://{path}" for path in [*paths, root / "suffixed"]), f"sqlite:///{root}/link/db"]:
        with pytest.raises(PermissionDeniedError, match="TAKEBACK_ALLOWED_ROOTS"):
            add_resource(stack, "app", location)
    inside = make_folder(root / "app", {"a": "1"}, repository=True)
    with pytest.raises(PermissionDeniedError, match="read-only folder"):
        add_resource(stack, "app", inside, read_only=[str(root / "link")])
    for name, location in {"folder": inside, "url": f"file://{inside}"}.items():
        assert WorkspaceHandle(stack, add_resource(stack, name, location)).shell("cat a") == "1"


def test_a_database_is_reached_only_on_an_allowed_host_and_port(stack, postgres):
    stack.settings["sandbox"] = {"allowed_hosts": [f"127.0.0.1:{postgres.port}"]}
    url = postgres.new_database()
    assert add_resource(stack.start("sandbox"), "db", url).location == url
    for location in (f"{url}?hostaddr=127.0.0.2", url.replace("postgres@127.0.0.1", "postgres:hunter2@127.0.0.2")):
        with pytest.raises(PermissionDeniedError, match=f"127.0.0.2:{postgres.port} is not among") as caught:
            add_resource(stack, "other", location)
        assert "hunter2" not in caught.value.message


def test_a_root_that_holds_takebacks_data_does_not_open_it(stack, tmp_path):
    stack.settings["sandbox"] = {"allowed_roots": [tmp_path]}
    repository = make_folder(stack.start("sandbox").home / "sandbox/cache/x", {"a": "1"}, repository=True)
    with pytest.raises(PermissionDeniedError, match="own data"):
        add_resource(stack, "app", f"file://{repository}")


def test_what_was_allowed_is_asked_about_again_at_each_use(stack, root, tmp_path):
    (root / "tools").mkdir()
    resource = add_resource(stack, "app", make_folder(root / "app", {"a": "1"}), read_only=[str(root / "tools")])
    workspace = WorkspaceHandle(stack, resource)
    (root / "tools").rmdir()
    (root / "tools").symlink_to(tmp_path / "root-beside")
    with pytest.raises(PermissionDeniedError):
        WorkspaceHandle(stack, resource)
    stack.restart("sandbox")
    with pytest.raises(PermissionDeniedError):
        workspace.shell("true")
    workspace.close()
    assert not workspace.folder.exists()


def test_a_virtual_environment_shows_no_python_outside_the_roots(stack, public_folder, caplog):
    root = public_folder / "root"
    pythons = [public_folder / "root/python", public_folder / "python"]
    for number, python in enumerate(pythons):
        make_folder(python, {"lib/python3.11/os.py": ""})
        make_folder(root / "app", {f".venv{number}/pyvenv.cfg": f"home = {python}/bin\n"})
    make_folder(
        root / "app", {"junk/pyvenv.cfg": f"home = /{'x' * 300}/bin\nhome = /a\0b/bin\n", "odd/pyvenv.cfg/a": ""}
    )
    stack.settings["sandbox"] = {"allowed_roots": [root]}
    workspace = WorkspaceHandle(stack.start("sandbox", "checkpoint"), add_resource(stack, "app", root / "app"))
    assert [workspace.attempt(f"test -e {python}/lib").exit_code for python in pythons] == [0, 1]
    assert f"'{pythons[1]}': it leads to a path that is not under TAKEBACK_ALLOWED_ROOTS" in caplog.text
