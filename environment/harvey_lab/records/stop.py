"""`stop.json`: why a run ended before its work was done."""

from typing import Literal

from lab_rubric.frozen import Frozen

StopKind = Literal[
    "max_cost", "unknown_price", "judge_budget", "model_refused", "judge_refused", "interrupted", "disk", "error"
]


class Stop(Frozen):
    kind: StopKind
    message: str
