"""What a run has cost so far, for the progress line and `--max-cost`."""

from collections.abc import Iterable, Mapping

from harvey_lab.models.prices import Prices
from harvey_lab.records.folder import RunFolder
from harvey_lab.records.journal import Journal
from harvey_lab.records.ledger import read_ledger
from harvey_lab.records.model import Cost
from harvey_lab.settings import Settings
from lab_rubric.results import Spend

Key = tuple[str, int]


class Meter:
    def __init__(self, run: RunFolder, settings: Settings) -> None:
        self._run, self._settings = run, settings
        self._prices = Prices.load(settings.prices)
        self._dollars: dict[Key, float] = {}
        self._spent = 0.0
        self._unpriced = False

    @property
    def dollars(self) -> float | None:
        """None if a price is unknown."""
        return None if self._unpriced else self._spent

    def read(self, rollouts: Iterable[Key]) -> dict[Key, Cost]:
        """Each one's cost from its files, so that one which was killed, or is under way in a worker, counts. Blocks."""
        costs = {}
        for key in rollouts:
            folder = self._run.rollout(*key)
            if folder.is_scored and (record := folder.record()):
                costs[key] = record.cost
            elif folder.path.exists():
                costs[key] = read_ledger(folder.ledger) + Cost.of_judging(Journal(folder.verdicts))
        return costs

    def count(self, costs: Mapping[Key, Cost]) -> None:
        for key, cost in costs.items():
            dollars = self._priced(cost).dollars
            self._unpriced |= dollars is None
            # A rollout's cost only grows, so a reading that arrives late changes nothing.
            rise = max(0.0, (dollars or 0.0) - self._dollars.get(key, 0.0))
            self._dollars[key] = self._dollars.get(key, 0.0) + rise
            self._spent += rise

    def _priced(self, cost: Cost) -> Cost:
        """With today's prices where there were none, so that a run that stopped for want of one can go on."""
        if cost.dollars is not None:
            return cost
        manifest, sandbox = self._run.manifest, cost.sandbox
        (checker,) = self._settings.for_checker().panel
        if sandbox.dollars is None:
            dollars = self._prices.sandbox_dollars(self._settings.sandbox, sandbox.seconds)
            sandbox = sandbox.model_copy(update={"dollars": dollars})
        return Cost(
            model=self._at_dearest(cost.model, [(manifest.model, manifest.base_url)]),
            judge=self._at_dearest(cost.judge, [(judge.model, judge.base_url) for judge in self._settings.panel]),
            checker=self._at_dearest(cost.checker, [(checker.model, checker.base_url)]),
            sandbox=sandbox,
        )

    def _at_dearest(self, spend: Spend, models: list[tuple[str, str | None]]) -> Spend:
        if spend.dollars is not None or not spend.input_tokens:
            return spend
        prices = [self._prices.dollars(model, spend, base_url) for model, base_url in models]
        return spend if None in prices else spend.model_copy(update={"dollars": max(price or 0.0 for price in prices)})
