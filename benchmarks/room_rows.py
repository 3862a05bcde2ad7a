"""A data room that the agent's code sends to a sub-model."""

import asyncio
import math
import time

from figures import Bench
from generated import write_task
from run_rows import resident_mb
from scripted_model import scripted_model

from harvey_lab import open_rollout_async
from harvey_lab.settings import Settings

_DOCUMENTS_A_CALL = 4
"""Of 10 KB each."""
_REVIEW = f"""python - <<'END'
from lab import ask, documents
texts, size = list(documents.values()), {_DOCUMENTS_A_CALL}
answers = ask(["Review these.\\n" + "".join(texts[at : at + size]) for at in range(0, len(texts), size)])
print(answers.count("Done."))
END"""


async def room(bench: Bench) -> None:
    """The small room already fills every slot for a call, so any growth after it comes from the room's size."""
    calls, few = bench.size(1400, 20), bench.size(200, 10)
    allowed = math.ceil(calls / Settings().sub_concurrency)
    with scripted_model(turns=1, seconds_a_turn=1) as model:
        for name in bench.sandboxes:
            _, small = await _review(bench, name, model.base_url, few)
            seconds, large = await _review(bench, name, model.base_url, calls)
            bench.within(f"{calls:,} calls of 40 KB, {name}", seconds, "at best", allowed, 1.25)
            measured = f"{small:.0f} MB for {few:,} calls, {large:.0f} MB for {calls:,}"
            bench.show(f"host memory, {name}", measured, "flat (within 20%)", large <= 1.2 * small)


async def _review(bench: Bench, sandbox: str, base_url: str, calls: int) -> tuple[float, float]:
    """Give the command's seconds, and the most memory that this process held meanwhile."""
    task = bench.folder / f"room-{calls}"
    if not task.exists():
        write_task(task, calls * _DOCUMENTS_A_CALL)
    settings = {"sandbox": sandbox, "sub_model": {"model": "scripted", "base_url": base_url}}
    async with open_rollout_async(task, save_dir=bench.folder / "saved", **settings) as rollout:
        began, sizes = time.perf_counter(), []
        review = asyncio.create_task(rollout.call("bash", {"command": _REVIEW}))
        while not review.done():
            await asyncio.wait([review], timeout=0.2)
            sizes.append(resident_mb())
        assert review.result() == f"{calls}\n", review.result()
        return time.perf_counter() - began, max(sizes)
