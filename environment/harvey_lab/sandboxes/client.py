"""Runs tools in one open sandbox, whichever launcher started it, and collects its files."""

import base64
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from harvey_lab.sandboxes.collection import Collection, CollectRequest, collect
from harvey_lab.sandboxes.connection import Ask, Connection
from harvey_lab.settings import SandboxSettings
from lab_tools.errors import ToolError
from lab_tools.schemas import OUTPUT_CHARS, SOURCE_CHARS, checked_arguments
from lab_tools.texts import Texts


@dataclass(frozen=True)
class ToolResult:
    """What came of one tool call."""

    text: str
    images: tuple[str, ...] = ()
    """As `data:` URLs."""
    time_up: bool = False
    """Whether it was stopped at the end of the lifetime."""


class Sandbox:
    def __init__(self, connection: Connection, settings: SandboxSettings, texts: Path | None = None) -> None:
        self._connection, self._settings = connection, settings
        self._texts = texts and Texts(str(texts))
        self._options: tuple[str, ...] = ()

    @property
    def seconds(self) -> float:
        """The agent's own time in it so far."""
        return self._connection.seconds

    @property
    def given(self) -> Mapping[str, int]:
        """For each document that `read`, `parse-doc` or `lab.documents` gave out, how many distinct characters."""
        return self._connection.given

    @property
    def lengths(self) -> Mapping[str, int]:
        """The characters of each document that has text."""
        return {name: self._texts.char_count(name) for name in self._texts.sizes} if self._texts else {}

    async def enable(
        self, options: tuple[str, ...], deliverables: Sequence[str] = (), ask: Ask | None = None, sub_calls: int = 0
    ) -> None:
        """Turn on some of `TOOL_OPTIONS`, name the files to be handed in, and have `ask` answer `lab.ask`.

        Waiting for the answers to the first `sub_calls` prompts is not the agent's time.
        """
        self._options, self._connection.ask = options, ask
        named = {"options": options, "deliverables": list(deliverables), "sub_calls": sub_calls if ask else None}
        await self._connection.request({"op": "enable", **named})

    async def call(self, tool: str, arguments: Mapping[str, object]) -> str:
        """Run one tool. The model's mistakes come back as text that starts `Error:`.

        Raises `SandboxBrokenError` or `SandboxLostError`. Cancelling kills the command and leaves the sandbox usable.
        """
        return (await self.run(tool, arguments)).text

    async def run(
        self, tool: str, arguments: Mapping[str, object], lifetime: float = math.inf, room: int | None = None
    ) -> ToolResult:
        """Run one tool as `call` does, and stop it once it has used `lifetime` seconds of the agent's own.

        `room` is how many characters of a source the model's window can spare, where that is known.
        """
        by_room = SOURCE_CHARS if room is None else min(max(room, OUTPUT_CHARS), SOURCE_CHARS)
        try:
            request = {
                "op": "call",
                "tool": tool,
                "arguments": checked_arguments(tool, arguments, self._options),
                "lifetime": None if math.isinf(lifetime) else lifetime,
                "source_chars": self._settings.max_output_chars or by_room,
            }
            self._connection.exposed = True
            header, body = await self._connection.request(request, seconds=self._settings.bash_timeout)
        except ToolError as error:
            header, body = {}, f"Error: {error}".encode(errors="replace")[: self._settings.output_chars]
        end = len(body) - header.get("image_bytes", 0)
        return ToolResult(
            # Some providers refuse a request that holds a NUL, which would turn the model's output into an outage.
            text=body[:end].decode(errors="replace").replace("\0", "\N{SYMBOL FOR NULL}"),
            images=(_data_url(body[end:]),) if end < len(body) else (),
            time_up=header.get("time_up", False),
        )

    async def check(self, request: CollectRequest) -> Collection:
        """Say what `collect` would find now, and kill nothing. A broken sandbox raises `SandboxBrokenError`."""
        collection = await collect(self._connection, request, final=False)
        await self._connection.request({"op": "filtered"})  # Any request shows whether it still answers.
        return collection

    async def collect(self, request: CollectRequest, save_to: Path | None = None) -> Collection:
        """Kill the agent's processes, save its output folder's regular files to `save_to`, and parse its deliverables.

        What a broken sandbox cannot hand over is missing. A lost one raises `SandboxLostError`.
        """
        return await collect(self._connection, request, save_to)

    async def close(self) -> None:
        """End the sandbox. Safe to repeat, and it runs to its end even if the caller is cancelled."""
        await self._connection.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def _data_url(image: bytes) -> str:
    kind = "png" if image.startswith(b"\x89PNG") else "jpeg"
    return f"data:image/{kind};base64,{base64.b64encode(image).decode()}"
