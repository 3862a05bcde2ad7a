import asyncio
import json
import os

import pytest

from harvey_lab import open_rollout
from harvey_lab.errors import InputError
from harvey_lab.scoring.answers import reference_reply
from harvey_lab.trainers.trl import TrlAdapter
from support.processes import running
from support.task_files import load
from support.trainers import ROOT, with_trl

DONE = [{"role": "assistant", "content": "Done."}]


@pytest.fixture
def memo(memo_tasks, word_judge):
    return {"tasks": str(memo_tasks), "sandbox": "local", **word_judge.settings(judge_attempts=2)}


def started(lab, row=0):
    """An environment as TRL readies it, and its tools by name."""
    environment = lab.environment_factory()
    environment.reset(**lab.dataset[row])
    methods = [getattr(environment, name) for name in dir(type(environment)) if name.startswith("tool")]
    return environment, {method.__name__: method for method in methods}


def sandboxes():
    return running("lab_tools", parent=os.getpid())


@pytest.mark.parametrize("window", [None, 16_000])
def test_a_row_holds_the_prompt_of_its_rollout(memo, word_judge, window):
    word_judge.window = window
    (row,) = TrlAdapter(**memo).dataset
    with open_rollout(row["task"], **memo) as rollout:
        assert row["prompt"] == rollout.messages


async def test_the_calls_of_one_reply_are_one_turn_and_run_in_order(memo):
    lab, logged = TrlAdapter(**memo, max_turns=2), {}
    environment, tools = started(lab)
    slow = tools["bash"](command="sleep 0.1; echo rent > output/memo.md")
    assert "rent" in (await asyncio.gather(slow, tools["read"](file_path="output/memo.md")))[1]
    await tools["bash"](command="echo notice >> output/memo.md")
    assert "has ended (max_turns)" in await tools["bash"](command="echo deposit >> output/memo.md")
    assert await lab.lab_reward([DONE], [environment], logged.__setitem__) == [0.5]
    assert (logged["harvey_lab/tool_calls"], logged["harvey_lab/hit_max_turns"], sandboxes()) == (3, 1, [])


async def test_a_reset_frees_the_sandbox_and_starts_afresh(memo):
    lab = TrlAdapter(**memo)
    environment, tools = started(lab)
    await tools["write"](file_path="output/memo.md", content="rent")
    assert len(sandboxes()) == 1
    environment.reset(**lab.dataset[0])
    assert sandboxes() == []
    assert await lab.lab_reward([DONE], [environment]) == [0]


async def test_an_answer_task_has_no_tools_and_its_reply_is_scored(word_judge):
    lab = TrlAdapter("samples/extraction", selection={"limit": 1}, **word_judge.settings(sandbox="local"))
    (right, tools), (wrong, _) = started(lab), started(lab)
    answers = [reference_reply(load("samples/extraction")[0]), "Texas."]
    replies = [[{"role": "assistant", "content": answer}] for answer in answers]
    assert (tools, await lab.lab_reward(replies, [right, wrong])) == ({}, [1, 0])


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"context": "compact"}, "cannot compact"),
        ({"selection": {"limit": 0}}, "selection: limit"),
        ({"max_turn": 3}, "max_turns"),
        ({"panel": [{"base_url": "http://127.0.0.1:9/v1", "key_var": "UNSET_KEY"}]}, "UNSET_KEY"),
    ],
)
def test_what_would_fail_every_rollout_is_refused_before_training(memo, given, cause):
    with pytest.raises(InputError, match=cause):
        TrlAdapter(**memo | given)


@pytest.mark.slow
def test_under_real_trl_our_failures_are_none_and_no_sandbox_leaks(memo, word_judge, tmp_path):
    word_judge.fault = lambda request: 503 if "unlucky" in request.files["memo.md"] else None
    printed = with_trl(ROOT / "tests/support/scripted_grpo.py", tmp_path / "model", json.dumps(memo))
    seen = json.loads(printed.splitlines()[-1])
    assert seen["steps"] == [
        {"rewards": [None, 0, 0, 0], "sandboxes": []},
        {"rewards": [0.75, 0.25, None, 0], "sandboxes": []},
    ]
    assert (seen["held"], seen["left"]) == (4, [])
    assert any(result.startswith("Error: read has no parameter 'self'") for result in seen["results"])
    lost, judged = seen["log"][:2]
    assert (lost["grad_norm"], judged["grad_norm"] > 0) == (0, True)
    assert (judged["reward"], judged["harvey_lab/failed"]) == (pytest.approx(1 / 3), 0.25)

    # TRL builds schemas from signatures, which cannot hold these two.
    with open_rollout("law/memo", **memo) as rollout:
        for tool in rollout.tools:
            for field in tool["function"]["parameters"]["properties"].values():
                field.pop("minimum", None), field.pop("default", None)
        assert seen["tools"] == rollout.tools


@pytest.mark.slow
def test_the_example_script_takes_a_step(memo, tmp_path):
    with_trl("-c", f"from support.scripted_grpo import save_model; save_model({str(tmp_path / 'model')!r})")
    tasks, config = memo.pop("tasks"), {"max_steps": 1, "max_completion_length": 4, "use_cpu": True, "bf16": False}
    flags = ["--model", tmp_path / "model", "--tasks", tasks, "-o", tmp_path / "out", "-a", json.dumps(memo)]
    with_trl(ROOT / "examples/trl_grpo.py", *flags, "--config", json.dumps(config))
    assert len(list(tmp_path.glob("out/rollouts/**/scores.json"))) == 8
    assert (tmp_path / "out/model.safetensors").exists()
