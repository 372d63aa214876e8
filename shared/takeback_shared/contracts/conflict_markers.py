"""The conflict markers that the sandbox service writes in a merge, and that the plan service looks for afterwards."""

import re

OURS_LABEL = "plan"
THEIRS_LABEL = "incoming"
# It includes the labels, because a file may show other markers on purpose, as a guide to git does.
# A formatter may have indented the line.
MARKER_LINE = re.compile(rf"\n[ \t]*(<<<<<<< {OURS_LABEL}|>>>>>>> {THEIRS_LABEL})".encode())
