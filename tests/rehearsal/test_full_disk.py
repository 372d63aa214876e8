"""A step's writes to its copy fill the disk of Takeback's data."""

import os
import shutil

import pytest

from takeback_shared.errors import FailedPreconditionError
from tests.crashes.disks import mounted
from tests.rehearsal.support import Rehearsing, add_shop, psql_command
from tests.support.shared_stack import running_stack

# Its table and its log have about 45 MiB each.
LARGE_TABLE = "CREATE TABLE large AS SELECT repeat(md5(n::text), 20) FROM generate_series(1, 65000) n"


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="Only root can mount a small disk.")
def test_the_full_disk_is_named_and_the_plan_goes_on_once_there_is_room(real, tmp_path):
    with mounted(tmp_path / "disk", 600) as disk, running_stack(disk / "home", "sandbox", "checkpoint") as services:
        plan = Rehearsing(services, *add_shop(services, tmp_path / "app", real.url))
        plan.psql("UPDATE users SET seen = 0")
        last = plan.checkpoint()
        for free_megabytes in (20, 70, 110):  # The server fails, or else the cut.
            plan.rows("SELECT 1")
            with (disk / "filler").open("wb") as filler:
                os.posix_fallocate(filler.fileno(), 0, shutil.disk_usage(disk).free - (free_megabytes << 20))
            plan.attempt(psql_command(LARGE_TABLE))
            (disk / "filler").unlink()
            with pytest.raises(FailedPreconditionError, match=f"filled the disk that holds {disk}"):
                plan.checkpoint()
            plan.open(reset=True)
            plan.restore(last)
        plan.applied()
    assert real.do("SELECT DISTINCT seen, to_regclass('large') FROM users") == [(0, None)]
