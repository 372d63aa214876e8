"""`takeback completion`."""

from __future__ import annotations

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

from takeback_client.cli.invocation import Invocation, command

_SHELLS = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


@command(
    """echo 'eval "$(takeback completion bash)"' >> ~/.bashrc""",
    """echo 'eval "$(takeback completion zsh)"' >> ~/.zshrc""",
    "echo 'takeback completion fish | source' >> ~/.config/fish/config.fish",
)
@click.argument("shell", type=click.Choice(list(_SHELLS)))
def completion(invocation: Invocation, shell: str) -> None:
    """Print the script that completes commands in a shell."""
    root = click.get_current_context().find_root().command
    script = _SHELLS[shell](root, {}, "takeback", "_TAKEBACK_COMPLETE").source()
    if shell == "zsh":
        # Without a framework, zsh has not loaded its completion system. The first line must stay first.
        script = script.replace("\n", "\n(( $+functions[compdef] )) || { autoload -Uz compinit && compinit }\n", 1)
    invocation.report({"shell": shell, "script": script}, lambda screen: screen.block(script))
