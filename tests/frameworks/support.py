"""Reads what a plan recorded."""

from takeback_client import StepResult

TRIPLE = "sed -i 's/2 /3 /' util.py"


def steps_of(plan):
    """Each step's name and status."""
    found = [decision for decision in plan.decisions() if decision.HasField("step")]
    return [(each.name, StepResult(each, plan.latest).status) for each in found]


def waiting_decision(plan):
    return plan.refresh().latest.waiting_for.decision_id
