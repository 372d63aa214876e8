"""Checks a plan's frozen rules against one change, and records the verdicts."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import NamedTuple

import sqlalchemy as sa

from takeback.checkpoint.v1.content_pb2_grpc import ContentServiceStub
from takeback.invariant.v1 import invariant_pb2 as rules
from takeback.invariant.v1 import verdict_pb2 as pb
from takeback_invariant.cel.evaluator import ExpressionError
from takeback_invariant.cel.evaluator_pool import EvaluatorPool
from takeback_invariant.checks import verdict_builders
from takeback_invariant.checks.change_reader import ChangeReader
from takeback_invariant.checks.command_and_sql import check_in_sandbox
from takeback_invariant.checks.expression import check_expression, may_read_ignored
from takeback_invariant.checks.protect import check_protected_paths
from takeback_invariant.store.verdicts import VerdictTable, check_label
from takeback_invariant.validator import refuse_unknown_fields
from takeback_shared import clock
from takeback_shared.db.idempotency import RequestLog
from takeback_shared.errors import InvalidArgumentError, UnavailableError
from takeback_shared.globs import GlobError
from takeback_shared.ids import new_id
from takeback_shared.reasons import WORKSPACE_GONE, Reason
from takeback_shared.rpc.peers import Peers
from takeback_shared.rpc.servicer import classify

# These say nothing about the rule: the caller has no workspace to check, has gone, or should simply ask again.
_PASS_THROUGH = (*WORKSPACE_GONE, Reason.STALE_EPOCH, Reason.CANCELLED, Reason.OVERLOADED)


class _Check(NamedTuple):
    """One change, and the rules that are due for it."""

    request: pb.CheckInvariantsRequest
    due: list[rules.EffectiveInvariant]
    keys: list[bytes | None]
    """Each rule's key for reuse."""

    @property
    def is_quick(self) -> bool:
        """Matching a page of paths again costs less than asking the database whether that was done before."""
        is_all_in_request = self.request.HasField("first_page") and not self.request.first_page.next_page_token
        return is_all_in_request and all(each.invariant.HasField("protect") for each in self.due)


class RuleChecker:
    def __init__(self, peers: Peers, evaluators: EvaluatorPool, verdicts: VerdictTable, requests: RequestLog) -> None:
        self._peers = peers
        self._evaluators = evaluators
        self._verdicts = verdicts
        self._requests = requests

    def check(self, request: pb.CheckInvariantsRequest) -> pb.CheckInvariantsResponse:
        _validate_change(request)
        _validate_rules(request.invariants)
        identity = _without_first_page(request)
        check = _prepare(request, request.invariants)
        if not check.is_quick:
            earlier = self._requests.earlier(identity, pb.CheckInvariantsResponse)
            if earlier is not None:
                return earlier
        verdicts = self._judge(check, self._earlier_passes(request.plan_id, [check]))

        def store(connection: sa.Connection) -> pb.CheckInvariantsResponse:
            self._verdicts.add(connection, verdicts, check.keys, request.namespace)
            return pb.CheckInvariantsResponse(verdicts=verdicts)

        return self._requests.once(identity, pb.CheckInvariantsResponse, store)

    def check_decisions(self, request: pb.CheckDecisionsRequest) -> pb.CheckDecisionsResponse:
        _validate_decisions(request)
        checks = [_prepare(each, request.invariants) for each in request.checks]
        earlier_passes = self._earlier_passes(request.checks[0].plan_id, checks)
        response = pb.CheckDecisionsResponse()
        verdicts: list[pb.Verdict] = []
        keys: list[bytes | None] = []
        for check in checks:
            found = self._judge(check, earlier_passes)
            response.results.add(verdicts=found)
            verdicts += found
            keys += check.keys
            if any(verdict.blocking for verdict in found):
                break

        def store(connection: sa.Connection) -> pb.CheckDecisionsResponse:
            self._verdicts.add(connection, verdicts, keys, request.checks[0].namespace)
            return response

        return self._requests.once(request, pb.CheckDecisionsResponse, store)

    def _earlier_passes(self, plan_id: str, checks: Sequence[_Check]) -> dict[bytes | None, str]:
        keys = [key for check in checks if not check.is_quick for key in check.keys]
        return self._verdicts.recent_passes(plan_id, keys) if keys else {}

    def _judge(self, check: _Check, earlier_passes: Mapping[bytes | None, str]) -> list[pb.Verdict]:
        verdicts = []
        with closing(ChangeReader(self._peers.stub("checkpoint", ContentServiceStub), check.request)) as changes:
            for effective, key in zip(check.due, check.keys, strict=True):
                if key in earlier_passes:
                    verdict = verdict_builders.passed(effective.invariant)
                    verdict.reused_verdict_id = earlier_passes[key]
                else:
                    verdict = self._run(effective, check.request, changes)
                _fill_in(verdict, effective.invariant, check.request)
                verdicts.append(verdict)
        return verdicts

    def _run(
        self, effective: rules.EffectiveInvariant, request: pb.CheckInvariantsRequest, changes: ChangeReader
    ) -> pb.Verdict:
        rule = effective.invariant
        try:
            match rule.WhichOneof("check"):
                case None:
                    return verdict_builders.unchecked(rule)
                case "protect":
                    return check_protected_paths(changes, effective)
                case "cel":
                    return check_expression(self._evaluators, changes, effective)
                case _:
                    return check_in_sandbox(self._peers, request.workspace, effective)
        except (GlobError, ExpressionError) as failure:
            return verdict_builders.errored(rule, str(failure))
        except Exception as failure:
            error = classify(failure)
            if error.reason in _PASS_THROUGH or isinstance(error, UnavailableError):
                raise
            return verdict_builders.errored(rule, error.message)


def _prepare(request: pb.CheckInvariantsRequest, invariants: Sequence[rules.EffectiveInvariant]) -> _Check:
    due = [effective for effective in invariants if _is_due(effective.invariant, request.time)]
    return _Check(request, due, [_reuse_key(effective, request) for effective in due])


def _is_due(rule: rules.Invariant, time: rules.CheckTime.ValueType) -> bool:
    if time == rules.CHECK_TIME_BEFORE_APPLY:
        return True
    return rule.time != rules.CHECK_TIME_BEFORE_APPLY and rule.WhichOneof("check") is not None


def _reuse_key(effective: rules.EffectiveInvariant, request: pb.CheckInvariantsRequest) -> bytes | None:
    """Names a check and the two trees. None if the trees do not settle what the check finds.

    A query also sees what others have committed to the database, and git's ignore rules lie partly outside the tree.
    """
    rule = effective.invariant
    if not request.from_tree_id or not request.to_tree_id:
        return None
    if rule.HasField("sql") or may_read_ignored(rule):
        return None
    check = [list(rule.protect.globs), rule.cel, rule.command, rule.timeout.ToMilliseconds(), list(effective.resources)]
    return hashlib.sha256(json.dumps([check, request.from_tree_id, request.to_tree_id]).encode()).digest()


def _validate_decisions(request: pb.CheckDecisionsRequest) -> None:
    _validate_rules(request.invariants)
    if any(each.invariant.WhichOneof("check") in ("command", "sql") for each in request.invariants):
        raise InvalidArgumentError(
            Reason.INVALID_CHECK, "A `command` or `sql` rule needs a workspace. Check it with CheckInvariants."
        )
    for check in request.checks:
        _validate_change(check)
    if len({check.plan_id for check in request.checks}) != 1:
        raise InvalidArgumentError(Reason.INVALID_CHECK, "The checks are not those of one plan. Send one plan's.")


def _validate_change(request: pb.CheckInvariantsRequest) -> None:
    check_label(request.decision_id)
    for field in ("plan_id", "from_checkpoint_id", "to_checkpoint_id"):
        if not check_label(getattr(request, field)):
            raise InvalidArgumentError(Reason.INVALID_CHECK, f"The request has no `{field}`. Set it.")
    if request.time not in (rules.CHECK_TIME_EACH_DECISION, rules.CHECK_TIME_BEFORE_APPLY):
        raise InvalidArgumentError(Reason.INVALID_CHECK, "The request has no `time`. Set it.")


def _validate_rules(invariants: Sequence[rules.EffectiveInvariant]) -> None:
    for effective in invariants:
        refuse_unknown_fields(effective.invariant)
        if not effective.resources:
            raise InvalidArgumentError(
                Reason.INVALID_CHECK, "A rule covers no resource. Pass the rules as ResolveInvariants returned them."
            )


def _without_first_page(request: pb.CheckInvariantsRequest) -> pb.CheckInvariantsRequest:
    """The page only saves a call, so a repeat that lacks it is still the same request."""
    identity = pb.CheckInvariantsRequest()
    identity.CopyFrom(request)
    identity.ClearField("first_page")
    return identity


def _fill_in(verdict: pb.Verdict, rule: rules.Invariant, request: pb.CheckInvariantsRequest) -> None:
    """Adds the fields that do not depend on the kind of check."""
    required = rule.severity != rules.SEVERITY_INFORMATIONAL
    verdict.MergeFrom(
        pb.Verdict(
            verdict_id=new_id(),
            invariant=rule.name,
            scope=rule.scope,
            severity=rules.SEVERITY_REQUIRED if required else rules.SEVERITY_INFORMATIONAL,
            blocking=required and verdict.outcome in (pb.OUTCOME_VIOLATED, pb.OUTCOME_ERRORED),
            plan_id=request.plan_id,
            decision_id=request.decision_id,
            time=request.time,
            from_checkpoint_id=request.from_checkpoint_id,
            to_checkpoint_id=request.to_checkpoint_id,
            create_time=clock.timestamp(clock.now()),
        )
    )
