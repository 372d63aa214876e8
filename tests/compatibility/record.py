"""`make release`: stores this version's protos, surface and data, which every later version is tested against."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from takeback_client.version import VERSION
from tests.compatibility import answers, scenario
from tests.compatibility.installation import KINDS, RELEASES, TOP, installation
from tests.compatibility.surface import surface
from tests.support.cli import ROOT
from tests.support.postgres import Postgres


def record_data(postgres, archive):
    with installation(postgres) as site:
        scenario.make_resources(site)
        site.start()
        onward = scenario.fill(site)
        asked = [[each, answers.answer(site.cli, each)] for each in answers.questions(site.cli, scenario.PROJECTS)]
        if site.daemon:
            onward = scenario.crash_in_an_apply(site) + onward
        (TOP / "answers.json").write_text(json.dumps(asked))
        site.archive(archive)
    with installation(postgres, archive) as site:
        site.start()
        return {"commands": onward, "outcome": answers.outcome(site, onward)}


def write_lines(path, value):
    """JSON with a line for each key, so that it can be searched."""
    lines = (f"{json.dumps(key)}: {json.dumps(item)}" for key, item in value.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def record(folder):
    buf = [Path(sys.executable).with_name("buf"), "build", "--exclude-source-info", "--output", folder / "protos.binpb"]
    subprocess.run(buf, cwd=ROOT, check=True)
    write_lines(folder / "surface.json", surface())
    postgres = Postgres()
    try:
        for kind, server in zip(KINDS, (None, postgres), strict=True):
            write_lines(folder / f"{kind}.json", record_data(server, folder / f"{kind}.tar.xz"))
    finally:
        postgres.destroy()


if __name__ == "__main__":
    if (RELEASES / VERSION).exists():
        sys.exit(f"Version {VERSION} is recorded already, and a record never changes. Raise the version first.")
    with tempfile.TemporaryDirectory() as scratch:
        record(Path(scratch))
        shutil.copytree(scratch, RELEASES / VERSION)
    print(f"Recorded {RELEASES / VERSION}. Commit it.")
