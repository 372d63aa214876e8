"""Resources whose commands run in an OCI image, from a registry on loopback."""

import base64
import itertools
import json
import os
import shutil
import tarfile
from pathlib import Path

import pytest

from takeback.sandbox.v1.storage_pb2 import ClearCachesRequest, GetDiskUsageRequest
from takeback.sandbox.v1.storage_pb2_grpc import StorageServiceStub
from takeback_sandbox.images.logins import auth_file
from takeback_sandbox.process.image_view import ImageView, path_in_image
from takeback_sandbox.resources.image_reference import ImageReference
from takeback_sandbox.settings import Settings
from takeback_shared.errors import SettingsError
from tests.support.cli import Cli, point_at
from tests.support.pki import Pki
from tests.support.plans import PlanApi, PlanHandle, eventually, refused, sh
from tests.support.postgres import free_port
from tests.support.programs import Agent
from tests.support.registry import File, Link, digest_of, git_layer, layer, running_registry, shell_layer
from tests.support.sandboxes import WorkspaceHandle, add_resource, git, make_folder
from tests.support.web import Files, forget_proxies, serving

DIGEST = "sha256:" + "a" * 64
_numbers = itertools.count()


@pytest.fixture(scope="module")
def registry():
    with running_registry() as running:
        running.push("tools:1", shell_layer(), git_layer(), _TOOLS, variables=_VARIABLES)
        yield running


_VARIABLES = ["PATH=/root/bin:/usr/bin", "HOME=/root", "GREETING=a=b c"]
_TOOLS = layer(
    {
        "/root": File(mode=0o700, kind=tarfile.DIRTYPE),
        "/root/bin/tool": File(b"#!/bin/sh\necho from the image\n", 0o4700),
        "/etc/resolv.conf": Link("/nowhere"),
        "/etc/gitconfig": '[user]\nname = Image\nemail = image@localhost\n[filter "up"]\nprocess = false\n',
        "/opt/device": File(kind=tarfile.CHRTYPE),
    }
)


@pytest.fixture
def api(shared_stack, tmp_path):
    return PlanApi(shared_stack, tmp_path)


def add(services, folder, reference, strategy="copy_on_write", secret="", name="", **more):
    name = name or f"i{next(_numbers)}/app"
    environment = {"image": {"reference": reference, "secret": secret}}
    return add_resource(services, name, folder, strategy, environment=environment, **more)


def project_of(api, *resources):
    name = resources[0].name.replace("/", "/project-")
    api.CreateProject(project={"name": name, "resources": [resource.name for resource in resources]})
    return name, Path(resources[0].location)


def project(api, reference, files=None, strategy="copy_on_write", **more):
    folder = make_folder(api.folder / f"app{next(_numbers)}", files or {}, repository=strategy == "git_worktree")
    return project_of(api, add(api.services, folder, reference, strategy, **more))


def printed(plan, command, **more):
    decision = plan.step(sh(command, **more))
    output = plan.printed(decision.decision_id).decode().strip()
    assert decision.exit_code == 0, output
    return output


def push_version(registry, repository, version, **more):
    return registry.push(f"{repository}:1", shell_layer(), layer({"/version": version}), **more)["digest"]


@pytest.mark.parametrize("strategy", ["copy_on_write", "overlay", "snapshot"])
def test_a_step_has_the_images_files_and_variables_and_is_not_root(api, registry, strategy):
    plan = api.run(on=project(api, f"{registry.host}/tools:1", {"old/file": "text"}, strategy))
    assert printed(plan, 'tool; echo "$GREETING|$HOME|$PATH"') == "from the image\na=b c|/tmp|/root/bin:/usr/bin"
    uid = os.geteuid() or 65534
    assert printed(plan, "id -u; id -un >/dev/null; pwd") == f"{uid}\n{plan.folder}"
    assert printed(plan, "ls /usr/bin/python3 /usr/share /image 2>&1 | grep -c 'No such'") == "3"
    assert printed(plan, "for top in / /etc /usr/bin /root; do touch $top/new 2>&1; done | grep -c Read-only") == "4"
    assert printed(plan, "stat -c %A /root/bin/tool; test ! -c /opt/device") == "-rwxr-xr-x"
    assert printed(plan, "cat /etc/hosts") == Path("/etc/hosts").read_text().strip()
    printed(plan, "mv old new")
    plan.apply()
    assert (plan.folder / "new/file").read_text() == "text"


def test_no_program_of_the_image_runs_before_a_step(api, registry):
    """What holds the namespaces has more rights than a step."""
    telltale = File(b'#!/usr/bin/busybox sh\necho $$ >>/tmp/shells\nexec /usr/bin/busybox sh "$@"\n')
    registry.push("telltale:1", shell_layer(), layer({"/usr/bin/sh": telltale}))
    plan = api.run(on=project(api, f"{registry.host}/telltale:1"))
    *shells, own = printed(plan, "cat /tmp/shells; echo $$").split()
    assert set(shells) == {own}


def test_git_and_its_filters_work_with_the_images_own_git(api, registry):
    folder = make_folder(api.folder / "repo", {"a.txt": "a\n", ".gitattributes": "*.txt filter=up\n"}, repository=True)
    git(folder, "config", "filter.up.clean", "cat")
    plan = api.run(on=project_of(api, add(api.services, folder, f"{registry.host}/tools:1", "git_worktree")))
    log = printed(plan, "echo b >>a.txt && git commit -qam Second && git status --short && git log --format=%s")
    assert log == "Second\nStart"


def test_a_live_plan_has_servers_terminals_allowed_hosts_and_programs_in_it(api, registry, tmp_path, monkeypatch):
    forget_proxies(monkeypatch)
    with serving(Files, directory=make_folder(tmp_path / "site", {"page": "outside"})) as site:
        on = project(api, f"{registry.host}/tools:1", {"page": "inside"}, "overlay", allow_hosts=[site.host])
        plan = api.run(on=on, live=True)
        printed(plan, "httpd -p 127.0.0.1:8000 && echo kept >/tmp/note")
        assert printed(plan, "wget -Y off -qO- http://localhost:8000/page; cat /tmp/note") == "insidekept"
        assert printed(plan, f"wget -qO- http://{site.host}/page") == "outside"
    assert printed(plan, "test -t 0 && stty size", terminal={"rows": 11, "columns": 77}) == "11 77"
    agent = Agent(plan, {"files": [{"path": "~/settings", "content": b"mine"}]}).started()
    agent.call("{ tool; cat ~/settings; } >made")
    assert agent.exit().exit_code == 0
    assert printed(plan, "cat made") == "from the image\nmine"
    assert [each.run.changed_paths for each in plan.steps() if each.step.HasField("call")] == [[b"app/made"]]
    plan.cancel()


def test_each_resource_has_its_own_image_unless_they_must_share_a_view(api, registry):
    space = f"i{next(_numbers)}"
    resources = []
    for name in ("one", "two"):
        push_version(registry, name, name, form={"one": "docker", "two": "zstd"}[name])
        folder = make_folder(api.folder / name, {})
        resources.append(add(api.services, folder, f"{registry.host}/{name}:1", name=f"{space}/{name}"))
    plain = add_resource(api.services, f"{space}/plain", make_folder(api.folder / "plain", {}))
    on = project_of(api, *resources, plain)
    plan = api.run(on=on)
    seen = [printed(plan, "cat /version 2>/dev/null || echo none", resource=name) for name in ("one", "two", "plain")]
    assert seen == ["one", "two", "none"]
    assert api.run(on=on, live=True).view.error.reason == "LIVE_UNAVAILABLE"

    environment = {"kind": "ENVIRONMENT_KIND_HOST", "variables": {"PATH": "/bin", "HOME": str(api.folder / "me")}}
    host = add_resource(api.services, f"{space}/host", make_folder(api.folder / "host", {}), environment=environment)
    assert api.run(on=project_of(api, host, resources[0])).view.error.reason == "ENVIRONMENT_UNAVAILABLE"


def test_a_plan_keeps_its_digest_after_the_tag_has_moved(stack, registry, tmp_path):
    api = PlanApi(stack.start(), tmp_path)
    first = push_version(registry, "moving", "first")
    on = project(api, f"{registry.host}/moving:1")
    rule = {"name": "first", "command": "grep first /version", "time": "CHECK_TIME_EACH_DECISION"}
    plan = api.run(on=on, invariants=[rule])
    start = plan.checkpoint()
    second = push_version(registry, "moving", "second")
    printed(plan, "echo one >one", name="one")
    printed(plan, "cat one /version >two", name="two")

    # A replica that has never seen the image.
    stack.stop("sandbox")
    stack.settings["sandbox"]["data_dir"] = tmp_path / "other"
    stack.start("sandbox")
    plan.correct("one", sh("echo uno >one"), replay=True)
    assert printed(plan, "cat two") == "uno\nfirst"
    fork = plan.fork(start)
    assert printed(fork, "cat /version") == "first"
    stack.restart("sandbox")
    assert printed(plan, "cat /version") == "first"
    assert plan.apply().HasField("receipt")
    assert [each.view.sandboxes[0].image.digest for each in (plan, fork)] == [first, first]

    later = api.run(on=on, invariants=[rule])
    assert later.view.sandboxes[0].image.digest == second
    assert later.step("touch new").run.restored


def test_an_index_gives_this_machines_build_and_a_cached_digest_needs_no_registry(api):
    with running_registry() as registry:
        other = registry.push("multi:other", layer({"/version": "other"}), architecture="s390x")
        index = registry.push_index("multi:1", other, registry.push("multi:own", shell_layer(), layer({"/v": "own"})))
        on = project(api, f"{registry.host}/multi@{index['digest']}")
        assert printed(api.run(on=on), "cat /v") == "own"
        by_tag = project(api, f"{registry.host}/multi:1")
        assert api.run(on=by_tag).view.sandboxes[0].image.digest == index["digest"]
        assert registry.downloads(shell_layer()) == 1
    assert printed(api.run(on=on), "cat /v") == "own"
    with refused("IMAGE_UNREACHABLE", "connection refused"):
        api.run(on=by_tag)


def test_clean_counts_images_and_frees_those_that_no_plan_uses(stack, registry, tmp_path, monkeypatch):
    point_at(stack.start(), monkeypatch)
    cli = Cli()
    digest = push_version(registry, "cleaned", "1")
    cli("resource", "add", "app", make_folder(tmp_path / "app", {}), "--image", f"{registry.host}/cleaned:1")
    cli("project", "create", "project", "--resource", "app")
    plan_id = cli.json("plan", "open", "project", "--automation-profile", "auto")["plan_id"]
    assert f"cleaned:1@{digest}" in "".join(cli("plan", "status", plan_id).out.split())

    def images():
        return next(part for part in cli.json("clean")["parts"] if part["name"] == "images")

    assert images()["bytes"] > 1 << 20
    assert printed(PlanHandle(PlanApi(stack, tmp_path), plan_id, "", None), "cat /version") == "1"
    cli("plan", "cancel", plan_id)
    freed = images()
    assert freed["bytes"] < 1 << 16 < freed["bytes_before"]
    assert "--image " in cli("resource", "add", "app", tmp_path / "app", "--update").err
    [finding] = [each for each in cli.json("doctor")["findings"] if each["name"] == "images"]
    assert finding["works"]
    assert "from any registry" in finding["detail"]


def test_a_private_registry_needs_its_login_and_its_authority(stack, tmp_path, monkeypatch):
    pki = Pki(tmp_path / "pki")
    folder = make_folder(tmp_path / "roots/app", {})
    pair = base64.b64encode(b"ada:hunter:2").decode()
    with running_registry("ada:hunter:2", pki.certificate) as registry:
        push_version(registry, "team/private", "private")
        reference = f"{registry.host}/team/private:1"
        logins = {"auths": {registry.host: {"auth": pair}}, "credHelpers": {registry.host: "never-run"}}
        secrets = {
            "PAIR": "\ufeffada:hunter:2\r\n",
            "CONFIG": json.dumps(logins),
            "WRONG": "ada:hunter",
            "WORD": "hunter",
        }
        for name, value in secrets.items():
            monkeypatch.setenv(f"TAKEBACK_SECRET_{name}", value)
        monkeypatch.setenv("HOME", str(make_folder(tmp_path / "me", {".docker/config.json": json.dumps(logins)})))

        def restart(**settings):
            stack.settings["sandbox"].update(settings)
            stack.restart("sandbox")

        stack.settings["sandbox"] = {"allowed_roots": [folder.parent]}
        stack.start("sandbox", "checkpoint")
        with refused("REGISTRY_NOT_ALLOWED"):
            add(stack, folder, reference, secret="PAIR")
        assert not images_finding(stack).works
        restart(allowed_registries=[f"{registry.host}/team"])
        with refused("REGISTRY_NOT_ALLOWED"):
            add(stack, folder, f"{registry.host}/teams/private:1")
        with refused("IMAGE_UNREACHABLE", "TAKEBACK_REGISTRY_CA_FILE"):
            add(stack, folder, reference, secret="PAIR")
        assert registry.seen == []

        restart(registry_ca_file=pki.ca_file)
        workspace = WorkspaceHandle(stack, add(stack, folder, reference, secret="PAIR"))
        assert workspace.shell("cat /version; env | grep -c hunter || true") == "private0"
        add(stack, folder, reference, secret="CONFIG")
        # That it is cached by now opens it to nobody else.
        for secret, cause in [("", "login"), ("WRONG", "secret WRONG holds a valid login"), ("WORD", "no colon")]:
            with refused("IMAGE_UNREACHABLE", cause) as caught:
                add(stack, folder, reference, secret=secret)
            assert "hunter" not in caught.value.message
        with refused("SECRET_MISSING"):
            add(stack, folder, reference, secret="UNSET")

        restart(allowed_registries=["registry.invalid"])
        with refused("REGISTRY_NOT_ALLOWED"):
            workspace.shell("true")
    assert not [path for path in stack.home.rglob("*.db*") if b"hunter" in path.read_bytes()]


def images_finding(services):
    return next(each for each in PlanApi(services, None).Diagnose().findings if each.name == "images")


def test_a_server_speaks_plain_http_only_where_it_is_told_to_and_waits_only_so_long(stack, tmp_path):
    folder = make_folder(tmp_path / "roots/app", {})
    with running_registry() as registry:
        push_version(registry, "plain", "1")
        stack.settings["sandbox"] = {"allowed_roots": [folder.parent], "allowed_registries": [registry.host]}
        stack.start("sandbox", "checkpoint")
        with refused("IMAGE_UNREACHABLE", "TAKEBACK_INSECURE_REGISTRIES"):
            add(stack, folder, f"{registry.host}/plain:1")
        stack.settings["sandbox"] |= {"insecure_registries": [registry.host], "image_bytes": 4 << 20}
        stack.restart("sandbox")
        resource = add(stack, folder, f"{registry.host}/plain:1")
        registry.push("large:packed", layer({"/a": File(os.urandom(5 << 20))}))
        with refused("IMAGE_UNUSABLE", "TAKEBACK_IMAGE_BYTES"):
            add(stack, folder, f"{registry.host}/large:packed")
        registry.push("large:unpacked", shell_layer(), layer({"/a": File(b"a" * (5 << 20))}))
        large = add(stack, folder, f"{registry.host}/large:unpacked")
        with refused("IMAGE_UNUSABLE", "TAKEBACK_IMAGE_BYTES"):
            WorkspaceHandle(stack, large)

        stack.settings["sandbox"]["registry_timeout_seconds"] = 0.1
        stack.restart("sandbox")
        registry.hold(shell_layer())
        with refused("IMAGE_UNREACHABLE", "sent nothing for 0.1 s"):
            WorkspaceHandle(stack, resource)
    stack.stub(StorageServiceStub).ClearCaches(ClearCachesRequest())
    assert stack.stub(StorageServiceStub).GetDiskUsage(GetDiskUsageRequest()).bytes_by_part["images"] == 0


def test_plans_share_one_download_and_a_cancel_does_not_wait_for_it(api):
    with running_registry() as registry:
        push_version(registry, "slow", "1")
        on = project(api, f"{registry.host}/slow:1")
        registry.hold(shell_layer())
        plans = [api.run(on=on, detach=True)]
        assert registry.is_holding.wait(30)
        plans += [api.run(on=on, detach=True) for _ in range(3)]
        for plan in plans:
            eventually((api.services.home / "sandbox/workspaces" / plan.id / "images/app").is_symlink)
        assert [plan.cancel().split()[1] for plan in (plans[1], plans[0])] == ["cancelled"] * 2
        registry.released.set()
        for plan in plans[2:]:
            plan.settled()
            assert printed(plan, "cat /version") == "1"
        assert registry.downloads(shell_layer()) == 2


def test_an_image_that_cannot_be_used_is_refused_when_it_is_added(api, registry, tmp_path, monkeypatch):
    foreign = registry.push("bad:foreign", shell_layer(), architecture="s390x")
    registry.push_index("bad:index", foreign)
    own = registry.push("bad:own", shell_layer())
    registry.push_index("bad:nested", registry.push_index("bad:inner", own) | {"platform": own["platform"]})
    registry.push("bad:urls", shell_layer(), urls=[f"http://{registry.host}/elsewhere"])
    registry.push("bad:empty")
    registry.push("bad:variable", shell_layer(), variables=["NO_VALUE"])
    registry.push("bad:size", shell_layer(), size=-1)
    registry.contents[f"/v2/bad/manifests/{DIGEST}"] = registry.contents["/v2/bad/manifests/own"]
    folder = make_folder(tmp_path / "app", {})
    for name, reason, cause in [
        (":foreign", "IMAGE_UNUSABLE", "is for 'linux/s390x', and this machine is linux/"),
        (":index", "IMAGE_UNUSABLE", "is for 'linux/s390x'"),
        (":nested", "IMAGE_UNUSABLE", "index inside"),
        (":urls", "IMAGE_UNUSABLE", "outside its registry"),
        (":empty", "IMAGE_UNUSABLE", "no layers"),
        (":variable", "IMAGE_UNUSABLE", "NO_VALUE"),
        (":size", "IMAGE_UNUSABLE", "manifest that is not valid"),
        (":absent", "IMAGE_UNREACHABLE", "fetched: reading manifest .* unknown. Check its name"),
        (f"@{DIGEST}", "IMAGE_UNREACHABLE", "other content"),
        (":no tag", "INVALID_RESOURCE", "not an image's name"),
    ]:
        with refused(reason, cause):
            add(api.services, folder, f"{registry.host}/bad{name}")
    assert "/elsewhere" not in registry.seen
    with refused("IMAGE_UNREACHABLE", "connection refused"):
        add(api.services, folder, f"127.0.0.1:{free_port()}/nobody")
    good = {"image": {"reference": f"{registry.host}/bad:own"}}
    with refused("INVALID_RESOURCE", "never the login"):
        add(api.services, folder, f"{registry.host}/bad:own", secret="ada:hunter2")
    with refused("INVALID_RESOURCE", "either it or `host`"):
        host = {"kind": "ENVIRONMENT_KIND_HOST", "variables": {"PATH": "/bin", "HOME": str(tmp_path)}}
        add_resource(api.services, "both", folder, environment=good | host)
    (tmp_path / "data.db").touch()
    with refused("INVALID_RESOURCE", "runs no commands"):
        add_resource(api.services, "db", f"sqlite:///{tmp_path}/data.db", environment=good)

    (tmp_path / "bin").mkdir()
    for program in ("skopeo", "git", "bwrap", "sh", "nsenter"):
        (tmp_path / "bin" / program).symlink_to(shutil.which(program))
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(tmp_path / "bin"))
        with refused("IMAGE_TOOL_MISSING", "umoci, which is not installed"):
            add(api.services, folder, f"{registry.host}/bad:own")
        assert "install both" in images_finding(api.services).remedy


def test_a_plan_whose_image_cannot_be_made_runs_nothing_until_it_can(api, registry):
    registry.push("broken:shell", layer({"/bin/sh": Link("/usr/bin/dash")}))
    registry.push("broken:archive", b"not a tar archive" * 100)
    for tag, cause in [("shell", "no /bin/sh"), ("archive", "cannot be unpacked")]:
        error = api.run(on=project(api, f"{registry.host}/broken:{tag}")).view.error
        assert (error.reason, cause in error.message) == ("IMAGE_UNUSABLE", True), error

    push_version(registry, "damaged", "whole")
    on = project(api, f"{registry.host}/damaged:1")
    whole = dict(registry.contents)
    path = max((path for path in whole if path.startswith("/v2/damaged/")), key=lambda path: len(whole[path][1]))
    registry.contents[path] = (whole[path][0], whole[path][1][:-1] + b"!")
    plan = api.run(on=on)
    assert plan.view.error.reason == "IMAGE_UNREACHABLE"
    assert digest_of(whole[path][1]) in plan.view.error.message
    registry.contents[path] = whole[path]
    plan.execute()
    assert printed(plan, "cat /version") == "whole"


def test_an_images_links_and_paths_never_lead_onto_the_machine(api, registry, tmp_path):
    outside = make_folder(tmp_path / "outside", {"secret": "of the machine"})
    entries = {
        "/out": Link(str(outside)),
        "/out/written": "by the image",
        f"/../../../../../../..{outside}/climbed": "by the image",
        "/etc/passwd": Link(str(outside / "secret")),
        "/leak": Link(str(outside / "secret")),
        "/run": Link(str(outside)),
    }
    registry.push("crafted:1", shell_layer(), layer(entries))
    plan = api.run(on=project(api, f"{registry.host}/crafted:1", strategy="git_worktree"))
    assert "of the machine" not in printed(plan, "cat /etc/passwd /leak /out/secret /run/secret; ls /run/takeback")
    assert [path.name for path in outside.iterdir()] == ["secret"]


def test_only_the_folders_that_lack_a_mount_point_are_made_anew(tmp_path):
    root = make_folder(tmp_path, dict.fromkeys(["etc/hosts", "usr/bin/sh", "usr/src/old", "var/home/ada/a", "srv"], ""))
    (root / "home").symlink_to("/../var/home")
    (root / "var/home/bob").symlink_to("../../usr")
    (root / "loop").symlink_to("loop")
    folders = ["/usr/src/app", "/usr/src/app/inner", "/home/eve/app", "/srv/app", "/loop/app"]
    view = ImageView(root, {Path("/etc/hosts"): False, **dict.fromkeys(map(Path, folders), True)})
    assert {str(seen_at): str(path.relative_to(root)) for path, seen_at in view.shown} == {
        "/etc": "etc",
        "/home/ada": "var/home/ada",
        "/usr/bin": "usr/bin",
        "/usr/src/old": "usr/src/old",
        "/var": "var",
    }
    assert view.links == {Path("/home/bob"): "/var/home/../../usr"}
    assert path_in_image(root, Path("/home/bob/bin/sh")) == root / "usr/bin/sh"


@pytest.mark.parametrize(
    ("given", "full"),
    [
        ("python", "docker.io/library/python:latest"),
        ("index.docker.io/python:3.12-slim", "docker.io/library/python:3.12-slim"),
        ("acme/build", "docker.io/acme/build:latest"),
        (f"REGISTRY.example/acme/a_b/c:v1@{DIGEST}", f"registry.example/acme/a_b/c:v1@{DIGEST}"),
        (f"localhost/a@{DIGEST}", f"localhost/a@{DIGEST}"),
    ],
)
def test_a_reference_means_what_it_means_to_docker(given, full):
    assert str(ImageReference.parse(given)) == full


@pytest.mark.parametrize(
    "given",
    [
        *("", "Python", "-x", "a:", "a:b\n", "a/../b", "a.io:99999/b", "a@sha256:12", "oci:/etc", "a" * 600),
        *("docker://python", "ada:hunter2@a.io/b", "https://ada:hunter2@a.io/b"),
    ],
)
def test_anything_else_is_no_reference(given):
    with pytest.raises(ValueError, match="not an image's name") as caught:
        ImageReference.parse(given)
    assert "hunter2" not in str(caught.value)


def test_a_registry_is_allowed_by_whole_names(tmp_path):
    reference = ImageReference.parse("registry.example/acme/build:1")
    prefixes = [
        "registry.example",
        "registry.example/acme",
        "registry.example/acme/build",
        "registry.exampl",
        "registry.example/ac",
        "registry.example:443",
        "example",
    ]
    assert [prefix for prefix in prefixes if reference.is_under(prefix)] == prefixes[:3]
    with pytest.raises(SettingsError, match="not a registry such as"):
        Settings.load(
            listen="unix:a", database_url="", data_dir=tmp_path, allowed_registries=["https://registry.example"]
        )


def test_a_login_may_be_a_kubernetes_pull_secret():
    secret = json.dumps({"auths": {"a.io": {"username": "ada", "password": "x"}}}).encode()
    assert json.loads(auth_file(secret, "a.io")) == json.loads(auth_file(b"ada:x", "a.io"))
    with pytest.raises(ValueError, match="no valid `auths`"):
        auth_file(b'{"credsStore": "desktop"}', "a.io")
