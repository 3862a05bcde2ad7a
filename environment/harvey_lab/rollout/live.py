"""One try at a task while it is live. Our loop, Verifiers' harnesses, trainers and users' own loops all drive it."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from pydantic import JsonValue

from harvey_lab.errors import SandboxBrokenError, SandboxLostError
from harvey_lab.models.prices import Prices
from harvey_lab.records.fingerprint import agent_part, answer_part
from harvey_lab.records.folder import RolloutFolder
from harvey_lab.records.ledger import Ledger
from harvey_lab.records.model import Coverage, Parsed, Work
from harvey_lab.rollout.clock import Clock
from harvey_lab.rollout.finishing import FinishGate
from harvey_lab.rollout.prompt import opening
from harvey_lab.rollout.reminders import reminder
from harvey_lab.sandboxes.choice import get_launcher
from harvey_lab.sandboxes.client import Sandbox, ToolResult
from harvey_lab.sandboxes.collection import Collection
from harvey_lab.sandboxes.facts import SandboxFacts
from harvey_lab.scoring import answers
from harvey_lab.scoring.collect import collect_request, document_texts, handover
from harvey_lab.scoring.quote_sources import check_quote_sources
from harvey_lab.settings import Settings
from harvey_lab.tasks.model import AnswerTask, StoredTask
from lab_tools.schemas import TOOL_NAMES, TOOL_OPTIONS, tool_schemas

MOST_CALLS = 64
"""Of one reply's tool calls, those that are run."""

Call = tuple[str, Mapping[str, Any] | None]
"""A tool's name, and its arguments: None when they are not a JSON object."""


def agent_fingerprint(settings: Settings, facts: SandboxFacts | None) -> dict[str, JsonValue]:
    """`facts` is None for an answer, which has no sandbox."""
    return agent_part(settings, facts.identity, facts.tools_version, facts.skills_version) if facts else answer_part()


class LiveRollout:
    clock: Clock

    def __init__(self, stored: StoredTask, settings: Settings, folder: RolloutFolder | None = None) -> None:
        self.stored = stored
        self.settings = settings
        self.folder = folder
        self.needs_model = answers.needs_model(stored.task)
        self.ledger = Ledger(folder.ledger if folder else None, Prices.load(settings.prices))
        self.messages: list[dict[str, Any]] = []
        """The opening messages, in OpenAI's chat form."""
        self.tools: list[dict[str, Any]] = []
        """The tools' schemas, likewise."""
        self.turns = 0
        self.stop_reason: str | None = None
        """Set once the rollout is over."""
        self.served_model: str | None = None
        self.context: tuple[int, int] | None = None
        """Tokens in the model's history, and the most that it can come to, where the loop knows them."""
        self._sandbox: Sandbox | None = None
        self._facts: SandboxFacts | None = None
        self._collection: Collection | None = None
        self._gate = FinishGate()
        self._tool_calls: Counter[str] = Counter()
        self._documents_read: set[str] = set()

    async def open(self, guidance: str | None = None) -> None:
        """`guidance` ends the system prompt, as a skill does."""
        settings = self.settings
        await check_quote_sources(self.stored, settings)
        documents: Mapping[str, str] = {}
        if isinstance(self.stored.task, AnswerTask):
            documents = await document_texts(self.stored, settings)
        else:
            launcher = await get_launcher(settings)
            self.ledger.hold(launcher.name)
            self._sandbox, self._facts = await launcher.open(self.stored.documents, settings), launcher.facts
            options = tuple(option for option in TOOL_OPTIONS if getattr(settings, option))
            await self._sandbox.enable(options)
            self.tools = tool_schemas(settings.bash_timeout, settings.max_output_chars, options)
        self.messages = opening(
            self.stored, settings, facts=self._facts, documents=documents, guidance=guidance
        ).messages
        self.clock = Clock(settings, sandboxed=self._sandbox is not None)

    def stop(self, reason: str) -> None:
        """End the rollout, unless it has ended already. What it wrote is scored."""
        self.stop_reason = self.stop_reason or reason

    async def take_turn(self, calls: Sequence[Call], *, cut_off: bool = False) -> list[ToolResult]:
        """Run the calls of one reply, and give a result for each. Raises `SandboxLostError`."""
        self.turns += 1
        results = [await self._call(*call) for call in calls[:MOST_CALLS]]
        if (skipped := len(calls) - MOST_CALLS) > 0:
            why = f"One reply may make {MOST_CALLS} calls. Make the {skipped:,} from here on again, if you need them."
            results += [ToolResult(f"Error: not run. {why}"), *[ToolResult("Error: not run.")] * (skipped - 1)]
        if cut_off:
            self.stop("max_tokens")
        elif not calls or not self.tools:
            self.stop("agent_completed")
        elif self.clock.expired:
            self.stop(self.clock.first_limit)
        elif self.turns >= self.settings.max_turns:
            self.stop("max_turns")
        if self.settings.reminders and not self.stop_reason:
            added = sum(len(result.text) for result in results)
            if note := reminder(self.settings, self.turns, self.clock.seconds_left, self.context, added):
                results[-1] = replace(results[-1], text=f"{results[-1].text.rstrip()}\n\n{note}")
        return results

    async def _call(self, tool: str, arguments: Mapping[str, Any] | None) -> ToolResult:
        if self.clock.expired:
            self.stop(self.clock.first_limit)
        if not self.tools:
            return ToolResult("Error: this assignment has no tools.")
        if self.stop_reason:
            return self.ended
        self.count(tool, arguments)
        try:
            if tool == "finish" and self.settings.finish_tool:
                return await self._finish(give_up=(arguments or {}).get("give_up") is True)
            if arguments is None:
                return ToolResult(f"Error: the arguments of {tool} must be one JSON object.")
            return await self._run(tool, arguments)
        except TimeoutError:
            self.stop(self.clock.first_limit)
        except SandboxBrokenError:
            self.stop("sandbox_broken")
        return self.ended

    async def _run(self, tool: str, arguments: Mapping[str, Any]) -> ToolResult:
        async with self._timed() as sandbox:
            result = await sandbox.run(tool, arguments, self.clock.lifetime_left)
        if result.time_up:
            self.stop("sandbox_lifetime")
            return self.ended
        return result

    async def _finish(self, *, give_up: bool) -> ToolResult:
        """Its other arguments are passed over, since models have learnt several forms of it."""
        task = self.stored.task
        if not give_up and not isinstance(task, AnswerTask):
            async with self._timed() as sandbox:
                found = await sandbox.check(collect_request(task, self.settings))
            if refusal := self._gate.refusal(found.deliverables, found.misplaced, self.turns):
                return ToolResult(refusal[: self.settings.max_output_chars])
        self.stop("agent_completed")
        return ToolResult("The assignment has ended, and your work is handed in.")

    @asynccontextmanager
    async def _timed(self) -> AsyncIterator[Sandbox]:
        """Charge the time that the sandbox reports: only from inside can sleep be told from a wait for a CPU."""
        sandbox = self._open_sandbox
        before = sandbox.seconds
        async with self.clock.running(interruptible=not sandbox.keeps_time) as span:
            yield sandbox
            if sandbox.keeps_time:
                span.seconds = sandbox.seconds - before

    @property
    def ended(self) -> ToolResult:
        """The result of a call that came too late."""
        return ToolResult(f"Error: the assignment has ended ({self.stop_reason}).")

    @property
    def _open_sandbox(self) -> Sandbox:
        if self._sandbox is None:
            raise SandboxLostError("The sandbox has been closed.")
        return self._sandbox

    async def list_files(self, most: int) -> list[str]:
        """The agent's files, with their sizes: those that it hands in first, then the shallowest, then the newest."""
        command = (
            r"find /workspace /tmp \( -path /workspace/documents -o -path /workspace/skills -o -name '.*' \) -prune"
            r" -o -type f \( -regex '/workspace/output/[^/]*' -printf 0 -o -printf %d \) -printf ' %T@ %p (%s bytes)\n'"
            f" 2>/dev/null | sort -k1,1n -k2,2nr | head -n {most} | cut -d ' ' -f 3- | cut -c 1-200"
        )
        try:
            listing = await self._open_sandbox.call("bash", {"command": command})
        except SandboxBrokenError:
            self.stop("sandbox_broken")
            return []
        return [line for line in listing.splitlines() if line.startswith("/")]

    def count(self, tool: str, arguments: Mapping[str, Any] | None) -> None:
        known = tool in TOOL_NAMES or (tool == "finish" and self.settings.finish_tool)
        self._tool_calls[tool if known else "other"] += 1
        if tool == "read" and arguments:
            path = str(PurePosixPath(str(arguments.get("file_path")))).removeprefix("/workspace/")
            self._documents_read |= self.stored.documents.files.keys() & {path, path.removeprefix("documents/")}

    async def collect(self, reply: str | None = None) -> Work:
        """Collect the deliverables and free the sandbox. `reply` is the answer to an answer task."""
        handed = Parsed()
        if not isinstance(self.stored.task, AnswerTask):
            # It is kept, so that a caller who was cancelled after the sandbox had gone can ask again.
            if self._collection is None:
                request = collect_request(self.stored.task, self.settings)
                self._collection = await self._open_sandbox.collect(
                    request, self.folder.output if self.folder else None
                )
            await self.close()
            handed = await handover(self._collection, self.stored, self.settings)
        return self.work(handed, reply, agent_fingerprint(self.settings, self._facts))

    def work(self, handed: Parsed, reply: str | None, agent: dict[str, JsonValue]) -> Work:
        return Work(
            **dict(handed),
            reply=reply if isinstance(self.stored.task, AnswerTask) else None,
            stop_reason=self.stop_reason or "agent_completed",
            served_model=self.served_model,
            tool_calls=dict(self._tool_calls),
            turns=self.turns,
            sandbox_seconds=self.ledger.sandbox_seconds,
            coverage=Coverage(
                documents_read=len(self._documents_read), total_documents=len(self.stored.documents.files)
            ),
            cost=self.ledger.total,
            agent=agent,
        )

    async def close(self) -> None:
        sandbox, self._sandbox = self._sandbox, None
        if sandbox:
            await asyncio.shield(sandbox.close())
            self.ledger.hold(None)
