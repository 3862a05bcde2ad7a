"""A scripted OpenAI-style judge on loopback, in a thread, so that subprocesses can call it too.

with ScriptedJudge(lambda criterion, files: "indemnity" in files["memo.docx"]) as judge:
    await grade(rubric, deliverables, JudgeSettings(**judge.settings()))
    subprocess.run(["harvey-lab", "eval", "run", *judge.flags], env={**os.environ, **judge.env})
"""

import json
import os
import random
import re
import threading
import time
from dataclasses import dataclass, field

from support.loopback import Loopback

KEY_VAR = "SCRIPTED_JUDGE_KEY"
KEY = "scripted-judge-secret"
USAGE = {"prompt_tokens": 1000, "completion_tokens": 50, "prompt_cache_hit_tokens": 800}
BEST_RATING = {"explanation": "Scripted.", "claims": [], "legal_soundness": 5, "citation_quality": 3, "jurisdiction": 2}


@dataclass(frozen=True)
class AskedCriterion:
    id: str
    title: str
    match_criteria: str


def _text(content):
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


@dataclass
class Request:
    body: dict
    key: str
    started: float = field(default_factory=time.monotonic)
    finished: float | None = None
    faulted: bool = False

    def __post_init__(self):
        self.model = self.body["model"]
        self.text = "\n".join(_text(message["content"]) for message in self.body["messages"])
        files = re.findall(r'<(deliverable-\w+) name="(.*?)">\n(.*?)\n</\1>', self.text, re.S)
        self.files = {name: text for _, name, text in files}
        criteria = re.findall(r'<criterion id="(.*?)">\n(.*?)\n(.*?)\n</criterion>', self.text, re.S)
        self.criteria = [AskedCriterion(*parts) for parts in criteria]
        answer = re.search(r"<(answer-\w+)>\n(.*?)\n</\1>", self.text, re.S)
        self.answer = answer[2] if answer else None


@dataclass(frozen=True)
class Reply:
    """A scripted response: a completion, an error if `status` is not 200, or `raw` bytes."""

    content: str | None = ""
    status: int = 200
    finish_reason: str = "stop"
    headers: dict = field(default_factory=dict)
    message: dict = field(default_factory=dict)
    raw: bytes | None = None
    delay: float = 0
    hang_up: bool = False


FAULTS = {
    "429": Reply("Slow down.", 429, headers={"Retry-After": "0"}),
    "500": Reply("Internal error.", 500),
    "503": Reply("Overloaded.", 503),
    "hang_up": Reply(hang_up=True),
    "html": Reply(raw=b"<html>Bad gateway</html>"),
    "empty": Reply("  "),
    "garbled": Reply('{"reasoning": "It may be", "verd'),
    "cut_off": Reply('{"reasoning": "At first sight", "verdict": "pass"} But then', finish_reason="length"),
}


def flaky(rate, seed=0, faults=FAULTS):
    """A `fault` function that spoils that share of the calls, in every way that a retry can mend."""
    rng = random.Random(seed)
    return lambda request: rng.choice(list(faults.values())) if rng.random() < rate else None


class ScriptedJudge:
    """Every argument is also an attribute that a test may change while the judge runs.

    verdict(criterion, files): true to pass. `criterion` has id, title and match_criteria; `files` maps name to text.
    rating(request): the JSON object for the answer scales. `request` has model, answer, text and body.
    fault(request): None to answer as scripted, else an HTTP status, a name in FAULTS, or a Reply.
    trial(request): None, or a Reply, for the call that precedes a run. Such calls are in `trials`, not `requests`.
    usage: a dict, or a function of the request. served: the model that replies name; by default the one asked for.
    window: the context that its list of models gives.
    """

    def __init__(self, verdict=None, *, rating=None, fault=None, usage=USAGE, served=None, delay=0.0, window=None):
        self.verdict = verdict or (lambda criterion, files: True)
        self.rating = rating or (lambda request: BEST_RATING)
        self.fault = fault or (lambda request: None)
        self.usage, self.served, self.delay = usage, served, delay
        self.window = window
        self.requests = []
        self.trials, self.trial = [], lambda request: None
        self.peak_in_flight = 0
        self.env = {KEY_VAR: KEY}
        self._in_flight = 0
        self._lock = threading.Lock()

    def __enter__(self):
        self._server = Loopback(self._serve, lambda: {"data": [{"max_model_len": self.window}]})
        self.base_url = self._server.base_url
        self.flags = ["--judge-base-url", self.base_url, "--judge-key-var", KEY_VAR]
        self._had_key = KEY_VAR in os.environ
        os.environ.update(self.env)
        return self

    def __exit__(self, *exception):
        from harvey_lab.scoring import judge_state

        self._server.stop()
        if not self._had_key:
            os.environ.pop(KEY_VAR, None)
        judge_state.reset()

    def judge(self, model="deepseek-v4-flash", **fields):
        """One entry of `panel`."""
        return {"model": model, "base_url": self.base_url, "key_var": KEY_VAR, **fields}

    def settings(self, *models, **overrides):
        """Environment arguments that use this judge, with waits short enough for a test."""
        panel = [self.judge(model) for model in models] or [self.judge()]
        return {"panel": panel, "judge_backoff": 0.001, **overrides}

    def _answer(self, request):
        if request.answer is not None:
            return json.dumps(self.rating(request))
        entries = {}
        for criterion in request.criteria:
            verdict = self.verdict(criterion, request.files)
            if not isinstance(verdict, str):
                verdict = "pass" if verdict else "fail"
            entries[criterion.id] = {"explanation": f"Scripted {verdict} for {criterion.id}.", "verdict": verdict}
        if '{"verdicts"' in request.body["messages"][0]["content"]:
            return json.dumps({"verdicts": [{"id": id_, **entry} for id_, entry in entries.items()]})
        return json.dumps(*entries.values())

    def _body(self, request, reply):
        if reply.raw is not None:
            return reply.raw
        if reply.status != 200:
            return json.dumps({"error": {"message": reply.content}}).encode()
        message = {"role": "assistant", "content": reply.content, **reply.message}
        completion = {
            "model": self.served or request.model,
            "choices": [{"index": 0, "message": message, "finish_reason": reply.finish_reason}],
            "usage": self.usage(request) if callable(self.usage) else self.usage,
        }
        return json.dumps(completion).encode()

    def _serve(self, http, data):
        request = Request(json.loads(data), http.headers.get("Authorization", "").removeprefix("Bearer "))
        if "only checks the connection" in request.text:
            self.trials.append(request)
            reply = self.trial(request) or Reply('{"ready": true}')
            return http.send_whole(reply.status, self._body(request, reply))
        with self._lock:
            self.requests.append(request)
            self._in_flight += 1
            self.peak_in_flight = max(self.peak_in_flight, self._in_flight)
        try:
            fault = self.fault(request)
            request.faulted = fault is not None
            if isinstance(fault, int):
                fault = Reply(f"Scripted {fault}.", fault)
            reply = FAULTS[fault] if isinstance(fault, str) else fault or Reply(self._answer(request))
            time.sleep(self.delay + reply.delay)
            body = self._body(request, reply)
        finally:
            with self._lock:
                self._in_flight -= 1
            request.finished = time.monotonic()
        if reply.hang_up:
            raise ConnectionError
        http.send_whole(reply.status, body, headers=reply.headers)
