"""Whose time a wait for the model is."""

import json

import pytest

from support.model import Turn, call, play

pytestmark = pytest.mark.slow

DRAFT = call("write", file_path="output/memo.md", content="rent and notice")
ALIVE = [": keep-alive\n\n", 0.1]


def chunk(finish=None, **delta):
    return f"data: {json.dumps({'choices': [{'delta': delta, 'finish_reason': finish}]})}\n\n"


WRITING = [chunk(content="More. "), 0.1]
END = [chunk("tool_calls", tool_calls=DRAFT.message["tool_calls"]), "data: [DONE]\n\n"]


def test_a_long_turn_is_no_timeout_while_it_streams(roll):
    assert roll([Turn(raw=WRITING * 25 + END)], model_timeout=1, model_retry_waits=[])[0].reward == 0.5


@pytest.mark.parametrize("line", [ALIVE, ["\n", 0.1], [chunk(role="assistant", content=""), 0.1]])
def test_keep_alive_lines_are_not_progress(roll, line):
    record, _, _ = roll([Turn(raw=line * 50 + END)], model_timeout=1, model_retry_waits=[], expect=1)
    assert "no reply in 1 seconds" in record.error


def test_a_kept_alive_queue_does_not_use_up_the_lifetime(roll):
    record, _, _ = roll([Turn(raw=ALIVE * 40 + END)], sandbox_minutes=0.04)
    assert (record.reward, record.stop_reason) == (0.5, "agent_completed")


def test_a_model_that_writes_for_ever_runs_out_of_its_lifetime(roll, monkeypatch):
    monkeypatch.setattr("harvey_lab.rollout.model_calls._SECONDS_PAST_LIFETIME", 0)
    record, _, _ = roll([DRAFT, Turn(raw=WRITING * 600)], sandbox_minutes=0.03)
    assert (record.reward, record.stop_reason) == (0.5, "sandbox_lifetime")


def test_a_stream_that_stalls_is_the_providers_fault_even_past_the_lifetime(roll):
    stalls = [Turn(raw=[*WRITING, 9])]
    record, _, _ = roll(lambda r: stalls.pop() if stalls else play([DRAFT], r), sandbox_minutes=0.04, model_timeout=3)
    assert (record.reward, record.stop_reason) == (0.5, "agent_completed")


def test_unseen_thinking_uses_up_the_lifetime_and_is_costed_once(roll, monkeypatch):
    monkeypatch.setattr("harvey_lab.rollout.model_calls._SECONDS_PAST_LIFETIME", 0)
    start = {"type": "message_start", "message": {"usage": {"input_tokens": 900, "output_tokens": 1}}}
    thinks = Turn(raw=[f"data: {json.dumps(start)}\n\n", *['data: {"type": "ping"}\n\n', 0.1] * 100])
    record, model, _ = roll([thinks], "--api", "anthropic", sandbox_minutes=0.03, model_timeout=1)
    assert (record.stop_reason, record.cost.model.input_tokens, len(model.requests)) == ("sandbox_lifetime", 900, 1)
