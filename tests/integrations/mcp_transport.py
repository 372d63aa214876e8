"""Connects the MCP SDK's client to a plan's server in the same process."""

import queue
from contextlib import asynccontextmanager

import anyio
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from takeback_client.mcp.protocol import Connection
from takeback_client.mcp.server import PlanServer


@asynccontextmanager
async def in_process(client, plan):
    requests = queue.SimpleQueue()
    answers = queue.SimpleQueue()
    to_server, from_client = anyio.create_memory_object_stream()
    to_client, from_server = anyio.create_memory_object_stream(100)

    async def pass_requests():
        async for each in from_client:
            requests.put(each.message.model_dump_json(by_alias=True, exclude_unset=True).encode())

    async def pass_answers():
        while line := await anyio.to_thread.run_sync(answers.get):
            await to_client.send(SessionMessage(jsonrpc_message_adapter.validate_json(line)))

    connection = Connection(PlanServer(client, plan), answers.put)
    async with to_server, from_client, to_client, from_server, anyio.create_task_group() as tasks:
        tasks.start_soon(anyio.to_thread.run_sync, connection.serve, iter(requests.get, None))
        tasks.start_soon(pass_requests)
        tasks.start_soon(pass_answers)
        try:
            yield from_server, to_server
        finally:
            requests.put(None)
            answers.put(None)
            tasks.cancel_scope.cancel()
