"""Providers on loopback that refuse what the real one is documented to refuse, and cache only what it would.

with Provider("anthropic", script) as claude:     # script(Seen) gives a Turn, as for ScriptedModel
    harvey_lab("eval", "run", *claude.flags, ...)

A token is four characters. Reasoning is sealed with a hash, which must come back unchanged.
"""

import hashlib
import json
import os
import threading
from dataclasses import dataclass, field

from support import wire
from support.judge import Request as JudgeRequest
from support.loopback import Loopback
from support.model import say

KEY_VAR, KEY = "MOCK_PROVIDER_KEY", "mock-provider-secret"
MODELS = {
    "openai": "gpt-6-sol",
    "anthropic": "claude-sonnet-5-5",
    "openrouter": "anthropic/claude-sonnet-5-5",
    "deepseek": "deepseek-flash",
}
APIS = {"openai": "responses", "anthropic": "anthropic", "openrouter": "chat", "deepseek": "chat"}
FIELDS = {
    "responses": "instructions input max_output_tokens reasoning text include store prompt_cache_key "
    "prompt_cache_options",
    "anthropic": "system messages max_tokens cache_control thinking output_config stop_sequences temperature",
}
SHORTEST_CACHED = 1024
LOOK_BACK = 20
MOVED = "Invalid `signature` in `thinking` block. The block is bound to a different conversation."


class Refusal(Exception):
    def __init__(self, message, status=400):
        self.message, self.status = message, status


@dataclass
class Seen:
    """A request, whichever API it came in."""

    body: dict
    headers: dict
    api: str
    blocks: list = field(default_factory=list)
    """Of `wire.Block`."""

    def texts(self, kind):
        return [block.text for block in self.blocks if block.kind == kind]

    system = property(lambda self: "".join(self.texts("system")))
    user = property(lambda self: self.texts("user")[0])
    results = property(lambda self: self.texts("result"))
    turn = property(lambda self: len(self.texts("call")))
    tokens = property(lambda self: sum(block.tokens for block in self.blocks))


@dataclass(frozen=True)
class Bill:
    fresh: int
    read: int
    written: int
    output: int


def judging(verdict):
    """A script that answers as a judge."""

    def script(seen):
        text = seen.system + "\n" + "".join(seen.texts("user"))
        asked = JudgeRequest({"model": "", "messages": [{"content": text}]}, "")
        if "only checks the connection" in text:
            return say('{"ready": true}')
        passed = verdict(asked.criteria[0], asked.files)
        return say(json.dumps({"reasoning": "Scripted.", "verdict": "pass" if passed else "fail"}))

    return script


def seal(thought, before=()):
    """Claude's holds only after the blocks that came `before` it."""
    return hashlib.sha256(repr([thought, *((block.kind, block.text) for block in before)]).encode()).hexdigest()


class Provider:
    def __init__(
        self,
        kind,
        script,
        *,
        window=10**6,
        lists_window=False,
        overflow="prompt is too long: {sent} tokens > {window} maximum",
        counts_limit=False,
    ):
        """With `counts_limit`, the limit on the reply must fit the window too, as at vLLM."""
        self.counts_limit = counts_limit
        self.kind, self.script, self.model, self.api = kind, script, MODELS[kind], APIS[kind]
        self.window, self.lists_window, self.overflow = window, lists_window, overflow
        self._is_claude = "claude" in self.model
        self.requests, self.bills, self.refusals = [], [], []
        self._cached, self._earlier = set(), []
        self._lock = threading.Lock()

    def __enter__(self):
        self._server = Loopback(self._serve, self._models)
        self.base_url = self._server.base_url
        self.flags = ["-m", self.model, "-b", self.base_url, "-k", KEY_VAR, "--api", self.api]
        self.judge_flags = ["--judge-model", self.model, "--judge-base-url", self.base_url]
        self.judge_flags += ["--judge-key-var", KEY_VAR, "--judge-api", self.api]
        os.environ[KEY_VAR] = KEY
        return self

    def __exit__(self, *exception):
        from harvey_lab.scoring import judge_state

        self._server.stop()
        judge_state.reset()

    def _models(self):
        return {"data": [{"id": self.model, **({"max_model_len": self.window} if self.lists_window else {})}]}

    def _serve(self, http, data):
        api = {"/v1/chat/completions": "chat", "/v1/responses": "responses", "/v1/messages": "anthropic"}[http.path]
        seen = Seen(json.loads(data), {name.lower(): value for name, value in http.headers.items()}, api)
        try:
            self._check_request(seen)
            seen.blocks = list(wire.READERS[api](seen.body))
            self._check_history(seen)
        except (Refusal, wire.Invalid) as refusal:
            self.refusals.append(str(refusal.args[0]))
            error = {"error": {"type": "invalid_request_error", "message": refusal.args[0]}}
            return http.send_whole(getattr(refusal, "status", 400), json.dumps(error))
        self.requests.append(seen)
        turn = self.script(seen)
        thought = turn.message.get("reasoning_content", "")
        with self._lock:
            read, written = self._cache(seen)
            bill = Bill(self._input_tokens(seen) - read - written, read, written, len(json.dumps(turn.message)) // 4)
            self.bills.append(bill)
        events = wire.WRITERS[api](
            self.kind, self.model, turn, seal(thought, seen.blocks * self._is_claude), bill, seen.body
        )
        assert seen.body["stream"]
        http.send_whole(200, ": keep-alive\n\n" + "".join(events), "text/event-stream")

    def _check_request(self, seen):
        body, api, headers = seen.body, seen.api, seen.headers
        key = (
            headers.get("x-api-key") if api == "anthropic" else headers.get("authorization", "").removeprefix("Bearer ")
        )
        if key != KEY:
            raise Refusal("invalid x-api-key", 401)
        if self.kind == "openai" and api == "chat":
            if "max_tokens" in body:
                raise Refusal("Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
            if "tools" in body:
                raise Refusal(
                    f"Function tools with reasoning_effort are not supported for {self.model} "
                    "in /v1/chat/completions. Please use /v1/responses instead."
                )
        elif api != self.api:
            raise Refusal("Not found", 404)
        if api in FIELDS and (
            unknown := body.keys() - {"model", "tools", "stream", *FIELDS[api].split()} - {"temperature"}
        ):
            raise Refusal(f"Unknown parameter: '{min(unknown)}'.")
        if "temperature" in body and self.kind != "deepseek":
            raise Refusal("`temperature` is not supported with this model.")
        if api == "anthropic" and not ("max_tokens" in body and "anthropic-version" in headers):
            raise Refusal("max_tokens: Field required")
        if api == "responses" and "format" in body.get("text", {}) and "json" not in json.dumps(body["input"]).lower():
            raise Refusal("Response input messages must contain the word 'json' to use 'text.format'.")

    def _check_history(self, seen):
        thought, waiting = None, []
        # Only then may Claude's thinking be left out.
        was_rewritten = self._is_claude and "(compaction " in seen.user
        for at, block in enumerate(seen.blocks):
            if block.kind == "thought":
                thought = block
                if self.kind != "deepseek" and block.id != seal(block.text, seen.blocks[:at] * self._is_claude):
                    raise Refusal(MOVED)
            elif block.kind == "call":
                if thought is None and not was_rewritten:
                    raise Refusal("The reasoning that came with a tool call must be passed back.")
                waiting.append(block.id)
            elif block.kind == "result":
                if block.id not in waiting:
                    raise Refusal("A tool result answers no call.")
                waiting.remove(block.id)
                thought = None
            elif waiting and block.kind == "user":
                raise Refusal("Each tool call must be followed by its result.")
        if sum(block.marked for block in seen.blocks) > 4:
            raise Refusal("A maximum of 4 blocks with cache_control may be provided.")
        if seen.tokens + self.counts_limit * seen.body.get("max_tokens", 0) > self.window:
            raise Refusal(self.overflow.format(sent=seen.tokens, window=self.window, **seen.body))

    def _input_tokens(self, seen):
        return seen.tokens

    def _cache(self, seen):
        """Tokens read from the cache, and written to it."""
        if self.kind == "deepseek":
            return self._cache_unasked(seen), 0
        ends, digest, tokens = [], hashlib.sha256(), 0
        for block in seen.blocks:
            digest.update(repr((block.kind, block.text)).encode())
            tokens += block.tokens
            ends.append((digest.hexdigest(), tokens))
        marks = [at for at, block in enumerate(seen.blocks) if block.marked]
        is_implicit = self.kind == "openai" and seen.body.get("prompt_cache_options", {}).get("mode") != "explicit"
        if is_implicit or (self.kind == "anthropic" and "cache_control" in seen.body):
            marks.append(len(ends) - 1)
        marks = [at for at in marks if ends[at][1] >= SHORTEST_CACHED]
        near = [end for at in marks for end in ends[max(0, at - LOOK_BACK) : at + 1]]
        read = max((size for key, size in near if key in self._cached), default=0)
        self._cached |= {ends[at][0] for at in marks}
        return read, (ends[marks[-1]][1] - read if marks else 0)

    def _cache_unasked(self, seen):
        """The whole of an earlier request, or a prefix that two have shared."""
        text = "".join(block.text for block in seen.blocks)
        recent = self._earlier[-6:]
        shared = sorted(len(os.path.commonprefix([text, earlier])) for earlier in recent)  # noqa: RUF071
        whole = [len(earlier) for earlier in recent if text.startswith(earlier)]
        self._earlier.append(text)
        return min(seen.tokens, max([0, *shared[-2:-1], *whole]) // 256 * 64)
