import re
import time

import pytest

from support.command_line import episodes, records
from support.model import Turn, call, fail, play, say
from support.processes import running

DRAFT = call("write", file_path="output/memo.md", content="rent and notice")
SLOW_LAST_REPLY = [
    'data: {"choices": [{"delta": {"content": "Late."}}]}\n\n',
    4.0,
    'data: {"choices": [{"delta": {}, "finish_reason": "stop"}]}\n\ndata: [DONE]\n\n',
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reason", "then", "settings"),
    [
        ("max_turns", [call("bash", command="true")] * 9, {"max_turns": 3}),
        ("sandbox_lifetime", [call("bash", command="sleep 999")], {"sandbox_minutes": 0.04}),
        ("sandbox_lifetime", [Turn(raw=SLOW_LAST_REPLY)], {"sandbox_minutes": 0.04}),
        ("task_timeout", [call("bash", command="sleep 999")], {"task_timeout": 2.5}),
        ("context_length", [fail(400, "This model's maximum context length is 8192 tokens.")], {}),
        ("max_tokens", [say("I was about to", "length")], {}),
    ],
)
def test_a_limit_ends_the_rollout_and_what_it_wrote_is_scored(roll, reason, then, settings):
    record, _, text = roll([DRAFT, *then], **settings)
    assert (record.reward, record.stop_reason) == (0.5, reason)
    assert [name for name, hit in record.metrics.items() if name.startswith("lab_hit_") and hit] == [
        f"lab_hit_{reason}"
    ]
    assert "1 cut short" in text


def test_the_last_allowed_turn_still_has_its_tool_run(roll):
    record, model, _ = roll([DRAFT], max_turns=1)
    assert (record.reward, len(model.requests)) == (0.5, 1)


def test_bad_calls_are_answered_with_errors_and_the_rollout_goes_on(roll):
    script = [call("bash", raw="{oops"), call("bash", raw="[1]"), call("browse", url="x"), call("read"), DRAFT]
    record, model, _ = roll(script)
    assert [result[:6] for result in model.requests[-1].results[:4]] == ["Error:"] * 4
    assert (record.reward, record.metrics["lab_tool_calls"]) == (0.5, 5)


@pytest.mark.parametrize(
    ("then", "reason"),
    [
        ([call("bash", raw="{oops"), fail(400, "Expecting property name")], "malformed_tool_call"),
        ([call("bash", raw=""), fail(500, "Failed to parse tool call arguments")], "malformed_tool_call"),
        ([call("no such tool"), fail(400, "Invalid name")], "malformed_tool_call"),
        ([fail(400, "tool_use_failed")], "malformed_tool_call"),
        ([fail(400, "Content Exists Risk")], "content_filter"),
    ],
)
def test_a_refusal_that_the_model_brought_on_itself_is_a_score(roll, then, reason):
    def script(request):
        is_control = "This page has no content yet" in str(request.body)
        return say("Noted.") if is_control else play([DRAFT, *then], request)

    record, _, _ = roll(script)
    assert (record.reward, record.stop_reason) == (0.5, reason)


def test_a_context_too_small_for_the_first_turn_is_not_the_agents_failure(roll):
    record, _, text = roll([fail(400, "The maximum context length is 8192; you asked for 33000.")], expect=1)
    assert record.status == "error" and "33000" in text


def test_text_that_is_not_unicode_cannot_turn_a_rollout_into_an_error(roll):
    script = [call("bash", command=r"printf '\xff\xed\xa0\x80'"), call("read", file_path="\ud800"), DRAFT]
    assert roll(script)[0].reward == 0.5


@pytest.mark.slow
@pytest.mark.parametrize(
    "abuse",
    [
        call("bash", command="kill -9 -1"),
        call("bash", command="yes"),
        call("bash", command="sleep 999"),
        call("bash", command="sleep 999 &"),
        call("write", file_path="big.txt", content="x" * 5_000_000),
    ],
    ids=["kill-all", "endless-output", "sleep", "holds-the-pipe", "5-MB-write"],
)
def test_a_rollout_goes_on_after_its_agent_abuses_the_sandbox(roll, abuse):
    def script(request):
        if request.turn == 1 and int(request.results[0]) > 20:
            return say("This is not a process namespace of its own.")
        return play([call("bash", command="ls /proc | grep -c '^[0-9]'"), abuse, DRAFT], request)

    assert roll(script, bash_timeout=2)[0].reward == 0.5


def test_replies_go_back_verbatim_so_the_trace_is_one_branch(roll, tmp_path):
    _, model, _ = roll([DRAFT, call("bash", command="ls output")], "-t", "77", "-T", "0.5", "-S", '{"top_k": 3}')
    body = model.requests[-1].body
    assert body["messages"][2] == DRAFT.message
    assert (body["model"], body["max_tokens"], body["temperature"], body["top_k"]) == ("scripted-model", 77, 0.5, 3)
    nodes = episodes(tmp_path / "run")[0]["traces"][0]["nodes"]
    assert [node.get("parent") for node in nodes] == [None, *range(len(nodes) - 1)]


@pytest.mark.slow
def test_waiting_out_a_provider_does_not_use_up_the_sandboxs_lifetime(roll):
    failures = [fail(429), fail(503, delay=1), fail(500)]

    def script(request):
        return failures.pop() if request.turn == 1 and failures else play([call("glob", pattern="*"), DRAFT], request)

    record, _, _ = roll(script, sandbox_minutes=0.04, model_retry_waits=[0.7, 0.7, 0.7])
    assert (record.reward, record.stop_reason) == (0.5, "agent_completed")


@pytest.mark.parametrize(
    ("outage", "settings"),
    [
        (fail(503), {}),
        (fail(413, "Request too large for your limit of tokens per minute."), {}),
        (Turn({"role": "assistant", "content": ""}, "insufficient_system_resource"), {}),
        (say("Too late.", delay=3), {"model_timeout": 1, "model_retry_waits": []}),
        (fail(429), {"task_timeout": 2, "model_retry_waits": [30]}),
    ],
    ids=["down", "rate-limit-as-413", "broke-off", "hangs", "timeout-while-waiting"],
)
def test_a_providers_failure_is_an_error_and_never_a_score(roll, tmp_path, word_judge, outage, settings):
    record, _, _ = roll([DRAFT, outage], expect=1, **settings)
    assert (record.status, record.reward, word_judge.requests) == ("error", None, [])
    assert record.cost.model.input_tokens >= 2000
    assert episodes(tmp_path / "run")[0]["ok"] is False


@pytest.mark.slow
def test_a_provider_that_hangs_past_the_lifetime_is_asked_again(roll):
    hangs = [say("Never heard.", delay=6)]

    def script(request):
        return hangs.pop() if request.turn == 1 and hangs else play([call("glob", pattern="*"), DRAFT], request)

    record, _, _ = roll(script, sandbox_minutes=0.04, model_timeout=3)
    assert (record.reward, record.stop_reason) == (0.5, "agent_completed")


def test_one_rollouts_outage_does_not_stop_the_run(roll, tmp_path):
    first = []

    def script(request):
        first.append(request.session)
        return fail(429) if request.session == first[0] else play([DRAFT], request)

    roll(script, "-r", "3", "-c", "1", expect=1)
    assert sorted(record.status for record in records(tmp_path / "run")) == ["error", "scored", "scored"]
    assert first.count(first[0]) == 3


def test_a_refused_key_stops_the_run_at_once(roll):
    _, model, text = roll([fail(401, "Bad key.")], "-r", "5", "-c", "1", expect=1)
    assert len(model.requests) == 1
    assert "Bad key." in text and "Check the key" in text


def test_the_system_prompt_is_true_of_the_sandbox(roll):
    def script(request):
        programs = re.search(r"shell tools: (.*?)\. `python`", request.system)[1].split(", ")
        paths = set(re.findall(r"`(/(?:workspace|tmp)[\w/.]*)`", request.system)) - {"/workspace/output/memo.md"}
        assert {"/workspace/documents", "/workspace/skills/docx/SKILL.md"} <= paths
        probe = f"for p in {' '.join(programs)}; do command -v $p; done >/dev/null && ls -d {' '.join(paths)} | wc -l"
        return play([call("bash", command=f"test $({probe}) = {len(paths)} && echo true")], request)

    _, model, _ = roll(script, max_turns=9, bash_timeout=33, sandbox_minutes=5)
    last = model.requests[-1]
    assert last.results[0].strip() == "true"
    for promise in ("`/workspace/output/memo.md`", "9 replies and 5 minutes", "after 33 seconds"):
        assert promise in last.system
    assert [tool["function"]["name"] for tool in last.body["tools"]] == [
        "bash",
        "read",
        "write",
        "edit",
        "glob",
        "grep",
    ]
    assert "deposit" not in last.system + last.user


def test_a_skill_ends_the_agents_system_prompt_and_is_not_part_of_the_fingerprint(roll, tmp_path):
    (tmp_path / "style.md").write_text("Always cite the clause.")
    record, model, _ = roll([DRAFT], "--skill", tmp_path / "style.md")
    assert model.requests[0].system.rstrip().endswith("Always cite the clause.")
    assert "style" not in record.fingerprint.model_dump_json()


def test_the_sandbox_is_gone_before_judging_starts(roll, word_judge):
    marker = f"sleep 9{time.time_ns()}"
    seen = []
    word_judge.fault = lambda request: seen.append(running(marker))

    def script(request):
        if request.turn == 2:
            seen.append(bool(running(marker)))
        return play([call("bash", command=f"nohup {marker} >/dev/null 2>&1 &"), DRAFT], request)

    roll(script)
    assert seen == [True, [], [], [], []]
