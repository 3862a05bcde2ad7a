import asyncio
import sys

import pytest

from harvey_lab import InputError, load_environment, open_rollout, score_folder
from support.command_line import harvey_lab, records, run_flags
from support.episodes import one_episode
from support.task_files import write_files

SHAPES = """
def halved(record):
    return record.reward / 2 + record.metrics["lab_criteria_total"]

def raises(record):
    return record.metrics["no such metric"]

def not_a_number(record):
    return float("nan")
"""


@pytest.fixture
def shapes(tmp_path, monkeypatch):
    """The name of a module in the working directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / f"{tmp_path.name}.py").write_text(SHAPES)
    return tmp_path.name


def test_it_gives_the_reward_on_every_path_and_is_in_the_fingerprint(shapes, memo_tasks, memo_model, word_judge):
    name = f"{shapes}:halved"
    settings = word_judge.settings(sandbox="local", reward_function=name)
    harvey_lab(*run_flags(memo_tasks, "run", memo_model, word_judge), "--set", f"reward_function={name}")
    (record,) = records(memo_tasks.with_name("run"))
    with open_rollout("law/memo", tasks=memo_tasks, **settings) as rollout:
        rollout.step(memo_model.script[0].message)
        driven = rollout.score()
    (trace,) = asyncio.run(one_episode(load_environment(tasks=memo_tasks, **settings), memo_model)).traces
    folder = score_folder("run/rollouts/law/memo/1/output", "law/memo", tasks=memo_tasks, **settings)
    assert [record.reward, driven.reward, trace.reward, folder.reward] == [4.375] * 4
    assert record.fingerprint.judge["reward_function"].startswith(f"{name}@")


@pytest.mark.parametrize(("function", "cause"), [("raises", "KeyError"), ("not_a_number", "not a finite number")])
def test_its_failure_is_an_error_that_keeps_the_verdicts(shapes, memo_tasks, memo_model, word_judge, function, cause):
    flags = run_flags(memo_tasks, "run", memo_model, word_judge, reward_function=f"{shapes}:{function}")
    assert cause in harvey_lab(*flags, expect=1).text
    harvey_lab("score", "run", "--set", f"reward_function={shapes}:halved")
    assert (records(memo_tasks.with_name("run"))[0].reward, len(word_judge.requests)) == (4.375, 4)


def test_one_that_cannot_be_loaded_is_refused_before_a_model_is_paid(memo_tasks, memo_model, word_judge, tmp_path):
    flags = run_flags(memo_tasks, tmp_path / "run", memo_model, word_judge, reward_function="nowhere:reward")
    assert ("No module named 'nowhere'" in harvey_lab(*flags, expect=2).text, memo_model.requests) == (True, [])
    settings = word_judge.settings(sandbox="local", reward_function="nowhere:reward")
    with pytest.raises(InputError, match="No module named 'nowhere'"):
        score_folder(write_files(tmp_path / "work", {"memo.md": "rent"}), "law/memo", tasks=memo_tasks, **settings)
    assert word_judge.requests == []
