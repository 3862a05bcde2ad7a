"""A scripted OpenAI-style model on loopback, in a thread, so that subprocesses can call it too.

with ScriptedModel([call("bash", command="ls"), say("Done.")]) as model:
    harvey_lab("eval", "run", *model.flags, ...)
"""

import json
import time
from dataclasses import dataclass, field

from support.loopback import Loopback

USAGE = {"prompt_tokens": 2000, "completion_tokens": 100, "total_tokens": 2100}


@dataclass(frozen=True)
class Turn:
    message: dict = field(default_factory=dict)
    finish_reason: str = "stop"
    status: int = 200
    delay: float = 0
    headers: dict = field(default_factory=dict)
    raw: object = None
    """The whole body, or a list of pieces and pauses, in place of a completion."""


def say(content, finish_reason="stop", delay=0):
    return Turn({"role": "assistant", "content": content}, finish_reason, delay=delay)


def call(tool, raw=None, **arguments):
    function = {"name": tool, "arguments": json.dumps(arguments) if raw is None else raw}
    message = {
        "role": "assistant",
        "content": None,
        "reasoning_content": f"I shall use {tool}.",
        "tool_calls": [{"id": "call_1", "type": "function", "function": function}],
    }
    return Turn(message, "tool_calls")


def fail(status, message="Scripted failure.", delay=0):
    return Turn({"error": {"message": message}}, status=status, delay=delay)


def write_docx(name, *paragraphs):
    code = f"import docx; d = docx.Document()\nfor p in {paragraphs!r}: d.add_paragraph(p)\nd.save('output/{name}')"
    return call("bash", command=f"python - <<'END'\n{code}\nEND")


@dataclass(frozen=True)
class Request:
    body: dict
    key: str
    session: str
    """The same for every turn of one attempt."""

    @property
    def turn(self):
        return sum(message["role"] == "assistant" for message in self.body["messages"])

    @property
    def system(self):
        return self._contents("system")[0]

    @property
    def user(self):
        return self._contents("user")[0]

    @property
    def results(self):
        return self._contents("tool")

    def _contents(self, role):
        return [message["content"] for message in self.body["messages"] if message["role"] == role]


def play(turns, request):
    return turns[request.turn] if request.turn < len(turns) else say("Done.")


class ScriptedModel:
    """`script` is a list of turns, after which the model says "Done.", or a function of the request."""

    def __init__(self, script=(), *, usage=USAGE, name="scripted-model"):
        self.script, self.usage, self.name = script, usage, name
        self.requests = []

    def __enter__(self):
        self._server = Loopback(self._serve)
        self.base_url = self._server.base_url
        self.flags = ["-m", self.name, "-b", self.base_url]
        return self

    def __exit__(self, *exception):
        from harvey_lab.models import client

        self._server.stop()
        client.forget()

    def _serve(self, http, data):
        key = http.headers.get("Authorization", "").removeprefix("Bearer ")
        request = Request(json.loads(data), key, http.headers.get("X-Session-ID", ""))
        self.requests.append(request)
        turn = self.script(request) if callable(self.script) else play(self.script, request)
        time.sleep(turn.delay)
        if isinstance(turn.raw, list):
            return http.send_slowly(turn.raw)
        if turn.raw is not None:
            return http.send_whole(turn.status, turn.raw if isinstance(turn.raw, str) else json.dumps(turn.raw))
        kind, body = "application/json", json.dumps(turn.message)
        if turn.status == 200:
            kind, body = self._completion(request, turn)
        http.send_whole(turn.status, body, kind, turn.headers)

    def _completion(self, request, turn):
        usage = self.usage(request) if callable(self.usage) else self.usage
        head = {"id": "scripted", "created": 0, "model": f"{self.name}-2026", "usage": usage}
        choice = {"index": 0, "finish_reason": turn.finish_reason}
        if not request.body.get("stream"):
            choices = [{**choice, "message": turn.message}]
            return "application/json", json.dumps({**head, "object": "chat.completion", "choices": choices})
        calls = [{**each, "index": index} for index, each in enumerate(turn.message.get("tool_calls", []))]
        choices = [{**choice, "delta": {**turn.message, "tool_calls": calls}}]
        chunk = json.dumps({**head, "object": "chat.completion.chunk", "choices": choices})
        return "text/event-stream", f"data: {chunk}\n\ndata: [DONE]\n\n"
