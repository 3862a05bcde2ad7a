"""What `eval run --dry-run` prints."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from harvey_lab.records.folder import RunFolder
from harvey_lab.reports.terminal import print_table
from harvey_lab.reports.wording import counted, money, printable
from harvey_lab.runs.evaluate import RunRequest
from harvey_lab.runs.forecast import ASSUMPTIONS, Pilot, forecast
from harvey_lab.scoring.preflight import check_ready
from harvey_lab.tasks.model import LabTask
from harvey_lab.tasks.sources import Source
from lab_rubric.results import Spend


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
