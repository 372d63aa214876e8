"""The conflict markers that the sandbox service writes in a merge, and that the plan service looks for afterwards."""

OURS_LABEL = "plan"
THEIRS_LABEL = "incoming"
# These include the labels, because a file may show other markers on purpose, as a guide to git does.
MARKER_LINES = (f"\n<<<<<<< {OURS_LABEL}".encode(), f"\n>>>>>>> {THEIRS_LABEL}".encode())
