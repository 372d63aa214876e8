"""A merge whose call fails after it has written is not made a second time."""

import pytest

from takeback_shared import faults
from takeback_shared.errors import UnavailableError
from tests.support.plans import PlanApi, write


@pytest.fixture(params=["only the answer", "the sandbox service too"])
def losing(request, stack, tmp_path, monkeypatch):
    """A `PlanApi`, and what makes the next merge that writes lose its answer."""

    def lose_next(skipping=0):
        merges = []

        def fail_once(point):
            if point == "checkpoint.merge.written":
                merges.append(point)
                if len(merges) == skipping + 1:
                    if request.param != "only the answer":
                        stack.restart("sandbox")
                    raise UnavailableError("DATABASE_UNAVAILABLE", "It is away.")

        monkeypatch.setattr(faults, "triggers", [fail_once])
        return merges

    return PlanApi(stack.start(), tmp_path), lose_next


@pytest.mark.slow
def test_a_conflicting_rebase_and_revert_are_merged_once(losing):
    api, lose_next = losing
    plan = api.run(write("a", "plan\n"), files={"a": "base\n"})
    (plan.folder / "a").write_text("theirs\n")
    merges = lose_next()
    assert [each.path for each in plan.rebase().conflicts] == [b"a"]
    assert plan.files()["a"] == "<<<<<<< plan\nplan\n=======\ntheirs\n>>>>>>> incoming\n"
    assert len(merges) == 2

    plan.step(write("a", "both\n"))
    plan.apply()
    (plan.folder / "a").write_text("later\n")
    lose_next()
    assert plan.revert().files()["a"] == "<<<<<<< plan\nlater\n=======\ntheirs\n>>>>>>> incoming\n"


@pytest.mark.slow
def test_an_undo_and_a_kept_step_are_merged_once(losing):
    api, lose_next = losing
    # Merged twice, this undo would cleanly bring the line back twice.
    steps = write("b", "1", "first"), write("a", lines("xxxxa"), "second"), write("a", lines("xaxxxa"))
    plan = api.run(*steps, files={"a": lines("xxxxxa")})
    lose_next()
    assert len(plan.correct("first", write("b", "2")).kept) == 2
    assert plan.files() == {"a": lines("xaxxxa"), "b": "2"}
    lose_next(skipping=1)  # The first is a dry run.
    plan.undo("second")
    assert plan.files() == {"a": lines("xaxxxxa"), "b": "2"}


def lines(letters):
    return "".join(f"{letter}\n" for letter in letters)
