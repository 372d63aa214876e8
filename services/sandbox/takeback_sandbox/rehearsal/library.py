"""Makes rehearsal sandboxes, from a cached base if there is a current one."""

from __future__ import annotations

import hashlib
import secrets
import weakref
from collections.abc import Callable
from functools import partial
from pathlib import Path

from takeback_sandbox.rehearsal.copies import source
from takeback_sandbox.rehearsal.copies.base import ABOUT, About, Base, list_files
from takeback_sandbox.rehearsal.copies.cache import LINK, BaseCache
from takeback_sandbox.rehearsal.copies.programs import ProgramsMissingError, find_programs
from takeback_sandbox.rehearsal.copies.running import CopyMachinery
from takeback_sandbox.rehearsal.copies.seed import SeedRequest, seed
from takeback_sandbox.rehearsal.generations import Generations
from takeback_sandbox.rehearsal.replay.phase_log import PhaseLog
from takeback_sandbox.rehearsal.sandbox import RealSide, RehearsalSandbox
from takeback_sandbox.rehearsal.state import RehearsalFiles
from takeback_sandbox.resources.location import redacted
from takeback_sandbox.resources.resolved import ResolvedResource
from takeback_shared import clock
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.ids import namespace_of
from takeback_shared.reasons import Reason

_UNCONFINED = "its server has to be confined, and bubblewrap does not work here. See `takeback doctor`"
_USUAL_PORT = 5432
_FIRST_OPEN_PORT = 1024


class RehearsalLibrary:
    def __init__(
        self, machinery: CopyMachinery, bases: BaseCache, generations: Generations, phase_log: PhaseLog
    ) -> None:
        self._machinery = machinery
        self._bases = bases
        self._generations = generations
        self._phase_log = phase_log
        self._open: weakref.WeakValueDictionary[Path, RehearsalSandbox] = weakref.WeakValueDictionary()

    def unavailable_reason(self, resource: ResolvedResource) -> str:
        if self._machinery.confinement.unconfined:
            return _UNCONFINED
        try:
            request = self._seed_request(resource)
        except ProgramsMissingError as missing:
            return str(missing)
        if reason := source.unfit_reason(request.target, request.source, request.programs):
            return reason
        return "" if self._bases.newest(_key(resource)) else self._no_room_reason(request)

    def seed(self, resource: ResolvedResource, folder: Path, report: Callable[[str], None], *, anew: bool) -> None:
        """Gives a new sandbox its base."""
        key = _key(resource)
        with self._bases.turn_to_seed(key, partial(report, f"Another plan is copying {resource.name}.")):
            # Both are read first, so that a change during the copying outdates the copy.
            generation = self._generations.of(resource.location)
            fingerprint = source.schema_fingerprint(resource.seed_location)
            cached = None if anew else self._bases.newest(key)
            is_current = cached and (cached.about.generation, cached.about.schema_fingerprint) == (
                generation,
                fingerprint,
            )
            if not (cached and is_current and self._bases.link(cached.folder, folder)):
                self._make_base(resource, folder, report, generation, fingerprint)

    def guess_base(self, resource: ResolvedResource, folder: Path, like: Path | None) -> None:
        """For a sandbox that is about to be restored, which brings the right base if this is another."""
        if self._machinery.confinement.unconfined:
            raise _unavailable(resource, _UNCONFINED)
        if like is not None and self._bases.link((like / LINK).resolve(), folder):
            return
        if newest := self._bases.newest(_key(resource)):
            self._bases.link(newest.folder, folder)

    def open(self, resource: ResolvedResource, folder: Path, workspace_id: str) -> RehearsalSandbox:
        outdate = partial(self._generations.outdate, resource.location)
        real = RealSide(resource.name, resource.location, workspace_id, self._phase_log, outdate)
        sandbox = RehearsalSandbox(self._machinery, RehearsalFiles(folder, self._bases), real)
        self._open[folder] = sandbox
        return sandbox

    def stop_idle_servers(self) -> None:
        for reference in self._open.valuerefs():
            if sandbox := reference():
                sandbox.stop_if_idle(self._machinery.settings.rehearsal_idle_seconds)

    def _seed_request(self, resource: ResolvedResource) -> SeedRequest:
        target = source.describe(resource.location)
        copied = source.describe(resource.seed_location) if resource.definition.seed_from else target
        programs = find_programs(target.major, self._machinery.settings.postgresql_dirs)
        return SeedRequest(target, copied, resource.seed_location, resource.definition.schema_only, programs)

    def _no_room_reason(self, request: SeedRequest) -> str:
        return source.no_room_reason(0 if request.schema_only else request.source.size, self._machinery.scratch.parent)

    def _make_base(
        self, resource: ResolvedResource, folder: Path, report: Callable[[str], None], generation: int, fingerprint: str
    ) -> Base:
        request = self._seed_request(resource)
        if reason := self._no_room_reason(request):
            raise _unavailable(resource, reason)
        target = request.target
        seed_time = clock.now()
        with self._bases.draft() as draft:
            seeded = seed(request, self._machinery.settings, self._machinery.confinement, draft, report)
            about = About(
                token=secrets.token_hex(16),
                key=_key(resource),
                generation=generation,
                schema_fingerprint=fingerprint,
                seed_time=seed_time,
                major=target.major,
                database=target.name,
                role=target.role,
                port=target.port if target.port >= _FIRST_OPEN_PORT else _USUAL_PORT,
                log_start=seeded.log_start,
                highest_table=seeded.highest_table,
                settings=seeded.settings,
                schema_only=request.schema_only,
            )
            (draft / "files" / ABOUT).write_bytes(about.encode())
            report(f"Saving the copy of {resource.name}.")
            return self._bases.add(draft, list_files(draft / "files"), folder)


def _unavailable(resource: ResolvedResource, reason: str) -> FailedPreconditionError:
    return FailedPreconditionError(Reason.STRATEGY_UNAVAILABLE, f"{resource.name} cannot be rehearsed: {reason}.")


def _key(resource: ResolvedResource) -> str:
    """A resource that is registered anew keeps its base, and no namespace gets another's."""
    definition = resource.definition
    parts = (namespace_of(definition.name), redacted(resource.location), definition.seed_from, definition.schema_only)
    return hashlib.sha256(repr(parts).encode()).hexdigest()
