"""What was decided about a criterion, by whom, and at what cost."""

from typing import Literal

from lab_rubric import Frozen

Verdict = Literal["pass", "fail"]


class Spend(Frozen):
    calls: int = 0
    input_tokens: int = 0
    """Those read from the cache and written to it included."""
    cached_tokens: int = 0
    """Read from the cache."""
    cache_write_tokens: int = 0
    output_tokens: int = 0
    """Reasoning tokens included."""
    reasoning_tokens: int = 0
    dollars: float | None = 0.0
    """None when the price of any part is unknown."""

    def __add__(self, other: "Spend") -> "Spend":
        return Spend(
            calls=self.calls + other.calls,
            input_tokens=self.input_tokens + other.input_tokens,
            cached_tokens=self.cached_tokens + other.cached_tokens,
            cache_write_tokens=self.cache_write_tokens + other.cache_write_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            reasoning_tokens=self.reasoning_tokens + other.reasoning_tokens,
            dollars=None if self.dollars is None or other.dollars is None else self.dollars + other.dollars,
        )


class Vote(Frozen):
    judge: str
    served: str = ""
    """The model that the judge's reply named."""
    verdict: Verdict
    reasoning: str = ""
    unjudgeable: bool = False
    """The deliverable itself kept this judge from answering, which counts as a fail."""


class CriterionResult(Frozen):
    id: str
    title: str = ""
    match_criteria: str = ""
    """What the judge was asked, saved so that a report can show it."""
    verdict: Verdict | None
    """None while any judge's vote is lacking."""
    reasoning: str = ""
    decided_by: Literal["judge", "check", "missing"] = "judge"
    votes: tuple[Vote, ...] = ()
    weight: float = 1.0
    issue: str | None = None
    files: tuple[str, ...] = ()
    """The deliverables that it was decided on."""
    changes_shown: bool | None = None
    """Whether tracked changes were shown. None in older records."""


FlagKind = Literal["contradiction", "misattribution", "unsupported"]
Severity = Literal["material", "minor", "dismissed"]


class Flag(Frozen):
    """A statement that the checker took for a hallucination, and whose quotations were found."""

    file: str
    quote: str
    kind: FlagKind
    source: str = ""
    source_quote: str = ""
    passage: str = ""
    """The source's text around `source_quote`."""
    why: str = ""
    verdict: Severity | None = None
    """The second call's decision."""
    verdict_why: str = ""
