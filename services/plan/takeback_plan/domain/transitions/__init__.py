"""The only code that changes a plan's state, which `tests/plan/test_transitions.py` enforces.

Each function takes a `PlanDraft` and changes it in memory. The result follows from its arguments alone.
"""
