"""`eval run --config`"""

import json
import statistics

import pytest

from harvey_lab.records.folder import RunFolder
from support.command_line import harvey_lab, records
from support.judge import KEY_VAR, ScriptedJudge
from support.model import ScriptedModel, call, play, write_docx

TURN = (2000 * 3 + 100 * 12) / 1e6
RUNS = """
[[runs]]
name = "low"
model = "cheap"
[[runs]]
name = "high"
model = "dear"
rollouts = 3
sampling_args = { reasoning_effort = "high" }
settings = { max_turns = 7 }
"""


def memo(request):
    content = "rent notice deposit" if request.body.get("reasoning_effort") == "high" else "rent"
    return play([call("write", file_path="output/memo.md", content=content)], request)


def write_study(folder, tasks, model, judge, runs, names=("cheap", "dear")):
    free = {"input": 0, "output": 0}
    rates = {name: {"input": 3 * times, "output": 12 * times} for times, name in enumerate(names, 1)}
    (folder / "prices.json").write_text(json.dumps({"models": rates | {"deepseek-v4-flash": free}}))
    (folder / "study.toml").write_text(
        f'tasks = "{tasks}"\nrollouts = 2\nsandbox = "local"\nprices = "prices.json"\nbase_url = "{model.base_url}"\n'
        f'judge_base_url = "{judge.base_url}"\njudge_key_var = "{KEY_VAR}"\n'
        f"[settings]\nmax_turns = 9\nreminders = true\n{runs}"
    )
    return ["eval", "run", "--config", folder / "study.toml", "-o", folder / "out"]


@pytest.fixture
def model():
    with ScriptedModel(memo) as model:
        yield model


@pytest.fixture
def study(memo_tasks, model, word_judge, tmp_path):
    return lambda runs=RUNS: write_study(tmp_path, "tasks", model, word_judge, runs)


def test_each_run_gets_a_folder_under_the_keys_above_it_and_all_are_compared(study, model, tmp_path):
    for _ in range(2):
        harvey_lab(*study(), "--set", "bash_timeout=50")
    low, high = (RunFolder(tmp_path / "out" / name).manifest for name in ("low", "high"))
    assert [(run.rollouts, run.settings["max_turns"], run.settings["bash_timeout"]) for run in (low, high)] == [
        (2, 9, 50),
        (3, 7, 50),
    ]
    compared = json.loads((tmp_path / "out/compare.json").read_text())["runs"]
    assert [(run["name"], run["reward"]) for run in compared] == [("low", 0.25), ("high", 0.75)]
    assert (len(model.requests), high.settings["reminders"], (tmp_path / "out/compare.html").exists()) == (
        10,
        True,
        True,
    )


def test_a_run_with_an_address_of_its_own_is_not_sent_the_shared_key(study, model, tmp_path, monkeypatch):
    monkeypatch.setenv("SHARED_KEY", "secret")
    with ScriptedModel(memo) as elsewhere:
        flags = study(f'{RUNS}base_url = "{elsewhere.base_url}"')
        file = tmp_path / "study.toml"
        file.write_text(f'key_var = "SHARED_KEY"\n{file.read_text()}')
        harvey_lab(*flags)
    assert [{request.key for request in each.requests} for each in (model, elsewhere)] == [{"secret"}, {""}]


def test_one_cap_covers_all_the_runs_even_after_a_resume(study, model, tmp_path):
    for _ in range(2):
        assert "--max-cost" in harvey_lab(*study(), "--max-cost", 7 * TURN, expect=1).text
        assert [request.body["model"] for request in model.requests] == ["cheap"] * 4 + ["dear"] * 2
    harvey_lab(*study())
    assert ([record.reward for record in records(tmp_path / "out/high")], len(model.requests)) == ([0.75] * 3, 10)


def test_a_dry_run_gives_the_whole_bill(study, model, tmp_path):
    *runs, whole = [line for line in harvey_lab(*study(), "--dry-run").text.splitlines() if "Rough cost" in line]
    bills = [float(line.partition("$")[2].split()[0].rstrip(",.")) for line in (*runs, whole)]
    assert bills[2] == pytest.approx(bills[0] + bills[1], abs=0.02) and bills[1] > bills[0] > 0
    assert (model.requests, (tmp_path / "out").exists()) == ([], False)


@pytest.mark.parametrize(
    ("runs", "cause"),
    [
        (RUNS + "rolouts = 1", "run 'high': there is no key 'rolouts'. Did you mean 'rollouts'?"),
        (RUNS.replace("max_turns", "max_trns"), "Did you mean 'max_turns'?"),
        (RUNS + 'area = "tax"', "'area' is the same for all"),
        (RUNS + "max_tokens = 0.5", "--max-tokens"),
        (RUNS + 'key_var = "ABSENT_KEY"', "ABSENT_KEY is not set"),
        (RUNS.replace('"high"\nmodel', '"LOW"\nmodel'), "two runs are called"),
        (RUNS.replace('"low"', '"../low"'), "needs a `name`"),
        (RUNS + "model = 3", "not valid TOML"),
        ("", "has no runs"),
    ],
)
def test_a_slip_anywhere_is_named_before_a_model_is_paid(study, model, runs, cause):
    assert (cause in " ".join(harvey_lab(*study(runs), expect=2).text.split()), model.requests) == (True, [])


@pytest.mark.slow
def test_three_models_on_the_real_tasks_give_the_figures_of_a_separate_calculation(shared_data, tmp_path):
    tasks = [json.loads(file.read_text()) for file in sorted((shared_data / "lab/tasks").rglob("task.json"))]
    every = {"one": 1, "two": 2, "three": 3}

    def writes_its_name(request):
        (name,) = next(task["deliverables"] for task in tasks if task["instructions"].strip() in request.user)
        return play([write_docx(name, request.body["model"])], request)

    def passes(criterion, files):
        return int(criterion.id[-3:]) % every["".join(files.values()).strip()] == 0

    with ScriptedModel(writes_its_name) as model, ScriptedJudge(passes) as judge:
        runs = "".join(f'[[runs]]\nname = "{name}"\nmodel = "{name}"\n' for name in every)
        harvey_lab(*write_study(tmp_path, shared_data / "lab/tasks", model, judge, runs, every))
    totals = [len(task["criteria"]) for task in tasks]
    for run, step in zip(json.loads((tmp_path / "out/compare.json").read_text())["runs"], every.values(), strict=True):
        reward = statistics.fmean(total // step / total for total in totals)
        assert (run["reward"], run["model_cost_usd"]) == pytest.approx((reward, 2 * TURN * step))
