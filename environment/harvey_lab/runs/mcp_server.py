"""Serves a rollout's tools over MCP, as streamable HTTP on loopback behind a bearer token. Each call is a turn."""

import asyncio
import contextvars
import json
import secrets
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import uvicorn
from mcp import types
from mcp.server import Server
from starlette.responses import PlainTextResponse
from starlette.types import Receive, Scope, Send

from harvey_lab.models.messages import Message, Reply, ToolCall
from harvey_lab.rollout.rollout import Rollout
from lab_rubric.results import Spend

_MOST_REQUEST_BYTES = 64 << 20


class McpServer:
    url: str

    def __init__(self, rollout: Rollout) -> None:
        self.token = secrets.token_urlsafe(32)
        self.was_reached = False
        self._rollout = rollout
        self._turn = asyncio.Lock()
        self._calls: set[asyncio.Task[Message]] = set()
        self._failure: Exception | None = None
        self._context = contextvars.copy_context()
        server = Server("harvey-lab", on_list_tools=self._list_tools, on_call_tool=self._call_tool)
        self._app = server.streamable_http_app(
            json_response=True, stateless_http=True, max_request_body_size=_MOST_REQUEST_BYTES
        )

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        config = uvicorn.Config(self._authorised, interface="asgi3", log_config=None, access_log=False, ws="none")
        server = _QuietServer(config)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
            running = asyncio.create_task(server.serve([listener]))
            try:
                yield
            finally:
                server.should_exit = True
                for call in self._calls:
                    call.cancel()
                await asyncio.wait([running, *self._calls])

    @property
    def has_ended(self) -> bool:
        return bool(self._failure or self._rollout.stop_reason) or self._rollout.clock.seconds_left <= 0

    async def settle(self) -> None:
        """Wait for the call in hand, stop the rollout if its time is up, and raise any failure that was ours."""
        async with self._turn:
            if self._rollout.clock.seconds_left <= 0:
                self._rollout.stop(self._rollout.clock.first_limit)
            if self._failure:
                raise self._failure

    async def _authorised(self, scope: Scope, receive: Receive, send: Send) -> None:
        scheme, _, token = dict(scope.get("headers", ())).get(b"authorization", b"").partition(b" ")
        if scope["type"] == "lifespan" or (
            scheme.lower() == b"bearer" and secrets.compare_digest(token, self.token.encode())
        ):
            await self._app(scope, receive, send)
        else:
            refusal = "Send HARVEY_LAB_MCP_TOKEN as a bearer token."
            await PlainTextResponse(refusal, 401, {"WWW-Authenticate": "Bearer"})(scope, receive, send)

    async def _list_tools(self, _: object, __: object) -> types.ListToolsResult:
        self.was_reached = True
        return types.ListToolsResult(
            tools=[
                types.Tool(name=tool["name"], description=tool["description"], input_schema=tool["parameters"])
                for tool in (each["function"] for each in self._rollout.tools)
            ]
        )

    async def _call_tool(self, _: object, request: types.CallToolRequestParams) -> types.CallToolResult:
        self.was_reached = True
        # A task of its own, so that a client that hangs up leaves no half of a turn.
        call = asyncio.create_task(self._take_turn(request), context=self._context.copy())
        self._calls.add(call)
        call.add_done_callback(self._calls.discard)
        result = await asyncio.shield(call)
        content: list[types.ContentBlock] = [types.TextContent(text=result.text)]
        for kind, _, data in (image.removeprefix("data:").partition(";base64,") for image in result.images):
            content.append(types.ImageContent(data=data, mime_type=kind))
        return types.CallToolResult(content=content, is_error=result.text.startswith("Error:"))

    async def _take_turn(self, request: types.CallToolRequestParams) -> Message:
        async with self._turn:
            call = ToolCall(f"call_{self._rollout.turns + 1}", request.name, json.dumps(request.arguments or {}))
            try:
                if not self._failure:
                    return (await self._rollout.step(Reply(Message("assistant", tool_calls=(call,))), Spend()))[0]
            except Exception as error:  # `settle` raises it, where it ends the rollout with no score
                self._failure = error
            return Message("tool", "Error: the sandbox has failed, and the assignment has ended.")


class _QuietServer(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave Ctrl-C to the run."""
        yield
