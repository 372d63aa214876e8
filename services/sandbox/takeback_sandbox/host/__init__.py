"""The machine that the service runs on: its system calls, mounts, locks, git program and data folder."""
