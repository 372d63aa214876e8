import math
import threading

import pytest

from takeback_plan.runtime.call import Call
from takeback_plan.runtime.lease import PlanLease
from tests.support.plans import refused, status, write


@pytest.mark.slow
def test_bisect_finds_the_first_failing_decision_in_few_runs(api):
    plan = api.run(*(write(f"f{n}", "x", str(n)) for n in range(14)))
    before = plan.files(), plan.decisions(), plan.checkpoints(), plan.standing
    for culprit in ("0", "9", "13"):
        found = api.BisectPlan(plan_id=plan.id, shell={"command": f"touch junk; test ! -e f{culprit}"})
        assert found.decision.name == culprit
        assert status(found.decision) == "succeeded"
        assert found.exit_code == 1
        assert found.run_count <= math.log2(16)
    for command, reason in (("true", "PASSES_AT_HEAD"), ("false", "FAILS_AT_BASE")):
        with refused(reason):
            api.BisectPlan(plan_id=plan.id, shell={"command": command})
    assert (plan.files(), plan.decisions(), plan.checkpoints(), plan.standing) == before


def test_a_bisect_that_outlasts_its_caller_goes_on_and_reports_in_an_event(api, monkeypatch):
    plan = api.run(write("a", "1", "it"))
    gone = threading.Event()
    monkeypatch.setattr(PlanLease, "report", lambda _lease, _message: gone.wait(30))
    with monkeypatch.context() as hurried, refused("STILL_RUNNING"):
        hurried.setattr(Call, "seconds_left", lambda _call: 0)
        api.BisectPlan(plan_id=plan.id, shell={"command": "! test -e a"})
    gone.set()
    assert plan.settled() == "execute complete"
    assert 'first fails after "it"' in plan.events()[-1].message
