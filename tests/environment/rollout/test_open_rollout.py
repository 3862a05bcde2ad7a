import asyncio
import gc
import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files

import pytest
from openai.types import CompletionUsage
from openai.types.chat import ChatCompletionMessage

from harvey_lab import open_rollout, open_rollout_async
from harvey_lab.errors import InputError, SandboxLostError
from harvey_lab.records.folder import RolloutFolder
from lab_rubric.errors import JudgeError
from support.command_line import harvey_lab, records, run_flags
from support.model import USAGE, ScriptedModel, call, say
from support.processes import eventually, running, wait_until

MEMO = {"file_path": "output/memo.md", "content": "rent, notice and deposit"}
LEASE = "real-estate/advise-on-lease-termination-option"


def sandboxes():
    return running("lab_tools", parent=os.getpid())


def saved(save_dir):
    return [RolloutFolder(path) for path in save_dir.glob("rollouts/law/memo/*")]


def test_a_script_ends_as_it_does_under_eval_run(memo, memo_tasks, word_judge, tmp_path):
    script = [
        call("read", file_path="lease.txt"),
        call("bash", command="echo $((6 * 7)); exit 3"),
        call("grep", raw='{"pattern": '),
        call("draft", words=5),
        call("write", **MEMO),
        say("Done."),
    ]
    prices = tmp_path / "prices.json"
    prices.write_text('{"models": {"scripted-model": {"input": 1, "output": 2}}}')
    with ScriptedModel(script) as model:
        harvey_lab(*run_flags(memo_tasks, tmp_path / "run", model, word_judge, prices=str(prices)))
    (theirs,), last = records(tmp_path / "run"), model.requests[-1]

    with open_rollout(**memo, model="scripted-model", prices=prices) as rollout:
        answers = [answer for turn in script for answer in rollout.step(turn.message, USAGE)]
        ours = rollout.score()

    assert (rollout.messages, rollout.tools) == (last.body["messages"][:2], last.body["tools"])
    assert [answer["content"] for answer in answers] == last.results
    assert (ours.reward, ours.stop_reason, ours.fingerprint) == (0.75, theirs.stop_reason, theirs.fingerprint)
    assert ours.metrics.keys() == theirs.metrics.keys()
    # The judge remembers its verdicts within a process, and no two sandboxes last equally long.
    same = [name for name in ours.metrics if not name.startswith(("lab_judge", "lab_cost", "lab_sandbox_lifetime"))]
    assert {name: ours.metrics[name] for name in same} == {name: theirs.metrics[name] for name in same}
    assert ours.metrics["lab_model_cost_usd"] == pytest.approx(6 * 0.0022)


def test_arguments_are_a_dict_or_the_text_that_a_model_sent(memo):
    with open_rollout(**memo) as rollout:
        assert rollout.call("read", {"file_path": "lease.txt"}) == "The rent is $10."
        assert rollout.call("read", '{"file_path": "lease.txt"}') == "The rent is $10."
        # Models leave line breaks unescaped, which our own loop takes too.
        assert not rollout.call("write", '{"file_path": "output/a.md", "content": "a\nb"}').startswith("Error")
        for bad in ('{"file_path": ', "[" * 3000, "[1]", None, 5):
            assert rollout.call("read", bad) == "Error: the arguments of read must be one JSON object."
        assert rollout.call(5, {}).startswith("Error: there is no tool named")
        assert rollout.call("read", {"file_path": "\ud800"}).startswith("Error:")


def test_a_message_is_one_turn_however_many_calls_it_makes(memo):
    calls = [{"function": {"name": "bash", "arguments": {"command": f"echo {n}"}}} for n in range(3)]
    with open_rollout(**memo, max_turns=2) as rollout:
        answers = rollout.step({"role": "assistant", "tool_calls": calls})
        assert [answer["content"].strip() for answer in answers] == ["0", "1", "2"]
        assert (len({answer["tool_call_id"] for answer in answers}), rollout.stop_reason) == (3, None)
        rollout.call("write", MEMO)
        assert rollout.call("bash", {"command": "rm output/*"}) == "Error: the assignment has ended (max_turns)."
        record = rollout.score()
    assert (record.reward, record.metrics["lab_turns"], record.metrics["lab_hit_max_turns"]) == (0.75, 2, 1)
    assert "lab_model_cost_usd" not in record.metrics


def test_the_sdks_objects_are_taken_and_other_things_refused(memo):
    with open_rollout(**memo) as rollout:
        for wrong in ("Done.", {"role": "user", "content": "Hi"}, {"choices": []}):
            with pytest.raises(InputError, match="message"):
                rollout.step(wrong)
        message = ChatCompletionMessage.model_validate(call("write", **MEMO).message)
        (answer,) = rollout.step(message, CompletionUsage(**USAGE), "length")
        record = rollout.score()
    assert (answer["tool_call_id"], record.stop_reason, record.cost.input_tokens) == ("call_1", "max_tokens", 2000)


def test_the_time_between_calls_is_not_the_agents(memo):
    with open_rollout(**memo, sandbox_minutes=0.005) as rollout:
        time.sleep(0.5)
        assert rollout.call("glob", {"pattern": "*"}).startswith("documents/")
        assert rollout.score().stop_reason == "agent_completed"


def test_an_answer_task_takes_its_reply_in_a_step_or_in_score():
    tasks = files("harvey_lab") / "samples/answers/routing.jsonl"
    with open_rollout("counter-cap", tasks=tasks) as rollout:
        assert rollout.tools == []
        with pytest.raises(InputError, match="give `score` the model's reply"):
            rollout.score()
        assert rollout.step(say("redline").message) == []
        assert (rollout.stop_reason, rollout.score().reward) == ("agent_completed", 1)
        with pytest.raises(InputError, match="has handed in its answer"):
            rollout.score("deadlines")
    with open_rollout("counter-cap", tasks=tasks) as rollout:
        record = rollout.score("deadlines")
    assert (record.reward, record.metrics["lab_turns"]) == (0, 1)


def test_scoring_again_pays_only_for_the_missing_verdicts(memo, word_judge, tmp_path):
    word_judge.fault = lambda request: 503 if any(c.match_criteria == "repair" for c in request.criteria) else None
    with open_rollout(**memo, save_dir=tmp_path / "kept") as rollout:
        rollout.call("write", MEMO)
        with pytest.raises(JudgeError):
            rollout.score()
    (folder,) = saved(tmp_path / "kept")
    assert (folder.record().status, folder.has_work) == ("unjudged", True)

    word_judge.fault = lambda request: None
    word_judge.requests.clear()
    assert rollout.score().reward == rollout.score().reward == folder.record().reward == 0.75
    assert [[c.match_criteria for c in request.criteria] for request in word_judge.requests] == [["repair"]]


def test_a_save_dir_keeps_files_and_a_transcript_that_verifiers_reads(memo, tmp_path):
    import verifiers.v1 as vf

    with open_rollout(**memo, save_dir=tmp_path / "kept", model="mine") as rollout:
        rollout.step(call("write", **MEMO).message)
        rollout.score()
    (folder,) = saved(tmp_path / "kept")
    assert (folder.output / "memo.md").read_text() == MEMO["content"]
    assert [message.role for message in folder.transcript()] == ["system", "user", "assistant", "tool"]
    assert json.loads(folder.transcript()[2].tool_calls[0].arguments) == MEMO
    assert (folder.record().model, folder.record().reward) == ("mine", 0.75)
    assert len(vf.WireEpisode.model_validate(folder.episode()).traces[0].branches) == 1


def test_a_save_dir_opens_as_a_run_folder(memo, word_judge, tmp_path):
    for content in ("rent", "rent and notice"):
        with open_rollout(**memo, save_dir=tmp_path / "kept", model="mine") as rollout:
            rollout.call("write", {**MEMO, "content": content})
            rollout.score()
    harvey_lab("report", tmp_path / "kept")
    harvey_lab("score", tmp_path / "kept", "-o", tmp_path / "again", *word_judge.flags)
    harvey_lab("export", tmp_path / "kept", "--format", "sft", "-o", tmp_path / "sft.jsonl")
    assert sorted((record.model, record.reward) for record in records(tmp_path / "again")) == [
        ("mine", 0.25),
        ("mine", 0.5),
    ]
    rows = [json.loads(line) for line in (tmp_path / "sft.jsonl").read_text().splitlines()]
    assert [(row["messages"][:2], row["tools"]) for row in rows] == [(rollout.messages, rollout.tools)] * 2


def test_the_standard_prompt_names_the_packages_that_it_always_has(memo):
    packages = "charset-normalizer, formualizer, lxml, markdown-it-py, openpyxl, pypdfium2, python-docx, xlfmt"
    with open_rollout(**memo) as rollout:
        assert f", with {packages}.\n" in rollout.messages[0]["content"]


def test_a_save_dir_that_cannot_be_written_is_refused_at_once(memo, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Cannot save rollouts under"):
        open_rollout(**memo, save_dir=tmp_path / "file")


def test_a_lost_sandbox_raises_and_is_never_a_score(memo, tmp_path):
    with open_rollout(**memo, save_dir=tmp_path / "kept") as rollout:
        rollout.call("write", MEMO)
        os.killpg(*sandboxes(), signal.SIGKILL)
        with pytest.raises(SandboxLostError):
            wait_until(lambda: not rollout.call("glob", {"pattern": "*"}), "the loss is noticed")
        with pytest.raises(SandboxLostError):
            rollout.score()
    record = saved(tmp_path / "kept")[0].record()
    assert (record.status, record.reward, record.error[:20]) == ("error", None, "The sandbox was lost")


def test_an_exception_frees_the_sandbox_and_later_use_is_refused(memo):
    with pytest.raises(ZeroDivisionError), open_rollout(**memo) as rollout:
        assert len(sandboxes()) == 1
        raise ZeroDivisionError
    assert sandboxes() == []
    for use in (rollout.score, lambda: rollout.call("write", MEMO), lambda: rollout.step(say("Done.").message)):
        with pytest.raises(InputError, match="This rollout is closed"):
            use()


def test_ctrl_c_in_a_call_frees_the_sandbox(memo):
    def interrupt():
        wait_until(lambda: running("sleep 7041"), "the command runs")
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with pytest.raises(KeyboardInterrupt), open_rollout(**memo) as rollout:
        threading.Thread(target=interrupt).start()
        rollout.call("bash", {"command": "sleep $((7000 + 41))"})
    assert sandboxes() == running("sleep 7041") == []


def test_a_rollout_that_is_never_closed_frees_its_sandbox(memo):
    rollout = open_rollout(**memo)
    assert len(sandboxes()) == 1
    del rollout
    gc.collect()
    wait_until(lambda: not sandboxes(), "the sandbox has gone")


@pytest.mark.parametrize("after", [0, 0.005, 0.02, 0.06, None])
async def test_cancelling_at_any_point_frees_the_sandbox(memo, after):
    async def play():
        async with open_rollout_async(**memo) as rollout:
            await rollout.call("bash", {"command": "sleep $((7000 + 42))"})

    playing = asyncio.create_task(play())
    await (eventually(lambda: running("sleep 7042"), "the command runs") if after is None else asyncio.sleep(after))
    playing.cancel()
    with pytest.raises(asyncio.CancelledError):
        await playing
    assert sandboxes() == []


def test_an_async_rollout_may_move_between_event_loops(memo):
    async def opened():
        return await open_rollout_async(**memo)

    with pytest.raises(InputError, match="not open"):
        asyncio.run(open_rollout_async(**memo).score())
    rollout = asyncio.run(opened())
    asyncio.run(rollout.call("write", MEMO))
    assert asyncio.run(rollout.score()).reward == 0.75
    assert sandboxes() == []


def test_many_threads_play_their_own_rollouts_and_may_share_one(memo):
    def play(count):
        with open_rollout(**memo) as rollout:
            rollout.call("write", {**MEMO, "content": " ".join(["rent", "notice", "deposit", "repair"][:count])})
            return rollout.score().reward

    with ThreadPoolExecutor(8) as pool, open_rollout(**memo) as shared:
        assert list(pool.map(play, [1, 2, 3, 4])) == [0.25, 0.5, 0.75, 1]
        echoed = pool.map(lambda n: int(shared.call("bash", {"command": f"echo {n}"})), range(16))
        assert (list(echoed), shared.turns) == (list(range(16)), 16)
    assert sandboxes() == []


def test_it_runs_without_verifiers_and_lets_its_process_end_unclosed(tmp_path):
    program = (
        "import sys, harvey_lab\n"
        f"options = dict(tasks='samples', sandbox='local', save_dir={str(tmp_path)!r})\n"
        f"print(harvey_lab.open_rollout({LEASE!r}, **options).score().reward, 'verifiers' in sys.modules)\n"
        f"left = harvey_lab.open_rollout({LEASE!r}, **options)\n"
        "left.call('bash', {'command': 'sleep $((7000 + 43)) &'})"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("0.0 False\n", "")
    wait_until(lambda: not running("sleep 7043"), "the sandbox has gone")


def test_a_model_whose_usage_was_never_given_has_an_unknown_cost(memo):
    with open_rollout(**memo) as rollout:
        rollout.call("write", MEMO)
        cost = rollout.score().cost
    assert (cost.model.dollars, cost.dollars) == (None, None)
