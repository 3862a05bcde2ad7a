"""Decides by evidence whether a request is to blame for its refusal. The model's calls and the judge's both ask here.

A rollout that could make a provider refuse it would otherwise drop out of the average, and one that met a passing
fault would be scored for it. So a refusal counts only if it repeats, after waits, while the provider answers a
control: a request like it that holds nothing of the model's making.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from harvey_lab.models.failures import AccountError, RejectionError
from lab_rubric.errors import LabError

T = TypeVar("T")


class BlamedError(LabError):
    """The request's own content is what the provider refuses."""

    def __init__(self, rejection: RejectionError) -> None:
        super().__init__(str(rejection))
        self.rejection = rejection


async def settle(
    rejection: RejectionError,
    *,
    request: Callable[[], Awaitable[T]],
    control: Callable[[], Awaitable[object]],
    adapt: Callable[[RejectionError], bool],
    waits: Sequence[float],
    sleep: Callable[[float], Awaitable[None]],
) -> T:
    """The answer to a request that has just been refused, if trying again brings one.

    Raises `BlamedError` after one answered control and one more refusal for each of `waits`. If controls are refused
    as often, nothing is proved, and the control's `RejectionError` is raised. `adapt` is shown each of those first,
    and says whether it has changed the requests to suit the provider.
    """
    answered = refused = 0
    while answered < len(waits):
        try:
            await control()
            wait, answered = waits[answered], answered + 1
        except RejectionError as failure:
            if adapt(failure):
                wait, answered = 0.0, 0
            elif failure.account:
                raise AccountError(str(failure), failure.status, failure.account) from None
            elif refused == len(waits):
                raise
            else:
                wait, answered, refused = waits[refused], 0, refused + 1
        await sleep(wait)
        try:
            return await request()
        except RejectionError as again:
            rejection = again
    raise BlamedError(rejection)
