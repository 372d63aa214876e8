"""Lets async frameworks call the blocking client, and stop a step by cancelling its task."""

from __future__ import annotations

import asyncio
import contextvars
import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import ParamSpec, TypeVar

from takeback_client.running_step import RunningStep
from takeback_shared.errors import TakebackError
from takeback_shared.reasons import Reason

log = logging.getLogger(__name__)
Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class _Task:
    """What a thread knows of the task that waits for it."""

    def __init__(self) -> None:
        self.is_cancelled = False
        self.running: RunningStep | None = None


_task: contextvars.ContextVar[_Task] = contextvars.ContextVar("task")


async def in_thread(work: Callable[Parameters, Result], *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
    """Each call has a thread of its own: in the loop's small pool, those that wait their turn would starve the rest."""
    task = _Task()
    context = contextvars.copy_context()
    context.run(_task.set, task)
    thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="takeback")
    try:
        return await asyncio.wrap_future(thread.submit(context.run, partial(work, *args, **kwargs)))
    except asyncio.CancelledError:
        task.is_cancelled = True
        if task.running is not None:
            threading.Thread(target=stop, args=(task.running,)).start()
        raise
    finally:
        thread.shutdown(wait=False)


def raise_if_cancelled() -> None:
    task = _task.get(None)
    if task is not None and task.is_cancelled:
        raise asyncio.CancelledError


def stop_if_cancelled(running: RunningStep) -> None:
    """Has the step stopped if the task that waits for this thread is cancelled, now or later."""
    if task := _task.get(None):
        # Each side writes its own field before it reads the other's, so at least one of them stops the step.
        task.running = running
        if task.is_cancelled:
            stop(running)


def stop(running: RunningStep) -> None:
    """For a caller that is already leaving with another exception."""
    try:
        running.stop()
    except TakebackError as failure:
        # A file tool ends at once anyway, and a step at a gate is a person's to answer.
        if failure.reason != Reason.NOT_RUNNING:
            log.warning("Decision %s may still be running. %s", running.decision_id, failure.message)
