"""Makes one HTTP call to a model, and reads the reply as a stream or whole."""

import asyncio
import io
import os
import ssl
from base64 import b64encode
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from harvey_lab.models import clouds
from harvey_lab.models.apis import Api
from harvey_lab.models.endpoints import Endpoint, HttpRequest, remember_served
from harvey_lab.models.failures import AccountError, CallFailedError, OutageError, failure_of, retry_after
from harvey_lab.models.messages import Json, Reply, json_object
from harvey_lab.models.passwords import masked, revealed, without_secrets_of

if TYPE_CHECKING:
    from aiohttp import ClientHandlerType, ClientRequest, ClientResponse, ClientSession

Listener = Callable[[bool], None]
"""Is told of each piece that arrives: True if it is progress, False if it only keeps the line alive."""

_CONNECT_SECONDS = 15
_IDLE_SECONDS = 4
"""Under the five after which uvicorn, and so vLLM, closes an idle connection."""
_EVENT_STARTS = (b"data:", b"event:", b":")


async def post(
    endpoint: Endpoint, api: Api, body: bytes, *, timeout: float, headers: Mapping[str, str], listener: Listener
) -> Reply:
    """Send a request. `timeout` is for silence: progress starts it afresh, and keep-alive lines do not."""
    loop = asyncio.get_running_loop()
    await _session()  # The first one imports aiohttp, which is not the server's time.
    try:
        async with asyncio.timeout(timeout) as deadline:

            def heard(progress: bool) -> None:
                if progress and not deadline.expired():
                    deadline.reschedule(loop.time() + timeout)
                listener(progress)

            async with _authorised(endpoint, api, body, headers) as response:
                chunks: AsyncIterator[bytes] = response.content.iter_any()
                if response.content_type == clouds.AWS_EVENT_STREAM:
                    chunks = clouds.as_server_sent_events(chunks)
                reply = api.read(await _read(chunks, api, heard))
    except TimeoutError:
        raise OutageError(f"no reply in {timeout:g} seconds", 408) from None
    # Azure's Responses API repeats the deployment's name in the body, and names the model only here.
    if served := response.headers.get("x-ms-served-model"):
        reply = replace(reply, model=served)
    if tier := response.headers.get("x-gemini-service-tier"):
        reply = replace(reply, service_tier=tier)
    remember_served(endpoint, reply.model)
    return reply


async def get_json(endpoint: Endpoint, path: str, *, is_anthropic: bool, timeout: float) -> Json:
    """Fetch a JSON object. It is empty if the server has no such thing, as no cloud does."""
    if endpoint.provider:
        return {}
    try:
        async with asyncio.timeout(timeout), _send(_plain_request(endpoint, path, is_anthropic, None, {})) as response:
            return json_object(await response.read()) or {}
    except (CallFailedError, TimeoutError):
        return {}


@asynccontextmanager
async def _authorised(
    endpoint: Endpoint, api: Api, body: bytes, headers: Mapping[str, str]
) -> AsyncIterator["ClientResponse"]:
    """Open the response. A cloud may refuse a token before its time, so one that it refuses is renewed, once."""
    refused = None
    while True:
        if endpoint.provider:
            request = await asyncio.to_thread(clouds.request, endpoint, api.name, api.path, body, headers, refused)
        else:
            request = _plain_request(endpoint, api.path, api.name == "anthropic", body, headers)
        try:
            async with _send(request) as response:
                yield response
                return
        except _RefusedLoginError as refusal:
            if refused:
                raise refusal.failure from None
            refused = request.login


class _RefusedLoginError(Exception):
    def __init__(self, failure: CallFailedError) -> None:
        self.failure = failure


def _plain_request(
    endpoint: Endpoint, path: str, is_anthropic: bool, body: bytes | None, more: Mapping[str, str]
) -> HttpRequest:
    url = urlsplit(revealed(endpoint.via or endpoint.base_url))
    headers = {"content-type": "application/json", "accept": "application/json", "user-agent": "harvey-lab"}
    if is_anthropic:
        headers |= {"x-api-key": endpoint.key or "EMPTY", "anthropic-version": "2026-10-21"}
    elif endpoint.key:
        headers["authorization"] = f"Bearer {endpoint.key}"
    login, _, host = url.netloc.rpartition("@")
    if login:
        pair = f"{unquote(url.username or '')}:{unquote(url.password or '')}"
        headers["authorization"] = f"Basic {b64encode(pair.encode()).decode()}"
    headers |= {name.lower(): value for name, value in {**endpoint.headers, **more}.items()}
    secrets = [endpoint.key, *endpoint.headers.values(), headers.get("authorization", ""), unquote(url.password or "")]
    return HttpRequest(url._replace(netloc=host, path=url.path.rstrip("/") + path).geturl(), headers, body, secrets)


@asynccontextmanager
async def _send(request: HttpRequest) -> AsyncIterator["ClientResponse"]:
    """Open a successful response. Any failure, now or while it is read, is a `CallFailedError` with no secret in it."""
    import aiohttp
    from yarl import URL

    # A signature covers the address byte for byte, so it must not be quoted again.
    url = URL(request.url, encoded="x-amz-date" in request.headers)

    async def stay_at_origin(hop: "ClientRequest", send: "ClientHandlerType") -> "ClientResponse":
        if (hop.url.scheme, hop.url.host, hop.url.port) != (url.scheme, url.host, url.port):
            raise AccountError(f"the address redirects to {hop.url.origin()}, which is sent no key", None, "model")
        return await send(hop)

    try:
        async with (await _session()).request(
            "GET" if request.body is None else "POST",
            url,
            headers=request.headers,
            data=request.body and io.BytesIO(request.body),
            middlewares=(stay_at_origin,),
            **_route(url.scheme, url.raw_host or "", url.port),
        ) as response:
            if response.status >= 300:
                text = without_secrets_of(request.secrets, (await response.read()).decode(errors="replace"))
                failure = failure_of(response.status, text, retry_after(response.headers))
                raise _RefusedLoginError(failure) if request.login and response.status in (401, 403) else failure
            yield response
    except CallFailedError as failure:  # An error in the body of a 200 may quote the key too.
        failure.args = (without_secrets_of(request.secrets, str(failure)),)
        raise
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
        cause = masked(str(error) or type(error).__name__)
        raise OutageError(f"no connection to {url.with_query(None)} ({cause})") from None


def _route(scheme: str, host: str, port: int | None) -> dict[str, Any]:
    """Choose the proxy and the certificates. aiohttp's own `trust_env` would also send the logins in ~/.netrc."""
    proxies = os.environ.keys() & {"http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"}
    route: dict[str, Any] = {}
    if scheme == "https":
        route["ssl"] = _certificates(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
    if proxies:
        from urllib.request import getproxies, proxy_bypass

        named = getproxies()
        if (proxy := named.get(scheme) or named.get("all")) and not proxy_bypass(f"{host}:{port}"):
            route["proxy"] = proxy if "://" in proxy else f"http://{proxy}"
    return route


@cache
def _certificates(file: str | None, folder: str | None) -> ssl.SSLContext:
    """Trust the authorities that the environment names, or else the system's and Mozilla's."""
    import certifi

    context = ssl.create_default_context(cafile=file or None, capath=folder or None)
    if not (file or folder):
        context.load_verify_locations(certifi.where())
    return context


_sessions: dict[asyncio.AbstractEventLoop, tuple["ClientSession", AsyncGenerator["ClientSession", None]]] = {}


async def _session() -> "ClientSession":
    loop = asyncio.get_running_loop()
    if loop not in _sessions:
        holder = _hold_session(loop)
        _sessions[loop] = (await anext(holder), holder)
    return _sessions[loop][0]


async def _hold_session(loop: asyncio.AbstractEventLoop) -> AsyncGenerator["ClientSession", None]:
    """Keep a session until the loop shuts down: it then finalises its generators, and offers no other such hook."""
    import aiohttp

    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
        timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        max_field_size=65_536,
    ) as session:
        try:
            yield session
        finally:
            del _sessions[loop]


async def _read(chunks: AsyncIterator[bytes], api: Api, heard: Listener) -> Json:
    """Gather a reply, going by its bytes: servers ignore `stream`, mislabel it, and put blank lines before a body."""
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
            progress = sum(_feed(api, line) for line in lines if line) > 0
        # A long event in pieces is progress, and half a ping is not.
        heard(progress or (is_stream and len(unread) > 200 and unread.startswith(b"data:")))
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
