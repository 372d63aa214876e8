"""Whether this replica should be given work."""

from __future__ import annotations

import threading
import time

from takeback_sandbox.process.confinement import Confinement
from takeback_sandbox.process.denials import Denial
from takeback_sandbox.workspaces.replicas import Replicas
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.reasons import Reason

_TRIAL_SECONDS = 20.0


class Readiness:
    def __init__(self, confinement: Confinement, replicas: Replicas) -> None:
        self._confinement = confinement
        self._replicas = replicas
        self._works_until = 0.0
        self.stopping = threading.Event()

    def denial(self) -> Denial | None:
        """Why commands cannot be confined. A trial starts bubblewrap, so a success is trusted for a while."""
        if self._confinement.unconfined or time.monotonic() < self._works_until:
            return None
        if not (denial := self._confinement.denial()):
            self._works_until = time.monotonic() + _TRIAL_SECONDS
        return denial

    def check(self) -> None:
        if self._replicas.is_displaced:
            raise FailedPreconditionError(
                Reason.REPLICA_NAME_TAKEN,
                "Another process has this replica's name. Give each its own TAKEBACK_REPLICA.",
            )
        if denial := self.denial():
            raise denial.as_error()
