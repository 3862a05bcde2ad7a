"""A provider's fault is never a score, and a refusal that the model brings on itself always is."""

import json
import re
import time
from itertools import count

import pytest

from support.command_line import harvey_lab, records, run_flags
from support.judge import Reply
from support.model import ScriptedModel, Turn, call, fail, play, say

DRAFT = call("write", file_path="output/memo.md", content="rent and notice")
FINAL = call("write", file_path="output/memo.md", content="rent, notice, deposit and repair")
USAGE = {"prompt_tokens": 900, "completion_tokens": 40}
BAD_CALL = {"message": "Failed to call a function.", "code": "tool_use_failed", "failed_generation": "$5 per day"}


def completion(finish, usage=USAGE, **message):
    choice = {"message": {"role": "assistant", "content": None, **message}, "finish_reason": finish}
    return Turn(raw={"choices": [choice], "usage": usage})


def second_turn(fault, times):
    faults = count()
    return lambda request: fault if request.turn == 1 and next(faults) < times else play([DRAFT, FINAL], request)


PASSING = {
    "error beside a reply": Turn(
        raw={**completion("stop", content="").raw, "error": {"code": 502, "message": "Gone."}}
    ),
    "nothing generated": completion("stop", {"prompt_tokens": 0, "completion_tokens": 0}),
    "stream of nothing": Turn(raw=["data: [DONE]\n\n"]),
    "only thinking came": Turn(raw=['data: {"choices": [{"delta": {"reasoning": "So"}}]}\n\n', "data: [DONE]\n\n"]),
    "stream cut short": Turn(raw=['data: {"choices": [{"delta": {"content": "I have"}}]}\n\n']),
    "error in a stream": Turn(raw=['data: {"error": {"message": "Upstream died."}}\n\n', "data: [DONE]\n\n"]),
    "shared cache full": fail(500, "Context size has been exceeded."),
    "throttle as 400": fail(400, "ThrottlingException: Too many tokens, please wait before trying again."),
    "filter is down": fail(500, "The content filter is unavailable."),
    "too much in flight": Turn({"error": {"metadata": {"reason": "in_flight_budget_exhausted"}}}, status=402),
    "tokens a minute": fail(429, "Request too large for tokens per min (TPM)."),
}
REFUSALS = {
    "Kimi": (fail(400, "Your request exceeded model token limit: 262144"), "context_length"),
    "SGLang": (fail(400, "Input length exceeds the maximum allowed length."), "context_length"),
    "vLLM": (fail(400, "max_tokens must be at least 1, got -17."), "context_length"),
    "Z.ai": (fail(400, "Prompt exceeds max length"), "context_length"),
    "Alibaba": (fail(400, "Range of input length should be [1, 30720]"), "context_length"),
    "Ollama": (fail(500, "no user query found in messages"), "context_length"),
    "under 200": (Turn(raw={"error": {"code": 400, "message": "Maximum context length."}}), "context_length"),
    "unseen words": (fail(422, "输入内容不合规"), "refused"),
    "echoes a memo": (fail(400, "Cannot take 'the credit balance is too low'"), "refused"),
    "Groq quotes the memo": (Turn({"error": BAD_CALL}, status=400), "malformed_tool_call"),
    "Ollama quotes it": (fail(500, "error parsing tool call: raw='Rent is $5 per day'"), "malformed_tool_call"),
    "a filter quotes it": (
        Turn({"error": {"message": "Flagged.", "metadata": {"flagged_input": "temporarily shut"}}}, status=403),
        "content_filter",
    ),
    "Gemini": (completion("function_call_filter: MALFORMED_FUNCTION_CALL"), "malformed_tool_call"),
    "no call came": (completion("tool_calls"), "malformed_tool_call"),
    "filtered reply": (completion("content_filter"), "content_filter"),
    "moderation": (fail(403, "Your input was flagged."), "content_filter"),
}


@pytest.mark.parametrize(
    "fault", [*PASSING.values(), *(fault for fault, _ in REFUSALS.values())], ids=[*PASSING, *REFUSALS]
)
@pytest.mark.slow
def test_a_fault_that_passes_costs_nothing(roll, fault):
    record, _, _ = roll(second_turn(fault, 1))
    assert (record.reward, record.stop_reason) == (1, "agent_completed")


@pytest.mark.parametrize("fault", PASSING.values(), ids=PASSING)
def test_an_outage_that_lasts_is_an_error(roll, fault):
    assert roll(second_turn(fault, 99), expect=1)[0].status == "error"


def refusing_its_words(fault):
    return lambda request: fault if "rent and notice" in str(request.body) else play([DRAFT], request)


@pytest.mark.parametrize(("fault", "reason"), REFUSALS.values(), ids=REFUSALS)
def test_a_refusal_that_repeats_while_its_controls_are_answered_is_scored(roll, tmp_path, fault, reason):
    record, model, _ = roll(refusing_its_words(fault))
    assert (record.reward, record.stop_reason, record.metrics["lab_turns"]) == (0.5, reason, 1)
    refused = sum("rent and notice" in str(request.body) for request in model.requests)
    assert record.cost.model.calls == len(model.requests) - refused * ("choices" not in str(fault.raw))
    assert "no content yet" not in (tmp_path / "run/traces.jsonl").read_text()


def test_a_bad_call_is_the_models_own_even_in_its_first_reply(roll):
    refusal = Turn({"error": BAD_CALL | {"failed_generation": "<function"}}, status=400)
    record, _, _ = roll(lambda request: say("Ready.") if "connection" in request.user else refusal)
    assert (record.reward, record.stop_reason) == (0, "malformed_tool_call")


def test_a_refusal_of_every_later_request_is_an_error_and_the_rollout_goes_on_once_it_is_over(roll):
    record, _, _ = roll(second_turn(fail(400, "Roles must alternate."), 99), expect=1)
    assert record.status == "error"
    record, model, _ = roll([DRAFT, FINAL])
    assert (record.reward, [request.turn for request in model.requests]) == (1, [1, 2])


@pytest.mark.parametrize(
    "message",
    [
        {
            "content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Now."}]}],
            "tool_calls": FINAL.message["tool_calls"],
        },
        {"tool_calls": [{"function": FINAL.message["tool_calls"][0]["function"]}]},
        {
            "tool_calls": [
                {
                    "id": 7,
                    "function": {
                        "name": "write",
                        "arguments": json.loads(FINAL.message["tool_calls"][0]["function"]["arguments"]),
                    },
                }
            ]
        },
        {"content": "Half a pair: \ud83d", "tool_calls": FINAL.message["tool_calls"]},
    ],
    ids=["content as a list", "no id", "arguments as an object", "lone surrogate"],
)
def test_what_servers_really_send_is_read(roll, message):
    record, model, _ = roll([DRAFT, completion(None, **message)])
    *_, reply, result = model.requests[-1].body["messages"]
    assert record.reward == 1 and reply["tool_calls"][0]["id"] == result["tool_call_id"] != ""


def test_the_agent_is_told_and_held_to_a_size_that_a_small_judge_can_read(roll, word_judge):
    word_judge.window = 8192
    record, model, _ = roll([call("write", file_path="output/memo.md", content="rent and notice " * 1000)])
    told = int(re.search(r"up to ([\d,]+) characters", model.requests[0].system)[1].replace(",", ""))
    assert 5000 < told < 12_000 and (record.reward, word_judge.requests) == (0, [])
    assert record.fingerprint.parser["max_deliverable_chars"] == 600_000


def test_retry_after_is_obeyed(roll, monkeypatch):
    waits = []

    async def record(self, failures, seconds):
        waits.append(seconds)

    monkeypatch.setattr("harvey_lab.rollout.model_calls.ModelCaller._wait", record)
    roll(second_turn(Turn({"error": "Slow down."}, status=429, headers={"Retry-After": "42"}), 1))
    assert waits == [42]


@pytest.mark.parametrize(
    ("fault", "remedy"),
    [
        (fail(400, "Your credit balance is too low to access the API."), "Add credit"),
        (Turn({"error": {"message": "Quota.", "code": "insufficient_quota"}}, status=429), "Add credit"),
        (Turn(raw='[{"error": {"code": 400, "message": "API key not valid."}}]', status=400), "Check the key"),
        (fail(400, "The supported API model names are a and b."), "Check the model's id"),
        (fail(503, "Unknown model: scripted-model"), "Check the model's id"),
        (fail(400, "You have reached your specified workspace API usage limits."), "Add credit"),
        (fail(403, "Forbidden."), "may use this model"),
    ],
)
def test_a_bad_account_stops_the_run_whatever_its_status(roll, monkeypatch, fault, remedy):
    monkeypatch.setenv("SOME_KEY", "secret")
    _, model, text = roll([fault], "-r", "5", "-c", "1", "-k", "SOME_KEY", expect=1)
    assert remedy in text and len({request.session for request in model.requests}) == 1


def test_rollouts_under_way_finish_when_another_is_refused(roll, tmp_path):
    sessions = {}

    def script(request):
        if sessions.setdefault(request.session, len(sessions)) == 2:
            return fail(404, "No such model.")
        while request.turn and not list((tmp_path / "run").glob("rollouts/law/memo/*/unscored.json")):
            time.sleep(0.02)
        return play([DRAFT, FINAL], request)

    roll(script, "-r", "9", "-c", "3", expect=1)
    assert sorted(record.reward or 0 for record in records(tmp_path / "run")) == [0, 1, 1]


@pytest.mark.slow
def test_the_shared_replies_end_as_they_say(shared_data, two_words, tmp_path):
    tasks, judge = two_words
    turns = [call("write", file_path="output/memo.md", content=text) for text in ("alpha", "alpha bravo " * 4500)]
    cases, outcomes = json.loads((shared_data / "providers/replies.json").read_text()), {}
    for name, case in cases.items():
        met = []

        def is_due(case=case, met=met):
            met.append(time.monotonic())
            return {"once": len(met) == 1, "5 s": met[-1] - met[0] < 5, "always": True}[case["when"]]

        def script(request, case=case, is_due=is_due):
            if case["to"] == "model" and request.turn == 1 and is_due():
                return Turn(raw=case["body"], status=case["status"])
            return play(turns, request)

        def fault(request, case=case, is_due=is_due):
            if case["to"] == "judge" and len(request.text) > 40_000 and is_due():
                return Reply(raw=json.dumps(case["body"]).encode(), status=case["status"])

        judge.fault, waits = fault, {"judge_backoff": 0.25} if case["when"] == "5 s" else {}
        with ScriptedModel(script) as model:
            flags = run_flags(tasks, tmp_path / name, model, judge, **waits)
            harvey_lab(*flags, "--judge-model", name, expect=int(case["reward"] is None))
        (record,) = records(tmp_path / name)
        outcomes[name] = (record.reward, record.stop_reason if "stop_reason" in case else None)
    assert outcomes == {name: (case["reward"], case.get("stop_reason")) for name, case in cases.items()}


@pytest.mark.slow
def test_the_shared_faults_end_as_they_say(shared_data, two_words, tmp_path):
    tasks, judge = two_words
    turns = [
        call("write", file_path="output/memo.md", content="alpha"),
        *[call("bash", command="yes MARKED | head -c 35000")] * 2,
        call("write", file_path="output/memo.md", content="MARKED " + "alpha bravo " * 4500),
    ]
    hits = {"long": lambda text: len(text) > 40_000, "history": lambda text: '"tool"' in text}
    cases, outcomes = json.loads((shared_data / "providers/faults.json").read_text()), {}
    for name, case in cases.items():
        lasts, body = [True], case["body"] if isinstance(case["body"], str) else json.dumps(case["body"])

        def is_hit(side, request, case=case, lasts=lasts):
            hit = hits.get(case["hits"], lambda text: "MARKED" in text)
            return lasts and case["to"] == side and hit(json.dumps(request.body))

        turn, reply = Turn(raw=body, status=case["status"]), Reply(raw=body.encode(), status=case["status"])
        judge.fault = lambda request, is_hit=is_hit, reply=reply: reply if is_hit("judge", request) else None
        with ScriptedModel(lambda r, is_hit=is_hit, turn=turn: turn if is_hit("model", r) else play(turns, r)) as model:
            flags = [*run_flags(tasks, tmp_path / name, model, judge), "--judge-model", name]
            harvey_lab(*flags, expect=int(case["reward"] is None))
            (record,) = records(tmp_path / name)
            outcomes[name] = (record.reward, record.stop_reason if "stop_reason" in case else None)
            lasts.clear()
            harvey_lab(*flags)
        assert records(tmp_path / name)[0].reward == (1 if case["reward"] is None else case["reward"])
    assert outcomes == {name: (case["reward"], case.get("stop_reason")) for name, case in cases.items()}


def counted_up_to(window):
    return lambda request: {"prompt_tokens": min(window, len(json.dumps(request.body)) // 4), "completion_tokens": 9}


@pytest.mark.parametrize(("window", "status"), [(4096, "error"), (5000, "error"), (10**6, "scored")])
def test_a_server_that_silently_truncates_gives_an_error_and_is_named(roll, window, status):
    long = call("bash", command="yes 'The tenant shall pay the rent.' | head -n 1200")
    record, _, text = roll([DRAFT, long], usage=counted_up_to(window), expect=int(status == "error"))
    assert (record.status, "OLLAMA_CONTEXT_LENGTH" in text) == (status, status == "error")


def test_thinking_that_a_template_leaves_out_is_not_taken_for_truncation(roll):
    thinks = Turn(DRAFT.message | {"content": "Let me think. " * 3000 + "</think>"}, "tool_calls")
    record, _, _ = roll([thinks], usage=lambda request: {"prompt_tokens": 2000 + request.turn, "completion_tokens": 9})
    assert record.reward == 0.5


@pytest.mark.parametrize("text", ['<tool_call>\n{"name": "bash"', "[TOOL_CALLS]"])
def test_tool_calls_that_arrive_as_text_are_named(roll, text):
    record, _, printed = roll([say(text)])
    assert (record.reward, record.metrics["lab_tool_calls_as_text"]) == (0, 1) and "parser" in printed
