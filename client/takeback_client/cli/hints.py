"""What the command line adds to an error: the command or flag to try next.

Services and the client library name fields and never flags, because they do not know how they are called.
"""

from __future__ import annotations

import os
import re
import shlex
import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from takeback.plan.v1.plan_pb2 import Failure
from takeback.type.v1.network_pb2 import HostContact
from takeback.type.v1.notice_pb2 import (
    NOTICE_KIND_CREDENTIALS_HIDDEN,
    NOTICE_KIND_NEEDS_HOST_ALLOWED,
    NOTICE_KIND_NEEDS_HOST_ENVIRONMENT,
    NOTICE_KIND_NEEDS_READ_ONLY,
    Notice,
)
from takeback_shared.errors import TakebackError
from takeback_shared.ids import short_id
from takeback_shared.reasons import Reason


@dataclass(frozen=True)
class Hint:
    text: str
    """It may have `{plan}`, `{decision}`, or any key of the error's metadata."""
    when: Mapping[str, str] = field(default_factory=dict)
    """The metadata that an error must have, for a reason with several causes."""
    mentions: str = ""
    """What the message must hold, where no metadata tells the causes apart."""

    def fits(self, message: str, facts: Mapping[str, str]) -> bool:
        placeholders = [name for _, name, _, _ in string.Formatter().parse(self.text) if name]
        can_be_filled = all(facts.get(name) for name in placeholders)
        return can_be_filled and self.mentions in message and self.when.items() <= facts.items()


_UPDATE = Hint("Pass --update to replace it.")
_CHOOSE_PROFILE = Hint("Pass --automation-profile NAME.")
_REPLACE_DECISION = "Run `takeback plan correct {decision} --mode revert --step FILE`."
_INSTEAD_OF_UNDO = [
    Hint("Or run the later steps again without it: `takeback plan undo {decision} --replay`.", {"instead": "replay"}),
    Hint("Start with `takeback plan undo {later}`.", {"instead": "undo_later"}),
    Hint("Or go back to just before it: `takeback plan rollback {plan} {checkpoint}`.", {"instead": "rollback"}),
]

# These read well in a field's place, whatever the reason.
_FLAGS_BY_FIELD = {
    "`allow_drift_percent`": "--allow-drift",
    "`in_phases`": "--in-phases",
    "`schema_only`": "--schema-only",
    "`seed_from`": "--seed-from",
}
# As libpq, node-postgres, asyncpg, pgx and JDBC say it.
_NO_POSTGRESQL = re.compile(
    rb"connection to server (?:at|on socket) .* failed|could not connect to server|\.s\.PGSQL\.[0-9]"
    rb"|(?:ECONNREFUSED|Connect call failed|dial tcp|Connection to) .{0,40}\b5432\b"
)
_TAIL_BYTES = 8192

# Of a reason's hints, the first that fits is printed.
HINTS: Mapping[str, Sequence[Hint]] = {
    Reason.ACTION_EXISTS: [_UPDATE],
    Reason.APPLY_CONFLICT: [Hint(_REPLACE_DECISION, mentions="correct it")],
    Reason.CHECKPOINT_MISSING: [Hint("Pass --mode append.")],
    Reason.COMMITS_NOT_DELIVERABLE: [Hint("`takeback plan apply {plan} --branch NAME` makes one commit of it all.")],
    Reason.CONFIRMATION_NEEDED: [Hint("Pass --checkpoint {checkpoint_id} to apply exactly this state, or --yes.")],
    Reason.DAEMON_PAUSED: [Hint("Or end it with `takeback daemon stop`.")],
    Reason.EXPORT_PATH_UNSAFE: [Hint("Run `takeback checkpoint verify`.")],
    Reason.INVALID_ARGUMENTS: [Hint("Pass --arg {argument}=VALUE.")],
    Reason.INVALID_CORRECTION: [Hint("See `takeback help plan correct` for --mode, --step and --guidance.")],
    Reason.INVALID_PROJECT: [Hint("Pass --resource NAME.", when={"field": "resources"})],
    Reason.INVALID_RESOURCE: [Hint("Pass --strategy rehearsal.", mentions="Set the strategy rehearsal")],
    Reason.INVALID_STEP: [Hint("Open one with `takeback plan open PROJECT --live`.", when={"field": "background"})],
    Reason.INVARIANT_EXISTS: [_UPDATE],
    Reason.LOCAL_PORT_UNAVAILABLE: [Hint("Give it as PORT:LOCAL_PORT.")],
    Reason.MODEL_KEY_MISSING: [Hint("Or pass --share-login, to use your subscription.", {"instead": "login"})],
    Reason.NOT_UNDOABLE: _INSTEAD_OF_UNDO,
    Reason.NOTHING_TO_APPLY: [Hint("Start it with `takeback plan execute {plan}`.")],
    Reason.PATH_UNREADABLE: [Hint("To leave a path out, add the resource with --exclude.")],
    Reason.PLAN_NOT_ALLOWED: [Hint("Leave out --plan.")],
    Reason.PLAN_NOT_LIVE: [Hint("Open one with `takeback plan open PROJECT --live`.")],
    Reason.PLAN_NOT_SERVABLE: [Hint("Make one with `takeback plan open PROJECT`.")],
    Reason.PLAN_REQUIRED: [Hint("Give --plan ID.")],
    Reason.PROFILE_CONFLICT: [_CHOOSE_PROFILE],
    Reason.PROFILE_EXISTS: [_UPDATE],
    Reason.PROFILE_NOT_ALLOWED: [_CHOOSE_PROFILE],
    Reason.PROJECT_EXISTS: [_UPDATE],
    Reason.QUOTA_EXCEEDED: [
        Hint("That is `takeback checkpoint prune --namespace {namespace} --retention 0`.", {"quota": "stored_bytes"})
    ],
    Reason.REHEARSAL_FAILED: [
        Hint("`takeback doctor` shows which PostgreSQL programs rehearsals use.", mentions="The rehearsal copy")
    ],
    Reason.RESOURCE_EXISTS: [_UPDATE],
    Reason.STRATEGY_UNAVAILABLE: [Hint("Choose it with --strategy.")],
    Reason.UNDO_CONFLICT: _INSTEAD_OF_UNDO,
    Reason.UNRESOLVED_CONFLICTS: [Hint("--accept-unmarked-conflicts lets only those without markers through.")],
}


def error_with_hint(error: TakebackError, plan_id: str = "", decision_id: str = "") -> str:
    """The message of a refused call. The ids are those that the command was given."""
    facts = {**_id_facts(plan_id, decision_id), **error.metadata}
    return _with_hint(error.reason, error.message, facts)


def failure_with_hint(failure: Failure, plan_id: str, decision_id: str = "") -> str:
    """The message of a plan's or a run's failure. Empty if there is none."""
    facts = _id_facts(plan_id, failure.decision_id or decision_id)
    return _with_hint(failure.reason, failure.message, facts)


def notice_with_hint(notice: Notice, *, is_short: bool = False) -> str:
    """`is_short` is for `takeback do`, whose user has registered nothing."""
    if is_short and notice.kind in (NOTICE_KIND_NEEDS_HOST_ENVIRONMENT, NOTICE_KIND_NEEDS_READ_ONLY):
        return _for_current_plan(notice)
    if notice.kind == NOTICE_KIND_NEEDS_HOST_ENVIRONMENT:
        return f"{notice.message} Pass --environment host to `resource add --update`, or to `run`."
    if notice.kind == NOTICE_KIND_NEEDS_READ_ONLY and notice.paths:
        folder = shlex.quote(os.fsdecode(notice.paths[0]))
        return f"{notice.message} Pass --read-only {folder} to `resource add --update`, or to `run`."
    if notice.kind == NOTICE_KIND_CREDENTIALS_HIDDEN:
        return f"{notice.message} Pass --secret NAME."
    if notice.kind == NOTICE_KIND_NEEDS_HOST_ALLOWED:
        return f"{notice.message} The flag is --allow-host."
    return notice.message


def _for_current_plan(notice: Notice) -> str:
    cause, _, _ = notice.message.partition(". ")
    after = "after `takeback apply` or `takeback discard`"
    if notice.kind == NOTICE_KIND_NEEDS_HOST_ENVIRONMENT:
        return f"{cause}. Put its folder on PATH. The next plan then has it, {after}."
    if not notice.paths:
        return notice.message
    return f"{cause}. Start the next plan, {after}, with --read-only {shlex.quote(os.fsdecode(notice.paths[0]))}."


def refusal_with_hint(contact: HostContact) -> str:
    return f"{contact.message} Pass --allow-host {shlex.quote(contact.missing_host)}."


def database_hint(output: bytes, *, is_short: bool) -> str:
    """For a command that has failed in a plan without a rehearsal. Empty unless it looked for PostgreSQL."""
    if not _NO_POSTGRESQL.search(output[-_TAIL_BYTES:]):
        return ""
    how = "use a project with a resource from `takeback resource add NAME URL --strategy rehearsal`"
    if is_short:
        how = "start the next plan, after `takeback apply` or `takeback discard`, with --database URL"
    return f"This plan has no PostgreSQL server for commands. For a private copy of your database, {how}."


def _id_facts(plan_id: str, decision_id: str) -> dict[str, str]:
    return {"plan": short_id(plan_id), "decision": short_id(decision_id)}


def _with_hint(reason: str, message: str, facts: Mapping[str, str]) -> str:
    for name, flag in _FLAGS_BY_FIELD.items():
        message = message.replace(name, flag)
    for hint in HINTS.get(reason, ()):
        if hint.fits(message, facts):
            return f"{message} {hint.text.format_map(facts)}"
    return message
