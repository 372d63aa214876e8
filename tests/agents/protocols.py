"""The four model APIs: what a request in each holds, and how each answers, whole or as a stream of events."""

import itertools
import json

_numbers = itertools.count(1)


def _new_id(prefix):
    return f"{prefix}_{next(_numbers):06}"


class AnthropicMessages:
    def tools(self, body):
        return {tool["name"] for tool in body.get("tools", ())}

    def messages(self, body):
        return body.get("messages", [])

    def is_from_model(self, message):
        return message["role"] == "assistant"

    def whole(self, reply, model):
        if isinstance(reply, str):
            content = [{"type": "text", "text": reply}]
        else:
            content = [
                {"type": "tool_use", "id": _new_id("toolu"), "name": call.name, "input": call.arguments}
                for call in reply
            ]
        return {
            "id": _new_id("msg"),
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": content,
            "stop_reason": "end_turn" if isinstance(reply, str) else "tool_use",
            "usage": {"input_tokens": 10, "output_tokens": 10},
        }

    def events(self, reply, model):
        message = self.whole(reply, model)
        yield {"type": "message_start", "message": {**message, "content": [], "stop_reason": None}}
        for index, block in enumerate(message["content"]):
            if block["type"] == "text":
                empty = {**block, "text": ""}
                delta = {"type": "text_delta", "text": block["text"]}
            else:
                empty = {**block, "input": {}}
                delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
            yield {"type": "content_block_start", "index": index, "content_block": empty}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        yield {"type": "message_delta", "delta": {"stop_reason": message["stop_reason"]}, "usage": message["usage"]}
        yield {"type": "message_stop"}


class OpenAIResponses:
    def tools(self, body):
        offered = list(body.get("tools", ()))
        for item in self.messages(body):
            if item.get("type") == "additional_tools":
                offered += item["tools"]
        return {tool.get("name", tool["type"]) for group in offered for tool in group.get("tools", [group])}

    def messages(self, body):
        return body.get("input", [])

    def is_from_model(self, message):
        return message.get("role") == "assistant" or message.get("type") in ("function_call", "custom_tool_call")

    def whole(self, reply, model):
        if isinstance(reply, str):
            text = {"type": "output_text", "text": reply, "annotations": []}
            output = [{"type": "message", "id": _new_id("msg"), "role": "assistant", "content": [text]}]
        else:
            output = [self._item(call) for call in reply]
        return {
            "id": _new_id("resp"),
            "object": "response",
            "created_at": 0,
            "status": "completed",
            "model": model,
            "output": output,
            "usage": {"input_tokens": 10, "output_tokens": 10, "total_tokens": 20},
        }

    def events(self, reply, model):
        response = self.whole(reply, model)
        yield {"type": "response.created", "response": {**response, "status": "in_progress", "output": []}}
        for index, item in enumerate(response["output"]):
            if item["type"] == "message":
                yield {"type": "response.output_item.added", "output_index": index, "item": {**item, "content": []}}
                yield {"type": "response.output_text.delta", "item_id": item["id"], "delta": reply}
            else:
                yield {"type": "response.output_item.added", "output_index": index, "item": item}
            yield {"type": "response.output_item.done", "output_index": index, "item": item}
        yield {"type": "response.completed", "response": response}

    def _item(self, call):
        item = {"id": _new_id("fc"), "call_id": _new_id("call"), "name": call.name, "status": "completed"}
        if call.namespace:
            item["namespace"] = call.namespace
        if isinstance(call.arguments, str):
            return {**item, "type": "custom_tool_call", "input": call.arguments}
        return {**item, "type": "function_call", "arguments": json.dumps(call.arguments)}


class OpenAIChat:
    def tools(self, body):
        return {tool["function"]["name"] for tool in body.get("tools", ())}

    def messages(self, body):
        return body.get("messages", [])

    def is_from_model(self, message):
        return message["role"] == "assistant"

    def whole(self, reply, model):
        if isinstance(reply, str):
            choice = {"message": {"role": "assistant", "content": reply}, "finish_reason": "stop"}
        else:
            calls = [self._call(index, call) for index, call in enumerate(reply)]
            choice = {"message": {"role": "assistant", "tool_calls": calls}, "finish_reason": "tool_calls"}
        return {
            "id": _new_id("chatcmpl"),
            "object": "chat.completion",
            "created": 0,
            "model": model,
            "choices": [{"index": 0, **choice}],
            "usage": {"prompt_tokens": 10, "completion_tokens": 10, "total_tokens": 20},
        }

    def events(self, reply, model):
        chunk = {**self.whole(reply, model), "object": "chat.completion.chunk"}
        [choice] = chunk["choices"]
        yield {**chunk, "usage": None, "choices": [{"index": 0, "delta": choice["message"], "finish_reason": None}]}
        yield {**chunk, "choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
        yield "[DONE]"

    def _call(self, index, call):
        function = {"name": call.name, "arguments": json.dumps(call.arguments)}
        return {"index": index, "id": _new_id("call"), "type": "function", "function": function}


class Gemini:
    def tools(self, body):
        return {tool["name"] for group in body.get("tools", ()) for tool in group.get("functionDeclarations", ())}

    def messages(self, body):
        return body.get("contents", [])

    def is_from_model(self, message):
        return message.get("role") == "model"

    def whole(self, reply, model):
        if isinstance(reply, str):
            parts = [{"text": reply}]
        else:
            parts = [{"functionCall": {"name": call.name, "args": call.arguments}} for call in reply]
        return {
            "candidates": [{"index": 0, "content": {"role": "model", "parts": parts}, "finishReason": "STOP"}],
            "modelVersion": model,
            "usageMetadata": {"promptTokenCount": 10, "candidatesTokenCount": 10, "totalTokenCount": 20},
        }

    def events(self, reply, model):
        yield self.whole(reply, model)


_BY_PATH_END = {
    "/messages": AnthropicMessages(),
    "/responses": OpenAIResponses(),
    "/chat/completions": OpenAIChat(),
    ":generateContent": Gemini(),
    ":streamGenerateContent": Gemini(),
}


def protocol_of(path):
    """None if the path asks for no text."""
    return next((protocol for end, protocol in _BY_PATH_END.items() if path.endswith(end)), None)
