"""A plan's decision tree, and one decision in full."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence

from takeback.plan.v1 import decision_pb2 as pb
from takeback_client.cli.screen import Screen, Styled, Text, shorten, visible, width
from takeback_client.cli.views.verdicts import show_verdicts
from takeback_client.cli.views.words import coloured, count, local_time, mark, short, show_paths, tool_input
from takeback_client.values import as_text, word

_NAME_WIDTH = 32
# The id, the mark and the gaps between columns.
_FIXED_WIDTH = 17
_FRAMING = {pb.DECISION_TYPE_PROMPT: "plan", pb.DECISION_TYPE_INVARIANT: "rule", pb.DECISION_TYPE_STRATEGY: "strategy"}


def show_tree(screen: Screen, decisions: Sequence[pb.Decision], undone: Container[str] = ()) -> None:
    rows = [
        (branch, each, visible(shorten(each.name, _NAME_WIDTH)), outcome(each, undone))
        for branch, each in _walk(decisions)
    ]
    name_column = max((len(branch) + width(name) for branch, _, name, _ in rows), default=0)
    outcome_column = max((len(result.text) for *_, result in rows), default=0)
    room = max(screen.columns - name_column - outcome_column - _FIXED_WIDTH, 20)
    for branch, decision, name, result in rows:
        faded = "dim" if decision.superseded else ""
        detail = tool_input(decision.step) or decision.guidance or decision.reasoning.chosen_option
        detail = "" if detail.strip() == name else shorten(detail, room)
        screen.line(
            Styled(short(decision.decision_id), faded or "cyan"),
            Styled(f"  {branch}", "dim"),
            mark_of(decision, undone),
            Styled(f" {name}", faded),
            " " * (name_column - len(branch) - width(name) + 2),
            result,
            Styled(detail and " " * (outcome_column - len(result.text) + 2) + detail, "dim"),
        )


def _walk(decisions: Sequence[pb.Decision]) -> Iterator[tuple[str, pb.Decision]]:
    """Each decision with the lines that lead to it. It keeps its own stack, because a history can be deep."""
    known = {decision.decision_id for decision in decisions}
    children: defaultdict[str, list[pb.Decision]] = defaultdict(list)
    for decision in decisions:
        children[decision.parent_id if decision.parent_id in known else ""].append(decision)
    stack = [("", "", root) for root in reversed(children[""])]
    while stack:
        branch, stem, decision = stack.pop()
        yield branch, decision
        for place, child in enumerate(reversed(children[decision.decision_id])):
            stack.append((stem + ("├─ " if place else "└─ "), stem + ("│  " if place else "   "), child))


def mark_of(decision: pb.Decision, undone: Container[str] = ()) -> Styled:
    if decision.superseded or decision.decision_id in undone:
        return Styled("↶", "dim")
    return Styled("•", "dim") if decision.type in _FRAMING else mark(decision.status)


def outcome(decision: pb.Decision, undone: Container[str] = ()) -> Styled:
    """What became of a decision, in a few words."""
    run, status = decision.run, word(pb.RunStatus, decision.status)
    if decision.superseded:
        return Styled("superseded", "dim")
    if decision.decision_id in undone:
        return Styled("undone", "dim")
    if decision.type in _FRAMING:
        return Styled(_FRAMING[decision.type], "dim")
    exit_code = f", exit {decision.exit_code}" if decision.exit_code else ""
    if status != "succeeded":
        broken = ", ".join(verdict.invariant for verdict in run.verdicts if verdict.blocking)
        return Styled(status + (f" by {broken}" if broken else exit_code), coloured(status).style)
    changed = count(run.changed_path_count, "change") if run.changed_path_count else "no change"
    return Styled(changed + exit_code + (", kept" if run.kept_from else ""), "")


def show_decision(screen: Screen, decision: pb.Decision, runs: Sequence[pb.Run] = ()) -> None:
    run, reasoning = decision.run, decision.reasoning
    status = coloured(word(pb.RunStatus, decision.status))
    screen.line(Styled(f"Decision {decision.decision_id}", "bold"), "  ", status, ", superseded" * decision.superseded)
    screen.fields(
        [
            ("Name", decision.name),
            ("Type", word(pb.DecisionType, decision.type)),
            ("Plan", decision.plan_id),
            ("Proposed", f"{local_time(decision.create_time)} by {decision.created_by}"),
            ("Question", reasoning.question),
            ("Chosen", "" if decision.HasField("step") else reasoning.chosen_option),
            *(("Instead of", alternative) for alternative in reasoning.alternatives),
            ("Rationale", reasoning.rationale),
            ("Confidence", f"{decision.confidence:g}"),
            ("Tokens", f"{run.token_count:,}" if run.token_count else ""),
            ("Takes back", decision.target_decision_id),
            ("Guidance", decision.guidance),
            ("Answered by", run.answered_by),
            ("Resource", run.resource or decision.step.resource),
            (
                "Network",
                Styled("yes, so no rollback undoes all that it does", "yellow") if decision.step.network else "",
            ),
            ("Secrets", ", ".join(decision.step.secrets)),
            *(("Variable", f"{name}={value}") for name, value in sorted(decision.step.env.items())),
            ("Exit code", str(decision.exit_code) if decision.HasField("exit_code") else ""),
            ("Before", run.before_checkpoint_id),
            ("After", run.after_checkpoint_id),
            ("Problem", Styled(run.error.message, "red")),
        ]
    )
    _show_input(screen, decision)
    if decision.output:
        screen.heading("Output" + (", cut at the limit" if run.output_truncated else ""))
        screen.block(as_text(decision.output), indent="  ")
    if run.changed_path_count:
        screen.heading("Changed, then put back" if run.restored else "Changed")
        show_paths(screen, run.changed_paths, run.changed_path_count)
    if run.notices:
        screen.heading("Not kept")
        for notice in run.notices:
            screen.line("  ", notice.message)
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
        ("Content", as_text(step.write_file.content)),
        ("Replaces every" if step.edit_file.replace_all else "Replaces", as_text(step.edit_file.old_text)),
        ("With", as_text(step.edit_file.new_text)),
    ):
        if text:
            screen.heading(title)
            screen.block(text, indent="  ")


def _run_row(run: pb.Run) -> list[Text]:
    status = coloured(word(pb.RunStatus, run.status))
    kept = "effect kept without running" if run.kept_from else ""
    return [local_time(run.start_time), str(run.attempt), status, short(run.before_checkpoint_id), kept]
