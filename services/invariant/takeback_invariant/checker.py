"""Checks a plan's frozen rules against one change, and records the verdicts."""

from __future__ import annotations

import hashlib
import json

from takeback.checkpoint.v1.content_pb2_grpc import ContentServiceStub
from takeback.invariant.v1 import invariant_pb2 as rules
from takeback.invariant.v1 import verdict_pb2 as pb
from takeback_invariant import findings
from takeback_invariant.cel.check import check_expression, may_read_ignored
from takeback_invariant.cel.evaluator import ExpressionError
from takeback_invariant.cel.workers import Workers
from takeback_invariant.changes import Changes, full_path
from takeback_invariant.definitions import refuse_unknown_fields
from takeback_invariant.protection import protection
from takeback_invariant.sandboxed import check_in_sandbox
from takeback_invariant.store.verdicts import Verdicts, check_label
from takeback_shared import clock
from takeback_shared.db.idempotency import Requests
from takeback_shared.errors import InvalidArgumentError, UnavailableError
from takeback_shared.globs import GlobError
from takeback_shared.ids import new_id
from takeback_shared.reasons import Reason
from takeback_shared.rpc.peers import Peers
from takeback_shared.rpc.servicer import classify

# These say nothing about the rule: the caller has no workspace to check, has gone, or should simply ask again.
_PASS_THROUGH = (Reason.STALE_EPOCH, Reason.WORKSPACE_LOST, Reason.RESTORE_PENDING, Reason.CANCELLED, Reason.OVERLOADED)


class Checker:
    def __init__(self, peers: Peers, workers: Workers, verdicts: Verdicts, requests: Requests) -> None:
        self._peers = peers
        self._workers = workers
        self._verdicts = verdicts
        self._requests = requests

    def check(self, request: pb.CheckInvariantsRequest) -> pb.CheckInvariantsResponse:
        _validate(request)
        due = [effective for effective in request.invariants if applies(effective.invariant, request.time)]
        changes = Changes(self._peers.stub("checkpoint", ContentServiceStub), request)
        identity = _without_first_page(request)
        # Matching a page of paths again costs less than asking the database whether that was done before.
        quick = changes.at_hand and all(effective.invariant.HasField("protect") for effective in due)
        if not quick and (earlier := self._requests.earlier(identity, pb.CheckInvariantsResponse)) is not None:
            return earlier
        keys = [reuse_key(effective, request) for effective in due]
        passes = {} if quick else self._verdicts.recent_passes(request.plan_id, keys)
        verdicts = []
        for effective, key in zip(due, keys, strict=True):
            verdict = findings.passed(effective.invariant) if key in passes else self._run(effective, request, changes)
            verdict.reused_verdict_id = passes.get(key, "")
            _label(verdict, effective.invariant, request)
            verdicts.append(verdict)
        return self._requests.once(
            identity,
            pb.CheckInvariantsResponse,
            lambda connection: pb.CheckInvariantsResponse(verdicts=self._verdicts.add(connection, verdicts, keys)),
        )

    def _run(
        self, effective: rules.EffectiveInvariant, request: pb.CheckInvariantsRequest, changes: Changes
    ) -> pb.Verdict:
        rule = effective.invariant
        try:
            match rule.WhichOneof("check"):
                case None:
                    return findings.unchecked(rule)
                case "protect":
                    forbids = protection(tuple(rule.protect.globs)).forbids
                    pages = changes.pages(effective.resources)
                    return findings.from_paths(rule, (full_path(c) for page in pages for c in page if forbids(c)))
                case "cel":
                    return check_expression(self._workers, changes, effective)
                case _:
                    return check_in_sandbox(self._peers, request.workspace, effective)
        except (GlobError, ExpressionError) as failure:
            return findings.errored(rule, str(failure))
        except Exception as failure:
            error = classify(failure)
            if error.reason in _PASS_THROUGH or isinstance(error, UnavailableError):
                raise
            return findings.errored(rule, error.message)


def applies(rule: rules.Invariant, time: rules.CheckTime.ValueType) -> bool:
    if time == rules.CHECK_TIME_BEFORE_APPLY:
        return True
    return rule.time != rules.CHECK_TIME_BEFORE_APPLY and rule.WhichOneof("check") is not None


def reuse_key(effective: rules.EffectiveInvariant, request: pb.CheckInvariantsRequest) -> bytes | None:
    """Names a check and the two trees. None if the trees do not settle what the check finds.

    A query also sees what others have committed to the database, and git's ignore rules lie partly outside the tree.
    """
    rule = effective.invariant
    if not (request.from_tree_id and request.to_tree_id) or rule.HasField("sql") or may_read_ignored(rule):
        return None
    check = [list(rule.protect.globs), rule.cel, rule.command, rule.timeout.ToMilliseconds(), list(effective.resources)]
    return hashlib.sha256(json.dumps([check, request.from_tree_id, request.to_tree_id]).encode()).digest()


def _validate(request: pb.CheckInvariantsRequest) -> None:
    check_label(request.decision_id)
    for field in ("plan_id", "from_checkpoint_id", "to_checkpoint_id"):
        if not check_label(getattr(request, field)):
            raise InvalidArgumentError(Reason.INVALID_CHECK, f"The request has no `{field}`. Set it.")
    if request.time not in (rules.CHECK_TIME_EACH_DECISION, rules.CHECK_TIME_BEFORE_APPLY):
        raise InvalidArgumentError(Reason.INVALID_CHECK, "The request has no `time`. Set it.")
    for effective in request.invariants:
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


def _label(verdict: pb.Verdict, rule: rules.Invariant, request: pb.CheckInvariantsRequest) -> None:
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
