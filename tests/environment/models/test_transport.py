"""What goes on the wire, and to whom."""

import json
import os
import ssl
import subprocess
import sys
from base64 import b64decode
from unittest.mock import patch

import pytest

from harvey_lab.errors import InputError, LabError
from harvey_lab.models.address import ModelAddress
from harvey_lab.models.client import TRIAL, Client
from harvey_lab.models.failures import AccountError, CallFailedError, OutageError
from harvey_lab.models.messages import Request
from harvey_lab.models.prices import Prices, Spend
from support.loopback import Loopback

DONE = {"content": [{"type": "text", "text": "Hi."}], "output": [], "choices": [{"message": {"content": "Hi."}}]}


@pytest.fixture
def serve():
    servers = []

    def serve(answer=lambda http: http.send_whole(200, json.dumps(DONE))):
        def handle(http, data):
            server.seen.append((http.path, http.headers, json.loads(data)))
            answer(http)

        servers.append(server := Loopback(handle))
        server.seen = []
        return server

    with patch.dict(os.environ):
        yield serve
    for server in servers:
        server.stop()


async def ask(url, request=None, timeout=30, **fields):
    endpoint = ModelAddress(**{"model": "m", "base_url": url, **fields}).endpoint()
    return await Client(endpoint).complete(request or Request(TRIAL), timeout=timeout)


@pytest.mark.parametrize(
    ("typed", "path"),
    [
        ("/v1/?api-version=2025-04-01&x=a%20b", "/v1/chat/completions?api-version=2025-04-01&x=a%20b"),
        ("/v1/chat/completions?code=made-up", "/v1/chat/completions?code=made-up"),
        ("/anthropic", "/anthropic/v1/messages"),
        ("/anthropic/v1/messages?beta=true", "/anthropic/v1/messages?beta=true"),
    ],
)
async def test_an_address_may_have_a_query_or_end_in_anthropic(serve, typed, path):
    server = serve()
    await ask(server.base_url.removesuffix("/v1") + typed)
    assert server.seen[0][0] == path


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
async def test_a_local_server_is_sent_no_ambient_secret(serve, tmp_path, api):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login ambient password ambient")
    names = ["PRIME_API_KEY", "PRIME_TEAM_ID", "OPENAI_API_KEY", "OPENAI_ORG_ID", "ANTHROPIC_AUTH_TOKEN"]
    os.environ.update(dict.fromkeys(names, "ambient"), NETRC=str(tmp_path / "netrc"))
    server = serve()
    await ask(server.base_url, model="openai/gpt-5.5", api=api)
    assert "ambient" not in str(server.seen[0][1]) and "Authorization" not in server.seen[0][1]


@pytest.mark.parametrize("body", ["{}", "data: {}\n\n"])
async def test_an_error_under_status_200_does_not_quote_the_key(serve, body):
    os.environ["MY_KEY"] = "sk-made-up-secret"
    server = serve(lambda http: http.send_whole(200, body.format('{"error": "Bad key sk-made-up-secret"}')))
    with pytest.raises(LabError, match=r"Bad key \[key\]"):
        await ask(server.base_url, key_var="MY_KEY")


async def test_each_login_at_one_address_is_sent_and_none_is_quoted(serve):
    server = serve(lambda http: http.send_whole(401, b64decode(http.headers["Authorization"].split()[1])))
    addresses = [
        ModelAddress(model="m", base_url=server.base_url.replace("//", f"//me:{password}@"))
        for password in ("first%2Fsecret", "second@secret")
    ]
    for address, password in zip(addresses, ("first/secret", "second@secret"), strict=True):
        with pytest.raises(AccountError) as refusal:
            await ask(address.base_url)
        assert b64decode(server.seen[-1][1]["Authorization"].split()[1]) == f"me:{password}".encode()
        assert "secret" not in str(refusal.value) + address.model_dump_json() + repr(address.endpoint())
    (variable,) = address.variables
    del os.environ[variable]
    with pytest.raises(InputError, match=f"never saved.*{variable}"):
        address.endpoint()


@pytest.mark.parametrize("password", ["sec/ret", "12/secret", "sec#ret", "sec ret"])
def test_a_password_that_would_be_misread_is_refused_unquoted(password):
    with pytest.raises(ValueError, match="must") as refusal:
        ModelAddress(model="m", base_url=f"http://me:{password}@localhost/v1")
    assert password not in str(refusal.value)


async def test_a_redirect_is_followed_only_on_the_same_server(serve):
    elsewhere = serve()

    def answer(http):
        target = {"/v1/messages": "/moved", "/away/messages": elsewhere.base_url}.get(http.path)
        http.send_whole(307, "", headers={"Location": target}) if target else http.send_whole(200, json.dumps(DONE))

    server = serve(answer)
    assert (await ask(server.base_url, api="anthropic")).message.text == "Hi."
    with pytest.raises(AccountError, match="redirects to"):
        await ask(server.base_url.replace("/v1", "/away"), api="anthropic")
    assert elsewhere.seen == []


async def test_the_environments_proxy_is_used_unless_the_host_is_exempt(serve):
    proxy, server = serve(), serve()
    os.environ.update(http_proxy=f"me:proxy-secret@127.0.0.1:{proxy.server_port}", no_proxy="example.com")
    await ask(server.base_url)
    os.environ["no_proxy"] = "127.0.0.1"
    await ask(server.base_url)
    ((path, headers, _),) = proxy.seen
    assert path == f"{server.base_url}/chat/completions" and "Proxy-Authorization" in headers and len(server.seen) == 1


async def test_a_certificate_is_checked_against_the_authorities_that_the_environment_names(serve, tmp_path):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    making = "openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*making.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    server = serve()
    accept = server.get_request
    server.get_request = lambda: (context.wrap_socket((pair := accept())[0], server_side=True), pair[1])
    url = server.base_url.replace("http", "https")
    with pytest.raises(OutageError, match="CERTIFICATE_VERIFY_FAILED"):
        await ask(url)
    os.environ["SSL_CERT_FILE"] = str(certificate)
    assert (await ask(url)).message.text == "Hi."


def test_a_plain_call_loads_no_sdk(serve):
    code = f"""
import asyncio, sys
from harvey_lab.models.address import ModelAddress
from harvey_lab.models.client import TRIAL, Client, Request
client = Client(ModelAddress(model="m", base_url="{serve().base_url}").endpoint())
asyncio.run(client.complete(Request(TRIAL), timeout=60))
print(*sys.modules.keys() & {{"openai", "anthropic", "httpx", "boto3", "aiohttp"}})
"""
    ran = subprocess.run([sys.executable, "-W", "error", "-c", code], capture_output=True, text=True)
    assert (ran.stdout, ran.stderr) == ("aiohttp\n", "")


@pytest.mark.parametrize("api", ["chat", "responses"])
async def test_xai_is_told_which_calls_share_a_prefix(serve, api):
    server = serve()
    await ask(server.base_url, Request(TRIAL, cache_key="rollout-1", continues=True), model="grok-4.7", api=api)
    _, headers, body = server.seen[0]
    assert (headers["x-grok-conv-id"] if api == "chat" else body["prompt_cache_key"]) == "rollout-1"


def reply_with(**fields):
    return json.dumps(DONE | {"usage": {"prompt_tokens": 1000, "completion_tokens": 100}} | fields)


async def test_a_deployments_name_is_cached_and_priced_as_the_model_that_answers(serve):
    server = serve(lambda http: http.send_whole(200, reply_with(model="gpt-6-sol-2026-10-01")))
    for _ in range(2):
        await ask(server.base_url, Request(TRIAL, cache_key="rollout-1", continues=True), model="legal-prod")
    assert server.seen[1][2]["prompt_cache_key"] == "rollout-1"
    assert Prices().dollars("legal-prod", Spend(output_tokens=1000), server.base_url) == pytest.approx(0.01)


@pytest.mark.parametrize(
    ("model", "asked", "said", "factor"),
    [
        ("gpt-6-sol", "flex", "flex", 0.5),
        ("gpt-6-sol", "priority", "priority", 2),
        ("gpt-6-sol", "priority", "default", 1),
        ("gemini-3.8-flash", "flex", None, 0.5),
        ("gemini-3.8-flash", "priority", None, 1.8),
        ("global.openai.gpt-6-sol", "flex", "flex", 0.5),
        ("claude-sonnet-5-6", "auto", None, 1),
    ],
)
async def test_a_call_is_priced_at_the_tier_that_served_it(serve, model, asked, said, factor):
    server = serve(lambda http: http.send_whole(200, reply_with(service_tier=said)))
    reply = await ask(server.base_url, Request(TRIAL, fields={"service_tier": asked}), model=model)
    standard = Prices().spend(model, reply.usage).dollars
    assert Prices().reply_spend(model, reply, server.base_url).dollars == pytest.approx(factor * standard)


async def test_the_flex_tier_is_waited_for_but_not_for_ever(serve, monkeypatch):
    monkeypatch.setattr("harvey_lab.models.client._FLEX_WAITS", [0] * 20)

    def answer(http):
        if len(server.seen) != 20:
            return http.send_whole(429, '{"error": {"message": "Resource Unavailable"}}')
        http.send_slowly([0.3, reply_with()])

    server, request = serve(answer), Request(TRIAL, fields={"service_tier": "flex"})
    assert (await ask(server.base_url, request, timeout=0.05)).message.text == "Hi."
    with pytest.raises(CallFailedError, match="no room for 15 minutes"):
        await ask(server.base_url, request)
