"""Makes calls to a daemon that may die or run out of space, and fails for any other reason that it gives."""

import re
import time
from collections import Counter

from takeback_shared.errors import TakebackError
from takeback_shared.ids import new_id
from tests.crashes.victim import METHODS, KilledError, MismatchError

MOST_TRIES = 50


def require(holds, problem):
    if not holds:
        raise MismatchError(problem)


class Caller:
    def __init__(self, victim, disks):
        self.victim = victim
        self.disks = disks
        self.outcomes = Counter()
        self.journal = []
        self.begin()

    def begin(self):
        """Forgets earlier kills and full disks, which excuse nothing from here on."""
        self._began = time.monotonic()
        self._kills = len(self.victim.kills)
        self.expected = set()
        """The reasons of the errors that the model expects."""
        self.command_failed = False
        """Whether a step's command has met a full disk, and so may have done part of its work."""

    def was_full(self):
        return self.disks.was_full_since(self._began)

    def was_killed(self):
        return len(self.victim.kills) > self._kills

    def excuse(self, error, what):
        """Only a full disk, if it is named, and a step that was killed too often are reasons to fail."""
        self.journal.append(f"  {what}: {error.reason}: {error.message}")
        if error.reason in self.expected:
            return
        named = error.reason == "DISK_FULL" and "Free some space" in error.message
        # A step's own command and a git server say it in their own ways.
        anothers = error.reason == "STEP_FAILED" or error.message.startswith("`git push` failed")
        # Where git or SQLite gives no cause, Takeback looks at the disk, which a timer may have freed just then.
        too_late = self.disks.frees_itself and re.search(r"`git \S+` failed|unable to open database|I/O", error.message)
        full = (named or anothers or too_late) and self.was_full()
        interrupted = error.reason == "STEP_INTERRUPTED" and self.was_killed()
        require(full or interrupted, f"{what} failed with {error.reason}: {error.message}")
        self.command_failed |= error.reason == "STEP_FAILED"
        self.outcomes[f"errors of {error.reason}"] += 1
        self.disks.wait_for_room()

    def try_once(self, method, **fields):
        try:
            reply = self.victim.call(method, **fields)
        except KilledError:
            return "killed", None
        except TakebackError as error:
            self.excuse(error, method)
            return "refused", None
        failed = "plan" in reply.DESCRIPTOR.fields_by_name and reply.plan.HasField("error")
        return "refused" if failed else "acknowledged", reply

    def refusal(self, method, **fields):
        """The reason for which a request is refused, as it must be."""
        for _ in range(MOST_TRIES):
            try:
                self.victim.call(method, request_id=new_id(), **fields)
            except KilledError:
                continue
            except TakebackError as error:
                if error.reason != "DISK_FULL":
                    return error.reason
                self.excuse(error, method)
            else:
                raise MismatchError(f"{method} was not refused")
        raise MismatchError(f"{method} is never answered")

    def listed(self, method, items, **fields):
        found = []
        token = ""
        while True:
            page = self.call(method, page_size=1000, page_token=token, **fields)
            found += getattr(page, items)
            if not (token := page.next_page_token):
                return found

    def call(self, method, **fields):
        """Repeats a request until it is answered."""
        if "request_id" in METHODS[method][1].DESCRIPTOR.fields_by_name:
            fields["request_id"] = new_id()
        for _ in range(MOST_TRIES * 10):
            try:
                return self.victim.call(method, **fields)
            except KilledError:
                pass
            except TakebackError as error:
                self.excuse(error, method)
                if "request_id" in fields and not method.startswith("Create"):
                    fields["request_id"] = new_id()  # The refusal may be on record as this one's result.
        raise MismatchError(f"{method} is never answered")
