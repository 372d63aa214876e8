"""Prepares a coding agent, a shell or any other program for `Plan.start_program`."""

from takeback_client.programs.agent import agent
from takeback_client.programs.models import ModelChoice
from takeback_client.programs.shell import shell
from takeback_client.running_program import Program, ProgramResult, RunningProgram

__all__ = ["ModelChoice", "Program", "ProgramResult", "RunningProgram", "agent", "shell"]
