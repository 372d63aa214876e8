"""What a decision did on the network, in words."""

from __future__ import annotations

from takeback.plan.v1.decision_pb2 import Decision, Run
from takeback.plan.v1.revision_pb2 import SideEffect
from takeback_shared.contracts.hosts import contacted
from takeback_shared.text import and_more

_MOST_NAMED = 20


def contacted_hosts(run: Run) -> str:
    """Empty if there are none."""
    hosts = contacted(run.hosts)
    return and_more(hosts[:_MOST_NAMED], len(hosts))


def reached_outside(decision: Decision) -> bool:
    """Whether it may have had effects that no rollback undoes."""
    run = decision.run
    has_no_record = bool(decision.step.allow_hosts) and not run.HasField("exit_code")
    return bool(run.before_checkpoint_id and (decision.step.network or has_no_record or contacted(run.hosts)))


def side_effect_text(effect: SideEffect) -> str:
    return f"{effect.description} (contacted {', '.join(effect.hosts)})" if effect.hosts else effect.description
