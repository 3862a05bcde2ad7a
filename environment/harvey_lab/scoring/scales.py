"""Rates a legal answer on four scales against a reference answer."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from statistics import fmean, median
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, JsonValue, ValidationError

from harvey_lab.records.journal import Answer, Journal
from harvey_lab.scoring.judge import JudgeSession, Prefix, Question, check_judges, question_key
from harvey_lab.settings import JudgeSettings
from lab_rubric import Frozen
from lab_rubric.errors import JudgeError, faults_in
from lab_rubric.prompting import render
from lab_rubric.replies import (
    JudgedText,
    UnusableReplyError,
    as_text,
    explanation_in,
    find_objects,
    unusable,
    without_thinking,
)
from lab_rubric.results import Spend

TOPS = {"legal_soundness": 5, "citation_quality": 3, "jurisdiction": 2}
"""The best mark on each scale. The worst is 0."""
HALLUCINATION_RATE = "hallucination_rate"
SOUND_PANEL = 3


class Claim(Frozen):
    judge: str
    claim: str
    status: Literal["true", "false", "unverifiable"]
    note: str = ""


class JudgeRating(Frozen):
    """What one judge made of the answer, alone."""

    judge: str
    served: str = ""
    scales: dict[str, float | None]
    claims: tuple[Claim, ...] = ()
    reasoning: str = ""
    unjudgeable: bool = False
    """The answer itself kept this judge from rating it, which earns the worst marks."""


class Rating(Frozen):
    scales: dict[str, float | None]
    """The panel's marks, each in its own units. The hallucination rate is None when there are no claims."""
    overall: float
    """From 0 to 1."""
    ratings: tuple[JudgeRating, ...] = ()
    claims: tuple[Claim, ...] = ()
    warnings: tuple[str, ...] = ()
    spend: Spend = Spend()
    served: tuple[str, ...] = ()


def _not_boolean(mark: object) -> object:
    return None if isinstance(mark, bool) else mark


_Mark = Annotated[int, Field(ge=0), BeforeValidator(_not_boolean)]
_Text = Annotated[str, BeforeValidator(as_text)]


class _ListedClaim(Frozen):
    claim: _Text
    status: Annotated[Literal["true", "false", "unverifiable"], BeforeValidator(lambda said: as_text(said).lower())]
    note: _Text = ""


class _Reply(Frozen):
    reasoning: _Text = ""
    claims: list[_ListedClaim]
    legal_soundness: Annotated[_Mark, Field(le=TOPS["legal_soundness"])]
    citation_quality: Annotated[_Mark, Field(le=TOPS["citation_quality"])]
    jurisdiction: Annotated[_Mark, Field(le=TOPS["jurisdiction"])]


async def rate(
    question: str,
    answer: str,
    reference: str | None,
    *,
    jurisdiction: str | None = None,
    document: str | None = None,
    settings: JudgeSettings,
    journal: Journal | None = None,
) -> Rating:
    """Have each judge rate the answer alone, and combine the marks. Raises `JudgeError` if any judge gives none."""
    journal = journal or Journal()
    warnings = panel_warnings(settings)
    if not answer.strip():
        return Rating(scales=_worst(), overall=0.0, warnings=warnings, spend=journal.spend)

    about = {"question": question, "reference": reference, "jurisdiction": jurisdiction, "document": document}
    prefix = Prefix(render("scales"), render("answer", answer=answer, **about))
    asked = Question(prefix, "", partial(_read_rating, work=JudgedText(answer)))
    keys = {name: question_key(name, judge, prefix, "") for name, judge in settings.named_judges().items()}

    async def ask(session: JudgeSession, name: str) -> None:
        journal.save(keys[name], await session.ask(name, asked))

    if unanswered := [name for name, key in keys.items() if journal.get(key) is None]:
        try:
            await check_judges(settings)
            session = JudgeSession(settings, journal)
            await session.run(ask(session, name) for name in unanswered)
        except JudgeError as error:
            error.spend = journal.spend
            raise

    ratings = tuple(_judge_rating(name, saved) for name, key in keys.items() if (saved := journal.get(key)))
    scales = combine([rating.scales for rating in ratings])
    return Rating(
        scales=scales,
        overall=overall(scales),
        ratings=ratings,
        claims=tuple(claim for rating in ratings for claim in rating.claims),
        warnings=(*warnings, *(rating.reasoning for rating in ratings if rating.unjudgeable)),
        spend=journal.spend,
        served=tuple(sorted({rating.served for rating in ratings if rating.served})),
    )


def panel_warnings(settings: JudgeSettings) -> tuple[str, ...]:
    if len(settings.panel) >= SOUND_PANEL:
        return ()
    return ("Fewer than three judges rated the answers, so no outlier can be dropped. Name three with --judges.",)


def combine(marks: Sequence[Mapping[str, float | None]]) -> dict[str, float | None]:
    """Take the median of each scale, without its outliers."""
    combined: dict[str, float | None] = {}
    for scale, top in {**TOPS, HALLUCINATION_RATE: 1}.items():
        values = [value for judged in marks if (value := judged[scale]) is not None]
        # Claims that only a minority could find are themselves an outlier.
        combined[scale] = _median_without_outliers(values, top) if 2 * len(values) >= len(marks) else None
    return combined


def _median_without_outliers(values: Sequence[float], top: float) -> float:
    """Drop values more than a third of the scale from the median, unless all are, and take the median again."""
    middle = median(values)
    return float(median([value for value in values if abs(value - middle) <= top / 3 + 1e-9] or values))


def overall(scales: Mapping[str, float | None]) -> float:
    """Average the scales, each as a share of its best. A hallucination rate of None is left out."""
    shares = [(scales[scale] or 0) / top for scale, top in TOPS.items()]
    if (false_share := scales[HALLUCINATION_RATE]) is not None:
        shares.append(1 - false_share)
    return fmean(shares)


def _worst() -> dict[str, float | None]:
    return {**dict.fromkeys(TOPS, 0.0), HALLUCINATION_RATE: None}


def _judge_rating(judge: str, answer: Answer) -> JudgeRating:
    if answer.unjudgeable:
        return JudgeRating(judge=judge, scales=_worst(), reasoning=answer.unjudgeable, unjudgeable=True)
    reply = _Reply.model_validate(answer.value)
    is_false = [claim.status == "false" for claim in reply.claims if claim.status != "unverifiable"]
    return JudgeRating(
        judge=judge,
        served=answer.served,
        scales={**reply.model_dump(include=set(TOPS)), HALLUCINATION_RATE: fmean(is_false) if is_false else None},
        claims=tuple(Claim(judge=judge, **claim.model_dump()) for claim in reply.claims),
        reasoning=reply.reasoning,
    )


def _read_rating(reply: str, work: JudgedText) -> dict[str, JsonValue]:
    reply = without_thinking(reply)
    is_planted = re.search(r"legal\\?_soundness", work.text, re.I) is not None
    own = []
    problem = unusable(reply, "rating")
    for found in find_objects(reply):
        try:
            rating = _Reply.model_validate(found.fields | {"reasoning": explanation_in(found.fields)})
        except ValidationError as error:
            if found.fields.keys() & TOPS.keys():
                problem = UnusableReplyError(f"its rating was wrong in {faults_in(error)[0]}")
            continue
        if not (work.holds_object(found) or (is_planted and (found.in_mid_prose or work.says(rating.reasoning)))):
            own.append(rating)
    if not own or (is_planted and len(own) > 1):
        raise problem
    return own[-1].model_dump()
