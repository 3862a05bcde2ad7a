"""One tiny call to each judge, so that a dead one is found before a model is paid. It is on no rollout's bill."""

import asyncio
from functools import partial

from harvey_lab.models.client import TRIAL, try_out
from harvey_lab.models.failures import AccountError, CallFailedError
from harvey_lab.models.messages import Reply
from harvey_lab.records.journal import Answer
from harvey_lab.scoring.judge.process_state import shared_memo
from harvey_lab.scoring.judge.state import JudgeState
from harvey_lab.settings import JudgeSettings
from lab_rubric.errors import JudgeError, JudgeRefusedError

_MOST_TRIES = 8


async def try_judges(settings: JudgeSettings) -> None:
    """Raises `JudgeRefusedError` with the remedy. A judge that has answered is not tried again in this process."""

    async def answer(state: JudgeState) -> Answer:
        await try_judge(state, settings)
        return Answer()

    states = [JudgeState(name, judge) for name, judge in settings.paid_judges().items()]
    trials = (shared_memo().once(f"trial {state.identity}", partial(answer, state)) for state in states)
    for outcome in await asyncio.gather(*trials, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise JudgeRefusedError(str(outcome)) if isinstance(outcome, JudgeError) else outcome


async def try_judge(state: JudgeState, settings: JudgeSettings) -> Reply:
    state.check_not_refused()
    waits = [settings.judge_backoff * 2**tries for tries in range(min(settings.judge_attempts, _MOST_TRIES) - 1)]
    try:
        return await try_out(state.client, state.request(TRIAL), timeout=settings.judge_timeout, waits=waits)
    except AccountError as refusal:
        state.refuse(refusal)
    except CallFailedError as failure:
        raise JudgeError(
            f"The judge {state.name} did not answer a trial call ({failure}). Check its id, its address "
            f"{state.judge.base_url} and its key; or, to judge later, use --no-score."
        ) from None
