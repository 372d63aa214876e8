"""Real toolchains in the host environment. `make test-toolchains` gathers them, and runs this file."""

import functools
import hashlib
import http.server
import io
import json
import subprocess
import tarfile
import threading
from contextlib import contextmanager

from tests.support.cli import ROOT
from tests.support.homes import hint_of, output_of
from tests.support.sandboxes import make_folder, walk

TOOLS = ROOT / "build/toolchains"
POM = "<project><modelVersion>4.0.0</modelVersion>{}</project>"
PARENT = "<groupId>own</groupId><artifactId>parent</artifactId><version>1</version>"


def install(home, name, *on_path):
    subprocess.run(["cp", "-R", "--reflink=auto", f"{TOOLS / name}/.", home.path], check=True)
    home.put_on_path(*on_path)


def in_terminal(home, folder, command):
    done = subprocess.run(["sh", "-c", command], cwd=folder, env=home.variables, capture_output=True, check=False)
    assert done.returncode == 0, done


def archive(files):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as tar:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text.encode()))
    return data.getvalue()


@contextmanager
def serving(folder):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_cargo_builds_offline_from_its_registry_cache(home, tmp_path):
    install(home, "rustup", ".cargo/bin")
    manifest = '[package]\nname = "{}"\nversion = "1.0.0"\nedition = "2021"\n'
    crate = archive({"four-1.0.0/Cargo.toml": manifest.format("four"), "four-1.0.0/src/lib.rs": "pub const N: u8 = 4;"})
    entry = {"name": "four", "vers": "1.0.0", "deps": [], "features": {}, "cksum": hashlib.sha256(crate).hexdigest()}
    registry = make_folder(tmp_path / "registry", {"fo/ur/four": json.dumps(entry), "four/1.0.0/download": crate})
    files = {
        "Cargo.toml": manifest.format("app") + '[dependencies]\nfour = "1"\n',
        "src/main.rs": 'fn main() { println!("{}", four::N) }',
    }
    project = make_folder(home.path / "project", files)
    with serving(registry) as url:
        make_folder(registry, {"config.json": json.dumps({"dl": url})})
        config = f'[source.crates-io]\nreplace-with = "own"\n[source.own]\nregistry = "sparse+{url}/"\n'
        home.write({".cargo/config.toml": config, ".cargo/credentials.toml": '[registry]\ntoken = "hunter2"\n'})
        in_terminal(home, project, "cargo fetch && rm -r ~/.cargo/registry/src")
    before = walk(home.path / ".cargo/registry")

    plan = home.plan(project, invariants=[{"name": "builds", "command": "cargo check --offline"}])
    assert output_of(plan, "cargo run -q --offline && test ! -e ~/.cargo/credentials.toml") == "4"
    assert plan.apply().HasField("receipt")
    assert walk(home.path / ".cargo/registry") == before
    assert "`environment` to host" in hint_of(home.plan(project, kind="minimal"), "cargo build")


def test_pyenv_gives_the_version_that_the_project_or_a_folder_above_it_chooses(home):
    install(home, "pyenv", ".pyenv/shims", ".pyenv/bin")
    make_version = "/usr/bin/python3 -m venv --without-pip ~/.pyenv/versions/$each"
    in_terminal(home, home.path, f"for each in near far; do {make_version}; done; pyenv rehash")
    home.write({"work/.python-version": "far\n", "work/project/sub/.python-version": "near\n"})
    ask = "python3 -c 'import sys; print(sys.prefix)'"
    prefixes = output_of(home.plan(home.path / "work/project"), f"{ask}; cd sub; {ask}; pyenv rehash")
    assert prefixes.split() == [f"{home.path}/.pyenv/versions/far", f"{home.path}/.pyenv/versions/near"]


def test_maven_finds_what_it_has_downloaded_from_the_users_mirror(home):
    mirror = "<mirror><id>own</id><mirrorOf>*</mirrorOf><url>http://127.0.0.1:9/</url></mirror>"
    home.write(
        {
            ".m2/settings.xml": f"<settings><mirrors>{mirror}</mirrors></settings>",
            ".m2/repository/own/parent/1/parent-1.pom": POM.format(f"{PARENT}<packaging>pom</packaging>"),
            ".m2/repository/own/parent/1/_remote.repositories": "parent-1.pom>own=\n",
            "project/pom.xml": POM.format(f"<parent>{PARENT}</parent><artifactId>app</artifactId>"),
        }
    )
    assert "BUILD SUCCESS" in output_of(home.plan(home.path / "project"), "mvn -B -o validate")


def test_pnpm_adds_to_modules_that_were_installed_outside_and_leaves_the_real_store(home):
    install(home, "pnpm", ".local/bin")
    home.write({".npmrc": "update-notifier=false\n"})
    files = {"package.json": "{}"}
    for name in ("one", "two"):
        manifest = json.dumps({"name": name, "version": "1.0.0"})
        files[f"{name}.tgz"] = archive({"package/package.json": manifest, "package/index.js": f"console.log('{name}')"})
    project = make_folder(home.path / "project", files)
    in_terminal(home, project, "pnpm add --offline ./one.tgz")
    before = walk(home.path / ".local/share/pnpm")
    assert before

    plan = home.plan(project)
    output_of(plan, "pnpm add --offline ./two.tgz")
    assert output_of(plan, "node -r one -r two -e ''").split() == ["one", "two"]
    assert walk(home.path / ".local/share/pnpm") == before


def test_the_scripts_of_a_virtual_environment_run_through_a_symlink(home, tmp_path):
    (home.path / "project").symlink_to(make_folder(tmp_path / "real", {}))
    in_terminal(home, home.path, "/usr/bin/python3 -m venv ~/project/.venv")
    assert f"{home.path}/project/.venv" in output_of(home.plan(home.path / "project"), ".venv/bin/pip --version")


def test_lscpu_runs(home):
    assert "CPU(s):" in output_of(home.plan(), "lscpu")
    assert "`environment` to host" in hint_of(home.plan(kind="minimal"), "lscpu")


def test_runtimes_may_reserve_more_memory_than_a_step_may_use(home):
    files = {
        "a.c": "int main(void) { return 0; }",
        "A.java": "class A { public static void main(String[] words) {} }",
        "a.go": "package main\nfunc main() { println(len(make([]byte, 6<<30))) }",
    }
    plan = home.plan(make_folder(home.path / "project", files))
    output_of(plan, "gcc -fsanitize=address a.c -o /tmp/a && /tmp/a")
    output_of(plan, "java -Xms5g A.java")
    output_of(plan, "node -e 'new WebAssembly.Memory({initial: 65536}); new ArrayBuffer(2 ** 31)'")
    output_of(plan, "go run a.go")
