"""A machine that lacks something either works, or is told the true cause and the remedy."""

import pytest

from takeback.sandbox.v1.workspace_pb2 import DiagnoseRequest
from takeback.sandbox.v1.workspace_pb2_grpc import WorkspaceServiceStub
from takeback_sandbox.process.denials import Restrictions, explain
from takeback_shared.system import versions
from tests.support.cli import ROOT
from tests.support.daemon import Daemon
from tests.support.machines import deny_namespaces, lack_pidfd_open, path_with, path_with_bubblewrap_0_6
from tests.support.sandboxes import WorkspaceHandle, add_resource, make_folder

NO_NAMESPACE = "bwrap: No permissions to create new namespace, likely because the kernel does not allow …"
UBUNTU = Restrictions(apparmor_restricts_namespaces=True)
POD = Restrictions(has_seccomp_filter=True, apparmor_profile="cri-containerd.apparmor.d")


def findings(stack):
    return {each.name: each for each in stack.stub(WorkspaceServiceStub).Diagnose(DiagnoseRequest()).findings}


def test_without_bubblewraps_size_option_steps_run_and_temporary_folders_are_still_bounded(
    stack, user_folder, tmp_path, monkeypatch
):
    monkeypatch.setenv("PATH", path_with_bubblewrap_0_6(tmp_path / "bin"))
    stack.settings["sandbox"] = {"step_memory_bytes": 100 << 20}
    workspace = WorkspaceHandle(
        stack.start("sandbox", "checkpoint"), add_resource(stack, "repo", make_folder(user_folder, {}))
    )
    assert workspace.shell("head -c 40M /dev/zero | tee /dev/shm/fits > /tmp/fits; sleep 0.1; echo done") == "done"
    for folder in ("/tmp", "/dev/shm"):
        ended = workspace.attempt(f"head -c 60M /dev/zero > {folder}/big; sleep 30")
        assert ended.exit_code == 137
        assert f"more than 50 MiB in {folder}".encode() in ended.output
    found = findings(stack)["bubblewrap"]
    assert found.works
    assert "0.6.1, which cannot size /tmp" in found.detail


@pytest.mark.parametrize(
    ("said", "here", "cause", "remedy"),
    [
        ("bwrap: setting up uid map: Permission denied", UBUNTU, "AppArmor denies user", '"/usr/bin/bwrap" flags='),
        ("bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted", UBUNTU, "AppArmor", "apparmor_parser -r"),
        (NO_NAMESPACE, POD, "a seccomp filter", "seccompProfile: {type: Unconfined}"),
        ("bwrap: Failed to make / slave: Permission denied", POD, "profile cri-containerd", "appArmorProfile"),
        ("bwrap: Can't mount proc on /newroot/proc: Operation not permitted", POD, "masks parts", "procMount"),
        (NO_NAMESPACE, Restrictions(kernel_restricts_namespaces=True), "only to root", "unprivileged_userns_clone=1"),
        (
            "bwrap: Creating new namespace failed: Operation not permitted",
            Restrictions(is_root=True, has_seccomp_filter=True),
            "lacks CAP_SYS_ADMIN",
            "runAsUser",
        ),
        ("bwrap: Creating new namespace failed: No space left on device", UBUNTU, "limits", "max_user_namespaces"),
        ("bwrap: Unknown option --perms", UBUNTU, "too old", "bubblewrap 0.5 or later"),
        ("bwrap: Can't find source path /x: No such file or directory", POD, "source path /x", "ALLOW_UNCONFINED"),
    ],
)
def test_each_denial_has_its_own_cause_and_remedy(said, here, cause, remedy):
    denial = explain(said, "/usr/bin/bwrap", here)
    assert cause in denial.cause, denial
    assert remedy in denial.remedy, denial


@pytest.mark.slow
def test_under_a_seccomp_filter_doctor_and_a_step_name_it(tmp_path, user_folder):
    with Daemon(tmp_path / "home") as daemon:
        report = daemon.json("doctor", status=1, preexec_fn=deny_namespaces)
        [broken] = [each for each in report["findings"] if each["required"] and not each["works"]]
        assert "a seccomp filter" in broken["detail"]
        assert "seccomp=unconfined" in broken["remedy"]
        client = daemon.client()
        client.resources.add("app", make_folder(user_folder, {}), strategy="copy_on_write")
        with client.open_workspace("app") as workspace, pytest.raises(Exception, match="a seccomp filter"):
            workspace.shell("true")


@pytest.mark.slow
def test_on_a_kernel_without_pidfds_doctor_and_stop_say_so(tmp_path):
    with Daemon(tmp_path / "home") as daemon:
        report = daemon.json("doctor", status=1, preexec_fn=lack_pidfd_open)
        broken = {each["name"]: each["remedy"] for each in report["findings"] if each["required"] and not each["works"]}
        assert list(broken) == ["confinement", "kernel"]
        assert all("Linux 5.3 or later" in remedy for remedy in broken.values())
        refused = daemon.run("daemon", "stop", status=1, preexec_fn=lack_pidfd_open)
        assert f"`kill {daemon.pid}`" in refused.stderr


def test_doctor_names_a_program_that_is_too_old_or_missing(stack, tmp_path, monkeypatch):
    stack.start("sandbox")
    path_with(tmp_path / "bin", "git", "echo git version 2.9.5")
    monkeypatch.setenv("PATH", path_with(tmp_path / "bin", "bwrap", "echo bubblewrap 0.4.1; exit 1"))
    found = findings(stack)
    assert found["git"].detail == "git version 2.9.5 is too old"
    assert found["git"].remedy == "Install git 2.34 or later."
    assert not found["bubblewrap"].works
    assert found["bubblewrap"].detail == "bubblewrap 0.4.1 is too old"
    monkeypatch.setenv("PATH", str(tmp_path / "nothing"))
    found = findings(stack)
    assert found["confinement"].detail == found["bubblewrap"].detail == "bubblewrap is not installed"


def test_the_readme_states_every_version_that_is_checked():
    readme = " ".join((ROOT / "README.md").read_text().split())
    required = [each for each in vars(versions).values() if isinstance(each, versions.Requirement)]
    assert required
    assert [each for each in required if f"{each.name} {each.oldest}" not in readme] == []
