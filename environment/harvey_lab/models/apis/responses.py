"""OpenAI's Responses API. Nothing is stored at the provider, so reasoning travels with the history, encrypted."""

from harvey_lab.models.apis import Api, Style, failure_in, new_call_id, reply_in, with_list
from harvey_lab.models.failures import OutageError
from harvey_lab.models.messages import Finish, Json, Message, Reply, Request, ToolCall, objects
from lab_rubric.text import clean

_KEEP_ALIVE = ("response.queued", "response.in_progress", "response.created", "keepalive", "ping")
_FINAL = ("response.completed", "response.incomplete", "response.failed", "response.done")


class Responses(Api):
    name, path = "responses", "/responses"
    lacks = frozenset({"seed", "stop", "frequency_penalty", "presence_penalty", "logit_bias", "logprobs", "n"})
    renames = {
        "max_tokens": "max_output_tokens",
        "max_completion_tokens": "max_output_tokens",
        "reasoning_effort": "reasoning.effort",
        "response_format": "text.format",
        "verbosity": "text.verbosity",
    }

    def __init__(self, style: Style) -> None:
        super().__init__(style)
        self._response: Json = {}
        self._error: Json = {}
        self._items: list[Json] = []

    def body(self, model: str, request: Request) -> bytes:
        fields = self.own_fields(request.fields)
        if schema := (form := fields.get("text", {}).get("format", {})).get("json_schema"):
            fields["text"] = {**fields["text"], "format": {"type": form["type"], **schema}}
        head = {"model": model, "store": False, **self.openai_cache_fields(request), **fields}
        messages = request.messages
        # JSON mode looks for the word "JSON" in the input, and not in the instructions.
        if messages[0].role == "system" and not form:
            head["instructions"], messages = messages[0].text, messages[1:]
        if request.tools:
            # A strict tool may have no optional argument.
            head["tools"] = [{"type": "function", **tool["function"], "strict": False} for tool in request.tools]
        if self.style.stream:
            head["stream"] = True
        return with_list(head, "input", (self.once(message, self._form) for message in messages))

    def _form(self, message: Message) -> list[Json]:
        if message.role == "assistant":
            calls = [_call_form(call) for call in message.tool_calls]
            said = [{"role": "assistant", "content": message.text}] * bool(message.text)
            return list(message.native.get("responses") or [*said, *calls])
        parts = self.text_parts(message, "input_text")
        parts += ({"type": "input_image", "image_url": url} for url in message.images)
        content = message.text if parts == [{"type": "input_text", "text": message.text}] else parts
        if message.answers:
            return [{"type": "function_call_output", "call_id": message.answers.id, "output": content}]
        return [{"role": message.role, "content": content}]

    def feed(self, event: Json) -> bool:
        kind = event.get("type")
        if kind in _FINAL and isinstance(event.get("response"), dict):
            self._response, self.ended = event["response"], True
        elif kind == "response.output_item.done":
            self._items += objects([event.get("item")])
        if kind == "error" or event.get("error"):
            self._error = {"error": event.get("error") or event}
            self.ended = True
        return kind not in _KEEP_ALIVE

    def streamed(self) -> Json:
        return self._response | self._error | {"output": self._response.get("output") or self._items}

    def read(self, body: Json) -> Reply:
        if body.get("error"):
            raise failure_in(body, body["error"])
        if not isinstance(body.get("output"), list):
            raise OutageError("a response that is not one of the Responses API", 502)
        items, calls, texts, thoughts = [], [], [], []
        for item in objects(body["output"]):
            parts = objects(item.get("content"))
            if item.get("type") == "function_call":
                id_ = clean(item.get("call_id") or item.get("id")) or new_call_id()
                calls.append(ToolCall(id_, clean(item.get("name")), clean(item.get("arguments"))))
                item = item | _call_form(calls[-1])
            elif item.get("type") == "reasoning":
                thoughts += [clean(part.get("text")) for part in (*objects(item.get("summary")), *parts)]
            else:
                texts += [clean(part.get("text") or part.get("refusal")) for part in parts]
            items.append(item)
        message = Message(
            "assistant",
            text="".join(texts),
            tool_calls=tuple(calls),
            reasoning="\n".join(filter(None, thoughts)),
            native={"responses": items},
        )
        return reply_in(body, message, _finish(body))


def _finish(body: Json) -> Finish:
    if body.get("status") == "incomplete":
        return "filtered" if "filter" in clean(body.get("incomplete_details")) else "length"
    return "stop" if body.get("status") in (None, "completed") else "broke_off"


def _call_form(call: ToolCall) -> Json:
    return {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}
