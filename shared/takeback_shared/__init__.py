"""Plumbing that every service and the client share."""

import os

# Read when gRPC is first imported. Its fork handlers stall each subprocess that a service starts, and its
# informational lines are noise on a terminal.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
