"""Decides whether a call of `finish` ends the rollout, and what the agent is told if it does not."""

from harvey_lab.sandboxes.collection import Collection
from lab_tools import layout

_REFUSALS = 2
"""A model that calls `finish` once more than this, with nothing mended, has given up."""


class FinishGate:
    def __init__(self) -> None:
        self._faults: list[str] = []
        self._refused_in: set[int] = set()
        """The turns in which those faults were given. Within one, the model has had no chance to mend them."""

    def refusal(self, found: Collection, turn: int) -> str | None:
        """Say what is wrong with the deliverables, or give None if the rollout may end."""
        faults = [
            f"Error: {layout.OUTPUT}/{file.name} is {file.status}: {(file.problem or '').rstrip('.')}."
            for file in found.deliverables
            if file.status != "ok"
        ]
        earlier = self._refused_in if faults == self._faults else set()
        self._faults, self._refused_in = faults, earlier | {turn}
        if not faults or len(self._refused_in) > _REFUSALS:
            return None
        hints = [f"{path} will not be assessed under that name, in that folder." for path in found.misplaced]
        return "\n".join([*faults, *hints, "Mend this and call finish again, or set give_up to end as things are."])
