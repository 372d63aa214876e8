"""A small program that takes the place of a coding agent, for tests that need no real one."""

import os

from tests.support.sandboxes import make_folder

KEY = "the-real-key-of-the-user"

# Each line of its input is a command, which it runs between the two hooks and adds to its conversation.
_SCRIPT = r"""#!/bin/sh
echo "started with: $*"
while read -r command; do
  [ "$command" != quit ] || break
  event=$(jq -n --arg command "$command" '{tool_name: "Bash", tool_input: {command: $command}}')
  printf %s "$event" | /etc/takeback/hook begin || continue
  echo "$command" >>~/.claude/projects/conversation
  sh -c "$command" </dev/null
  printf %s "$event" | /etc/takeback/hook finish
  echo "finished: $command"
done
"""


def install_stand_in(home, monkeypatch, *names, url="http://127.0.0.1:9"):
    """Puts it on PATH under these names. A test that has it call a model gives its own server's `url`."""
    folder = make_folder(home / "bin", dict.fromkeys(names, _SCRIPT))
    for name in names:
        (folder / name).chmod(0o755)
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "CLAUDE", "OPENAI_", "CODEX_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    for provider in ("ANTHROPIC", "OPENAI"):
        monkeypatch.setenv(f"{provider}_BASE_URL", url)
        monkeypatch.setenv(f"{provider}_API_KEY", KEY)
