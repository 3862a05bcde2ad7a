"""What the model is sent on each turn, and how many tokens that is."""

import json
import time
from collections.abc import Sequence

from harvey_lab.models.adaptation import reply_limit
from harvey_lab.models.messages import PICTURE_TOKENS, Message, Reply
from harvey_lab.models.usage import tokens_of
from harvey_lab.rollout.model_calls import ContextFull, ModelCaller, RolloutOver
from harvey_lab.rollout.rollout import CHARS_A_TOKEN, Rollout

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
