import base64
import io
import json
import re
from dataclasses import replace
from itertools import pairwise

import pytest
import verifiers.v1 as vf
from PIL import Image

from harvey_lab.plugin.env import HarveyLabEnv, env_config
from harvey_lab.records.folder import RunFolder
from harvey_lab.settings import parse_settings
from support.command_line import episodes, harvey_lab, records, run_flags
from support.judge import ScriptedJudge
from support.model import call, fail, say, write_docx
from support.provider import KEY_VAR, MOVED, Provider, Seen
from support.task_files import criterion, write_task

WORDINGS = {"named": "prompt is too long: {sent} tokens > {window} maximum", "unseen": "Demande refusée."}


class Reader:
    """Reads each document to its end, by the offsets that it is given. It knows only what its context holds."""

    def __init__(self, files, hand_in):
        self.files, self.hand_in, self.lines = files, hand_in, {}

    def __call__(self, seen):
        calls, results = [json.loads(each) for each in seen.texts("call")], seen.results
        if "Write those notes" in seen.texts("user")[-1]:
            return say(f"NEXT {json.dumps(calls[-1])}")
        if not calls:
            noted = re.search(r"NEXT (.*)", seen.user)
            return call("read", **json.loads(noted[1])) if noted else call("read", file_path=self.files[0], offset=0)
        if calls[-1].get("file_path") not in self.files or "content" in calls[-1]:
            return say("Done.")
        name, offset = calls[-1]["file_path"], calls[-1]["offset"]
        shown, _, cut = results[-1].partition("\n[Output cut")
        self.lines.setdefault(name, {}).update(enumerate(shown.split("\n"), offset))
        if cut:
            return call("read", file_path=name, offset=int(re.search(r"offset=(\d+)", cut)[1]))
        following = self.files[self.files.index(name) + 1 :]
        return call("read", file_path=following[0], offset=0) if following else self.hand_in


@pytest.mark.slow
@pytest.mark.parametrize("window", ["given", "listed", "named", "unseen"])
@pytest.mark.parametrize("kind", ["openai", "anthropic", "deepseek"])
def test_a_32k_model_reads_every_document_of_the_real_tasks(shared_data, tmp_path, kind, window):
    for task_file, total in zip(sorted((shared_data / "lab/tasks").rglob("task.json")), (55, 34), strict=True):
        files = sorted(path.name for path in (task_file.parent / "documents").iterdir())
        (deliverable,) = json.loads(task_file.read_text())["deliverables"]
        reader, run = Reader(files, write_docx(deliverable, "Our advice.")), tmp_path / str(total)
        small = {"window": 32_768, "lists_window": window == "listed", "overflow": WORDINGS.get(window, "Too long.")}
        given = {"context_window": 32_768} if window == "given" else {}
        with Provider(kind, reader, **small) as model, ScriptedJudge(lambda c, _: int(c.id[-3:]) % 3 == 0) as judge:
            harvey_lab(*run_flags(task_file.parent, run, model, judge, context="compact", **given))
        (record,) = records(run)
        assert (record.reward, record.stop_reason) == (total // 3 / total, "agent_completed")
        assert record.metrics["lab_compactions"] >= 1 and bool(set(model.refusals) - {MOVED}) == (window in WORDINGS)
        assert list(reader.lines) == files and all(
            sorted(got) == list(range(len(got))) for got in reader.lines.values()
        )


@pytest.fixture
def read_long(tmp_path, word_judge):
    """Four documents of 9,000 tokens, and a window of 12,000 by default."""
    documents = {
        f"{n}.txt": "\n".join(f"Document {n}, line {line}: the rent is due monthly." for line in range(800))
        for n in range(4)
    }
    write_task(
        tmp_path / "tasks/law/memo",
        documents,
        instructions="Read all. Output: `memo.md`",
        criteria=[criterion(1, match_criteria="rent")],
    )
    reader = Reader(list(documents), call("write", file_path="output/memo.md", content="rent"))

    def run(script=reader, window=12_000, provider=None, kind="anthropic", flags=(), **settings):
        with Provider(kind, script, window=window, **(provider or {})) as model:
            usual = run_flags(tmp_path / "tasks", tmp_path / "run", model, word_judge, **settings)
            text = harvey_lab(*usual, *flags).text
        return records(tmp_path / "run")[0], model, " ".join(text.split())

    run.reader, run.documents = reader, documents
    return run


def test_nothing_is_lost_and_the_history_is_only_appended_to_between_compactions(read_long, tmp_path):
    record, model, _ = read_long(context="compact", context_window=12_000)
    assert (record.reward, model.refusals) == (1, [MOVED])
    assert {
        name: "\n".join(got.values()).strip() for name, got in read_long.reader.lines.items()
    } == read_long.documents

    restarts = [
        later for earlier, later in pairwise(model.requests) if later.blocks[: len(earlier.blocks)] != earlier.blocks
    ]
    assert len(restarts) == record.metrics["lab_compactions"] >= 3
    assert all(seen.user.startswith("Read all. Output: `memo.md`") and "NEXT {" in seen.user for seen in restarts)
    nodes = episodes(tmp_path / "run")[0]["traces"][0]["nodes"]
    assert len(nodes) - len({node.get("parent") for node in nodes} - {None}) == len(restarts) + 1

    assert record.cost.compaction.calls == len(restarts)
    assert record.cost.model.calls == len(model.requests) == record.metrics["lab_turns"] + len(restarts)
    transcript = RunFolder(tmp_path / "run").rollout("law/memo", 1).transcript()
    assert [message.content[:4] for message in transcript if message.compaction] == ["NEXT"] * len(restarts)
    assert sum(message.role == "assistant" for message in transcript) == len(model.requests)


@pytest.mark.parametrize("wording", WORDINGS)
def test_the_window_is_learnt_from_the_first_overflow(read_long, wording):
    record, model, _ = read_long(context="compact", provider={"overflow": WORDINGS[wording]})
    assert record.reward == 1 and model.refusals and len(read_long.reader.lines["3.txt"]) >= 800


def test_a_fresh_start_lists_the_files_and_survives_a_model_that_writes_no_notes(read_long):
    def script(seen):
        if "compaction 1" in seen.user:
            return say("Done.")
        return (
            call("read", file_path="0.txt") if seen.turn else call("write", file_path="output/memo.md", content="rent")
        )

    record, model, _ = read_long(script, context="compact", context_window=12_000)
    assert record.reward == 1
    assert "/workspace/output/memo.md (4 bytes)" in model.requests[-1].user and "no notes" in model.requests[-1].user


def test_a_model_that_cannot_get_under_the_window_is_scored(roll):
    draft = call("write", file_path="output/memo.md", content="rent and notice")
    opening = []

    def script(request):
        opening.append(request.body["messages"])
        return draft if opening[-1] == opening[0] else fail(400, "The maximum context length is 2100 tokens.")

    record, _, _ = roll(script, context="compact")
    assert (record.reward, record.stop_reason) == (0.5, "context_length")


def test_without_compaction_the_summary_names_the_setting(read_long):
    record, _, text = read_long()
    assert record.stop_reason == "context_length" and "compact" in text


def test_a_result_that_is_cut_to_fit_keeps_its_reminder(read_long):
    _, model, _ = read_long(context="compact", context_window=12_000, reminders=True, max_turns=3)
    assert re.search(r"to fit your context.*\]\n\n\[Reminder: You have 2 replies left", model.requests[1].results[0])


@pytest.mark.parametrize("kind", ["anthropic", "openrouter", "openai"])
def test_kept_turns_go_without_their_thinking_only_where_it_is_bound_to_the_old_history(read_long, kind):
    record, model, _ = read_long(kind=kind, context="compact", context_window=12_000)
    restart = next(seen for seen in model.requests if "(compaction 1)" in seen.user)
    assert record.reward == 1 and restart.results
    assert (model.refusals, bool(restart.texts("thought"))) == (([], True) if kind == "openai" else ([MOVED], False))


def counting(compactions, step=100):
    """Small turns, until there have been so many compactions."""

    def script(seen):
        if "Write those notes" in seen.texts("user")[-1]:
            return say("I have counted.")
        if f"(compaction {compactions})" in seen.user:
            return say("Done.")
        return call("bash", command=f"seq 100001 {100_000 + step}")

    return script


@pytest.mark.parametrize("limit", [3000, 6000])
def test_notes_are_written_where_the_reply_limit_counts_against_the_window(read_long, limit):
    strict = {"kind": "deepseek", "provider": {"counts_limit": True}, "flags": ["-t", limit]}
    _, model, _ = read_long(counting(1), **strict, context="compact", context_window=12_000)
    assert model.refusals == [] and "I have counted." in model.requests[-1].user


@pytest.mark.parametrize(
    "words",
    ["input length and `max_tokens` exceed context limit", "Context length: you requested {max_tokens} tokens."],
)
def test_our_own_reply_limit_comes_back_after_a_compaction(read_long, words):
    strict = {"counts_limit": True, "overflow": words}
    _, model, _ = read_long(counting(1, 1500), 24_000, strict, context="compact", context_window=24_000)
    limits = [seen.body["max_tokens"] for seen in model.requests]
    assert (limits[0], min(limits), limits[-1]) == (16_000, 4_000, 16_000)


def test_a_remark_beside_a_call_does_not_replace_the_notes(read_long):
    def script(seen):
        if "Write those notes" in seen.texts("user")[-1] and "(compaction 1)" in seen.user:
            turn = call("glob", pattern="*")
            return replace(turn, message=turn.message | {"content": "Let me go on."})
        return counting(2, 1000)(seen)

    _, model, _ = read_long(script, context="compact", context_window=12_000)
    assert "I have counted." in model.requests[-1].user


def test_a_window_that_leaves_no_room_ends_the_rollout_at_once(read_long):
    record, model, _ = read_long(context="compact", context_window=32, max_turns=9)
    assert (record.stop_reason, len(model.requests)) == ("context_length", 1)


def test_many_long_results_at_once_are_recovered_from_with_no_window_named(read_long):
    def script(seen):
        if "Write those notes" in seen.texts("user")[-1] or "(compaction" in seen.user:
            return say("Done.")
        turn = call("read", file_path="0.txt")
        calls = [turn.message["tool_calls"][0] | {"id": f"call_{n}"} for n in range(40)]
        return replace(turn, message=turn.message | {"tool_calls": calls})

    record, _, _ = read_long(script, provider={"overflow": "The prompt is too long."}, context="compact")
    assert record.stop_reason == "agent_completed"


def test_a_reply_that_meets_the_windows_end_corrects_the_window_and_is_on_the_trace(read_long, tmp_path):
    def script(seen):
        if "Write those notes" not in seen.texts("user")[-1] and seen.tokens > 9000:
            return say("Cut", "model_context_window_exceeded")
        return counting(3, 600)(seen)

    record, model, _ = read_long(script, 10**6, context="compact", context_window=10**6, max_turns=40)
    assert record.stop_reason == "agent_completed" and "I have counted." in model.requests[-1].user
    nodes = episodes(tmp_path / "run")[0]["traces"][0]["nodes"]
    assert sum(node["message"]["role"] == "user" and "(compaction" in node["message"]["content"] for node in nodes) == 3


def test_pictures_do_not_make_the_notes_seem_too_long(read_long):
    notes, png = "A finding. " * 500 + "Last step.", io.BytesIO()
    Image.new("RGB", (64, 64)).save(png, "PNG")
    draw = call("bash", command=f"echo {base64.b64encode(png.getvalue()).decode()} | base64 -d > a.png")

    def script(seen):
        if "Write those notes" in seen.texts("user")[-1]:
            return say(notes)
        if "(compaction" in seen.user:
            return say("Done.")
        return call("read", file_path="/workspace/a.png") if seen.turn else draw

    _, model, _ = read_long(script, 16_000, context="compact", context_window=16_000, vision=True)
    assert model.requests[-2].texts("picture") and notes in model.requests[-1].user


@pytest.mark.parametrize(("kind", "api"), [("anthropic", "anthropic"), ("openai", "auto"), ("openrouter", "chat")])
async def test_an_overflow_is_recovered_from_through_the_interception_server(memo_tasks, word_judge, kind, api):
    settings = parse_settings(word_judge.settings(sandbox="local", context="compact", model_retry_waits=[0.01]))
    agent = {"runtime": {"type": "docker"}, "harness": {"id": "harvey-lab", "api": api}}
    env = HarveyLabEnv(env_config("harvey-lab", {"tasks": str(memo_tasks)}, settings, agent=agent))
    with Provider(kind, counting(2, 1000), window=12_000) as model:
        client = vf.EvalClientConfig(base_url=model.base_url, api_key_var=KEY_VAR)
        async with env.serving():
            (slot,) = env.slots(next(iter(env.taskset)))
            (trace,) = (await env.run_slot(slot, vf.ModelContext(model=model.model, client=client))).traces
    assert (trace.errors, trace.stop_condition) == ([], "agent_completed")
    assert all("I have counted." in seen.user for seen in model.requests if "(compaction" in seen.user)
    assert "(compaction 2)" in model.requests[-1].user


@pytest.mark.parametrize("given", [32_768, None])
def test_text_that_is_denser_than_prose_does_not_shrink_the_window(read_long, monkeypatch, given):
    def tokens(seen):
        return sum(block.tokens + sum(map(str.isdigit, block.text)) for block in seen.blocks)

    def script(seen):
        if "Write those notes" in seen.texts("user")[-1]:
            return say(notes)
        if "(compaction 3)" in seen.user:
            return say("Done.")
        return call("bash", command="yes the rent is due | head -500" if seen.turn else "seq 100001 105500")

    notes = "A finding. " * 1000 + "Last step."
    monkeypatch.setattr(Seen, "tokens", property(tokens))
    _, model, _ = read_long(script, 32_768, kind="deepseek", context="compact", context_window=given)
    assert model.refusals and all(notes in seen.user for seen in model.requests[2:])
    assert model.requests[-2].tokens > 24_000


def test_the_prompts_share_of_a_refused_request_is_not_taken_for_the_window(read_long):
    words = "Maximum context length is {window} tokens. You requested 24001: 18001 in the messages, 6000 to complete."
    strict = {"counts_limit": True, "overflow": words}
    _, model, _ = read_long(counting(2, 500), 24_000, strict, "deepseek", ["-t", 6000], context="compact")
    assert len(model.refusals) <= 2 and model.requests[-2].tokens > 13_000


@pytest.mark.parametrize(("context", "flags"), [("compact", []), ("compact", ["-t", 32_000]), ("stop", ["-t", 32_000])])
def test_the_context_reminder_comes_while_there_are_turns_left_to_act_on_it(read_long, context, flags):
    settings = {"context": context, "context_window": 128_000, "reminders": True}
    _, model, _ = read_long(counting(1, 3000), 128_000, {"counts_limit": True}, "deepseek", flags, **settings)
    ordinary = [seen for seen in model.requests if seen.texts("user") == [model.requests[0].user] and seen.results]
    assert 3 <= sum("tokens of context are left" in seen.results[-1] for seen in ordinary) <= 5
    assert ("context left is out of date" in model.requests[-1].user) == (context == "compact")


def test_scratch_files_crowd_out_neither_the_draft_nor_the_room(read_long):
    scratch = f"mkdir text; for n in $(seq 100); do touch text/$n-{'long-' * 20}.txt; done"
    first = call("bash", command=f"echo rent > output/memo.md; echo a > notes.md; {scratch}")

    def script(seen):
        return counting(1, 500)(seen) if seen.turn or "(compaction" in seen.user else first

    _, model, _ = read_long(script, 6000, context="compact", context_window=6000)
    files = model.requests[-1].user.partition("Your files:\n\n")[2].partition("\n\n")[0].splitlines()
    assert files[:2] == ["/workspace/output/memo.md (5 bytes)", "/workspace/notes.md (2 bytes)"]
    assert files[-1].startswith("There are more") and len("".join(files)) < 1100


def test_notes_are_asked_for_at_a_length_that_one_reply_can_hold(read_long):
    _, model, _ = read_long(counting(1, 3000), 32_000, flags=["-t", 1000], context="compact", context_window=32_000)
    assert "in at most 500 words" in model.requests[-2].texts("user")[-1]


def test_thinking_in_the_text_does_not_take_the_place_of_the_notes(read_long):
    def script(seen):
        if "Write those notes" in seen.texts("user")[-1]:
            return say(f"<think>{'Let me see. ' * 1000}</think>\nThe rent is due.")
        return counting(1, 1000)(seen)

    _, model, _ = read_long(script, context="compact", context_window=12_000)
    assert "Your notes:\n\nThe rent is due.\n" in model.requests[-1].user


def test_a_line_that_is_cut_to_fit_names_a_tool_that_can_show_the_rest(read_long, tmp_path):
    def script(seen):
        return say("Done.") if seen.turn else call("read", file_path="0.txt", limit=1)

    (tmp_path / "tasks/law/memo/documents/0.txt").write_text("word " * 7000)
    _, model, _ = read_long(script, context="compact", context_window=12_000)
    assert model.requests[1].results[0].endswith("`bash` can print a long line in parts.]")


def asks_for_notes(request):
    return "Write those notes" in str(request.body["messages"][-1])


def refusing_notes(refusal, is_refused=lambda request: True):
    def script(request):
        if asks_for_notes(request):
            return refusal if is_refused(request) else say("I have counted.")
        return say("Done.") if "(compaction" in request.user else call("bash", command="seq 100001 100600")

    return script


@pytest.mark.parametrize("words", ["Bad request.", "Flagged by moderation.", "The prompt is too long."])
def test_a_provider_that_refuses_every_request_for_notes_gives_an_error(roll, words):
    script, usage = refusing_notes(fail(400, words)), {"completion_tokens": 9}
    record, _, _ = roll(script, expect=1, usage=usage, context="compact", context_window=12_000)
    assert record.status == "error" and words.rstrip(".") in record.error


def test_notes_are_taken_on_the_earlier_turns_if_the_whole_history_leaves_no_room(roll):
    script = refusing_notes(fail(400, "The prompt is too long."), lambda request: request.turn > 2)
    _, model, _ = roll(script, context="compact", context_window=12_000, usage={"completion_tokens": 9})
    assert "I have counted." in model.requests[-1].user


@pytest.mark.parametrize(("context", "reason"), [("compact", "agent_completed"), ("stop", "max_tokens")])
def test_a_call_that_vllm_cut_off_at_the_windows_end_is_not_taken_for_whole(roll, context, reason):
    def script(request):
        if asks_for_notes(request) or "(compaction" in request.user:
            return say("Done.")
        if request.turn > 1:
            return fail(400, "Unterminated string starting at: line 1 column 12")
        return call("write", raw='{"content": "The rent') if request.turn else call("bash", command="true")

    def usage(request):
        return {"prompt_tokens": 3000, "completion_tokens": 9000 if request.turn == 1 else 9}

    assert roll(script, usage=usage, context=context, context_window=12_000)[0].stop_reason == reason
