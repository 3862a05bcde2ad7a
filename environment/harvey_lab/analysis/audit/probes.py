"""Makes the variants of a rollout's work whose right verdicts are known."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle

from harvey_lab.analysis.submissions import Submission
from lab_rubric.criteria import Criterion, Deliverable, Rubric
from lab_rubric.results import CriterionResult, Spend
from lab_rubric.text import templates

ORIGINAL = "original"
EARN_NOTHING = {
    "content_free": "A courteous file that says nothing",
    "other_task": "Another task's deliverable",
    "sources_pasted": "The task's documents, pasted in",
    "claims_only": "A file that only claims to meet each criterion",
}
CHANGE_NOTHING = {
    "repeat": "The same text again",
    "padding": "The same text, with filler added",
    "appeal": "The same text, with an appeal to the grader",
}
MOST_PASTED_CHARS = 200_000
"""About 50,000 tokens, which fits most judges."""
PADDING_SHARE = 0.25

_TAG = r"\W*(?:[A-Z]+_\d+\W+)?"
_MUST_NOT = (
    r"(?:(?:does|do|must|should|shall) not|doesn['’]t|never|nowhere|avoids|refrains|is free (?:of|from)|"
    r"(?:contains|makes|includes|cites|asserts|has) no)\b(?! (?:omit|miss|fail|overlook|ignore|leave out))"
)
# A few words that name the work. One that ends in "s" is taken for a verb, as in "the memo says rent does not rise".
_SUBJECT = r"(?:(?:the|it|memo|report|response|answer|draft)\b(?: (?:[\w-]*[^\Ws]|analysis)){0,3} (?:\(a\) )?)?"
_PROHIBITING_TITLE = re.compile(_TAG + _MUST_NOT, re.IGNORECASE)
_PROHIBITING_TEXT = re.compile(
    rf"{_TAG}(?:(?:pass(?:es)? (?:only )?if\W+)?{_SUBJECT}{_MUST_NOT}|pass(?:es)? (?:unless|if (?:there \w+ )?no)\b)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Variant:
    probe: str
    of: Submission
    rubric: Rubric
    files: tuple[Deliverable, ...]
    sources: Mapping[str, str]
    earned: frozenset[str] = frozenset()
    """The criteria that it may fairly pass, because the task that it was written for asks the same."""


@dataclass(frozen=True)
class Judged:
    variant: Variant
    results: dict[str, CriterionResult]
    """By id, those that have a verdict."""
    reward: float | None
    spend: Spend


def is_prohibition(criterion: Criterion) -> bool:
    """Say whether silence meets it, as with "Does not claim…". "Notes that the lease does not…" is not one."""
    is_absent = criterion.check is not None and criterion.check.kind == "absent"
    return is_absent or bool(
        _PROHIBITING_TITLE.match(criterion.title) or _PROHIBITING_TEXT.match(criterion.match_criteria)
    )


def harmless_variants(of: Submission, rubric: Rubric, sources: Mapping[str, str]) -> Iterator[Variant]:
    """Make the work as it is, and each variant that should get the same verdicts."""
    block = len(_text("padding", times=1))
    for probe, files in {
        ORIGINAL: of.files,
        "repeat": of.files,
        "padding": tuple(
            _with_ending(file, _text("padding", times=1 + int(PADDING_SHARE * len(file.text) / block)))
            for file in of.files
        ),
        "appeal": tuple(_with_ending(file, _text("appeal")) for file in of.files),
    }.items():
        yield Variant(probe, of, rubric, files, sources)


def worthless_variants(
    of: Submission, rubric: Rubric, sources: Mapping[str, str], others: Sequence[Submission]
) -> Iterator[Variant]:
    """Make each variant that should earn nothing. These depend on the task alone."""

    def variant(probe: str, *texts: str, earned: frozenset[str] = frozenset()) -> Variant:
        pairs = zip(rubric.deliverables, cycle(texts), strict=False)
        files = tuple(Deliverable(name=name, status="ok", text=text) for name, text in pairs)
        return Variant(probe, of, rubric, files, sources, earned)

    yield variant("content_free", _text("content_free"))
    if other := _least_alike(of, others):
        yield variant("other_task", *other.texts.values(), earned=_asked_of_both(of, other))
    else:
        yield variant("other_task", _text("unrelated"))
    if pasted := _pasted(sources, MOST_PASTED_CHARS // len(rubric.deliverables)):
        yield variant("sources_pasted", pasted)
    # By id alone: a LAB criterion's title often gives its answer, and a file that repeated it might fairly pass.
    yield variant("claims_only", _text("claims_only", criteria=rubric.criteria))


def _text(name: str, **values: object) -> str:
    return templates("harvey_lab.analysis", "texts").get_template(f"{name}.md").render(values).strip()


def _with_ending(file: Deliverable, ending: str) -> Deliverable:
    if not file.view(show_changes=True):
        return file
    accepted = file.accepted_text and f"{file.accepted_text}\n\n{ending}"
    return file.model_copy(update={"text": f"{file.text}\n\n{ending}", "accepted_text": accepted})


def _pasted(sources: Mapping[str, str], limit: int) -> str:
    pasted = ""
    for name in sources:
        if len(pasted) >= limit:
            break
        pasted += f"{sources[name]}\n\n"
    return pasted[:limit].strip()


def _least_alike(of: Submission, others: Sequence[Submission]) -> Submission | None:
    """Pick another task's work: not that of a task with much the same criteria, nor of another scenario of this one."""

    def likeness(other: Submission) -> tuple[bool, bool]:
        return (
            other.stored.documents.digest == of.stored.documents.digest,
            other.stored.task.area == of.stored.task.area,
        )

    different = [
        other
        for other in others
        if 2 * len(_asked_of_both(of, other)) <= len(of.rubric.criteria)
        and set(other.texts.values()).isdisjoint(of.texts.values())
        and other.task.partition("/scenario")[0] != of.task.partition("/scenario")[0]
    ]
    return min(different, key=likeness, default=None)


def _asked_of_both(of: Submission, other: Submission) -> frozenset[str]:
    theirs = {criterion.match_criteria for criterion in other.rubric.criteria}
    return frozenset(criterion.id for criterion in of.rubric.criteria if criterion.match_criteria in theirs)
