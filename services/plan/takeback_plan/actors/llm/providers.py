"""Makes one model call through pydantic-ai. Tools are only described to it: running them is the driver's job."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import httpx2
from pydantic_ai import exceptions
from pydantic_ai.direct import model_request
from pydantic_ai.messages import InstructionPart, ModelMessage, ModelResponse
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from takeback_plan.actors.llm.endpoints import WHERE, Api, Endpoint
from takeback_plan.actors.llm.limits import CONTEXT_FULL
from takeback_plan.actors.llm.messages import as_request, as_response, filled_the_context, reply_from
from takeback_plan.actors.llm.settings import LlmSettings
from takeback_plan.domain.turns import Reply, Turn, TurnInput
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.reasons import Reason
from takeback_shared.text import one_line

_WATCH_SECONDS = 0.5
_CONNECT_SECONDS = 10
# The clients wait up to this long between tries.
_PAUSE_SECONDS = 120
_BYTES_A_TOKEN = 4
_PLAIN_HEADERS = ("host", "accept", "accept-encoding", "connection", "content-length", "content-type", "user-agent")


@dataclass(frozen=True)
class Question:
    instructions: str
    tools: Mapping[str, dict[str, Any]]
    strategizing: bool
    earlier: Sequence[Turn]
    turn_input: TurnInput
    output_tokens: int


@dataclass(frozen=True)
class Answer:
    reply: Reply
    input_tokens: int
    output_tokens: int
    estimated: bool
    context_full: bool


def ask(endpoint: Endpoint, question: Question, settings: LlmSettings, watch: Callable[[], None]) -> Answer:
    """`watch` is called now and then, and ends the call by raising."""

    async def watched() -> Answer:
        call = asyncio.create_task(_ask(endpoint, question, settings))
        while True:
            await asyncio.wait([call], timeout=_WATCH_SECONDS)
            if call.done():
                return call.result()
            watch()

    return asyncio.run(watched())


async def _ask(endpoint: Endpoint, question: Question, settings: LlmSettings) -> Answer:
    parameters = ModelRequestParameters(
        instruction_parts=[InstructionPart(content=question.instructions)],
        function_tools=[_definition(name, schema) for name, schema in question.tools.items()],
    )
    options = ModelSettings(
        max_tokens=question.output_tokens,
        max_retries=settings.llm_retries,
        request_timeout=(settings.llm_timeout_seconds + _PAUSE_SECONDS) * (settings.llm_retries + 1),
        cache=endpoint.api is not Api.COMPATIBLE,
    )
    async with _http_client(endpoint, settings) as http:

        async def request(model: Model) -> Answer:
            messages = list(_messages(endpoint, question, model.system))
            response = await model_request(
                model, messages, model_settings=options, model_request_parameters=parameters, instrument=False
            )
            return _answer(question, response)

        model = _model(endpoint, http)
        try:
            try:
                return await request(model)
            except exceptions.ModelHTTPError as refusal:
                if endpoint.api is not Api.COMPATIBLE or not _refuses_max_tokens(refusal):
                    raise
            return await request(_compatible_model(endpoint, http, max_completion_tokens=True))
        # A server can make the clients fail in any way, and their exceptions may quote the key: none is passed on.
        except Exception as failure:  # noqa: BLE001
            raise _explained(endpoint, failure) from None


def _http_client(endpoint: Endpoint, settings: LlmSettings) -> httpx2.AsyncClient:
    timeout = httpx2.Timeout(settings.llm_timeout_seconds, connect=_CONNECT_SECONDS)
    try:
        # A redirect would take the key to an address that the operator did not name.
        return httpx2.AsyncClient(timeout=timeout, follow_redirects=False)
    except (ImportError, OSError, ValueError, httpx2.InvalidURL) as failure:
        # Its text can hold a proxy's password.
        raise FailedPreconditionError(
            Reason.MODEL_UNREACHABLE,
            f"Model {endpoint} cannot be called with these proxy or certificate settings ({type(failure).__name__}). "
            f"Check ALL_PROXY, HTTPS_PROXY, HTTP_PROXY and SSL_CERT_FILE {WHERE}. A SOCKS proxy needs `socksio`.",
        ) from None


def _model(endpoint: Endpoint, http: httpx2.AsyncClient) -> Model:
    """Imports only the client that it needs, since each takes a second."""
    if endpoint.api is Api.ANTHROPIC:
        from anthropic import AsyncAnthropic
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        client = AsyncAnthropic(api_key=endpoint.key, base_url=endpoint.url, http_client=http, open_telemetry=False)
        return AnthropicModel(endpoint.model_name, provider=AnthropicProvider(anthropic_client=client))

    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel, OpenAIResponsesModelSettings
    from pydantic_ai.providers.openai import OpenAIProvider

    access: dict[str, Any] = {"base_url": endpoint.url, "api_key": endpoint.key, "http_client": http}
    if endpoint.api is Api.OPENAI:
        # The conversation is kept here, where a rollback can rewind it.
        stateless = OpenAIResponsesModelSettings(openai_store=False)
        return OpenAIResponsesModel(endpoint.model_name, provider=OpenAIProvider(**access), settings=stateless)
    if endpoint.api is Api.OPENAI_CHAT:
        return OpenAIChatModel(endpoint.model_name, provider=OpenAIProvider(**access))

    async def send_only_its_own_key(request: httpx2.Request) -> None:
        # OpenAI's client adds headers from OPENAI_ variables, which are not this server's to see.
        for name in set(request.headers) - set(_PLAIN_HEADERS):
            del request.headers[name]
        if endpoint.key:
            request.headers["authorization"] = f"Bearer {endpoint.key}"

    http.event_hooks["request"].append(send_only_its_own_key)
    # Servers such as Ollama pass over `max_completion_tokens` in silence, while those that need it say so.
    return _compatible_model(endpoint, http, max_completion_tokens=False)


def _compatible_model(endpoint: Endpoint, http: httpx2.AsyncClient, *, max_completion_tokens: bool) -> Model:
    """`max_completion_tokens` is whether the output limit is sent under that name, instead of as `max_tokens`."""
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.profiles.openai import OpenAIModelProfile
    from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider

    provider = OpenAICompatibleProvider(
        endpoint.provider,
        base_url=endpoint.url,
        api_key=endpoint.key,
        http_client=http,
        profile=OpenAIModelProfile(openai_chat_supports_max_completion_tokens=max_completion_tokens),
    )
    return OpenAIChatModel(endpoint.model_name, provider=provider)


def _refuses_max_tokens(refusal: exceptions.ModelHTTPError) -> bool:
    return refusal.status_code == 400 and "max_tokens" in _detail(refusal)


def _definition(name: str, schema: Mapping[str, Any]) -> ToolDefinition:
    parameters = {key: value for key, value in schema.items() if key != "description"}
    return ToolDefinition(name=name, description=schema["description"], parameters_json_schema=parameters, strict=False)


def _messages(endpoint: Endpoint, question: Question, provider: str) -> Iterator[ModelMessage]:
    for turn in question.earlier:
        # Anthropic binds a model's thinking to the tools that it had, and those change with the phase.
        stale = endpoint.api is Api.ANTHROPIC and turn.strategizing != question.strategizing
        yield as_request(turn.input)
        yield as_response(turn.reply, provider, with_thoughts=not stale)
    yield as_request(question.turn_input)


def _answer(question: Question, response: ModelResponse) -> Answer:
    reply = reply_from(response)
    usage = response.usage
    received = len(reply.encode())  # One that cannot be stored fails here, as the provider's fault.
    full = filled_the_context(response)
    if usage.total_tokens:
        return Answer(reply, usage.input_tokens, usage.output_tokens, estimated=False, context_full=full)
    # Some servers report no use, and a limit must still be reached.
    said = sum(len(each.encode()) for each in (*question.earlier, question.turn_input))
    sent = said + len(question.instructions + json.dumps(question.tools))
    return Answer(reply, sent // _BYTES_A_TOKEN, received // _BYTES_A_TOKEN, estimated=True, context_full=full)


def _explained(endpoint: Endpoint, failure: Exception) -> FailedPreconditionError:
    def error(reason: Reason, what: str) -> FailedPreconditionError:
        return FailedPreconditionError(reason, f"Model {endpoint} {what}.")

    said = _detail(failure)
    if endpoint.key:
        said = said.replace(endpoint.key, "***")
    said = one_line(said, 300).removesuffix(".")
    status = failure.status_code if isinstance(failure, exceptions.ModelHTTPError) else 0
    if status == 401 or isinstance(failure, exceptions.ModelAuthenticationError):
        # What the provider said is left out, since it may quote a part of a wrong key.
        return error(Reason.MODEL_KEY_REFUSED, f"refused the key. Set {endpoint.key_variable} {WHERE}")
    if status == 404 or isinstance(failure, exceptions.ModelNotFoundError):
        remedy = f"Fix the action's `model` and start a new plan, or check {endpoint.url_variable}"
        return error(Reason.MODEL_NOT_FOUND, f"was not found ({said}). {remedy}")
    if isinstance(failure, exceptions.ModelContextWindowExceededError):
        return error(Reason.MODEL_CONTEXT_FULL, CONTEXT_FULL)
    if isinstance(failure, exceptions.ModelQuotaExceededError):
        return error(Reason.MODEL_QUOTA_USED, f"has no quota left ({said}). Raise it with the provider")
    if isinstance(failure, exceptions.ModelRateLimitError):
        return error(Reason.MODEL_RATE_LIMITED, f"stayed rate-limited ({said}). Wait a while")
    if isinstance(failure, exceptions.ModelTimeoutError | exceptions.ModelRequestTimeout):
        return error(Reason.MODEL_TIMEOUT, "did not answer in time. If it is slow, raise TAKEBACK_LLM_TIMEOUT_SECONDS")
    if isinstance(failure, exceptions.ModelConnectionError):
        return error(Reason.MODEL_UNREACHABLE, f"cannot be reached. Check the network and {endpoint.url_variable}")
    kind = f"HTTP {status}" if status else type(failure).__name__
    return error(Reason.MODEL_FAILED, f"failed ({kind}: {said})")


def _detail(failure: Exception) -> str:
    body = failure.body if isinstance(failure, exceptions.ModelAPIError) else None
    for key in ("error", "message"):
        body = body.get(key, body) if isinstance(body, dict) else body
    return str(body or failure)
