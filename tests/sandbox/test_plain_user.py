"""What only a user without root's rights can show. Root reads everything, so it does not collect this."""

import pytest

from takeback_shared.errors import FailedPreconditionError
from tests.support.bench import make_folder


def test_what_a_plain_user_cannot_read_is_named(open_bench, real):
    make_folder(make_folder(real, {"d/x": "1"}, repository=True), {".git/info/exclude": ""})
    (real / ".git/info/exclude").chmod(0)
    bench = open_bench("git_worktree")
    bench.shell("mkdir d/.git")
    (real / "d").chmod(0)
    with pytest.raises(FailedPreconditionError, match=r"Cannot read d/\.git"):
        bench.apply()
    (real / "d").chmod(0o755)
    make_folder(real / ".git/modules/m", {"config": ""}).joinpath("config").chmod(0)
    with pytest.raises(FailedPreconditionError, match=r"Cannot read .*modules/m/config"):
        open_bench("git_worktree")
