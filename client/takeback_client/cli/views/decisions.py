"""One decision in full."""

from __future__ import annotations

from collections.abc import Sequence

from takeback.plan.v1 import decision_pb2 as pb
from takeback_client.cli.hints import failure_with_hint, notice_with_hint, refusal_with_hint
from takeback_client.cli.screen import Screen
from takeback_client.cli.views.paths import show_paths
from takeback_client.cli.views.verdicts import show_verdicts
from takeback_client.presentation.decisions import how_it_runs, joined_calls, model_in_words, resume_command, tool_input
from takeback_client.presentation.statuses import coloured
from takeback_client.presentation.text import Printable, Styled
from takeback_client.presentation.words import local_time
from takeback_client.values import as_text
from takeback_shared.contracts.hosts import contacted, refused
from takeback_shared.contracts.notices import HINT_KINDS
from takeback_shared.enums import enum_word
from takeback_shared.ids import short_id


def show_decision(screen: Screen, decision: pb.Decision, runs: Sequence[pb.Run] = ()) -> None:
    run = decision.run
    reasoning = decision.reasoning
    status = coloured(enum_word(pb.RunStatus, decision.status))
    superseded = ", superseded" if decision.superseded else ""
    screen.line(Styled(f"Decision {decision.decision_id}", "bold"), "  ", status, superseded)
    screen.fields(
        [
            ("Name", decision.name),
            ("Type", enum_word(pb.DecisionType, decision.type)),
            ("Plan", decision.plan_id),
            ("Proposed", f"{local_time(decision.create_time)} by {decision.created_by}"),
            ("Question", reasoning.question),
            ("Chosen", "" if decision.HasField("step") else reasoning.chosen_option),
            *(("Instead of", alternative) for alternative in reasoning.alternatives),
            ("Rationale", reasoning.rationale),
            ("Confidence", "" if decision.step.call.tool else f"{decision.confidence:g}"),
            ("Tokens", f"{run.token_count:,}" if run.token_count else ""),
            ("Takes back", decision.target_decision_id),
            ("Guidance", decision.guidance),
            ("Answered by", run.answered_by),
            ("Resource", run.resource or decision.step.resource),
            (
                "Network",
                Styled("yes, so no rollback undoes all that it does", "yellow") if decision.step.network else "",
            ),
            ("Runs", Styled(how_it_runs(decision.step), "yellow")),
            *(("Model", Styled(model_in_words(model), "yellow")) for model in decision.step.wrapping.models),
            ("Asks for hosts", Styled(", ".join(decision.step.allow_hosts), "yellow")),
            ("Contacted", ", ".join(contacted(run.hosts))),
            *(("Refused", refusal_with_hint(contact)) for contact in refused(run.hosts)),
            ("Secrets", ", ".join(decision.step.secrets)),
            *(("Variable", f"{name}={value}") for name, value in sorted(decision.step.env.items())),
            ("Exit code", _exit_code(decision)),
            ("Before", run.before_checkpoint_id),
            ("After", run.after_checkpoint_id),
            ("Problem", Styled(failure_with_hint(run.error, decision.plan_id, decision.decision_id), "red")),
        ]
    )
    _show_input(screen, decision)
    if decision.output:
        screen.heading("Output, cut at the limit" if run.output_truncated else "Output")
        screen.block(as_text(decision.output), indent="  ")
    if run.changed_path_count:
        screen.heading("Changed, then put back" if run.restored else "Changed")
        show_paths(screen, run.changed_paths, run.changed_path_count)
    not_kept = [notice for notice in run.notices if notice.kind not in HINT_KINDS]
    hints = [notice for notice in run.notices if notice.kind in HINT_KINDS]
    for heading, notices in (("Not kept", not_kept), ("Hidden from it", hints)):
        if notices:
            screen.heading(heading)
        for notice in notices:
            screen.line("  ", notice_with_hint(notice))
    if run.verdicts:
        screen.heading("Rules")
        show_verdicts(screen, run.verdicts)
    if len(runs) > 1:
        screen.heading("Runs")
        screen.table(map(_run_row, runs), ("started", "attempt", "status", "before", ""), indent="  ")


def _show_input(screen: Screen, decision: pb.Decision) -> None:
    """All of it, since this is what a person approves."""
    step = decision.step
    for title, text in (
        ("Step", tool_input(step)),
        ("Calls that overlapped with it", "\n".join(joined_calls(decision.run))),
        ("Or, to go on with a conversation", resume_command(step)),
        ("Content", as_text(step.write_file.content)),
        ("Replaces every" if step.edit_file.replace_all else "Replaces", as_text(step.edit_file.old_text)),
        ("With", as_text(step.edit_file.new_text)),
    ):
        if text:
            screen.heading(title)
            screen.block(text, indent="  ")


def _run_row(run: pb.Run) -> list[Printable]:
    status = coloured(enum_word(pb.RunStatus, run.status))
    kept = "effect kept without running" if run.kept_from else ""
    return [local_time(run.start_time), str(run.attempt), status, short_id(run.before_checkpoint_id), kept]


def _exit_code(decision: pb.Decision) -> str:
    if decision.run.end_unreported and not decision.exit_code:
        return "not reported: the call may have been declined or cut off"
    if decision.step.call.tool and not decision.exit_code:
        return ""  # Not every agent tells its hooks of a failure.
    return str(decision.exit_code) if decision.HasField("exit_code") else ""
