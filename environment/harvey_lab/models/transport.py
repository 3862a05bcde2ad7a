"""One HTTP call on the providers' own SDKs, read as a stream or whole. Nothing here retries."""

import asyncio
import ssl
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from functools import cache
from importlib import import_module
from typing import Any

from harvey_lab.models.apis.base import Api
from harvey_lab.models.endpoints import Endpoint, at_openai
from harvey_lab.models.failures import OutageError, failure_of, retry_after
from harvey_lab.models.messages import Json, Reply, json_object
from harvey_lab.models.passwords import revealed

Listener = Callable[[bool], None]
"""Is told of each piece that arrives: True if it is progress, False if it only keeps the line alive."""

_CONNECT_SECONDS = 15
_SHORTEST_SECRET = 8
"""A shorter key is a placeholder such as "x", and hiding that would garble the provider's words."""
_EVENT_STARTS = (b"data:", b"event:", b":")


class _Sdk:
    """One of the two SDKs, which are made alike but stand on different HTTP libraries."""

    def __init__(self, is_anthropic: bool) -> None:
        self.module = import_module("anthropic" if is_anthropic else "openai")
        self.http = import_module(self.module.DefaultAsyncHttpxClient.__mro__[1].__module__.partition(".")[0])
        self._client_type = self.module.AsyncAnthropic if is_anthropic else self.module.AsyncOpenAI
        self._trust: ssl.SSLContext = self.http.create_ssl_context()

    def client(self, base_url: str) -> Any:
        # The real key goes with each request, so that no object holds it.
        return self._client_type(
            base_url=revealed(base_url),
            api_key="unused",
            max_retries=0,
            timeout=self.module.Timeout(None, connect=_CONNECT_SECONDS),
            http_client=self.module.DefaultAsyncHttpxClient(verify=self._trust),
        )


load_sdk = cache(_Sdk)
"""Takes a second or more the first time, so call it in a thread."""


class _Pool:
    """A loop's idle clients. Each serves one call at a time: a client's own pool slows with the square of its calls."""

    def __init__(self) -> None:
        self.sdks: dict[bool, _Sdk] = {}
        self.idle: defaultdict[tuple[bool, str], list[Any]] = defaultdict(list)
        self.closer = self._close_with_loop()

    async def _close_with_loop(self) -> AsyncGenerator[None, None]:
        # A loop finalises its suspended generators as it shuts down, and offers no other such hook.
        loop = asyncio.get_running_loop()
        try:
            yield
        finally:
            del _pools[loop]
            for clients in list(self.idle.values()):
                while clients:
                    await clients.pop().close()


_pools: dict[asyncio.AbstractEventLoop, _Pool] = {}


@asynccontextmanager
async def _borrow(is_anthropic: bool, base_url: str) -> AsyncIterator[tuple[_Sdk, Any]]:
    loop = asyncio.get_running_loop()
    if loop not in _pools:
        _pools[loop] = _Pool()
        await anext(_pools[loop].closer)
    pool = _pools[loop]
    if is_anthropic not in pool.sdks:
        pool.sdks[is_anthropic] = await asyncio.to_thread(load_sdk, is_anthropic)
    sdk, idle = pool.sdks[is_anthropic], pool.idle[is_anthropic, base_url]
    client = idle.pop() if idle else sdk.client(base_url)
    try:
        yield sdk, client
    finally:
        idle.append(client)


def _headers(sdk: _Sdk, endpoint: Endpoint, is_anthropic: bool, more: Mapping[str, str]) -> dict[str, Any]:
    omit, key = sdk.module.omit, endpoint.key
    if is_anthropic:
        auth = {"X-Api-Key": key or "EMPTY", "Authorization": omit}
    else:
        auth = {"Authorization": f"Bearer {key}" if key else omit}
        if not at_openai(endpoint.base_url):
            auth |= {"OpenAI-Organization": omit, "OpenAI-Project": omit}
    return {"Content-Type": "application/json", **auth, **endpoint.headers, **more}


async def post(
    endpoint: Endpoint, api: Api, body: bytes, *, timeout: float, headers: Mapping[str, str], listener: Listener
) -> Reply:
    """`timeout` is for silence: progress starts it afresh, and keep-alive lines do not."""
    url, is_anthropic = endpoint.via or endpoint.base_url, api.name == "anthropic"
    async with _borrow(is_anthropic, url) as (sdk, client):
        options = {"headers": _headers(sdk, endpoint, is_anthropic, headers)}
        try:
            async with asyncio.timeout(timeout) as deadline:

                def heard(progress: bool) -> None:
                    if progress and not deadline.expired():
                        deadline.reschedule(asyncio.get_running_loop().time() + timeout)
                    listener(progress)

                response = await client.post(
                    api.path, content=body, cast_to=sdk.http.Response, options=options, stream=True
                )
                try:
                    whole = await _read(response.aiter_bytes(), api, heard)
                finally:
                    await response.aclose()
        except TimeoutError:
            raise OutageError(f"no reply in {timeout:g} seconds", 408) from None
        except sdk.module.APIStatusError as error:
            text = error.response.text
            if len(endpoint.key) >= _SHORTEST_SECRET:
                text = text.replace(endpoint.key, "[key]")
            raise failure_of(error.status_code, text, retry_after(error.response.headers)) from None
        except (sdk.module.APIConnectionError, sdk.http.RequestError, ssl.SSLError) as error:
            cause = str(error.__cause__ or "") or str(error) or type(error).__name__
            raise OutageError(f"no connection to {url} ({cause})") from None
    return api.read(whole)


async def _read(chunks: AsyncIterator[bytes], api: Api, heard: Listener) -> Json:
    """Goes by the bytes: servers ignore `stream`, mislabel it, and put blank lines before a whole body."""
    unread = bytearray()
    is_stream = is_whole = False
    async for chunk in chunks:
        unread += chunk
        if not (is_stream or is_whole) and len(start := unread.lstrip()) >= len(b"event:"):
            is_stream = start.startswith(_EVENT_STARTS)
            is_whole = not is_stream
        progress = is_whole
        if is_stream and b"\n" in chunk:
            *lines, unread = unread.split(b"\n")
            progress = sum(_feed(api, line) for line in lines) > 0
        heard(progress or (is_stream and unread.startswith(b"data:")))
    if not is_stream:
        return json_object(unread.decode(errors="replace")) or {}
    _feed(api, unread)
    if not api.ended:
        raise OutageError("the reply's stream ended early", 502)
    return api.streamed()


def _feed(api: Api, line: bytearray) -> bool:
    field, _, data = line.decode(errors="replace").partition(":")
    if field == "data" and data.strip() == "[DONE]":
        api.ended |= api.name == "chat"
    if field not in ("data", "error") or (event := json_object(data)) is None:
        return False
    try:
        return api.feed(event if field == "data" else {"error": event})
    except (AttributeError, TypeError):
        raise OutageError(f"a stream event that cannot be read: {data.strip()[:200]}", 502) from None


async def get_json(endpoint: Endpoint, path: str, *, is_anthropic: bool, timeout: float) -> Json:
    """Empty if the server has no such thing to say."""
    async with _borrow(is_anthropic, endpoint.via or endpoint.base_url) as (sdk, client):
        options = {"headers": _headers(sdk, endpoint, is_anthropic, {}), "timeout": timeout}
        try:
            response = await client.get(path, cast_to=sdk.http.Response, options=options)
        except sdk.module.APIError:
            return {}
    return json_object(response.text) or {}
