"""One tiny call to each judge, so that a dead one is found before a model is paid. It is on no rollout's bill."""

import asyncio
from functools import partial

from harvey_lab.models.client import try_out
from harvey_lab.models.failures import AccountError, CallFailedError
from harvey_lab.models.messages import Message, Reply
from harvey_lab.records.journal import Answer
from harvey_lab.scoring.judge.process_state import shared_memo
from harvey_lab.scoring.judge.state import JudgeState, retry_waits, system_prompt
from harvey_lab.settings import JudgeSettings
from lab_rubric.errors import JudgeError, JudgeRefusedError
from lab_rubric.prompting import render

_MOST_TRIES = 8
_NOTE = "This call only checks the connection."
_CRITERION = "PASS if the note says what the call is for."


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
    """Ask one criterion in the real prompt, since a provider may refuse the prompt itself."""
    state.check_not_refused()
    work = render("work", title="Write a note", instructions="", files=[{"name": "note.md", "text": _NOTE}])
    user = work + render("question", criteria=[{"id": "C-1", "title": "Purpose", "match_criteria": _CRITERION}])
    request = state.request([Message("system", system_prompt(settings)), Message("user", user)])
    waits = retry_waits(settings)[: _MOST_TRIES - 1]
    try:
        return await try_out(state.client, request, timeout=settings.judge_timeout, waits=waits)
    except AccountError as refusal:
        state.refuse(refusal)
    except CallFailedError as failure:
        raise JudgeError(
            f"The judge {state.name} did not answer a trial call ({failure}). Check its id, its address "
            f"{state.judge.base_url} and its key; or, to judge later, use --no-score."
        ) from None
