"""One try at a task, from its opening to a saved score. Every way of playing a task is a thin skin on `Rollout`."""

import asyncio
import re
import time
import uuid
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from harvey_lab.errors import LabError, SandboxBrokenError, SandboxLostError
from harvey_lab.files import write_in_thread
from harvey_lab.models.failures import UnparsedCallError, ends_in_a_call, spells_out_a_call
from harvey_lab.models.messages import Json, Message, Reply, ToolCall
from harvey_lab.models.prices import Prices, tokens_of
from harvey_lab.records.fingerprint import agent_part, answer_part
from harvey_lab.records.folder import RolloutFolder, RunFolder
from harvey_lab.records.journal import Journal, Ledger
from harvey_lab.records.model import Coverage, Parsed, RolloutRecord, Start, Work
from harvey_lab.records.transcript import Transcript, saved_message, saved_reply, stored_message, stored_reply
from harvey_lab.records.trust import sign
from harvey_lab.rollout.clock import Clock
from harvey_lab.rollout.finishing import FinishGate
from harvey_lab.rollout.prompt import opening, reminder
from harvey_lab.rollout.sub_model import SubModel
from harvey_lab.sandboxes.choice import get_launcher
from harvey_lab.sandboxes.client import Sandbox, ToolResult
from harvey_lab.sandboxes.collection import Collection
from harvey_lab.sandboxes.connection import SandboxFacts
from harvey_lab.scoring import answers
from harvey_lab.scoring.collect import (
    as_told,
    collect_request,
    documents_to_answer_from,
    parse_collected,
    parser_in_use,
)
from harvey_lab.scoring.preflight import check_quote_sources
from harvey_lab.scoring.score import try_scoring, unscored_record
from harvey_lab.settings import Settings, stored_settings
from harvey_lab.tasks.model import AnswerTask, StoredTask
from harvey_lab.tasks.skill import load_skill
from lab_rubric.results import Spend
from lab_tools.schemas import TOOL_NAMES, TOOL_OPTIONS, tool_schemas

MOST_CALLS = 64
"""Of one reply's tool calls, those that are run."""
CHARS_A_TOKEN = 3.5
"""Legal prose has more. A model whose own counts show fewer is taken at its word."""
_ENDED = "Error: the assignment has ended"
_FAILURE = re.compile(r"\AError:|^\[(exit code|killed by signal) \d+\]$|No such file or directory|^Traceback \(", re.M)
_STARTS_A_JOB = re.compile(r"(?<![&>|])& *($|\)|echo|disown|sleep)|\bPopen\(", re.M)
_LONGEST_PAUSE = 60.0


class NotRebuiltError(LabError):
    """The saved calls, run again, did not leave the sandbox as the model knew it."""


def agent_fingerprint(settings: Settings, facts: SandboxFacts | None) -> dict[str, JsonValue]:
    """Give the fingerprint's `agent` part. `facts` is None for an answer task, which has no sandbox."""
    return agent_part(settings, facts.identity, facts.tools_version, facts.skills_version) if facts else answer_part()


def describe_start(stored: StoredTask, settings: Settings, **details: Any) -> Start:
    """Make a `Start` with signed settings. `details` are its other fields, such as the model."""
    saved = stored_settings(settings)
    return Start(task=stored.task.id, digest=stored.digest, settings=saved, signature=sign(saved), **details)


def task_data(stored: StoredTask, source: str, split: str | None) -> Json:
    """Describe a task as Verifiers' traces do: with neither documents nor rubric, which are found by `digest`."""
    task = stored.task
    body: Json = {"kind": task.kind, "area": task.area}
    prompt = task.title
    if not isinstance(task, AnswerTask):
        body["deliverables"], prompt = task.deliverables, task.instructions
    named = {"id": task.id, "name": task.title, "prompt": prompt}
    return named | {"source": source, "split": split, "digest": stored.digest, "body": body}


class Rollout:
    """Owns the folder, sandbox, clock, spend and transcript. Its life is `open`, turns, `collect` and `score`.

    Work that was made elsewhere needs only `hand_in` and `score`.
    """

    clock: Clock
    transcript: Transcript

    def __init__(
        self, stored: StoredTask, settings: Settings, start: Start, folder: RolloutFolder | None = None, **label: Any
    ) -> None:
        """Read the folder's files, which blocks. `label` holds fields for the record, such as its number in a run."""
        self.stored, self.settings, self.start, self.folder = stored, settings, start, folder
        self.needs_model = answers.needs_model(stored.task)
        self.prices = Prices.load(settings.prices)
        self.ledger = Ledger(folder.ledger if folder else None, self.prices)
        self.work = folder.work() if folder else None
        self.record: RolloutRecord | None = None
        self.session = uuid.uuid4().hex
        """Names it to providers, so that its requests meet one cache."""
        self.opening: list[Message] = []
        self.tools: list[Json] = []
        """The tools' schemas, in OpenAI's chat form."""
        self.turns = self.compactions = 0
        self.stop_reason: str | None = None
        """Set once the agent's part is over."""
        self.context: tuple[int, int] | None = None
        """Tokens in the model's history, and the most that it can come to, where they are known."""
        self.sub_model: SubModel | None = None
        self._label = {"model": start.model, **label}
        self._told = settings
        self._journal = Journal()
        self._sandbox: Sandbox | None = None
        self._facts: SandboxFacts | None = None
        self._collection: Collection | None = None
        self._last_reply = Reply(Message("assistant"))
        self._served_model: str | None = None
        self._unparsed: UnparsedCallError | None = None
        self._finish_gate = FinishGate()
        self._tool_calls: Counter[str] = Counter()
        self._coverage = Coverage(total_documents=len(stored.documents.files))
        self._chars = 0
        """Of the history, for a caller whose replies come with no count of tokens."""
        self._has_jobs = False
        self._pause = 0.0
        """The seconds that a saved reply took, in which a background job ran on."""

    @classmethod
    def in_save_dir(cls, stored: StoredTask, settings: Settings, start: Start, save_dir: Path | None) -> "Rollout":
        """Make a rollout that no run planned. Blocks."""
        if save_dir is None:
            return cls(stored, settings, start)
        run = RunFolder(save_dir)
        return cls(stored, run.sharing_budget(settings), start, run.add_rollout(start))

    async def open(self, guidance: str | None = None, *, resume: bool = False) -> None:
        """Start the sandbox and write the opening messages. `guidance` ends the system prompt, as a skill does.

        With `resume`, the turns that an earlier attempt saved are given back by `saved_reply`, and their calls are
        run again to rebuild the sandbox.
        """
        settings, stored = self.settings, self.stored
        await check_quote_sources(stored, settings)
        is_answer = isinstance(stored.task, AnswerTask)
        documents = await documents_to_answer_from(stored, settings) if is_answer else {}
        if not isinstance(stored.task, AnswerTask):
            if settings.sub_model:
                saved = self.folder.sub_calls if self.folder else None
                self.sub_model = await asyncio.to_thread(SubModel, settings, self.ledger, saved)
            launcher = await get_launcher(settings)
            self.ledger.hold(launcher.name)
            skill = await asyncio.to_thread(load_skill, settings.skill) if settings.skill else None
            self._sandbox, self._facts = await launcher.open(stored.documents, settings, skill), launcher.facts
            options = tuple(option for option in TOOL_OPTIONS if getattr(settings, option))
            ask = self.sub_model.ask if self.sub_model else None
            await self._sandbox.enable(options, stored.task.deliverables, ask, settings.sub_calls)
            self.tools = tool_schemas(settings.bash_timeout, settings.max_output_chars, options)
        self._told = await as_told(stored, settings)
        self.opening = opening(stored, self._told, facts=self._facts, documents=documents, guidance=guidance)
        self.transcript = Transcript(self.folder.transcript_file if self.folder else None, resume=resume)
        agent, earlier = agent_fingerprint(settings, self._facts), self.transcript.peek("opened")
        # Turns that were played under another version of the prompt or the tools cannot be continued.
        if earlier and earlier["agent"] == agent and self.transcript.replay("opened"):
            self.session, self.opening = earlier["session"], [*map(saved_message, earlier["messages"])]
            self._told = settings.model_copy(update=earlier.get("told", {}))
        else:
            self.transcript.add(
                "opened",
                session=self.session,
                task=task_data(stored, self.start.source, self.start.split),
                model=self.start.model,
                sampling=self.start.sampling,
                agent=agent,
                tools=self.tools,
                told=self._told.model_dump(include={"max_deliverable_chars"}),
                messages=[*map(stored_message, self.opening)],
            )
        self.transcript.extend(self.opening)
        self.clock = Clock(settings, sandboxed=not is_answer)

    @property
    def has_long_source(self) -> bool:
        """Whether how much `read` gives can depend on the room in the model's window."""
        lengths = self._sandbox.lengths.values() if self._sandbox and not self.settings.max_output_chars else ()
        return any(length > self.settings.output_chars for length in lengths)

    def stop(self, reason: str) -> None:
        """End the agent's part, unless it has ended already. What it wrote is scored."""
        self.stop_reason = self.stop_reason or reason

    def saved_reply(self, sent: Sequence[Message]) -> Reply | None:
        """Give the reply that an earlier attempt got to this request, if it came so far."""
        if not (event := self.transcript.replay("reply")):
            return None
        self.transcript.changes_in(sent)
        self._pause = min(event["clock"][1] - self.clock.reading[1], _LONGEST_PAUSE)
        self.clock.reading = event["clock"]
        return self._keep(saved_reply(event["reply"]))

    def add_reply(self, reply: Reply, sent: Sequence[Message] | None = None, asked_at: float | None = None) -> None:
        """Save a reply. `sent` is its request, where that may be other than the turns so far."""
        changes = {} if sent is None else self.transcript.changes_in(sent)
        timing = {"asked_at": asked_at or time.time(), "clock": self.clock.reading}
        self.transcript.add("reply", reply=stored_reply(reply), **timing, **changes)
        self._keep(reply)

    def _keep(self, reply: Reply) -> Reply:
        self.transcript.extend([reply.message])
        self._served_model = reply.model or self._served_model
        return reply

    def check_parsed(self, reply: Reply) -> None:
        """Raise `UnparsedCallError` for a turn whose call was left as text. The turn may then be asked for again."""
        names = [tool["function"]["name"] for tool in self.tools]
        is_plain = reply.finish == "stop" and not reply.message.tool_calls
        is_unparsed = is_plain and ends_in_a_call(reply.message.text, names, may_be_quoted=self.turns > 0)
        self._unparsed = UnparsedCallError() if is_unparsed else None
        if self._unparsed:
            raise self._unparsed

    async def step(self, reply: Reply, spend: Spend | None = None) -> list[Message]:
        """Take a turn whose reply someone else got. Without `spend`, the reply's own usage is priced."""
        if self.work is None:
            self.ledger.add(spend or self.prices.reply_spend(self.start.model, reply, self.start.base_url))
        if self.stop_reason:
            return [Message("tool", self._ended.text, answers=call) for call in reply.message.tool_calls]
        self.check_parsed(reply)
        self.add_reply(reply)
        if (window := self.settings.context_window) and (used := tokens_of(reply.usage)).input_tokens:
            self.context = (used.input_tokens + used.output_tokens, window)
        return await self.take_turn(reply)

    async def take_turn(self, reply: Reply) -> list[Message]:
        """Run the calls of a saved reply, and give a result for each. Raises `SandboxLostError`."""
        pause, self._pause = self._pause, 0.0
        if self._has_jobs and pause > 0:
            await asyncio.sleep(pause)
            self.clock.excuse(pause)
        self.turns += 1
        self._last_reply = reply
        self._chars += reply.message.chars
        if self.sub_model:
            self.sub_model.turn = self.turns
        self._check_time()
        if reply.finish == "context_full":
            self.stop("context_length")
        calls, results, added = reply.message.tool_calls, [], 0
        for position, call in enumerate(calls):
            saved = self.transcript.replay("result")
            if saved and not saved["message"].get("text", "").startswith(_ENDED):
                # It ended in time once, and is run only for what it leaves in the sandbox, so no limit applies.
                self.clock.reading = (0.0, 0.0)
            result = await self._run(call, added) if position < MOST_CALLS else _not_run(position, len(calls))
            if saved:
                results.append(self._replayed(saved, call, result))
                added += len(results[-1].text)
                continue
            text, added = result.text, added + len(result.text)
            if position == len(calls) - 1:
                self._end_turn(reply)
                if self.settings.reminders and not self.stop_reason:
                    note = reminder(self.settings, self.turns, self.clock.seconds_left, self.context, added)
                    text = f"{text.rstrip()}\n\n{note}" if note else text
            results.append(Message("tool", text, result.images, answers=call))
            state = {"clock": self.clock.reading, "stop": self.stop_reason}
            self.transcript.add("result", message=stored_message(results[-1]), **state)
        if not calls:
            self._end_turn(reply)
        self.transcript.extend(results)
        self._chars += added
        return results

    def _replayed(self, saved: Json, call: ToolCall, again: ToolResult) -> Message:
        """Give the result that the model saw. The call's second result may differ from it, but may not fail anew."""
        seen = replace(saved_message(saved["message"]), answers=call)
        has_broken = self.stop_reason == "sandbox_broken" and saved["stop"] != "sandbox_broken"
        if has_broken or (_FAILURE.search(again.text) and not _FAILURE.search(seen.text)):
            raise NotRebuiltError(f"A call of turn {self.turns} failed when it was run again: {again.text[-200:]}")
        self.stop_reason, self.clock.reading = saved["stop"], saved["clock"]
        self._has_jobs |= bool(_STARTS_A_JOB.search(str((call.parsed or {}).get("command", ""))))
        return seen

    def _end_turn(self, reply: Reply) -> None:
        if reply.finish == "length":
            self.stop("max_tokens")
        elif not reply.message.tool_calls or not self.tools:
            self.stop("agent_completed")
        self._check_time()
        if self.turns >= self.settings.max_turns:
            self.stop("max_turns")

    def _check_time(self) -> None:
        if self.clock.seconds_left <= 0:
            self.stop(self.clock.first_limit)

    def _room(self, added: int) -> int | None:
        """Give the characters that one source may take: half of what the window has left after `added` more."""
        if self.context:
            return int(((self.context[1] - self.context[0]) * CHARS_A_TOKEN - added) / 2)
        if window := self.settings.context_window:
            return int((window * CHARS_A_TOKEN - sum(each.chars for each in self.opening) - self._chars - added) / 2)
        return None

    async def _run(self, call: ToolCall, added: int) -> ToolResult:
        self._check_time()
        if not self.tools:
            return ToolResult("Error: this assignment has no tools.")
        if self.stop_reason:
            return self._ended
        self.count(call.name)
        is_finish = call.name == "finish" and self.settings.finish_tool
        if call.parsed is None and not is_finish:
            return ToolResult(f"Error: the arguments of {call.name} must be one JSON object.")
        sandbox, arguments = self._open_sandbox, call.parsed or {}
        before = sandbox.seconds
        try:
            async with self.clock.deadline():
                if is_finish:
                    return await self._finish(give_up=str(arguments.get("give_up")).lower() == "true")
                result = await sandbox.run(call.name, arguments, self.clock.lifetime_left, self._room(added))
            if not result.time_up:
                return result
            self.stop("sandbox_lifetime")
        except TimeoutError:
            if self.sub_model:
                self.sub_model.raise_if_down()
            self.stop("task_timeout")
        except SandboxBrokenError:
            self.stop("sandbox_broken")
        finally:
            # The sandbox reports the time: only from inside can sleep be told from a wait for a CPU.
            self.clock.charge(sandbox.seconds - before)
        return self._ended

    async def _finish(self, *, give_up: bool) -> ToolResult:
        """Check the deliverables, and end if they are sound. Models have learnt many forms of its other arguments."""
        task = self.stored.task
        if not give_up and not isinstance(task, AnswerTask):
            found = await self._open_sandbox.check(collect_request(task, self._told))
            if refusal := self._finish_gate.refusal(found, self.turns):
                return ToolResult(refusal[: self.settings.output_chars])
        self.stop("agent_completed")
        return ToolResult("The assignment has ended, and your work is handed in.")

    @property
    def _ended(self) -> ToolResult:
        """The result of a call that came too late."""
        return ToolResult(f"{_ENDED} ({self.stop_reason}).")

    @property
    def _open_sandbox(self) -> Sandbox:
        if self._sandbox is None:
            raise SandboxLostError("The sandbox has been closed.")
        return self._sandbox

    async def list_files(self, most: int) -> list[str]:
        """List the agent's files, with sizes: those that it hands in first, then the shallowest, then the newest."""
        if saved := self.transcript.replay("files"):
            return list(saved["files"])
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
        files = [line for line in listing.splitlines() if line.startswith("/")]
        self.transcript.add("files", files=files)
        return files

    def count(self, tool: str) -> None:
        known = tool in TOOL_NAMES or (tool == "finish" and self.settings.finish_tool)
        self._tool_calls[tool if known else "other"] += 1

    async def collect(self, reply: str | None = None) -> Work:
        """Gather the work and hand it in."""
        return await self.hand_in(await self.gather(reply))

    async def gather(self, reply: str | None = None) -> Work:
        """Take the deliverables and free the sandbox. `reply` replaces the last turn's text."""
        if self._unparsed:
            raise self._unparsed
        self.stop("agent_completed")
        task, last = self.stored.task, self._last_reply.message
        parsed = Parsed(parser=await parser_in_use(self.settings))
        if not isinstance(task, AnswerTask):
            # It is kept, so that a caller who was cancelled after the sandbox had gone can ask again.
            if self._collection is None:
                if self.sub_model:
                    await self.sub_model.finish()
                request, output = collect_request(task, self._told), self.folder.output if self.folder else None
                self._collection = await self._open_sandbox.collect(request, output)
            await self.close()
            parsed = await parse_collected(self._collection, self.stored, self.settings)
        as_text = bool(self.tools) and not last.tool_calls and spells_out_a_call(last.text)
        agent = agent_fingerprint(self.settings, self._facts)
        return self.work_of(parsed, last.text if reply is None else reply, agent, calls_as_text=as_text)

    async def keep_files(self) -> None:
        """Save the output folder of a rollout that stops unfinished, for the user to read. It is not scored."""
        if self.folder and self._sandbox and not isinstance(task := self.stored.task, AnswerTask):
            with suppress(LabError, OSError):
                await self._sandbox.collect(collect_request(task, self._told), self.folder.output)

    def work_of(self, parsed: Parsed, reply: str | None, agent: dict[str, JsonValue], **more: Any) -> Work:
        """Put the parsed deliverables together with what is known of how they were made."""
        known = {
            "reply": reply if isinstance(self.stored.task, AnswerTask) else None,
            "stop_reason": self.stop_reason or "agent_completed",
            "served_model": self._served_model,
            "tool_calls": dict(self._tool_calls),
            "turns": self.turns,
            "compactions": self.compactions,
            "sandbox_seconds": self.ledger.sandbox_seconds,
            "coverage": self._coverage,
            "sub_calls": dict(+self.sub_model.calls) if self.sub_model else {},
            "cost": self.ledger.total,
            "agent": agent,
        }
        return Work(**dict(parsed) | known | more)

    async def hand_in(self, work: Work) -> Work:
        """Save the work. From here on, only verdicts are lacking."""
        if self.folder:
            await write_in_thread(partial(self.folder.save_work, work))
        self.work = work
        return work

    async def score(self) -> RolloutRecord:
        """Judge the work and save its record. A failure is saved and raised; a next call pays only for the rest."""
        assert self.work is not None
        if self.record and self.record.status == "scored":
            return self.record
        async with self.folder.judging() if self.folder else nullcontext():
            journal = await asyncio.to_thread(self._read_journal)
            record, failure = await try_scoring(self.stored, self.work, self.settings, journal, self._label)
            await write_in_thread(partial(self._save, record))
        if failure:
            raise failure
        return record

    def save_unscored(self, error: str | None) -> RolloutRecord:
        """Record a rollout that stops short of a score, so that reports have its cost. Blocks."""
        work = self.work or Work(cost=self.ledger.total, turns=self.turns, calls_as_text=bool(self._unparsed))
        record = unscored_record(self.stored, work, self.settings, self._read_journal())
        failure = {} if self.work else {"status": "error", "error": error or ""}
        self._save(record := record.model_copy(update=self._label | failure))
        return record

    def _read_journal(self) -> Journal:
        """Read it afresh, since another process may have added verdicts."""
        return Journal(self.folder.verdicts) if self.folder else self._journal

    def _save(self, record: RolloutRecord) -> None:
        if self.folder:
            self.folder.save_record(record)
        self.record = record

    async def close(self) -> None:
        """Free the sandbox. Safe to repeat."""
        sandbox, self._sandbox = self._sandbox, None
        if sandbox:
            self._coverage = Coverage.of(self.stored.documents.files, sandbox.lengths, sandbox.given)
            await asyncio.shield(sandbox.close())
            self.ledger.hold(None)


def _not_run(position: int, calls: int) -> ToolResult:
    why = (
        f" One reply may make {MOST_CALLS} calls. Make the {calls - MOST_CALLS:,} from here on again, if you need them."
    )
    return ToolResult("Error: not run." + why * (position == MOST_CALLS))
