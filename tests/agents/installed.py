"""Where `scripts/install-agents` puts the pinned agents."""

import shutil
from pathlib import Path

TOOLS = Path(__file__).parents[2] / ".agent-tools"
# Node may lie anywhere, and so may another copy of an agent. So the pinned ones come first.
PATH = f"{TOOLS}/npm/bin:{TOOLS}/aider/bin:{Path(shutil.which('node')).parent}:/usr/bin:/bin"
