"""A scripted hallucination checker, served by a `ScriptedJudge` under the model id `checker`."""

import json
import re

from support.judge import Reply


def flag(quote, kind="unsupported", verdict="material", **fields):
    """The verdict rides in the reason, which the second call sees."""
    return {"quote": quote, "kind": kind, "explanation": f"Scripted as {verdict}.", **fields}


def is_review(request):
    return '{"decisions"' in request.text


def script_checker(judge, flags=(), fault=lambda request: None, **settings):
    """Environment arguments. `flags` is a list, or a function of the request."""

    def reply(request):
        if request.model != "checker":
            return None
        if failure := fault(request):
            return failure
        if not request.files:  # The trial call before a run.
            return Reply('{"reasoning": "Scripted.", "verdict": "pass"}')
        if not is_review(request):
            return Reply(json.dumps({"flags": flags(request) if callable(flags) else list(flags)}))
        verdicts = enumerate(re.findall(r"Scripted as (\w+)\.", request.text), 1)
        decisions = [{"flag": number, "verdict": each, "explanation": "So."} for number, each in verdicts]
        return Reply(json.dumps({"decisions": decisions}))

    judge.fault = reply
    return judge.settings(**{"checker": judge.judge("checker"), "hallucination_check": "gate", **settings})


def checker_requests(judge):
    return [request for request in judge.requests if request.model == "checker" and request.files]
