"""Runs the user's own agent on the host for each rollout, with the rubrics and the judges' keys hidden from it.

It works on exported files, or with the rollout's tools over MCP.
"""

import asyncio
import io
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from glob import glob
from importlib import resources
from pathlib import Path
from typing import Literal, Self

from dotenv import dotenv_values
from pydantic import BaseModel, JsonValue, NonNegativeInt, ValidationError, model_validator

from harvey_lab.errors import InputError, LabError
from harvey_lab.files import cache_dir, copy_regular_files, write_atomic, write_in_thread
from harvey_lab.models.budget import UnknownPriceError, charge, paid_call
from harvey_lab.models.messages import Message, Reply
from harvey_lab.models.passwords import MASK, masked
from harvey_lab.records.model import Cost, Parsed, Work
from harvey_lab.records.versions import ASSIGNMENT
from harvey_lab.rollout.clock import Clock
from harvey_lab.rollout.rollout import Rollout
from harvey_lab.runs.run import Player, Run
from harvey_lab.scoring.answers import build_prompt
from harvey_lab.scoring.collect import as_told, collect_from, documents_to_answer_from
from harvey_lab.settings import Settings
from harvey_lab.tasks.export import export_task
from harvey_lab.tasks.files import ORIGIN_FILE, TASK_FILE, read_text, real_path
from harvey_lab.tasks.model import AnswerTask
from harvey_lab.tasks.sources import Source, hub, legalbench
from lab_rubric.errors import BudgetSpentError, faults_in
from lab_rubric.results import Spend
from lab_rubric.text import read_setting_file

# Its own /proc shows no process of ours, whose environment and root folder could be read there.
_ISOLATION = ("--dev-bind", "/", "/", "--unshare-pid", "--proc", "/proc", "--dev", "/dev", "--cap-drop", "ALL")
_GPUS = ("/dev/nvidia*", "/dev/dri", "/dev/kfd")
_OUR_PACKAGES = ("harvey_lab", "lab_rubric", "lab_tools", "lab_image")


def agent_environment(settings: Settings, passed: Sequence[str]) -> dict[str, str]:
    """Return our environment, less the judges' keys and what came from `.env`, but with the variables in `passed`."""
    if unset := [name.partition("=")[0] for name in passed if name not in os.environ]:
        raise InputError(f"--agent-env takes the name of a variable that is set, and {unset[0]} is not one.")
    addresses = [*settings.panel, *filter(None, [settings.checker, settings.sub_model])]
    withheld = {name for address in addresses for name in address.variables}
    keys = {os.environ.get(address.key_var) for address in addresses} - {""}
    key_file = read_setting_file(Path(".env"), "key file", may_be_empty=True) if Path(".env").is_file() else ""
    from_file = dotenv_values(stream=io.StringIO(key_file))
    return {
        name: value
        for name, value in os.environ.items()
        if name in passed
        or not (name in withheld or value in keys or from_file.get(name) == value or name.startswith("HARVEY_LAB_URL_"))
    }


@dataclass(frozen=True)
class Confinement:
    bwrap: str
    hidden: tuple[Path, ...]
    read_only: tuple[Path, ...]
    """Our own code, and the files that scoring reads."""

    def around(self, own: Path) -> list[str]:
        """Return the words that confine a command. It sees the folder `own`, and none beside it."""
        if moved := [path for path in self.hidden if not path.exists()]:
            raise LabError(f"{moved[0]} has moved, so it can no longer be hidden from the agent.")
        words = [self.bwrap, *_ISOLATION]
        for device in (device for pattern in _GPUS for device in glob(pattern)):
            words += ["--dev-bind", device, device]
        for path in self.read_only:
            words += ["--ro-bind", str(path), str(path)]
        for path in _outermost([*self.hidden, own.parent]):
            words += ["--tmpfs", str(path)] if path.is_dir() else ["--dev-bind", os.devnull, str(path)]
        return [*words, "--bind", str(own), str(own), "--"]


def find_bubblewrap() -> str:
    """Return its path, having proved that it works here."""
    problem = "bubblewrap, which needs Linux, is not installed (`sudo apt-get install bubblewrap`)"
    if bwrap := shutil.which("bwrap"):
        tried = subprocess.run([bwrap, *_ISOLATION, "--", "/bin/sh", "-c", ":"], capture_output=True, text=True)
        if tried.returncode == 0:
            return bwrap
        problem = f"bubblewrap does not work here ({tried.stderr.strip()})"
    raise InputError(
        f"The agent cannot be confined: {problem}. --unconfined runs it all the same. It could then read the rubrics "
        "and the judge's key, so the run is marked, and never ranked with others."
    )


def confine(source: Source, run: Path, settings: Settings) -> Confinement:
    """Work out what to hide from the agent of the run in `run`. It blocks."""
    tasks = [Path(str(resources.files("harvey_lab"))) / "samples", *_task_places(source)]
    # A repository's history holds whatever its folders do.
    histories = [folder / ".git" for path in tasks for folder in real_path(path).parents]
    # Every scored run holds its tasks' criteria, and so does the comparison that a study leaves beside its runs.
    runs = [file.parent for folder in (run.parent, Path("runs")) for file in folder.glob("*/run.json")]
    runs += [folder / name for folder in (run.parent, Path("comparison")) for name in ("compare.html", "compare.json")]
    hidden = [*tasks, *histories, run, *runs, cache_dir(), *_hub_copies(), Path(".env"), *_ways_out()]
    given = [value.expanduser() for _, value in settings if isinstance(value, Path)]
    ours = [Path(str(resources.files(package))) for package in _OUR_PACKAGES]
    installed = [Path(sys.prefix)] if sys.prefix != sys.base_prefix else []
    hidden += [path.expanduser() for path in (settings.exclude_criteria, settings.judge_prompt) if path]
    return Confinement(find_bubblewrap(), _outermost(hidden), _outermost([*ours, *installed, *given]))


def _task_places(source: Source) -> Iterator[Path]:
    """Yield the source's own file or folder, what its links lead to, and the matters that it was imported from."""
    if os.path.isabs(source.spec):
        yield Path(source.spec)
        files = (Path(source.location(task_id)) for task_id in source.areas)
        for file in (file for file in files if file.name == TASK_FILE):
            yield from (file, file.parent)
            if (origin := file.with_name(ORIGIN_FILE)).is_file():
                yield file.parent / read_text(origin).strip()


def _hub_copies() -> Iterator[Path]:
    home = Path(os.environ.get("HF_HOME") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "huggingface"))
    downloads = Path(os.environ.get("HF_HUB_CACHE") or home / "hub").expanduser()
    yield from (downloads / f"datasets--{each.REPOSITORY.replace('/', '--')}" for each in (hub, legalbench))
    yield Path(os.environ.get("HF_DATASETS_CACHE") or home / "datasets").expanduser()


def _ways_out() -> Iterator[Path]:
    """Yield the sockets of services that would start a program outside the confinement for whoever asks."""
    yield from map(
        Path, ("/var/run/docker.sock", "/run/podman", "/run/containerd", "/run/systemd/private", "/run/dbus")
    )
    yield from (Path.home() / ".docker" / folder / "docker.sock" for folder in ("run", "desktop"))
    if (engine := os.environ.get("DOCKER_HOST", "")).startswith("unix://"):
        yield Path(engine.removeprefix("unix://"))
    if runtime := os.environ.get("XDG_RUNTIME_DIR"):
        yield from (Path(runtime, name) for name in ("docker.sock", "podman", "systemd", "bus"))


def _outermost(paths: Iterable[Path]) -> tuple[Path, ...]:
    found = {real_path(path) for path in paths if os.path.exists(path)}
    return tuple(sorted(path for path in found if found.isdisjoint(path.parents)))


# Its stdin is a pipe that only we hold open, so the agent's process group ends even if we are killed.
_WITH_LIFELINE = 'exec 3<&0 </dev/null; (read -r _ <&3; kill -KILL 0) & exec "$@" 3<&-'
_POLL_SECONDS = 0.2
_KEY = re.compile(r"KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)
_SHORTEST_KEY = 8
SECONDS_TO_REPORT = 20.0
"""How long an agent may run on after its tools have ended, to write its usage."""
SECONDS_PAST_CAP = 2.0
"""One that reports all its usage as it ends must not lose its work to `--max-cost`."""


@dataclass(frozen=True)
class OutsideAgent:
    """What `--agent-command` and the flags that go with it say."""

    command: str
    tools: Literal["own", "mcp"] = "own"
    variables: tuple[str, ...] = ()
    unconfined: bool = False

    def check(self, settings: Settings) -> None:
        """Refuse what could not be run as asked."""
        if self.tools == "own" and (settings.skill or settings.sub_model):
            raise InputError("--agent-command takes no --skill or sub_model, unless it has --agent-tools mcp.")
        agent_environment(settings, self.variables)
        if not self.unconfined:
            find_bubblewrap()

    @property
    def mcp_command(self) -> str | None:
        return masked(self.command) if self.tools == "mcp" else None

    def fingerprint(self, settings: Settings, with_our_tools: dict[str, JsonValue]) -> dict[str, JsonValue]:
        """Describe its conditions. Over MCP they are a model's, and the command is what is under test."""
        own: dict[str, JsonValue] = {"command": masked(self.command), "task_timeout": settings.task_timeout}
        part = with_our_tools if self.tools == "mcp" else own | {"assignment": ASSIGNMENT}
        return part | {"unconfined": True} if self.unconfined else part

    @asynccontextmanager
    async def player(self, run: Run, source: Source) -> AsyncIterator[Player]:
        confinement = None
        if not self.unconfined:
            confinement = await asyncio.to_thread(confine, source, run.folder.path, run.settings)
        with tempfile.TemporaryDirectory(prefix="harvey-lab-", ignore_cleanup_errors=True) as scratch:

            async def play(rollout: Rollout, number: int) -> None:
                with tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True) as own:
                    await _Attempt(self, run, rollout, number, Path(own).resolve(), confinement).play()

            yield play


class _UsageLine(BaseModel, extra="forbid"):
    model: str | None = None
    input_tokens: NonNegativeInt
    cached_tokens: NonNegativeInt = 0
    output_tokens: NonNegativeInt

    @model_validator(mode="after")
    def _cached_are_among_input(self) -> Self:
        if self.cached_tokens > self.input_tokens:
            raise ValueError("`input_tokens` must include `cached_tokens`")
        return self


class _Attempt:
    """One run of the command, from laying out its folder to the work that it hands in."""

    def __init__(
        self, agent: OutsideAgent, run: Run, rollout: Rollout, number: int, own: Path, confinement: Confinement | None
    ) -> None:
        assert rollout.folder is not None
        self._agent, self._run, self._rollout, self._folder = agent, run, rollout, rollout.folder
        self._prefix = confinement.around(own) if confinement else []
        self._workspace, self._usage, self._printed = own / "workspace", own / "usage.jsonl", own / "reply"
        self._is_answer = isinstance(rollout.stored.task, AnswerTask)
        # Variables, not text put into the command: a task's id is never read as shell code.
        self._variables = {
            "TASK_ID": rollout.stored.task.id,
            "ROLLOUT": str(number),
            "WORKSPACE": str(self._workspace),
            "INSTRUCTIONS": str(self._workspace / "instructions.md"),
            "USAGE": str(self._usage),
        }
        self._lines_read = 0
        self._spent = Spend()
        self._status: int | None = 0
        """The command's exit status, or None if we ended it."""
        self._reply: str | None = None

    async def play(self) -> None:
        rollout = self._rollout
        # To the cap a whole attempt is one call, so no more start than it has room for.
        async with paid_call("outside agent") as call:
            try:
                work = await (self._with_our_tools() if self._agent.tools == "mcp" else self._with_its_own())
            finally:
                await rollout.close()
                if dollars := self._spent.dollars:  # They were charged as they came, and the call now takes them over.
                    charge(-dollars)
                    call.dollars = dollars
        if self._status and not work.reply and all(file.status == "missing" for file in work.deliverables):
            # A crash with nothing to show is more often a quota or a typo than the agent's work, so it is not a zero.
            raise self._failure(f"exited with status {self._status} and handed in nothing")
        rollout.ledger.add(Spend(dollars=None if self._is_silent else 0))
        await self._hand_in(work)
        if self._is_silent and self._run.options.max_cost is not None:
            raise UnknownPriceError("--max-cost cannot be kept, because the agent wrote nothing to $HARVEY_LAB_USAGE.")

    @property
    def _is_silent(self) -> bool:
        return self._rollout.needs_model and not self._lines_read

    async def _hand_in(self, work: Work) -> None:
        rollout = self._rollout
        cost = rollout.ledger.total + Cost(model=Spend(dollars=None if self._is_silent else 0))
        agent = self._agent.fingerprint(rollout.settings, work.agent)
        await rollout.hand_in(work.model_copy(update={"agent": agent, "cost": cost}))

    async def _with_its_own(self) -> Work:
        rollout, workspace = self._rollout, self._workspace
        stored, settings = rollout.stored, rollout.settings
        told = await as_told(stored, settings)
        if isinstance(stored.task, AnswerTask):
            prompt = build_prompt(stored.task, None, await documents_to_answer_from(stored, settings))
            write_atomic(workspace / "instructions.md", "\n\n".join(filter(None, prompt)) + "\n")
            await write_in_thread(lambda: copy_regular_files(stored.documents.root, workspace / "documents"))
            (workspace / "output").mkdir()
        else:
            await write_in_thread(lambda: export_task(stored, workspace, told))
        self._variables |= {name.upper(): str(workspace / name) for name in ("documents", "output")}
        rollout.clock = Clock(settings, sandboxed=False)
        if rollout.needs_model:
            async with self._running() as process:
                await self._wait(process, lambda: rollout.clock.seconds_left <= 0)
        self._stop()
        parsed = Parsed()
        if not self._is_answer:
            parsed = await collect_from(workspace / "output", stored, settings, self._folder.output, told=told)
        return rollout.work_of(parsed, self._reply, {})

    async def _with_our_tools(self) -> Work:
        from harvey_lab.runs.mcp_server import McpServer  # The `mcp` package takes a second to import.

        rollout = self._rollout
        await rollout.open()
        if not rollout.needs_model:
            return await rollout.gather()
        write_atomic(self._workspace / "instructions.md", "\n\n".join(each.text for each in rollout.opening) + "\n")
        server, work = McpServer(rollout), None
        async with server.serving():
            self._variables |= {"MCP_URL": server.url, "MCP_TOKEN": server.token}
            async with self._running() as process:
                await self._wait(process, lambda: server.has_ended)
                await server.settle()
                if rollout.stop_reason and rollout.stop_reason != "task_timeout":
                    # The work is taken at once, so the time to report is no more time to work.
                    await self._hand_in(work := await rollout.gather())
                    end = time.monotonic() + SECONDS_TO_REPORT
                    with suppress(BudgetSpentError):
                        await self._wait(process, lambda: time.monotonic() > end)
        if work:
            self._status = None  # Whatever it did after its limit is no failure of the rollout's.
            return work
        if not (server.was_reached or self._is_answer or self._status):
            raise self._failure("never reached the tools at $HARVEY_LAB_MCP_URL")
        if self._reply and self._status == 0:
            await rollout.step(Reply(Message("assistant", self._reply)), Spend())
        self._stop()
        return await rollout.gather(self._reply)

    def _stop(self) -> None:
        ended = "agent_failed" if self._status else "agent_completed"
        self._rollout.stop(self._rollout.clock.first_limit if self._status is None else ended)

    def _failure(self, what: str) -> LabError:
        hint = " It is confined, and so sees no task, run, cache, .env or Docker engine." if self._prefix else ""
        return LabError(f"The agent's command {what}. See {self._folder.agent_log}.{hint}")

    @asynccontextmanager
    async def _running(self) -> AsyncIterator[asyncio.subprocess.Process]:
        """Start the command. Afterwards end all that it started, and take in what it printed and used."""
        environment = agent_environment(self._rollout.settings, self._agent.variables)
        self._usage.touch()
        lifeline, held = os.pipe()
        with (
            open(lifeline),
            open(held, "w"),
            self._folder.agent_log.open("wb") as errors,
            self._printed.open("w+b") as reply,
        ):
            process = await asyncio.create_subprocess_exec(
                *("sh", "-c", _WITH_LIFELINE, "agent", *self._prefix, "sh", "-c", self._agent.command),
                cwd=self._workspace,
                env=environment | {f"HARVEY_LAB_{name}": value for name, value in self._variables.items()},
                stdin=lifeline,
                stdout=reply if self._is_answer else errors,
                stderr=errors,
                start_new_session=True,
            )
            try:
                yield process
            finally:
                self._status = process.returncode
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
                self._read_usage(to_end=True)
                secrets = [
                    value for name, value in environment.items() if name in self._agent.variables or _KEY.search(name)
                ]
                await write_in_thread(lambda: _redact(self._folder.agent_log, secrets))
            reply.seek(0)
            self._reply = reply.read().decode(errors="replace").strip() if self._is_answer else None

    async def _wait(self, process: asyncio.subprocess.Process, is_over: Callable[[], bool]) -> None:
        """Wait until the command exits or `is_over`, counting its usage meanwhile. Raises `BudgetSpentError`."""
        while not await _exits(process, _POLL_SECONDS) and not is_over():
            self._read_usage()
            try:
                self._run.budget.check()
            except BudgetSpentError:
                if not await _exits(process, SECONDS_PAST_CAP):
                    raise

    def _read_usage(self, *, to_end: bool = False) -> None:
        """Enter each new line in the ledger. Before the end, a line with no line break may be half written."""
        rollout = self._rollout
        is_own = self._usage.is_file() and not self._usage.is_symlink()
        lines = self._usage.read_bytes().split(b"\n") if is_own else []
        for line in [*filter(bytes.strip, lines if to_end else lines[:-1])][self._lines_read :]:
            self._lines_read += 1
            try:
                used = _UsageLine.model_validate_json(line)
                spend = Spend(calls=1, **used.model_dump(exclude={"model"}))
                dollars = rollout.prices.dollars(used.model or rollout.start.model, spend)
                spend = spend.model_copy(update={"dollars": dollars})
            except ValidationError as error:
                spend = Spend(dollars=None)
                problem = f"line {self._lines_read} of $HARVEY_LAB_USAGE cannot be read ({'; '.join(faults_in(error))})"
                if self._spent.dollars is not None:
                    self._run.progress.say(f"The cost of {rollout.stored.task.id} is unknown: {problem}.")
            rollout.ledger.add(spend)
            charge(spend.dollars)
            self._spent += spend


def _redact(file: Path, secrets: Sequence[str]) -> None:
    """Take keys and passwords out of a log that is shared with the report."""
    keys = re.compile("|".join(re.escape(secret) for secret in secrets if len(secret) >= _SHORTEST_KEY) or "(?!)")
    with file.open(encoding="utf-8", errors="replace", newline="") as lines:
        write_atomic(file, (masked(keys.sub(MASK, line)) for line in lines))


async def _exits(process: asyncio.subprocess.Process, seconds: float) -> bool:
    with suppress(TimeoutError):
        await asyncio.wait_for(process.wait(), seconds)
    return process.returncode is not None
