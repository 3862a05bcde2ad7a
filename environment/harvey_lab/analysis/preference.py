"""Asks a judge which of two runs' work a supervising lawyer would rather have, blind and in both orders."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from pathlib import Path

from rich.console import Console

from harvey_lab.analysis.paid import Choice, Chooser, PaidAnalysis, SpendingLimits
from harvey_lab.analysis.submissions import assignment_of, shuffle_key, texts_of
from harvey_lab.errors import InputError
from harvey_lab.records.analyses import Matchup, Preferences, Rate, Tally
from harvey_lab.records.folder import RunFolder
from harvey_lab.records.journal import Answer
from harvey_lab.records.model import Work
from harvey_lab.reports.estimates import TAIL, ratio_of
from harvey_lab.reports.standings import Side
from harvey_lab.reports.terminal import print_table, say
from harvey_lab.reports.wording import NO_FIGURE, counted, money, percent
from harvey_lab.scoring.judge import Prefix
from harvey_lab.settings import Settings
from harvey_lab.tasks.sources import resolve_in_run
from lab_rubric.prompting import render

POSITION_BIAS = 0.15
"""How far from a half the first work's share of choices may be. A judge that ignores the order gives exactly a half."""
LENGTH_BIAS = 0.75
_PRIOR = 0.1
"""Keeps the rating of a run that never lost finite."""
_LEAN = {"first": 1, "tie": 0, "second": -1}


@dataclass(frozen=True)
class _Work:
    run: str
    rollout: int
    chars: int


@dataclass(frozen=True)
class _Pair:
    task: str
    a: _Work
    b: _Work

    @property
    def is_contested(self) -> bool:
        """Whether both handed something in. If only one did, it wins with no call."""
        return bool(self.a.chars and self.b.chars)


@dataclass(frozen=True)
class _Decision:
    pair: _Pair
    winner: int
    """1 for a, -1 for b, 0 for a tie."""
    leans: tuple[int, ...] = ()
    """In each order: 1 if the judge took the work that it was shown first, -1 the second, 0 neither."""


def run_folders(sides: Sequence[Side]) -> dict[str, RunFolder]:
    for side in sides:
        if not side.manifest:
            raise InputError(f"--prefer needs the work as text. First run `harvey-lab score {side.path} -o NEW_DIR`.")
    return {side.name: RunFolder(side.path.absolute()) for side in sides}


async def prefer(
    runs: Mapping[str, RunFolder],
    output: Path,
    settings: Settings,
    terms: SpendingLimits,
    console: Console,
    *,
    sample: int | None = None,
    source: str | None = None,
) -> Preferences | None:
    """Compare every two of `runs`, which are given by name, saving the choices under `output`. A dry run gives None."""
    lengths = {name: _lengths(run) for name, run in runs.items()}
    pairs = [pair for a, b in combinations(runs, 2) for pair in list(_pairs(a, b, runs, lengths))[:sample]]
    if not pairs:
        raise InputError("These runs have no work on the same task, so there is nothing to prefer.")

    contested = [pair for pair in pairs if pair.is_contested]
    assignments = {
        (run, task): await assignment_of(resolve_in_run(runs[run].manifest, task, source), settings)
        for run, task in dict.fromkeys((pair.a.run, pair.task) for pair in contested)
    }

    def choice(pair: _Pair, first: _Work, second: _Work) -> Choice:
        shown = {
            f"The {place} associate's work:": texts_of(runs[side.run].rollout(pair.task, side.rollout).work() or Work())
            for place, side in (("first", first), ("second", second))
        }
        work = render("submissions", assignment=assignments[pair.a.run, pair.task], submissions=shown)
        return Choice(Prefix(render("prefer"), work), "", "better", _LEAN)

    analysis = PaidAnalysis("Asking the preference of", settings, output / "prefer", terms, console)
    orders = [partial(choice, pair, *order) for pair in contested for order in ((pair.a, pair.b), (pair.b, pair.a))]
    if (answers := await Chooser(analysis).ask_all(orders)) is None:
        return None

    results = [_Decision(pair, _sign(pair.a.chars - pair.b.chars)) for pair in pairs if not pair.is_contested]
    for pair, forward, backward in zip(contested, answers[::2], answers[1::2], strict=True):
        if forward and backward:
            leans = _lean(forward), _lean(backward)
            results.append(_Decision(pair, leans[0] if leans[0] == -leans[1] else 0, leans))
    chosen = [lean for result in results for lean in result.leans if lean]
    won = [result.winner * (result.pair.a.chars - result.pair.b.chars) for result in results if result.leans]
    first_won = Tally(count=chosen.count(1), out_of=len(chosen))
    longer_won = Tally(count=sum(each > 0 for each in won), out_of=sum(map(bool, won)))
    matchups = tuple(_matchup(a, b, results, among=math.comb(len(runs), 2)) for a, b in combinations(runs, 2))
    return Preferences(
        preference=matchups,
        ratings=_ratings(list(runs), matchups) if len(runs) > 2 and results else {},
        first_won=first_won,
        longer_won=longer_won,
        preference_warnings=tuple(_warnings(first_won, longer_won, len(pairs) - len(results), analysis.unfinished)),
        preference_judges=tuple(settings.named_judges()),
        preference_spend=analysis.spend,
        preference_unfinished=analysis.unfinished,
    )


def _lengths(run: RunFolder) -> dict[str, dict[int, int]]:
    """Measure the work of each rollout that has any, by task. One that ended in an error has none, and is no loss."""
    lengths: dict[str, dict[int, int]] = defaultdict(dict)
    for task, number in run.planned():
        if work := run.rollout(task, number).work():
            lengths[task][number] = sum(map(len, texts_of(work).values()))
    return lengths


def _pairs(
    a: str, b: str, runs: Mapping[str, RunFolder], lengths: Mapping[str, Mapping[str, Mapping[int, int]]]
) -> Iterator[_Pair]:
    """Pair the two runs' rollouts of each task in their order: every task's first pair, then its second, and so on."""
    found = []
    for task in sorted(lengths[a].keys() & lengths[b].keys(), key=shuffle_key):
        if len({runs[name].manifest.tasks[task] for name in (a, b)} - {""}) <= 1:  # Or the task was edited between.
            sides = ([_Work(name, *each) for each in lengths[name][task].items()] for name in (a, b))
            found += [(turn, _Pair(task, *pair)) for turn, pair in enumerate(zip(*sides, strict=False))]
    return (pair for _, pair in sorted(found, key=lambda each: each[0]))


def _sign(number: int) -> int:
    return (number > 0) - (number < 0)


def _lean(panel: Sequence[Answer]) -> int:
    return _sign(sum(_LEAN[str(answer.value["choice"])] for answer in panel))


def _matchup(a: str, b: str, results: Sequence[_Decision], among: int) -> Matchup:
    own = [result for result in results if (result.pair.a.run, result.pair.b.run) == (a, b)]
    winners = Counter(result.winner for result in own)
    by_task = defaultdict(list)
    for result in own:
        by_task[result.pair.task].append((1 + result.winner) / 2)
    totals = [(sum(points), len(points)) for points in by_task.values()]
    rate, widened = _win_rate(totals, TAIL), _win_rate(totals, TAIL / among)
    return Matchup(
        a=a,
        b=b,
        a_wins=winners[1],
        b_wins=winners[-1],
        ties=winners[0],
        flipped=sum(sum(result.leans) != 0 for result in own),
        a_win_rate=rate,
        finding="real" if widened and widened.excludes_half else "likely" if rate and rate.excludes_half else "chance",
    )


def _win_rate(totals: Sequence[tuple[float, float]], tail: float) -> Rate | None:
    if not (rate := ratio_of(totals, tail=tail)):
        return None
    return Rate(value=rate.value, low=rate.low or 0.0, high=1.0 if rate.high is None else rate.high)


def _ratings(names: list[str], matchups: Sequence[Matchup]) -> dict[str, float]:
    import choix
    import numpy

    wins = numpy.zeros((len(names), len(names)))
    for each in matchups:
        a, b = names.index(each.a), names.index(each.b)
        wins[a, b], wins[b, a] = each.a_wins + each.ties / 2, each.b_wins + each.ties / 2
    strengths = choix.ilsr_pairwise_dense(wins, alpha=_PRIOR, max_iter=10_000)
    ratings = {
        name: round(1000 + 400 / math.log(10) * float(each), 1) for name, each in zip(names, strengths, strict=True)
    }
    # A run that was compared with no other has no rating.
    rated = [name for index, name in enumerate(names) if wins[index].any() or wins[:, index].any()]
    return {name: ratings[name] for name in sorted(rated, key=lambda name: -ratings[name])}


def _warnings(first_won: Tally, longer_won: Tally, undecided: int, unfinished: str | None) -> Iterator[str]:
    if undecided:
        why = unfinished or "Their text kept the judge from answering."
        yield f"The figures leave out {counted(undecided, 'pair')} with no answer. {why}"
    if first_won.share is not None and abs(first_won.share - 0.5) > POSITION_BIAS:
        yield (
            f"The judge goes by position: it took the work shown first in {percent(first_won.share)} of its choices, "
            "where 50% is fair. Choices that flip with the order count as ties. Use another judge."
        )
    if longer_won.out_of > 1 and (longer_won.share or 0) >= LENGTH_BIAS:
        yield (
            f"The longer work won {longer_won.count:,} of {counted(longer_won.out_of, 'pair')}. The judge may be going "
            "by length, so read some of the shorter work before you trust these figures."
        )


def print_preferences(found: Preferences, console: Console) -> None:
    def row(each: Matchup) -> list[str]:
        rate = each.a_win_rate
        shares = [percent(rate.value), f"{percent(rate.low)} to {percent(rate.high)}"] if rate else [NO_FIGURE, ""]
        return [each.a, each.b, *(f"{count:,}" for count in (each.a_wins, each.b_wins, each.ties)), *shares]

    headings = ["A", "B", "A wins", "B wins", "Ties", "A's win\nrate", "95% interval"]
    print_table(console, headings, map(row, found.preference), text=2)
    if found.ratings:
        print_table(console, ["Run", "Rating"], ([name, f"{rating:.0f}"] for name, rating in found.ratings.items()))
    console.print()
    first, longer, spend = found.first_won, found.longer_won, found.preference_spend
    say(console, f"The work shown first won {first.count:,} of {counted(first.out_of, 'choice')}.")
    say(console, f"The longer work won {longer.count:,} of {counted(longer.out_of, 'pair')} that had a winner.")
    for warning in found.preference_warnings:
        say(console, f"Warning: {warning}", "yellow")
    say(console, f"Spent: {money(spend.dollars)} on {counted(spend.calls, 'judge call')}.")
