"""The machine that a process runs on: its disks, its processes and the versions of its programs."""
