"""Plans that the review page's tests look at."""

from takeback.invariant.v1.invariant_pb2 import SEVERITY_INFORMATIONAL, Invariant, Protect
from takeback.plan.v1.decision_pb2 import Reasoning
from takeback_client import steps

KEEP_LICENCE = Invariant(name="keep-licence", text="The licence stays", protect=Protect(globs=["LICENSE"]))
NO_NOTES = Invariant(name="no-notes", severity=SEVERITY_INFORMATIONAL, protect=Protect(globs=["NOTES"]))
HOSTILE = (
    "</title></pre></style></script><script>window.hit=1</script><img src=x onerror=window.hit=1>"
    '"\' onfocus="window.hit=1" <!-- {{ 7*7 }} [bold]&amp;\x1b[2J\u202e\u200b'
)
HOSTILE_SHOWN = HOSTILE.replace("\x1b", "\\x1b").replace("\u202e", "\\u202e").replace("\u200b", "\\u200b")


def eventful_plan(takeback, project):
    """It has a kept step, a reverted one, a superseded branch of two, and one that breaks an informational rule."""
    plan = takeback.open_plan(project, invariants=[KEEP_LICENCE, NO_NOTES], prompt="Triple it")
    plan.shell("sed -i 's/2 \\*/3 */' util.py && echo tripled", name="triple")
    plan.shell("echo mine > LICENSE", name="relicense")
    fork = plan.checkpoint()
    plan.step(steps.write_file("detour.txt", "wrong way\n", name="detour"))
    plan.step(steps.delete_file("main.py", name="further"))
    plan.rollback(fork.checkpoint_id)
    plan.shell("echo noted > NOTES && mkdir build && touch build/cache", name="note")
    return plan


def hostile_plan(takeback, project):
    """Markup in each place where a plan's author, a command or a file can put text."""
    rule = Invariant(name="loud", text=HOSTILE, severity=SEVERITY_INFORMATIONAL, command="cat -- *.txt; exit 1")
    plan = takeback.open_plan(project, invariants=[rule], prompt=HOSTILE)
    why = Reasoning(question=HOSTILE, alternatives=[HOSTILE], rationale=HOSTILE)
    name = HOSTILE.replace("/", "|").encode() + b"\n\xff.txt"
    plan.step(steps.write_file(name, HOSTILE.encode() + b"\xff\n", name=HOSTILE), reasoning=why)
    plan.shell(["printf", "%s\\0", HOSTILE], name="print", env={"TEXT": HOSTILE})
    plan.checkpoint(HOSTILE)
    return plan
