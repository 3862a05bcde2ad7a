"""Keeps what the model is sent on each turn, and counts its tokens.

With compaction, the model writes notes before its window fills, and starts afresh from them.
"""

import json
import logging
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate, chain

from harvey_lab.models.adaptation import reply_limit
from harvey_lab.models.failures import CallFailedError
from harvey_lab.models.messages import PICTURE_TOKENS, Message, Reply
from harvey_lab.models.prices import tokens_of
from harvey_lab.rollout.model_calls import ContextFull, ModelCaller, RolloutOver, fills
from harvey_lab.rollout.rollout import CHARS_A_TOKEN, Rollout
from lab_rubric.text import templates

_MESSAGE_TOKENS = 8


class History:
    """The messages so far. They are only added to, and go back unchanged, so that caches hold and no trace forks."""

    def __init__(self, rollout: Rollout, model: ModelCaller, window: int | None) -> None:
        self.messages = list(rollout.opening)
        self.window = window
        self._rollout = rollout
        self._model = model
        self._tool_chars = len(json.dumps(rollout.tools))
        self._chars_a_token = CHARS_A_TOKEN
        self._counted = (0, 0)
        """How many of the messages the provider has counted, and their tokens."""
        self._opening_tokens = self.tokens(self.messages)
        self._reply_limit = reply_limit(model.route.sampling)

    async def next_reply(self) -> Reply:
        return self._take(await self._ask(self.messages))

    async def _ask(self, messages: Sequence[Message], *, can_shorten: bool = False, for_notes: bool = False) -> Reply:
        """Take the outcome from the transcript if an earlier attempt paid for it. Otherwise ask, and save it."""
        rollout, asked_at = self._rollout, time.time()
        if overflow := rollout.transcript.replay("overflow"):
            raise ContextFull(overflow["said"])
        if stopped := rollout.transcript.replay("stopped"):
            raise RolloutOver(stopped["reason"])
        if (reply := rollout.saved_reply(messages)) is None:
            try:
                reply = await self._model.ask(messages, can_shorten=can_shorten, for_notes=for_notes)
            except ContextFull as full:
                rollout.transcript.add("overflow", said=str(full))
                raise
            except RolloutOver as over:
                rollout.transcript.add("stopped", reason=over.reason)
                raise
            if not for_notes:
                rollout.check_parsed(reply)
            rollout.add_reply(reply, messages, asked_at)
        self._model.note_answered()
        return reply

    def add(self, results: Sequence[Message]) -> None:
        self.messages += results

    def _room(self) -> int:
        """Count the tokens that the window has after the opening.

        Some servers count the limit on the reply against the window. One that leaves too little is passed over.
        """
        room = max(0, (self.window or 0) - self._opening_tokens)
        return room - self._reply_limit if self._reply_limit <= room * 3 // 4 else room

    def _end(self) -> int:
        return min(self.window or 0, self._opening_tokens + self._room())

    def _reserve(self) -> int:
        """Count the part of the room that is not for turns."""
        return 0

    def _take(self, reply: Reply) -> Reply:
        if self.window:
            self._count(reply)
        self.messages.append(reply.message)
        if self.window:
            self._rollout.context = (self.tokens(self.messages), self._end() - self._reserve())
        return reply

    def _count(self, reply: Reply) -> None:
        used = tokens_of(reply.usage)
        # A count that is below the fewest possible is made up, or missing.
        if used.input_tokens >= max(1, sum(message.fewest_tokens for message in self.messages)):
            chars = self._tool_chars + sum(message.chars for message in self.messages)
            pictures = PICTURE_TOKENS * sum(len(message.images) for message in self.messages)
            self._chars_a_token = max(1.0, min(CHARS_A_TOKEN, chars / max(1, used.input_tokens - pictures)))
            self._counted = (len(self.messages) + 1, used.input_tokens + used.output_tokens)

    def tokens(self, messages: Sequence[Message]) -> int:
        """Count a request's tokens: by the provider's count as far as that goes, and by an estimate for the rest."""
        counted, tokens = self._counted
        return (tokens or int(self._tool_chars / self._chars_a_token)) + self.estimate(messages[counted:])

    def estimate(self, messages: Sequence[Message]) -> int:
        return sum(
            int(message.chars / self._chars_a_token) + _MESSAGE_TOKENS + PICTURE_TOKENS * len(message.images)
            for message in messages
        )


log = logging.getLogger(__name__)

_PROMPTS = templates("harvey_lab.rollout", "prompts")
_HELD_BACK = "[This result is held back for want of room. You get it after your notes.]"
_NOT_RUN = "Error: not run. Write your notes first."
_REMINDER = re.compile(r"\n\n\[Reminder:[^\n]*\Z")
_MOST_RESERVED = 48_000
_MOST_FOR_NOTES = 8_000
_MOST_FILES = 60
_CUT_NOTE_TOKENS = 60
_SHORTEST_NOTES = 200
"""Characters. Less than this beside a tool call is only a remark."""
_LEAST_ROOM = 256
_RESTARTS = 8
"""In a row, with no reply between them. A model that then still overflows cannot get under its window."""


class CompactingHistory(History):
    """A history that starts afresh from notes. One turn's results may take half of the room after the opening."""

    def __init__(self, rollout: Rollout, model: ModelCaller, window: int | None) -> None:
        super().__init__(rollout, model, window)
        self._opening = list(self.messages)
        self._notes = ""
        self._turns = 0
        """Replies since the last compaction."""
        self._known_to_fit = 0

    async def next_reply(self) -> Reply:
        if self.window and self._turns and self.tokens(self.messages) > self._end() - self._reserve():
            await self._compact()
        for restarts in range(_RESTARTS + 1):
            can_shorten = restarts < _RESTARTS and bool(self._turns or self._rollout.compactions)
            try:
                reply = await self._ask(self.messages, can_shorten=can_shorten)
            except ContextFull as overflow:
                self._learn_window(str(overflow), self.tokens(self.messages))
                await self._compact()
                continue
            if not (self._turns and can_shorten and self._ran_into_the_end(reply)):
                break
            used = tokens_of(reply.usage)
            end = used.input_tokens + used.output_tokens or self.tokens([*self.messages, reply.message])
            self.window = min(end, self.window or end)
            # The last results have been sent, so a request that rides on them would start a branch of its own.
            await self._compact(may_ask=not self._model.route.user_turns_fork)
        self._count(reply)
        self._turns += 1
        self._known_to_fit = max(self._known_to_fit, self._counted[1] or self.tokens(self.messages))
        return self._take(reply)

    def add(self, results: Sequence[Message]) -> None:
        self.messages += self._fitted(results, self._room() // 2) if self.window else results

    def _reserve(self) -> int:
        """Count the tokens to keep free for the next reply, and after it for the notes."""
        return min(self._room() // 4, _MOST_RESERVED)

    def _ran_into_the_end(self, reply: Reply) -> bool:
        is_cut_off = reply.finish == "length" or reply.message.may_be_cut_off
        return reply.finish == "context_full" or (is_cut_off and fills(reply, self.window))

    def _learn_window(self, said: str, refused: int) -> None:
        """Find the window in a refusal's words: the least of its figures that exceeds what the provider has taken."""
        figures = [int(figure.replace(",", "")) for figure in re.findall(r"\b\d[\d,]{3,9}\b", said)]
        limit = self._reply_limit
        parts = {limit, *(total - limit for total in figures)} if limit else set()
        named = (size for size in figures if self._known_to_fit <= size <= 4 * refused + limit and size not in parts)
        window = min(named, default=None)
        if window and refused + limit < window <= (self.window or window) and self._chars_a_token > 1:
            # It should have fitted, so the text is denser than was thought, as a table of figures is.
            self._chars_a_token = max(1.0, self._chars_a_token / 2)
        elif window is None or (self.window and window >= self.window):
            window = max(min(self._known_to_fit, refused - 1), min(refused, self.window or refused) * 3 // 4)
        self.window = min(window, self.window or window)

    async def _compact(self, *, may_ask: bool = True) -> None:
        if self._room() < _LEAST_ROOM:
            raise RolloutOver("context_length")
        if self._turns:
            notes = await self._ask_for_notes() if may_ask else ""
            self._notes = notes or self._notes
            self._rollout.compactions += 1
            if not self._rollout.transcript.replay("compaction"):
                self._rollout.transcript.add("compaction", has_notes=bool(notes))
            self._model.route.note_compaction(has_notes=bool(notes))
        self._turns, self._counted = 0, (0, 0)
        self.messages = await self._fresh_start()
        if self._rollout.stop_reason:
            raise RolloutOver(self._rollout.stop_reason)

    async def _ask_for_notes(self) -> str:
        """Ask for notes on as much of the history as the provider takes."""
        for messages in self._requests_for_notes():
            try:
                reply = (await self._ask(messages, can_shorten=True, for_notes=True)).message
            except ContextFull as full:
                refusal = full
                continue
            if reply.tool_calls and not _notes_in(reply):
                refusals = [Message("tool", _NOT_RUN, answers=call) for call in reply.tool_calls]
                messages = self._with_request([*messages, reply], refusals)
                with suppress(ContextFull):
                    reply = (await self._ask(messages, can_shorten=True, for_notes=True)).message
            return _notes_in(reply)
        if self.estimate(messages) < self.estimate(_split_results(self.messages)[0][:-1]):
            raise CallFailedError(f"The request for notes is refused, though a longer one was answered: {refusal}")
        log.warning("%s: there was no room to ask for notes: %s", self._rollout.stored.task.id, refusal)
        return ""

    def _requests_for_notes(self) -> Iterator[list[Message]]:
        """Give ever shorter requests. The last results have not been sent, so changing them forks no trace."""
        done, results = _split_results(self.messages)
        if self.tokens(whole := self._with_request(done, results)) <= self._end() - self._note_tokens():
            yield whole
        held_back = [replace(result, text=_HELD_BACK, images=()) for result in results]
        yield self._with_request(done, held_back)
        # The latest turns are left out, since they are the ones that the fresh start keeps.
        start, turns = done[: len(self._opening)], list(_turns(done[len(self._opening) :]))
        kept = len(turns) - 1
        while kept and not self._model.route.user_turns_fork:
            yield self._with_request([*start, *chain(*turns[:kept])], ())
            kept //= 2

    def _note_tokens(self) -> int:
        return min(self._room() // 6, _MOST_FOR_NOTES)

    def _with_request(self, done: Sequence[Message], results: Sequence[Message]) -> list[Message]:
        tokens = min(self._note_tokens(), self._reply_limit or _MOST_FOR_NOTES)
        request = _PROMPTS.get_template("notes.md").render(words=max(50, round(tokens // 2, -1)))
        if self._model.route.user_turns_fork:
            return [*done, *results[:-1], replace(results[-1], text=f"{results[-1].text}\n\n{request}")]
        return [*done, *results, Message("user", request)]

    async def _fresh_start(self) -> list[Message]:
        *system, assignment = self._opening
        files = await self._rollout.list_files(_MOST_FILES + 1)
        chars = max(200, self._room() // 16 * CHARS_A_TOKEN)
        listed = sum(total <= chars for total in accumulate(map(len, files[:_MOST_FILES])))
        files[listed:] = ["There are more, which `glob` lists."] if files[listed:] else []

        def start(**more: object) -> Message:
            template = _PROMPTS.get_template("fresh_start.md")
            more["reminders"] = self._rollout.settings.reminders
            notes = self._notes[: int(1.5 * self._note_tokens() * CHARS_A_TOKEN)]
            number = self._rollout.compactions
            return Message(
                "user", template.render(assignment=assignment.text, notes=notes, files=files, number=number, **more)
            )

        added = self.estimate([start(results=())]) - self.estimate([assignment])
        # Half of what can be used before the next compaction, so that one does not follow at once.
        room = (self._room() - self._reserve()) // 2 - added
        turns = list(_turns(self.messages[len(self._opening) :]))
        carried: list[Message] = []
        if turns:
            reply, *results = turns.pop()
            # The model may not have seen these, so they may take more than their share.
            left = self._room() * 2 // 3 - added - self.estimate([reply])
            if left < min(self.estimate(results), self._room() // 8):
                return [*system, start(results=self._fitted(results, self._room() // 8))]
            carried = [reply, *self._fitted(results, left)]
        while turns and self.estimate([*turns[-1], *carried]) <= room:
            carried = [*turns.pop(), *carried]
        moved = [replace(each, moved=True) if each.role == "assistant" else each for each in carried]
        return [*system, start(results=()), *moved]

    def _fitted(self, results: Sequence[Message], tokens: int) -> list[Message]:
        """Cut results to `tokens` in all. What a short result leaves of its share goes to the longer ones."""
        fitted = list(results)
        by_size = sorted(range(len(results)), key=lambda at: self.estimate([results[at]]))
        for left, at in zip(range(len(results), 0, -1), by_size, strict=True):
            if self.estimate([results[at]]) > (share := max(0, tokens) // left):
                fitted[at] = _cut(results[at], share, self._chars_a_token)
            tokens -= self.estimate([fitted[at]])
        return fitted


def _notes_in(reply: Message) -> str:
    # With no reasoning parser, thinking comes in the text.
    notes = reply.text.rpartition("</think>")[2].strip()
    return "" if reply.tool_calls and len(notes) < _SHORTEST_NOTES else notes


def _split_results(messages: Sequence[Message]) -> tuple[Sequence[Message], Sequence[Message]]:
    end = next(at for at in range(len(messages), 0, -1) if messages[at - 1].role != "tool")
    return messages[:end], messages[end:]


def _turns(messages: Sequence[Message]) -> Iterator[Sequence[Message]]:
    """Split a history into turns: each reply with its results."""
    starts = [at for at, message in enumerate(messages) if message.role == "assistant"]
    return (messages[start:end] for start, end in zip(starts, [*starts[1:], len(messages)], strict=False))


def _cut(result: Message, tokens: int, chars_a_token: float) -> Message:
    images = result.images[: tokens // (2 * PICTURE_TOKENS)]
    shown = result.text[: max(0, int((tokens - PICTURE_TOKENS * len(images) - _CUT_NOTE_TOKENS) * chars_a_token))]
    advice = "Ask for less at a time; `bash` can print a long line in parts."
    if len(shown) < len(result.text) and (lines := shown.count("\n")):
        shown = shown[: shown.rindex("\n")]
        call = result.answers
        if call and call.name == "read" and isinstance(offset := (call.parsed or {}).get("offset") or 0, int):
            advice = f"Continue with offset={offset + lines}."
    what = "Output cut" if len(shown) < len(result.text) else "A picture is left out"
    reminder = _REMINDER.search(result.text[-600:]) if len(shown) < len(result.text) else None
    text = f"{shown}\n[{what} to fit your context. {advice}]{reminder[0] if reminder else ''}"
    return replace(result, text=text, images=images)
