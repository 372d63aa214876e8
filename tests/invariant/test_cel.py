import os
import re
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import yaml

from takeback.invariant.v1 import verdict_pb2 as pb
from takeback.invariant.v1.verdict_pb2_grpc import VerdictServiceStub
from takeback_invariant.cel.evaluator import ExpressionSubject
from takeback_invariant.cel.evaluator_pool import EvaluatorPool
from takeback_shared.errors import FailedPreconditionError, InternalError
from tests.invariant.builders import change, check_request, edit, effective_rule, file, folder, symlink

CHANGES = [
    change("bin", None, folder()),
    change("bin/run", None, file(100, 0o4755)),
    change("gone", file(30), None),
    change("link", file(5), symlink(b"/etc/\xff")),
    change(b"odd\xff", file(1), file(3)),
    edit("elsewhere", "docs"),
]
MANY_CHANGES = [edit(f"{number}") for number in range(200)]


def verdict_on(verdicts, expression, changes=CHANGES, **fields):
    return verdicts.CheckInvariants(check_request([effective_rule(cel=expression, **fields)], changes)).verdicts[0]


@pytest.mark.parametrize(
    ("expression", "offenders"),
    [
        ("change.resource == 'app'", []),
        ("change.after.link_target != '/dev/null' // null", []),
        ("!change.added", [b"bin", b"bin/run"]),
        ("!change.removed", [b"gone"]),
        ("!change.modified", [b"link", b"odd\xff"]),
        ("change.after.size < 100", [b"bin/run"]),
        ("!change.after.executable", [b"bin/run"]),
        ("change.after.mode != '4755'", [b"bin/run"]),
        ("!change.after.is_folder", [b"bin"]),
        ("!(change.before.is_file && change.after.is_symlink)", [b"link"]),
        (r"change.after.link_target != '/etc/\\xff'", [b"link"]),
        (r"!change.path.matches(r'\\xff$')", [b"odd\xff"]),
    ],
)
def test_an_expression_over_change_names_the_paths_that_break_it(verdicts, expression, offenders):
    verdict = verdict_on(verdicts, expression)
    assert verdict.outcome == (pb.OUTCOME_VIOLATED if offenders else pb.OUTCOME_PASSED)
    assert list(verdict.paths) == [b"app/" + path for path in offenders]


@pytest.mark.parametrize(
    "truth",
    [
        "[total.paths, total.added, total.removed, total.modified, total.growth] == [5, 2, 1, 2, 67]",
        "changes.filter(c, c.added).map(c, c.path) == ['bin', 'bin/run']",
        "changes.exists(change, change.removed) && size(statements) == 0",
    ],
)
def test_an_expression_over_the_whole_change(verdicts, truth):
    assert verdict_on(verdicts, truth).outcome == pb.OUTCOME_PASSED
    assert verdict_on(verdicts, f"!({truth})").summary == f"rule keep was broken: `!({truth})` is false"


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("changes[900].added", "the expression failed"),
        ("10 / total.removed > 1", "divide by zero"),
        ("changes.all(a, changes.all(b, a.modified))", "looped more than 10,000 times"),
    ],
)
def test_an_expression_that_gives_no_answer_has_errored(verdicts, expression, cause):
    verdict = verdict_on(verdicts, expression, MANY_CHANGES)
    assert verdict.outcome == pb.OUTCOME_ERRORED
    assert verdict.blocking
    assert cause in verdict.summary


@pytest.mark.slow
def test_an_expression_that_costs_too_much_is_ended_and_the_service_goes_on(stack):
    rules = [
        effective_rule(
            cel="changes.all(a, changes.all(b, !b.path.matches('(.?){900}x' + a.path)))", timeout={"nanos": 10**7}
        ),
        effective_rule(cel="[[1]]" + ".map(l, l + l + l + l + l + l + l + l)" * 11 + "[0].size() > 0"),
        effective_rule(cel="true"),
    ]
    found = stack.start("invariant").stub(VerdictServiceStub).CheckInvariants(check_request(rules, MANY_CHANGES))
    assert [(verdict.blocking, verdict.summary) for verdict in found.verdicts] == [
        (True, "rule keep could not be checked: the expression took more than 0.01 s"),
        (True, "rule keep could not be checked: the expression needed more than 512 MiB of memory"),
        (False, "rule keep was kept"),
    ]


def test_a_worker_is_reused_replaced_if_it_dies_and_ended_at_the_close():
    with closing(EvaluatorPool(1)) as evaluators:
        first = evaluators.call(5, os.getpid)
        assert evaluators.call(5, os.getpid) == first
        os.kill(first, signal.SIGKILL)
        os.waitid(os.P_PID, first, os.WEXITED | os.WNOWAIT)
        with pytest.raises(InternalError, match="ended with status 3"):
            evaluators.call(5, sys.exit, 3)
        assert evaluators.subject("change.added") is ExpressionSubject.EACH_CHANGE
        second = evaluators.call(5, os.getpid)
    with pytest.raises(ProcessLookupError):
        os.kill(second, 0)


def test_a_new_worker_loads_the_runtime_before_any_rules_time_runs():
    with closing(EvaluatorPool(1)) as evaluators:
        assert evaluators.call(5, eval, "'cel_expr_python' in __import__('sys').modules")


def test_only_a_worker_loads_the_runtime():
    program = "import sys, takeback_invariant.cel.evaluator_pool; sys.exit('cel_expr_python' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


def test_the_manuals_examples_are_valid(verdicts):
    examples = re.findall(
        r"^cel: .*", (Path(__file__).parents[2] / "docs/reference/rules.md").read_text(), re.MULTILINE
    )
    outcomes = [verdict_on(verdicts, yaml.safe_load(line)["cel"]).outcome for line in examples if "ignored" not in line]
    assert outcomes == [pb.OUTCOME_PASSED, pb.OUTCOME_VIOLATED, *[pb.OUTCOME_PASSED] * 3]


def test_without_the_cel_package_an_expression_is_refused_with_the_remedy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cel_expr_python", None)
    with (
        closing(EvaluatorPool(1)) as evaluators,
        pytest.raises(FailedPreconditionError, match="need the package cel-expr"),
    ):
        evaluators.subject("true")
