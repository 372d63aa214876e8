"""What a wrapped program's call has printed and contacted, as the result of its step."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from takeback.sandbox.v1.workspace_pb2 import RunToolResponse
from takeback.type.v1.program_pb2 import ProgramCall
from takeback_sandbox.process.command import RunningCommand
from takeback_sandbox.process.masking import SecretMasker
from takeback_sandbox.programs.boundaries import OpenCalls, as_call
from takeback_shared.contracts.output import OutputExcerpt


class CallResult:
    """Make it just before the call begins."""

    def __init__(self, call: ProgramCall, program: RunningCommand, secrets: Collection[bytes]) -> None:
        self._is_line = not call.tool
        self._program = program
        self._secrets = secrets
        self._printed_before = program.output.size
        program.take_recent_hosts()

    def response(self, calls: OpenCalls) -> RunToolResponse:
        excerpt = OutputExcerpt()
        printed_size = 0
        for data in self._printed_by_shell() if self._is_line else self._reported_output(calls):
            excerpt.add(data)
            printed_size += len(data)
        output, is_truncated = excerpt.take()
        return RunToolResponse(
            exit_code=next((each.exit_code for each in calls.finished if each.exit_code), 0),
            output=output,
            output_truncated=is_truncated,
            printed_size=printed_size,
            hosts=self._program.take_recent_hosts(),
            had_input=True,
            joined_calls=filter(None, map(as_call, calls.joined)),
            end_unreported=bool(calls.unfinished),
        )

    def _printed_by_shell(self) -> Iterator[bytes]:
        self._program.catch_up()
        return (piece.data for piece in self._program.output.read_so_far(self._printed_before))

    def _reported_output(self, calls: OpenCalls) -> Iterator[bytes]:
        masker = SecretMasker(self._secrets)
        for finished in calls.finished:
            if finished.output:
                yield masker.mask(finished.output.removesuffix("\n").encode(errors="replace") + b"\n")
        yield masker.finish()
