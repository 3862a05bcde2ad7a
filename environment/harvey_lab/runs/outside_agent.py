"""`--agent-command`: runs the user's own agent on an exported task, on the host, and takes in what it wrote."""

import asyncio
import os
import signal
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO

from pydantic import JsonValue

from harvey_lab.errors import LabError
from harvey_lab.files import copy_regular_files, write_atomic, write_in_thread
from harvey_lab.records.model import Coverage, Parsed
from harvey_lab.rollout.rollout import Rollout
from harvey_lab.runs.run import Player
from harvey_lab.scoring.answers import build_prompt, needs_model
from harvey_lab.scoring.collect import collect_from, document_texts
from harvey_lab.settings import Settings
from harvey_lab.tasks.export import export_task
from harvey_lab.tasks.model import AnswerTask, StoredTask
from lab_rubric.results import Spend

UNKNOWN_SPEND = Spend(dollars=None)

# Its stdin is a pipe that only we hold open, so the agent's process group ends even if we are killed.
_WITH_LIFELINE = 'exec 3<&0 </dev/null; (read -r _ <&3; kill -KILL 0) & exec sh -c "$1" 3<&-'


def command_player(command: str, agent: dict[str, JsonValue]) -> Player:
    async def play(rollout: Rollout, number: int) -> None:
        stored, settings, folder = rollout.stored, rollout.settings, rollout.folder
        assert folder is not None
        log = folder.path / "agent.log"
        is_answer = stored.task.kind == "answer"
        with tempfile.TemporaryDirectory(prefix="harvey-lab-") as scratch, log.open("wb") as errors:
            workspace, printed = Path(scratch, "workspace"), Path(scratch, "reply")
            status: int | None = 0
            with printed.open("wb") as reply_file:
                if await _lay_out(stored, settings, workspace):
                    places, out = _places(stored, number, workspace), reply_file if is_answer else errors
                    status = await _run(command, places, settings.task_timeout, out, errors)
            rollout.ledger.add(UNKNOWN_SPEND)
            reply = printed.read_text("utf-8", errors="replace").strip() if is_answer else None
            parsed = (
                Parsed() if is_answer else await collect_from(workspace / "output", stored, settings, folder.output)
            )
        if status and not reply and all(file.status == "missing" for file in parsed.deliverables):
            # A crash with nothing to show is more often a quota or a typo than the agent's work, so it is not a zero.
            raise LabError(f"The agent's command exited with status {status} and handed in nothing. See {log}.")
        rollout.stop("task_timeout" if status is None else "agent_failed" if status else "agent_completed")
        await rollout.hand_in(rollout.work_of(parsed, reply, agent, coverage=Coverage()))

    return play


async def _lay_out(stored: StoredTask, settings: Settings, workspace: Path) -> bool:
    """Write what the agent may see. False for a task that asks nothing of it."""
    task = stored.task
    if not isinstance(task, AnswerTask):
        await write_in_thread(lambda: export_task(stored, workspace, settings))
        return True
    texts = await document_texts(stored, settings)

    def write() -> None:
        write_atomic(workspace / "instructions.md", "\n\n".join(filter(None, build_prompt(task, None, texts))) + "\n")
        copy_regular_files(stored.documents.root, workspace / "documents")
        (workspace / "output").mkdir()

    await write_in_thread(write)
    return needs_model(task)


def _places(stored: StoredTask, number: int, workspace: Path) -> dict[str, str]:
    return {
        "task_id": stored.task.id,
        "rollout": str(number),
        "workspace": str(workspace),
        "instructions": str(workspace / "instructions.md"),
        "documents": str(workspace / "documents"),
        "output": str(workspace / "output"),
    }


async def _run(
    command: str, places: dict[str, str], timeout: float | None, out: IO[bytes], err: IO[bytes]
) -> int | None:
    """The command's exit status, or None if its time ran out."""
    lifeline, held = os.pipe()
    try:
        process = await asyncio.create_subprocess_exec(
            *("sh", "-c", _WITH_LIFELINE, "agent", command),
            cwd=places["workspace"],
            # Variables, not text put into the command: a task's id is never read as shell code.
            env={**os.environ, **{f"HARVEY_LAB_{name.upper()}": value for name, value in places.items()}},
            stdin=lifeline,
            stdout=out,
            stderr=err,
            start_new_session=True,
        )
        try:
            return await asyncio.wait_for(process.wait(), timeout)
        except TimeoutError:
            return None
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
    finally:
        os.close(lifeline)
        os.close(held)
