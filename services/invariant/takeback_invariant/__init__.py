"""The invariant service: rules, their resolution and verdicts."""
