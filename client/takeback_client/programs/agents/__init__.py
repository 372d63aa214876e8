"""One profile for each agent. To add one, add its module and name it here."""

from takeback_client.programs.agents import aider, claude, codex, gemini, opencode

PROFILES = {
    each.name: each for each in (claude.PROFILE, codex.PROFILE, gemini.PROFILE, opencode.PROFILE, aider.PROFILE)
}
