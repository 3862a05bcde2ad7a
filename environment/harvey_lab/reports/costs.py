"""What rollouts cost. A sum with an unknown part is unknown, and says how much of it is known."""

import csv
import io
from collections.abc import Sequence
from math import fsum
from typing import Literal

from pydantic import Field

from harvey_lab.records.model import Manifest, SandboxSpend
from harvey_lab.reports.estimates import Percentiles, percentiles
from harvey_lab.reports.outcomes import Outcome, grouped
from harvey_lab.reports.wording import counted, spreadsheet_text
from lab_rubric import Frozen
from lab_rubric.results import Spend

COST_FORMAT_VERSION = 1

CostKey = Literal["rollout", "task", "area"]

_OPTIONAL_PARTS = ("checker", "compaction", "sub_model")


class Tokens(Spend):
    """One caller's share of a bill: the model's, the sub-model's, the judges' or the checker's."""

    cache_hit_rate: float | None
    known_dollars: float


class SandboxTime(SandboxSpend):
    known_dollars: float


class Bill(Frozen):
    """What some rollouts cost, scored or not. `dollars` is None when any part's price is unknown."""

    rollouts: int
    unscored: int
    unpriced: int
    """Rollouts whose total is unknown."""
    unreported: int = Field(default=0, exclude=True)
    """Those of them with no usage at all, which no price would mend."""
    dollars: float | None
    known_dollars: float
    criteria_passed: int
    dollars_per_passed_criterion: float | None
    wall_clock_seconds: float
    model: Tokens
    compaction: Tokens | None = None
    """The part of `model` that was spent on notes. None if there was none."""
    sub_model: Tokens | None = None
    """None if `ask` made no call."""
    judge: Tokens
    checker: Tokens | None = None
    """None if the hallucination check made no call."""
    sandbox: SandboxTime

    @property
    def callers(self) -> dict[str, Tokens]:
        callers = {"model": self.model, "sub-model": self.sub_model, "judge": self.judge, "checker": self.checker}
        return {name: tokens for name, tokens in callers.items() if tokens}

    @property
    def parts(self) -> dict[str, Tokens | SandboxTime]:
        return {**self.callers, "sandbox": self.sandbox}

    @property
    def unknown_parts(self) -> list[str]:
        return [name for name, part in self.parts.items() if part.dollars is None]

    @property
    def price_advice(self) -> str:
        rollouts, advice = counted(self.rollouts, "rollout"), []
        if self.unreported:
            advice += [
                f"No usage in {self.unreported:,} of {rollouts}: an outside agent reports it in $HARVEY_LAB_USAGE."
            ]
        if parts := [part for part in self.unknown_parts if part != "model" or self.unpriced > self.unreported]:
            advice += [f"No price for the {' or '.join(parts)} in {self.unpriced:,} of {rollouts}: run with --prices."]
        return " ".join(advice)


class Spread(Frozen):
    """Percentiles over rollouts."""

    dollars: Percentiles | None
    """None unless every rollout's cost is known: the priced ones alone are no fair sample."""
    model_tokens: Percentiles | None
    judge_tokens: Percentiles | None
    wall_clock_seconds: Percentiles | None


class CostRow(Bill):
    name: str
    """The task's id, or the area."""
    rollout: int | None = None


class CostTable(Frozen):
    format_version: int = COST_FORMAT_VERSION
    run_id: str
    model: str
    by: CostKey
    not_run: int
    rows: list[CostRow]
    total: Bill
    per_rollout: Spread


def add_up(outcomes: Sequence[Outcome]) -> Bill:
    ran = [outcome for outcome in outcomes if outcome.status != "not_run"]
    costs = [outcome.record.cost for outcome in ran]
    model, judge = _tokens([cost.model for cost in costs]), _tokens([cost.judge for cost in costs])
    dollars, known = _sum([cost.sandbox.dollars for cost in costs])
    sandbox = SandboxTime(seconds=fsum(cost.sandbox.seconds for cost in costs), dollars=dollars, known_dollars=known)
    checker, sub_model = _tokens([cost.checker for cost in costs]), _tokens([cost.sub_model for cost in costs])
    parts: list[Tokens | SandboxTime] = [model, sub_model, judge, checker, sandbox]
    total, _ = _sum([part.dollars for part in parts])
    compaction = _tokens([cost.compaction for cost in costs])
    passed = sum(outcome.record.n_passed or 0 for outcome in ran if outcome.status == "scored")
    return Bill(
        rollouts=len(ran),
        unscored=sum(outcome.status != "scored" for outcome in ran),
        unpriced=sum(cost.dollars is None for cost in costs),
        unreported=sum(cost.model == Spend(dollars=None) for cost in costs),
        dollars=total,
        known_dollars=fsum(part.known_dollars for part in parts),
        criteria_passed=passed,
        dollars_per_passed_criterion=total / passed if total is not None and passed else None,
        wall_clock_seconds=fsum(cost.wall_clock_seconds for cost in costs),
        model=model,
        compaction=compaction if compaction.calls else None,
        sub_model=sub_model if sub_model.calls else None,
        judge=judge,
        checker=checker if checker.calls else None,
        sandbox=sandbox,
    )


def spread(outcomes: Sequence[Outcome]) -> Spread:
    costs = [outcome.record.cost for outcome in outcomes if outcome.status != "not_run"]
    priced = [cost.dollars for cost in costs if cost.dollars is not None]
    return Spread(
        dollars=percentiles(priced) if len(priced) == len(costs) else None,
        model_tokens=percentiles([cost.model.input_tokens + cost.model.output_tokens for cost in costs]),
        judge_tokens=percentiles([cost.judge.input_tokens + cost.judge.output_tokens for cost in costs]),
        wall_clock_seconds=percentiles([cost.wall_clock_seconds for cost in costs]),
    )


def cost_table(manifest: Manifest, outcomes: Sequence[Outcome], by: CostKey) -> CostTable:
    ran = [outcome for outcome in outcomes if outcome.status != "not_run"]
    if by == "rollout":
        ran.sort(key=lambda outcome: (outcome.record.task, outcome.record.rollout))
        rows = [CostRow(name=o.record.task, rollout=o.record.rollout, **dict(add_up([o]))) for o in ran]
    else:
        groups = grouped(ran, lambda outcome: outcome.record.task if by == "task" else outcome.area)
        rows = [CostRow(name=name, **dict(add_up(group))) for name, group in groups.items()]
    total = add_up(ran)
    for part in _OPTIONAL_PARTS:
        if getattr(total, part):  # Every row has the total's columns.
            rows = [row.model_copy(update={part: getattr(row, part) or _tokens([])}) for row in rows]
    return CostTable(
        run_id=manifest.run_id,
        model=manifest.model,
        by=by,
        not_run=len(outcomes) - len(ran),
        rows=rows,
        total=total,
        per_rollout=spread(ran),
    )


def to_csv(table: CostTable) -> str:
    """Write the rows as CSV, with no total, so that a column can be summed. An unknown amount is `unknown`."""
    keys = ["task", "rollout"] if table.by == "rollout" else [table.by]
    out = io.StringIO()
    writer = csv.DictWriter(out, [*keys, *_cells(table.total)], lineterminator="\n")
    writer.writeheader()
    for row in table.rows:
        writer.writerow(dict(zip(keys, [spreadsheet_text(row.name), row.rollout], strict=False)) | _cells(row))
    return out.getvalue()


def _cells(bill: Bill) -> dict[str, str]:
    flat = bill.model_dump(include=set(Bill.model_fields))
    for part in ("model", "judge", "sandbox", *_OPTIONAL_PARTS):
        amounts = sorted((flat.pop(part) or {}).items(), key=lambda cell: cell[0].endswith("dollars"))
        flat |= {f"{part}_{name}": value for name, value in amounts}
    # Newer and optional columns come last, so that the others keep their places.
    names = sorted(flat, key=lambda name: (name.startswith(_OPTIONAL_PARTS), name.endswith("_cache_write_tokens")))
    cells = {name: "" if flat[name] is None else f"{flat[name]:.10f}".rstrip("0").rstrip(".") for name in names}
    if unknown := [name for name in names if name.endswith("dollars") and flat[name] is None]:
        cells |= dict.fromkeys([*unknown, "dollars_per_passed_criterion"], "unknown")
    return cells


def _sum(amounts: Sequence[float | None]) -> tuple[float | None, float]:
    """Give the total, and the part of it that is known."""
    known = fsum(amount for amount in amounts if amount is not None)
    return (None if None in amounts else known), known


def _tokens(spends: Sequence[Spend]) -> Tokens:
    dollars, known = _sum([spend.dollars for spend in spends])
    counts = {name: sum(getattr(spend, name) for spend in spends) for name in Spend.model_fields if name != "dollars"}
    hit_rate = counts["cached_tokens"] / counts["input_tokens"] if counts["input_tokens"] else None
    return Tokens(**counts, cache_hit_rate=hit_rate, dollars=dollars, known_dollars=known)
