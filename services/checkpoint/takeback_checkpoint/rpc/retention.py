"""RetentionService: pins, prunes and checks of the store."""

from __future__ import annotations

import sqlalchemy as sa
from google.protobuf.duration_pb2 import Duration
from grpc import ServicerContext

from takeback.checkpoint.v1 import retention_pb2 as api
from takeback.checkpoint.v1.retention_pb2_grpc import RetentionServiceServicer
from takeback_checkpoint.caller import Caller
from takeback_checkpoint.retention.pins import Pins, expired, needed_by_no_open_plan, provisionally_pinned
from takeback_checkpoint.retention.prune import Prune, PrunePeriods
from takeback_checkpoint.retention.verify import verify
from takeback_checkpoint.rpc.labels import check_labels, require_labels
from takeback_checkpoint.store.content import ContentReader
from takeback_checkpoint.store.plan_namespaces import PlanNamespaceTable, is_checkpoint_within
from takeback_shared import clock
from takeback_shared.auth.principal import Namespaces
from takeback_shared.call_context import require_namespace
from takeback_shared.db.idempotency import RequestLog
from takeback_shared.errors import InvalidArgumentError
from takeback_shared.ids import namespace_name
from takeback_shared.reasons import Reason
from takeback_shared.rpc.servicer import servicer

_MAX_SECONDS = 10_000 * 365 * 86400


@servicer
class RetentionServicer(RetentionServiceServicer):
    def __init__(
        self,
        content: ContentReader,
        pins: Pins,
        namespaces: PlanNamespaceTable,
        requests: RequestLog,
        periods: PrunePeriods,
    ) -> None:
        self._content = content
        self._pins = pins
        self._namespaces = namespaces
        self._requests = requests
        self._periods = periods

    def PinCheckpoints(
        self, request: api.PinCheckpointsRequest, context: ServicerContext
    ) -> api.PinCheckpointsResponse:
        require_labels(plan_id=request.plan_id)

        def pin(connection: sa.Connection) -> api.PinCheckpointsResponse:
            add_pins = self._pins.pin_provisionally if request.provisional else self._pins.pin
            add_pins(connection, request.plan_id, request.checkpoint_ids)
            return api.PinCheckpointsResponse()

        return self._requests.once(request, api.PinCheckpointsResponse, pin)

    def ReleasePlan(self, request: api.ReleasePlanRequest, context: ServicerContext) -> api.ReleasePlanResponse:
        require_labels(plan_id=request.plan_id)

        def release(connection: sa.Connection) -> api.ReleasePlanResponse:
            self._pins.release(connection, request.plan_id)
            return api.ReleasePlanResponse()

        return self._requests.once(request, api.ReleasePlanResponse, release)

    def AssignPlans(self, request: api.AssignPlansRequest, context: ServicerContext) -> api.AssignPlansResponse:
        for plan_id, namespace in request.namespaces.items():
            check_labels(plan_id=plan_id, namespace=namespace)
        with self._content.objects.database.write() as connection:
            self._namespaces.assign(connection, request.namespaces)
        return api.AssignPlansResponse()

    def MeasureNamespace(
        self, request: api.MeasureNamespaceRequest, context: ServicerContext
    ) -> api.MeasureNamespaceResponse:
        require_labels(namespace=request.namespace)
        return self._namespaces.measure(request.namespace)

    def Prune(self, request: api.PruneRequest, context: ServicerContext) -> api.PruneResponse:
        periods = self._periods
        if request.HasField("retention"):
            periods = periods._replace(retention=_microseconds(request.retention, "retention time"))
        if request.HasField("grace"):
            periods = periods._replace(grace=_microseconds(request.grace, "grace period"))
        if done := self._requests.earlier(request, api.PruneResponse):
            return done
        due = expired(clock.now() - periods.retention)
        prune = Prune(self._content.objects, due, periods.grace, Caller(context), in_one_sweep=False)
        response = prune.run(dry_run=request.dry_run)
        return self._requests.once(request, api.PruneResponse, lambda _connection: response)

    def PruneNamespace(
        self, request: api.PruneNamespaceRequest, context: ServicerContext
    ) -> api.PruneNamespaceResponse:
        """No field of Prune could do this: a 0.1.0 replica would pass over it, and prune every namespace."""
        namespace = namespace_name(request.namespace)
        require_namespace(namespace, f"the namespace {namespace}")
        retention = self._periods.retention
        if request.HasField("retention"):
            retention = _microseconds(request.retention, "retention time")
        if done := self._requests.earlier(request, api.PruneNamespaceResponse):
            return done
        is_its = is_checkpoint_within(Namespaces(frozenset({namespace})))
        due = is_its & expired(clock.now() - retention)
        going = self._namespaces.measure_where(due)
        staying = self._namespaces.measure_where(is_its & ~due)
        deleted = going.checkpoint_count
        if not request.dry_run:
            prune = Prune(self._content.objects, due, self._periods.grace, Caller(context), in_one_sweep=False)
            deleted = prune.delete_expired()
        response = api.PruneNamespaceResponse(
            checkpoints_deleted=deleted,
            checkpoints_kept=staying.checkpoint_count,
            bytes_freed=going.stored_bytes,
            bytes_stored=staying.stored_bytes,
        )
        return self._requests.once(request, api.PruneNamespaceResponse, lambda _connection: response)

    def FreeSpace(self, request: api.FreeSpaceRequest, context: ServicerContext) -> api.FreeSpaceResponse:
        if done := self._requests.earlier(request, api.FreeSpaceResponse):
            return done
        objects = self._content.objects
        due = expired(clock.now() - self._periods.retention)
        if request.ended_plans:
            with objects.database.read() as connection:
                due |= needed_by_no_open_plan(connection, clock.now(), self._periods.grace)
        due &= ~provisionally_pinned(clock.now() - self._periods.grace)
        pruned = Prune(objects, due, 0, Caller(context), in_one_sweep=True).run(dry_run=request.dry_run)
        response = self._requests.once(request, api.FreeSpaceResponse, lambda _: api.FreeSpaceResponse(pruned=pruned))
        if not request.dry_run:
            objects.database.shrink()
        return response

    def Verify(self, request: api.VerifyRequest, context: ServicerContext) -> api.VerifyResponse:
        check_labels(plan_id=request.plan_id)
        return verify(self._content, request.plan_id, Caller(context))

    def ProbeStore(self, request: api.ProbeStoreRequest, context: ServicerContext) -> api.ProbeStoreResponse:
        objects = self._content.objects
        objects.packs.probe()
        return api.ProbeStoreResponse(
            content_location=objects.packs.location, database_version=objects.database.checked_version()
        )


def _microseconds(given: Duration, name: str) -> int:
    if given.nanos < 0 or not 0 <= given.seconds <= _MAX_SECONDS:
        raise InvalidArgumentError(Reason.INVALID_DURATION, f"The {name} is out of range. Use zero to 10,000 years.")
    return given.ToMicroseconds()
