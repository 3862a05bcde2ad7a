"""One judge in one rollout: its client, its trial call and warm-up, and how its calls have gone."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import NoReturn

from harvey_lab.models.address import Judge
from harvey_lab.models.client import Client, try_out
from harvey_lab.models.failures import AccountError, CallFailedError, remedy
from harvey_lab.models.messages import Message, Reply, Request
from harvey_lab.models.prices import context_window
from harvey_lab.records.journal import Answer, content_key
from harvey_lab.scoring.judge.process_state import per_process, shared_memo
from harvey_lab.settings import JudgeSettings
from lab_rubric.errors import InputError, JudgeError, JudgeRefusedError, LabError
from lab_rubric.prompting import guidance, render

REFUSAL_SECONDS = 60
"""How long a refusal stops calls, so that a long-lived server recovers once the account is topped up."""
_MOST_TRIES = 8
_NOTE = "This call only checks the connection."
_CRITERION = "PASS if the note says what the call is for."


def read_key(judge: Judge) -> str:
    try:
        return judge.endpoint().key
    except InputError as error:
        raise JudgeRefusedError(str(error)) from None


def system_prompt(settings: JudgeSettings) -> str:
    return render("reading", guidance=guidance(settings.judge_prompt), batched=settings.criteria_per_call > 1)


async def window_of(judge: Judge) -> int | None:
    """Find a judge's window in tokens. Only a server of the user's own is asked, since no key may be set yet."""
    if not judge.is_providers_own:
        with suppress(InputError):
            return await Client(judge.endpoint(), role="judge").context_window(Request(()))
    return await asyncio.to_thread(context_window, judge.model, judge.base_url)


def retry_waits(settings: JudgeSettings) -> list[float]:
    return [settings.judge_backoff * min(2**tries, 40) for tries in range(settings.judge_attempts - 1)]


class _Account:
    """Whether the process has been refused one model at one endpoint, under one key."""

    def __init__(self, identity: str) -> None:
        self.refusal = ""
        self.refused_until = 0.0


_shared_account = per_process(_Account)


class WarmUp:
    """Sends the first calls that share a prefix one at a time, so that the provider has cached it for the rest."""

    def __init__(self, prefix_chars: int) -> None:
        # DeepSeek may cache a prefix only once two requests have shared it. A short one is not worth the second wait.
        self._replies_wanted = 2 if prefix_chars > 8000 else 1
        self._tries_left = 4
        self._lock = asyncio.Lock()

    def replied(self) -> None:
        self._replies_wanted -= 1

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        async with self._lock:
            if self._replies_wanted > 0 and self._tries_left > 0:
                self._tries_left -= 1
                yield
                return
        yield


class JudgeState:
    def __init__(self, name: str, judge: Judge) -> None:
        self.name = name
        self.judge = judge
        self.answers = 0
        self.is_down = False
        """A question ran out of tries while nothing else was answered, so the others get one try each."""
        self.findings: dict[str, LabError] = {}
        """Why it gives no answer about a text, by that text's key."""
        self.proving: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self.warm_ups: dict[str, WarmUp] = {}
        self.tokens = judge.max_tokens
        self._most_tokens = max(32_768, 4 * judge.max_tokens)
        key = read_key(judge)
        self.identity = content_key(judge.base_url, judge.model, judge.api, key)
        self._account = _shared_account(self.identity)
        self.client = Client(judge.endpoint(), role="judge")

    def request(self, messages: Sequence[Message], cache_key: str = "") -> Request:
        fields = self.judge.model_copy(update={"max_tokens": self.tokens}).request_fields()
        ours = frozenset(fields.keys() - self.judge.extra_body.keys())
        may_stream = "stream" not in self.judge.omit
        return Request(messages, fields=fields, optional=ours, cache_key=cache_key, may_stream=may_stream)

    def was_cut_off(self, tokens: int) -> None:
        self.tokens = max(self.tokens, min(2 * tokens, self._most_tokens))

    def lower_tokens(self, failed: int) -> bool:
        """Go back to a limit that worked, if the one that failed was of our raising."""
        if failed <= self.judge.max_tokens:
            return False
        self.tokens = self._most_tokens = min(self.tokens, max(self.judge.max_tokens, failed // 2))
        return True

    def refuse(self, failure: AccountError) -> NoReturn:
        """Stop every call in this process that needs this judge."""
        advice = remedy(failure, self.client.endpoint, "--judge-")
        self._account.refusal = f"The judge {self.name} refused ({failure}). {advice}"
        self._account.refused_until = time.monotonic() + REFUSAL_SECONDS
        raise JudgeRefusedError(self._account.refusal)

    def check_not_refused(self) -> None:
        if time.monotonic() < self._account.refused_until:
            raise JudgeRefusedError(self._account.refusal)


async def try_judges(settings: JudgeSettings) -> None:
    """Call each judge once in this process, on no rollout's bill. Raises `JudgeRefusedError` with the remedy."""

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
