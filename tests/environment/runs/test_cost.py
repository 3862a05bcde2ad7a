import json
import subprocess
import sys
import threading
import time

import pytest

from harvey_lab.records.folder import RunFolder
from support.command_line import episodes, harvey_lab, records, run_flags
from support.model import fail, play
from support.processes import wait_until

DEEPSEEK = {"prompt_tokens": 10_000, "completion_tokens": 500, "total_tokens": 10_500, "prompt_cache_hit_tokens": 8_000}
OPENAI = {
    "prompt_tokens": 10_000,
    "completion_tokens": 500,
    "total_tokens": 10_500,
    "prompt_tokens_details": {"cached_tokens": 8_000},
    "completion_tokens_details": {"reasoning_tokens": 300},
}
TURN = (2_000 * 3 + 8_000 * 0.5 + 500 * 12) / 1e6
VERDICT = (200 * 1 + 800 * 0.1 + 50 * 4) / 1e6


@pytest.fixture
def flags(memo_tasks, tmp_path, memo_model, word_judge):
    memo_model.usage = DEEPSEEK
    return run_flags(memo_tasks, tmp_path / "run", memo_model, word_judge)


@pytest.fixture
def prices(tmp_path):
    models = {
        "scripted-model": {"input": 3, "cached_input": 0.5, "output": 12},
        "deepseek-v4-flash": {"input": 1, "cached_input": 0.1, "output": 4},
    }
    (tmp_path / "prices.json").write_text(json.dumps({"models": models, "sandboxes": {"local": 0.036}}))
    return ["--prices", tmp_path / "prices.json"]


@pytest.mark.parametrize(("usage", "reasoning"), [(DEEPSEEK, 0), (OPENAI, 600)])
def test_costs_equal_a_hand_calculation_with_either_providers_fields(
    flags, prices, memo_model, tmp_path, usage, reasoning
):
    memo_model.usage = usage
    harvey_lab(*flags, *prices)
    cost = records(tmp_path / "run")[0].cost
    model = cost.model
    assert (model.input_tokens, model.cached_tokens, model.output_tokens) == (20_000, 16_000, 1_000)
    assert model.reasoning_tokens == reasoning
    assert (model.dollars, cost.judge.dollars) == pytest.approx((2 * TURN, 4 * VERDICT))
    assert cost.sandbox.dollars == pytest.approx(cost.sandbox.seconds * 1e-5) and cost.sandbox.seconds > 0
    trace = episodes(tmp_path / "run")[0]["traces"][0]
    assert trace["metrics"]["lab_cost_usd"] == pytest.approx(2 * TURN + 4 * VERDICT + cost.sandbox.dollars)
    assert trace["extra_usage"][0]["cached_input_tokens"] == 3_200


def test_the_providers_own_figure_wins(flags, prices, memo_model, tmp_path):
    memo_model.usage = {**DEEPSEEK, "cost": 0.25}
    harvey_lab(*flags, *prices)
    assert records(tmp_path / "run")[0].cost.model.dollars == 0.5


def test_an_unknown_price_is_unknown_and_not_zero(flags, tmp_path):
    assert "model unknown" in harvey_lab(*flags).text
    (record,) = records(tmp_path / "run")
    assert record.cost.model.dollars is None
    assert not {"lab_cost_usd", "lab_model_cost_usd"} & record.metrics.keys()


def test_a_rollout_that_was_resumed_costs_what_both_attempts_paid(flags, prices, memo_model, tmp_path):
    script = memo_model.script
    memo_model.script = lambda request: play([*script, fail(503)], request)
    harvey_lab(*flags, *prices, expect=1)
    memo_model.script = script
    harvey_lab(*flags, *prices)
    assert records(tmp_path / "run")[0].cost.model.dollars == pytest.approx(2 * TURN)


def spent(out):
    return sum(rollout.cost().dollars for rollout in RunFolder(out).rollouts())


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_a_cap_pauses_rollouts_within_one_call_and_a_higher_one_finishes_them(
    flags, prices, memo_model, tmp_path, workers
):
    memo_model.script *= 3
    capped = [*flags, *prices, "-r", "8", "-c", "8", "--workers", workers, "--max-cost"]
    for _ in range(2):
        assert "--max-cost" in harvey_lab(*capped, 9.5 * TURN, expect=1).text
        assert len(memo_model.requests) == 10 and spent(tmp_path / "run") < 10.5 * TURN
    harvey_lab(*capped, 100)
    assert ([record.reward for record in records(tmp_path / "run")], len(memo_model.requests)) == ([0.75] * 8, 32)


def test_a_cap_covers_the_judge(flags, prices, word_judge, tmp_path):
    harvey_lab(*flags, *prices, "--max-cost", 2 * TURN + 1.5 * VERDICT, expect=1)
    assert (RunFolder(tmp_path / "run").stop().kind, len(word_judge.requests) <= 2) == ("max_cost", True)


def test_a_cap_that_cannot_be_counted_stops_the_run_until_it_can(flags, prices, memo_model, tmp_path):
    capped = [*flags, "-r", "3", "--max-cost", 3 * TURN]
    assert "a price is unknown" in harvey_lab(*capped, expect=1).text
    assert (len(memo_model.requests), RunFolder(tmp_path / "run").stop().kind) == (1, "unknown_price")
    assert "is spent" in harvey_lab(*capped, *prices, expect=1).text
    assert len(memo_model.requests) == 3


SCORE_MANY = """
import json, sys, uuid, harvey_lab
try:
    while True:
        with harvey_lab.open_rollout("law/memo", **json.loads(sys.argv[1])) as rollout:
            rollout.call("write", {"file_path": "output/memo.md", "content": uuid.uuid4().hex})
            rollout.score()
except harvey_lab.LabError as error:
    print(error)
"""


@pytest.mark.slow
def test_processes_that_share_a_save_dir_share_its_judge_budget(memo_tasks, prices, word_judge, tmp_path):
    word_judge.delay = 0.05
    given = word_judge.settings(sandbox="local", judge_budget=29.5 * VERDICT, prices=str(prices[1]))
    given |= {"tasks": str(memo_tasks), "save_dir": str(tmp_path / "saved")}
    command = [sys.executable, "-c", SCORE_MANY, json.dumps(given)]
    trainers = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(4)]
    assert all("judge budget" in trainer.communicate()[0] for trainer in trainers)
    assert len(word_judge.requests) == 30


def one_slow_rollout(memo_model, out, until):
    """The first rollout takes five turns, and ends once the other has `until`. The other waits for those turns."""
    script, slow, far_on = memo_model.script, {}, threading.Event()

    def reply(request):
        if slow.setdefault("session", request.session) != request.session:
            far_on.wait(60)
        elif request.turn == 4:
            far_on.set()
            wait_until(lambda: list(out.glob(f"rollouts/**/{until}")), "the other rollout has a record")
            time.sleep(0.3)
        else:
            return script[0]
        return play(script, request)

    memo_model.script = reply


def test_a_spent_judge_budget_keeps_the_work_under_way_and_starts_no_more(
    memo_tasks, prices, memo_model, word_judge, tmp_path
):
    out = tmp_path / "run"
    one_slow_rollout(memo_model, out, until="unscored.json")
    flags = [*run_flags(memo_tasks, out, memo_model, word_judge, judge_budget=VERDICT / 2), *prices]
    harvey_lab(*flags, "-r", "2", "-c", "2", expect=1)
    assert [record.status for record in records(out)] == ["unjudged"] * 2
    calls = len(memo_model.requests)
    assert "budget" in harvey_lab(*flags, "-r", "4", expect=2).text
    assert len(memo_model.requests) == calls


def test_a_cooldown_separates_rollouts(flags, memo_model):
    script, times = memo_model.script, []
    memo_model.script = lambda request: times.append(time.monotonic()) or play(script, request)
    harvey_lab(*flags, "-r", "2", "-c", "1", "--cooldown", "1.5")
    assert times[2] - times[1] >= 1.5
