"""The generator of the page of errors, and its checks on the source."""

import pytest

from scripts import error_reference
from takeback_shared.reasons import Reason

DECLARATIONS = '''
class Reason(StrEnum):
    # Plans

    PLAN_GONE = auto()
    """It is
    gone.
    Next: Look elsewhere."""
'''


@pytest.fixture
def root(tmp_path):
    """A tree with one reason, which is used, and a page that is up to date."""
    files = {
        error_reference.DECLARATIONS: DECLARATIONS,
        error_reference.PAGE: "",
        "services/uses.py": "raise NotFoundError(Reason.PLAN_GONE, 'Gone.')",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    error_reference.main([], tmp_path)
    error_reference.main(["--check"], tmp_path)
    return tmp_path


def test_the_generator_finds_every_reason():
    source = (error_reference.ROOT / error_reference.DECLARATIONS).read_text()
    assert [reason.name for reason in error_reference.declared_reasons(source)] == list(Reason)


def test_a_reason_gets_a_row_under_its_subject(root):
    section = (root / error_reference.PAGE).read_text().partition("## Plans\n")[2]
    assert "| `PLAN_GONE` | It is gone. | Look elsewhere. |" in section


@pytest.mark.parametrize(
    "line",
    [
        "retried = ['PLAN_GONE']",
        "errors.NotFoundError('UNDECLARED', 'Gone.')",
        "NotFoundError(f'{kind}_NOT_FOUND', 'Gone.')",
        "super().__init__('UNDECLARED', 'Gone.')",
        "Failure(reason='UNDECLARED')",
        "error.reason == 'CANCELLED'",
        "error.reason in (Reason.PLAN_GONE, 'UNDECLARED')",
    ],
)
def test_a_reason_that_is_written_as_a_string_fails_the_check(root, line):
    (root / "services/literal.py").write_text(line)
    with pytest.raises(SystemExit, match=r"services/literal\.py:1: a reason is written as a string"):
        error_reference.main(["--check"], root)


@pytest.mark.parametrize(
    ("name", "text", "problem"),
    [
        ("services/uses.py", "", "nothing uses PLAN_GONE"),
        (error_reference.PAGE, "", "does not match the reasons"),
        (error_reference.DECLARATIONS, DECLARATIONS + "\n    BARE = auto()\n", "BARE needs a docstring"),
    ],
)
def test_an_unused_or_unexplained_reason_or_a_stale_page_fails_the_check(root, name, text, problem):
    (root / name).write_text(text)
    with pytest.raises(SystemExit, match=problem):
        error_reference.main(["--check"], root)
