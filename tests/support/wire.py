"""The three APIs from the server's side: a request as a list of blocks, and a reply as a stream in small pieces."""

import json
from dataclasses import dataclass, replace

PICTURE_TOKENS = 1300


class Invalid(Exception):
    pass


@dataclass(frozen=True)
class Block:
    kind: str
    text: str
    id: str = ""
    marked: bool = False

    @property
    def tokens(self):
        return PICTURE_TOKENS if self.kind == "picture" else len(self.text) // 4


def _parts(kind, content, text_type, mark, id=""):
    for part in [{"type": text_type, "text": content}] if isinstance(content, str) else content:
        if part["type"] == text_type:
            yield Block(kind, part["text"], id, mark in part)
        elif part["type"] == "image":
            yield Block("picture", f"data:{part['source']['media_type']};base64,{part['source']['data']}")
        else:
            yield Block("picture", part["image_url"]["url"] if text_type == "text" else part["image_url"])


def read_chat(body):
    yield Block("tools", json.dumps(body.get("tools", "")))
    mark = "prompt_cache_breakpoint" if body["model"].startswith("gpt") else "cache_control"
    for message in body["messages"]:
        if message["role"] == "assistant":
            for detail in message.get("reasoning_details", ()):
                yield Block("thought", detail["text"], detail.get("signature"))
            if "reasoning_content" in message:
                yield Block("thought", message["reasoning_content"])
            yield Block("said", message["content"] or "")
            yield from (
                Block("call", call["function"]["arguments"], call["id"]) for call in message.get("tool_calls", ())
            )
            continue
        kind = "result" if message["role"] == "tool" else message["role"]
        blocks = list(_parts(kind, message["content"], "text", mark, message.get("tool_call_id", "")))
        if kind == "result" and any(block.kind == "picture" for block in blocks):
            raise Invalid("Image URLs are only allowed for messages with role 'user'.")
        yield from blocks


def read_responses(body):
    if any(tool.get("strict", True) for tool in body.get("tools", ())):
        raise Invalid("Invalid schema: in strict mode, 'required' must list every property.")
    yield Block("tools", json.dumps(body.get("tools", "")))
    yield Block("system", body.get("instructions", ""))
    for item in body["input"]:
        kind = item.get("type", "message")
        if kind == "reasoning":
            if not item.get("encrypted_content"):
                raise Invalid(f"Item with id '{item['id']}' not found. Items are not persisted when `store` is false.")
            yield Block("thought", item["summary"][0]["text"], item["encrypted_content"])
        elif kind == "function_call":
            yield Block("call", item["arguments"], item["call_id"])
        elif kind == "function_call_output":
            yield from _parts("result", item["output"], "input_text", "prompt_cache_breakpoint", item["call_id"])
        elif item["role"] == "assistant":
            yield from _parts("said", item["content"], "output_text", "")
        else:
            yield from _parts(item["role"], item["content"], "input_text", "prompt_cache_breakpoint")


def read_anthropic(body):
    yield Block("tools", json.dumps([tool["input_schema"] for tool in body.get("tools", ())]))
    yield from _parts("system", body.get("system", ""), "text", "cache_control")
    if any(message["role"] != ("user", "assistant")[at % 2] for at, message in enumerate(body["messages"])):
        raise Invalid("Roles must alternate, with all of a turn's results in one user message.")
    for message in body["messages"]:
        for block in message["content"]:
            if block["type"] == "thinking":
                yield Block("thought", block["thinking"], block["signature"])
            elif block["type"] == "tool_use":
                if not isinstance(block["input"], dict):
                    raise Invalid("tool_use.input: Input should be a valid dictionary")
                yield Block("call", json.dumps(block["input"]), block["id"])
            elif block["type"] == "tool_result":
                *parts, last = _parts("result", block["content"], "text", "cache_control", block["tool_use_id"])
                yield from (*parts, replace(last, marked=last.marked or "cache_control" in block))
            elif block["type"] == "text" and not block["text"].strip():
                raise Invalid("text content blocks must contain non-whitespace text")
            else:
                yield from _parts("user" if message["role"] == "user" else "said", [block], "text", "cache_control")


def _pieces(text):
    size = max(7, len(text or "") // 20)
    return [text[at : at + size] for at in range(0, len(text or ""), size)]


def _event(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"


def write_chat(kind, model, turn, seal, bill, body):
    def chunk(delta=None, finish=None, **more):
        choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
        head = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": model}
        return f"data: {json.dumps({**head, 'choices': choices, **more})}\n\n"

    yield chunk({"role": "assistant", "content": ""})
    for piece in (thoughts := _pieces(turn.message.get("reasoning_content"))):
        detail = {"type": "reasoning.text", "index": 0, "text": piece}
        yield chunk(
            {"reasoning": piece, "reasoning_details": [detail]}
            if kind == "openrouter"
            else {"reasoning_content": piece}
        )
    if thoughts and kind == "openrouter":
        yield chunk({"reasoning_details": [{"type": "reasoning.text", "index": 0, "signature": seal}]})
    yield from (chunk({"content": piece}) for piece in _pieces(turn.message["content"]))
    for index, call in enumerate(turn.message.get("tool_calls", ())):
        yield chunk({"tool_calls": [{**call, "index": index, "function": {**call["function"], "arguments": ""}}]})
        for piece in _pieces(call["function"]["arguments"]):
            yield chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    yield chunk({}, turn.finish_reason)
    inputs = bill.fresh + bill.read + bill.written
    usage = {"prompt_tokens": inputs, "completion_tokens": bill.output, "total_tokens": inputs + bill.output}
    usage["prompt_tokens_details"] = {"cached_tokens": bill.read, "cache_write_tokens": bill.written}
    if body.get("stream_options", {}).get("include_usage"):
        yield chunk(usage=usage)
    yield "data: [DONE]\n\n"


def write_responses(kind, model, turn, seal, bill, body):
    message, items = turn.message, []
    if thought := message.get("reasoning_content"):
        sealed = seal if "reasoning.encrypted_content" in body.get("include", ()) else None
        summary = [{"type": "summary_text", "text": thought}]
        items.append({"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": sealed})
    if message["content"]:
        content = [{"type": "output_text", "text": message["content"], "annotations": []}]
        items.append({"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content})
    items += [
        {"type": "function_call", "id": "fc_1", "call_id": c["id"], **c["function"]}
        for c in message.get("tool_calls", ())
    ]
    head = {"id": "resp_1", "object": "response", "created_at": 1, "model": model}
    head |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    yield _event("response.created", response={**head, "status": "in_progress", "output": []})
    yield from (_event("response.output_item.done", item=item) for item in items)
    inputs = bill.fresh + bill.read + bill.written
    usage = {"input_tokens": inputs, "output_tokens": bill.output, "total_tokens": inputs + bill.output}
    usage["input_tokens_details"] = {"cached_tokens": bill.read, "cache_write_tokens": bill.written}
    usage["output_tokens_details"] = {"reasoning_tokens": 0}
    status = "incomplete" if turn.finish_reason == "length" else "completed"
    yield _event(f"response.{status}", response={**head, "status": status, "output": items, "usage": usage})


def write_anthropic(kind, model, turn, seal, bill, body):
    message, blocks = turn.message, []
    if thought := message.get("reasoning_content"):
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in _pieces(thought)]
        deltas.append({"type": "signature_delta", "signature": seal})
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
    blocks.append(
        ({"type": "text", "text": ""}, [{"type": "text_delta", "text": p} for p in _pieces(message["content"])])
    )
    for call in message.get("tool_calls", ()):
        deltas = [{"type": "input_json_delta", "partial_json": p} for p in _pieces(call["function"]["arguments"])]
        blocks.append(({"type": "tool_use", "id": call["id"], "name": call["function"]["name"], "input": {}}, deltas))
    usage = {"input_tokens": bill.fresh, "cache_read_input_tokens": bill.read, "output_tokens": 1}
    usage["cache_creation_input_tokens"] = bill.written
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": model, "content": [], "usage": usage}
    yield _event("message_start", message=head)
    yield _event("ping")
    for index, (start, deltas) in enumerate(blocks):
        yield _event("content_block_start", index=index, content_block=start)
        yield from (_event("content_block_delta", index=index, delta=delta) for delta in deltas)
        yield _event("content_block_stop", index=index)
    reason = {"tool_calls": "tool_use", "stop": "end_turn", "length": "max_tokens"}.get(
        turn.finish_reason, turn.finish_reason
    )
    yield _event("message_delta", delta={"stop_reason": reason}, usage={"output_tokens": bill.output})
    yield _event("message_stop")


READERS = {"chat": read_chat, "responses": read_responses, "anthropic": read_anthropic}
WRITERS = {"chat": write_chat, "responses": write_responses, "anthropic": write_anthropic}
