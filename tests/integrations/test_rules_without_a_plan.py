import pytest

from takeback.invariant.v1.invariant_pb2 import CHECK_TIME_BEFORE_APPLY, SEVERITY_REQUIRED, Invariant
from takeback_client import InvalidArgumentError
from tests.integrations.plans import KEEP_LICENCE


def test_a_workspace_is_checked_against_the_rules_that_would_bind_a_plan(takeback, project):
    signed = Invariant(name="signed", command="test -e signature", time=CHECK_TIME_BEFORE_APPLY)
    assert takeback.invariants.validate(signed)[0].severity == SEVERITY_REQUIRED
    with pytest.raises(InvalidArgumentError, match="broken"):
        takeback.invariants.validate(Invariant(name="broken", cel="1 +"))
    takeback.invariants.create(KEEP_LICENCE, project=project)
    rules = takeback.invariants.resolve(project, invariants=[signed])
    assert rules == takeback.open_plan(project, invariants=[signed]).definition().invariants

    with takeback.open_workspace(project) as workspace:
        workspace.shell("rm LICENSE && touch signature")
        for before_apply, more in ((False, {}), (True, {"signed": False})):
            verdicts = workspace.check_rules(rules, workspace.base.checkpoint_id, before_apply=before_apply)
            assert {verdict.invariant: verdict.blocking for verdict in verdicts} == {"keep-licence": True, **more}
