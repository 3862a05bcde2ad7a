"""What rollouts share: limits, identical requests, and the budget."""

import asyncio
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from harvey_lab.records.journal import Answer
from harvey_lab.scoring import judge_state
from harvey_lab.scoring.judge import check_judges
from harvey_lab.scoring.judge_state import AdaptiveLimit, Memo
from harvey_lab.settings import JudgeSettings
from lab_rubric.errors import BudgetSpentError, JudgeError, JudgeRefusedError
from support.rubrics import graded, memo, rubric, verdicts

TEN_CENTS = {"prompt_tokens": 10, "completion_tokens": 1, "cost": 0.1}


def hold_until(judge, in_flight):
    """Keep each call after the first open until that many have been in flight at once, and a moment longer."""

    def fault(request):
        deadline = time.monotonic() + 5
        while len(judge.requests) > 1 and judge.peak_in_flight < in_flight and time.monotonic() < deadline:
            time.sleep(0.005)

    judge.fault, judge.delay = fault, 0.02


async def test_judge_parallelism_bounds_a_rollout(judge):
    hold_until(judge, 4)
    await graded(judge, rubric(16), judge_parallelism=4)
    assert judge.peak_in_flight == 4


def test_judge_concurrency_bounds_the_process_across_threads_and_loops(judge):
    hold_until(judge, 3)
    with ThreadPoolExecutor(4) as pool:
        rollouts = [graded(judge, rubric(6), [memo(f"point-1. {n}")], judge_concurrency=3) for n in range(4)]
        assert [grade.reward for grade in pool.map(asyncio.run, rollouts)] == [1 / 6] * 4
    assert judge.peak_in_flight == 3


async def test_a_429_lowers_the_limit_of_the_process(judge):
    judge.fault = lambda request: 429 if len(judge.requests) == 1 else None
    await graded(judge, rubric(1))
    assert judge_state.shared_limit(64).limit == 2


async def test_a_burst_of_429s_halves_the_limit_once_and_successes_restore_it():
    limit = AdaptiveLimit(8)
    together = asyncio.Barrier(8)

    async def throttled_call():
        async with limit.slot():
            sent_at = time.monotonic()
            await together.wait()
            limit.throttled(sent_at)

    await asyncio.gather(*(throttled_call() for _ in range(8)))
    assert limit.limit == 4
    for _ in range(40):
        limit.succeeded()
    assert limit.limit == 8


async def test_cancelled_calls_give_their_slots_back():
    limit = AdaptiveLimit(1)

    async def call(seconds):
        async with limit.slot():
            return await asyncio.sleep(seconds, "done")

    calls = [asyncio.create_task(call(60)) for _ in range(3)]
    await asyncio.sleep(0)
    for task in calls:
        task.cancel()
    assert await asyncio.wait_for(call(0), 5) == "done"


async def test_identical_requests_are_asked_and_paid_for_once(judge):
    judge.usage = TEN_CENTS
    grades = [*await asyncio.gather(*(graded(judge) for _ in range(8))), await graded(judge)]
    assert {grade.reward for grade in grades} == {2 / 3}
    assert len(judge.requests) == 3
    assert sum(grade.spend.dollars for grade in grades) == pytest.approx(0.3)


@pytest.mark.parametrize("cancelled", [0, 1], ids=["the asker", "a waiter"])
async def test_cancelling_one_sharer_of_a_request_leaves_the_others_their_verdict(judge, cancelled):
    asked, release = threading.Event(), threading.Event()

    def hold(request):
        asked.set()
        release.wait(10)

    judge.fault = hold
    rollouts = [asyncio.create_task(graded(judge, rubric(1)))]
    await asyncio.to_thread(asked.wait, 20)
    rollouts += [asyncio.create_task(graded(judge, rubric(1))) for _ in range(2)]
    await asyncio.sleep(0.1)
    victim = rollouts.pop(cancelled)
    victim.cancel()
    with suppress(asyncio.CancelledError):
        await victim
    release.set()
    assert [grade.reward for grade in await asyncio.gather(*rollouts)] == [1, 1]
    assert len(judge.requests) == 2 - cancelled


async def test_a_failure_is_not_remembered(judge):
    judge.fault = lambda request: 500
    with pytest.raises(JudgeError):
        await graded(judge, judge_attempts=1)
    judge.fault = lambda request: None
    assert (await graded(judge)).reward == 2 / 3


async def test_the_memo_forgets_the_answer_least_recently_used():
    remembered, asked = Memo(capacity=2), []
    for key in "abacab":

        async def ask(key=key):
            asked.append(key)
            return Answer()

        await remembered.once(key, ask)
    assert asked == list("abcb")


async def test_the_budget_stops_judging_and_keeps_what_was_paid_for(judge):
    judge.usage = TEN_CENTS
    with pytest.raises(BudgetSpentError, match=r"budget of \$0.8") as raised:
        await graded(judge, rubric(10), judge_budget=0.8, judge_parallelism=1)
    assert verdicts(raised.value).count(None) == 2
    with pytest.raises(BudgetSpentError):
        await graded(judge, files=[memo("the next rollout")], judge_budget=0.8)
    assert len(judge.requests) == 8


async def test_a_reply_without_usage_still_counts_against_the_budget(judge):
    judge.usage = None
    with pytest.raises(BudgetSpentError) as raised:
        await graded(judge, judge_budget=1e-6)
    assert (raised.value.spend.calls, raised.value.spend.dollars) == (1, None)


async def test_a_budget_needs_a_known_price(judge):
    with pytest.raises(JudgeRefusedError, match="price of the judge homegrown"):
        await check_judges(JudgeSettings(**judge.settings("homegrown", judge_budget=5)))


async def test_processes_share_a_budget_through_its_file(judge, tmp_path):
    path = tmp_path / "dollars"
    spend = (
        "import sys, pathlib; from harvey_lab.models.budget import Budget\n"
        "budget = Budget(1, pathlib.Path(sys.argv[1]))\n"
        "for _ in range(100): budget.add(0.004)"
    )
    workers = [subprocess.Popen([sys.executable, "-c", spend, path]) for _ in range(2)]
    assert [worker.wait() for worker in workers] == [0, 0]
    assert float(path.read_text()) == pytest.approx(0.8)

    judge.usage = TEN_CENTS
    with pytest.raises(BudgetSpentError):
        await graded(judge, judge_budget=1, judge_budget_file=path, judge_parallelism=1)
    assert len(judge.requests) == 2
