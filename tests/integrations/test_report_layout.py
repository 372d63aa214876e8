"""The pure parts of the review page and of an agent's replies."""

from hypothesis import given
from hypothesis import strategies as st

from takeback.checkpoint.v1.content_pb2 import ReadPatchResponse
from takeback.plan.v1.decision_pb2 import Decision, Run
from takeback.type.v1.change_pb2 import Change
from takeback_client.presentation.excerpts import excerpt
from takeback_client.report.patches import PatchLine, read_patch
from takeback_client.report.tree import lay_out
from takeback_shared.excerpts import head_to_line_end


def decision(name, after, superseded=True):
    run = Run(run_id=name, parent_run_id=after)
    return Decision(decision_id=name, parent_id="" if name == "0" else "0", superseded=superseded, run=run)


def drawing(rows):
    marks = {"through": "| ", "blank": "  ", "tee": "+-", "elbow": "`-"}
    return [
        "".join(marks[g] for g in row.guides) + ("back" if row.branch else row.decision.decision_id) for row in rows
    ]


def test_superseded_work_branches_off_where_it_began():
    decisions = [
        decision("0", "", False),
        decision("1", "0"),
        decision("6", "0", False),
        decision("2", "1"),
        decision("3", "1"),
        decision("5", "4"),
        decision("7", "6"),
    ]
    assert drawing(lay_out(decisions, [Run(run_id="4", parent_run_id="3")])) == [
        "0",
        "+-back",
        "| +-1",
        "| +-back",
        "| | `-2",
        "| +-3",
        "| `-5",
        "+-6",
        "`-back",
        "  `-7",
    ]


@given(st.lists(st.integers(0, 30), max_size=30))
def test_every_decision_is_drawn_once_after_the_one_that_it_followed(choices):
    decisions = [decision("0", "", False)]
    for number, choice in enumerate(choices, 1):
        decisions.append(decision(f"{number:02}", [*decisions, Decision()][choice % (number + 1)].decision_id))
    order = [row.decision.decision_id for row in lay_out(decisions, []) if not row.branch]
    assert sorted(order) == [each.decision_id for each in decisions]
    assert all(order.index(d.run.parent_run_id or "0") < order.index(d.decision_id) for d in decisions[1:])


def test_branches_may_nest_deeper_than_the_call_stack():
    decisions = [decision("0", "", False), decision("a0000", "0")]
    for depth in range(1200):
        decisions += [decision(f"a{depth + 1:04}", f"a{depth:04}"), decision(f"b{depth:04}", f"a{depth:04}")]
    rows = lay_out(decisions, [])
    assert max(row.level for row in rows) == 1202
    assert max(len(row.guides) for row in rows) == 8


def test_a_files_lines_are_never_taken_for_the_patchs_own():
    text = b"diff --git a/f b/f\n--- a/f\n+++ b/f\n@@ -7,2 +9,2 @@\n--- old\n+++ new\n # @@ -1 +1 @@\n"
    for sent in (text, b"# " + text[:-1].replace(b"\n", b"\n# ") + b"\n"):
        pieces = [ReadPatchResponse(change=Change(path=b"f"), text=sent[:30]), ReadPatchResponse(text=sent[30:])]
        [file] = read_patch(pieces, 10_000, include_ignored=False).files
        assert file.lines[1:] == [
            PatchLine("cut", "-- old", 7, None),
            PatchLine("add", "++ new", None, 9),
            PatchLine("same", "# @@ -1 +1 @@", 8, 10),
        ]


@given(st.text("a\né語🙂", max_size=60), st.integers(10, 40))
def test_text_is_never_cut_inside_a_character(text, room):
    part = head_to_line_end(text.encode(), room)
    assert text.startswith(part.decode())
    assert min(len(text), 1) <= len(part) <= room
    assert "\\x" not in excerpt(text.encode(), room)
