"""What `test.sh` runs. It writes a reward only when there is a score: for Harbor, no reward file is an error."""

import asyncio
import json
import shutil
import sys
import tempfile
from pathlib import Path

from harvey_lab.errors import LabError
from harvey_lab.files import write_atomic
from harvey_lab.records.folder import RolloutFolder
from harvey_lab.records.journal import Journal
from harvey_lab.records.model import Work
from harvey_lab.sandboxes.choice import use_launcher
from harvey_lab.scoring.collect import collect_from
from harvey_lab.scoring.score import try_scoring
from harvey_lab.settings import parse_settings
from harvey_lab.trainers.harbor.grading_job import TESTS, GradingJob
from harvey_lab.trainers.harbor.launcher import ContainerLauncher
from lab_tools import layout

LOGS = RolloutFolder(Path("/logs/verifier"))


async def verify() -> None:
    job = GradingJob.model_validate_json((TESTS / "job.json").read_bytes())
    settings, deliverables = parse_settings(job.settings), _take_deliverables()
    await use_launcher(ContainerLauncher(), settings)
    work = Work(**dict(await collect_from(deliverables, job.stored, settings)))
    LOGS.save_work(work)
    record, failure = await try_scoring(job.stored, work, settings, Journal(LOGS.verdicts))
    LOGS.save_record(record)
    if failure:
        raise failure
    write_atomic(LOGS.path / "reward.json", json.dumps({"reward": record.reward}))
    print(record.summary)


def _take_deliverables() -> Path:
    """Moves them out of the parser's workspace. An `output` that the agent made something else holds nothing."""
    moved = Path(tempfile.mkdtemp(), "output")
    output = Path(layout.OUTPUT)
    if output.is_dir() and not output.is_symlink():
        shutil.move(output, moved)
    else:
        output.unlink(missing_ok=True)
        moved.mkdir()
    return moved


if __name__ == "__main__":
    try:
        asyncio.run(verify())
    except LabError as error:
        sys.exit(f"No reward: {error}")
