"""Prints the rough bill of `--dry-run`: from the size of each task's documents and rubric, or from a pilot run."""

import asyncio
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console

from harvey_lab.errors import InputError
from harvey_lab.models.address import ModelAddress
from harvey_lab.models.endpoints import cache_request, caches, usual_api
from harvey_lab.models.prices import Prices
from harvey_lab.records.folder import RunFolder
from harvey_lab.reports.terminal import print_table
from harvey_lab.reports.wording import counted, money, printable
from harvey_lab.rollout.baselines import BASELINES
from harvey_lab.runs.evaluate import RunRequest
from harvey_lab.scoring import answers
from harvey_lab.scoring.hallucinations import WindowShares, room_for
from harvey_lab.scoring.preflight import check_ready, is_checked, judge_calls
from harvey_lab.tasks.model import AnswerTask, LabTask
from harvey_lab.tasks.sources import Source
from lab_rubric.results import Spend

TURNS = 30
MEMO_TOKENS = 19_000
"""The median agent-written LAB memo has 74,000 characters."""
_SLICE_CHARS = 40_000
ASSUMPTIONS = (
    f"It assumes {TURNS} turns that read up to 150,000 tokens of documents and write {MEMO_TOKENS:,}, and only the "
    "caching that each endpoint is known to give; an answer is one short turn. A real bill can be several times more "
    "or less: for a closer figure, run a few tasks and name that run with --pilot."
)


@dataclass(frozen=True)
class Forecast:
    """What one rollout is expected to spend."""

    model: Spend
    judge: Spend
    checker: Spend
    sub_model: Spend


@dataclass(frozen=True)
class Pilot:
    """What an earlier run's finished rollouts spent, in all."""

    rollouts: int
    model: Spend
    judge: Spend
    """Of those that were scored."""
    same_model: bool
    same_judges: bool
    checker: Spend
    """The mean for a scored rollout, if the pilot had this checker."""
    sub_model: Spend
    """The mean for a rollout, with no price."""

    @classmethod
    def read(cls, path: Path, request: RunRequest) -> "Pilot":
        run = RunFolder(path)
        rollouts, model, judge, asked, checks = 0, Spend(), Spend(), Spend(), []
        for record in run.records():
            if record.status != "error" and record.cost.model.calls:
                rollouts, model, asked = rollouts + 1, model + record.cost.model, asked + record.cost.sub_model
                judge += record.cost.judge if record.status == "scored" else Spend()
                checks += [record.cost.checker] if "lab_checker_calls" in record.metrics else []
        if not model.input_tokens:
            raise InputError(f"{path} has no finished rollout whose model reported its tokens, so it is no pilot.")
        saved, url = run.manifest, request.address.base_url if request.address else None
        same_model = (saved.model, saved.base_url, saved.api) == (
            request.model,
            url,
            request.address.api if request.address else "auto",
        )
        same_judges = saved.settings.get("panel") == request.settings.model_dump(mode="json")["panel"]
        same_checker = saved.fingerprint.judge.get("checker") == request.settings.judge_fingerprint().get("checker")
        checker = _times(sum(checks, Spend()), 1 / len(checks)) if checks and same_checker else Spend()
        sub_model = _times(asked, 1 / rollouts).model_copy(update={"dollars": None})
        return cls(rollouts, model, judge, same_model, same_judges, checker, sub_model)


def forecast(task: LabTask, document_bytes: int, request: RunRequest, pilot: Pilot | None = None) -> Forecast:
    settings = request.settings
    prices = Prices.load(settings.prices)
    each = judge_calls(task, settings) // len(settings.panel)
    turn, turns, verdict = _assumed(task, document_bytes, request, each)
    if pilot and turns:
        turn, turns = _mean_call(pilot.model, pilot.same_model), pilot.model.calls / pilot.rollouts
    if pilot and pilot.judge.input_tokens:
        verdict = _mean_call(pilot.judge, pilot.same_judges)
    model = Spend(dollars=0.0 if request.model in BASELINES else None)
    if address := request.address:
        call = _priced(turn, prices, address, whole_history=True)
        model = _times(call, turns)
    judges = (_priced(verdict, prices, judge, whole_history=False) for judge in settings.panel)
    checker = Spend()
    if is_checked(task, settings):
        checker = pilot.checker if pilot and pilot.checker.calls else _check(document_bytes, request, prices)
    asked = Spend() if isinstance(task, AnswerTask) else _sub_calls(document_bytes, request, prices, pilot)
    return Forecast(model, sum((_times(call, each) for call in judges), Spend()), checker, asked)


def _sub_calls(document_bytes: int, request: RunRequest, prices: Prices, pilot: Pilot | None) -> Spend:
    """Forecast one pass over every document, in the slices that the agent's guide suggests."""
    settings = request.settings
    address = request.address if settings.asks_itself else settings.sub_model
    if address is None or not (slices := math.ceil(document_bytes / _SLICE_CHARS)):
        return Spend()
    call, calls = _call(document_bytes // slices // 4 + 200, 0, 500), slices
    if pilot and pilot.sub_model.calls:
        call, calls = _mean_call(pilot.sub_model, keep_price=False), pilot.sub_model.calls
    call = _priced(call, prices, address, whole_history=False)
    return _times(call, min(calls, settings.sub_calls))


def _check(document_bytes: int, request: RunRequest, prices: Prices) -> Spend:
    """Forecast the checker's two calls for each part of a memo. Whole sources are cached; passages never are."""
    (checker,) = request.settings.for_checker().panel
    shares = WindowShares(document_bytes, room_for(request.settings))
    parts = math.ceil(4 * MEMO_TOKENS / shares.part_chars)
    sources = shares.source_chars // 4
    cached = sources - sources // (2 * parts * request.rollouts) if shares.is_whole else 0
    call = _call(sources + MEMO_TOKENS // parts + 2_000, cached, 1_500)
    return _times(_priced(call, prices, checker, whole_history=False), 2 * parts)


def _assumed(task: LabTask, document_bytes: int, request: RunRequest, questions: int) -> tuple[Spend, float, Spend]:
    """Guess the model's mean call, the number of those, and the judge's mean call, at an endpoint that caches."""
    read = min(document_bytes // 4, 150_000)
    if isinstance(task, AnswerTask):
        return _call(1_000 + read, 0, 600), answers.needs_model(task), _call(2_500 + read, 0, 500)
    context = 3_000 + (read + MEMO_TOKENS) * 2 // 3
    reread = MEMO_TOKENS - MEMO_TOKENS // max(1, questions)
    verdict = _call(MEMO_TOKENS + 1_000, reread, 200 * request.settings.criteria_per_call)
    return _call(context, context * 9 // 10, 1_000), min(TURNS, request.settings.max_turns), verdict


def _call(inputs: int, cached: int, outputs: int) -> Spend:
    return Spend(calls=1, input_tokens=inputs, cached_tokens=cached, output_tokens=outputs, dollars=None)


def _mean_call(total: Spend, keep_price: bool) -> Spend:
    mean = _times(total, 1 / total.calls)
    return mean if keep_price else mean.model_copy(update={"dollars": None})


def _priced(call: Spend, prices: Prices, address: ModelAddress, *, whole_history: bool) -> Spend:
    """Price a call, unless a pilot has paid for such a call already."""
    if call.dollars is not None:
        return call
    model, base_url, api = address.model, address.base_url, address.settled_api
    name = usual_api(model, base_url) if api == "auto" else api
    cached = call.cached_tokens * caches(model, base_url, name, whole_history=whole_history)
    pays_to_write = cached and cache_request(model, base_url, name) in ("marker", "breakpoint")
    written = call.input_tokens - cached if pays_to_write else 0
    call = call.model_copy(update={"cached_tokens": cached, "cache_write_tokens": written})
    return call.model_copy(update={"dollars": prices.dollars(model, call, base_url)})


def _times(spend: Spend, count: float) -> Spend:
    tokens = {name: round(value * count) for name, value in spend if name != "dollars"}
    return Spend(**tokens, dollars=0.0 if not count else spend.dollars and spend.dollars * count)


def _refuse_slips(request: RunRequest, source: Source, tasks: Sequence[LabTask]) -> None:
    """Refuse what the run would, as far as that takes no key and no download."""
    begun = run.manifest.tasks if request.output and (run := RunFolder(request.output)).exists else {}
    asyncio.run(check_ready(tasks, request.settings, judging=False, begun=begun))
    for task in tasks:
        if task.id not in begun:
            source.refuse_slips(task.id)


def print_plan(
    request: RunRequest, source: Source, tasks: Sequence[LabTask], earlier: Path | None = None
) -> float | None:
    """Print the tasks and the bill. Give its total, or None if a price is unknown."""
    _refuse_slips(request, source, tasks)
    pilot = Pilot.read(earlier, request) if earlier else None
    forecasts = [forecast(task, source.document_bytes(task.id), request, pilot) for task in tasks]
    rows = [
        (task.id, str(len(task.criteria)), str(each.judge.calls), money(each.model.dollars), money(each.judge.dollars))
        for task, each in zip(tasks, forecasts, strict=True)
    ]
    print_table(Console(), ("Task", "Criteria", "Judge calls", "Model", "Judge"), rows, text=1)
    model = sum([each.model for each in forecasts] * request.rollouts, Spend())
    judge = sum([each.judge for each in forecasts] * request.rollouts, Spend())
    rollouts = counted(len(tasks) * request.rollouts, "rollout")
    print(printable(f"Tasks: {source.task_set}."))
    print(f"{counted(len(tasks), 'task')}, {rollouts}, {counted(judge.calls, 'judge call')}. Nothing was run.")
    basis = f"It is the mean of {counted(pilot.rollouts, 'rollout')} in {earlier}." if pilot else ASSUMPTIONS
    others, total = "", model + judge
    for name in ("checker", "sub_model"):
        if (spend := sum([getattr(each, name) for each in forecasts] * request.rollouts, Spend())).calls:
            total += spend
            others += f", {name.replace('_', '-')} {money(spend.dollars)} ({counted(spend.calls, 'call')})"
    if "sub-model" in others and not pilot:
        basis += " The sub-model is taken to read every document once, as far as `sub_calls` allows."
    print(printable(f"Rough cost: model {money(model.dollars)}, judge {money(judge.dollars)}{others}. {basis}"))
    return total.dollars
