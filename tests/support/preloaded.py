"""Loaded once by the fork server, so that no fork has to. It starts no thread."""

import gc
import importlib

for name in ("sandbox", "checkpoint", "invariant", "plan"):
    importlib.import_module(f"takeback_{name}.app")
for name in ("takeback_local.daemon", "takeback_sandbox.databases.postgres.database", "tests.crashes.victim"):
    importlib.import_module(name)
gc.freeze()
