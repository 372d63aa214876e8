"""Whether this replica should be given work."""

from __future__ import annotations

import threading
import time

from takeback_sandbox.commands.confinement import Confinement
from takeback_sandbox.commands.denials import Obstacle
from takeback_sandbox.replicas import Replicas
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.reasons import Reason

_TRIAL_SECONDS = 20.0


class Readiness:
    def __init__(self, confinement: Confinement, replicas: Replicas) -> None:
        self._confinement = confinement
        self._replicas = replicas
        self._works_until = 0.0
        self.stopping = threading.Event()

    def obstacle(self) -> Obstacle | None:
        """Why commands cannot be confined. A trial starts bubblewrap, so a success is trusted for a while."""
        if self._confinement.unconfined or time.monotonic() < self._works_until:
            return None
        if not (obstacle := self._confinement.obstacle()):
            self._works_until = time.monotonic() + _TRIAL_SECONDS
        return obstacle

    def check(self) -> None:
        if self._replicas.is_displaced:
            raise FailedPreconditionError(
                Reason.REPLICA_NAME_TAKEN,
                "Another process has this replica's name. Give each its own TAKEBACK_REPLICA.",
            )
        if obstacle := self.obstacle():
            raise obstacle.as_error()
