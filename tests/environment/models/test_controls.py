"""Whose fault a refusal of a model's conversation is, by what the provider makes of its controls."""

import asyncio
import json

import pytest

from harvey_lab.models.blame import BlamedError, Controls, ModelBlame, filler
from harvey_lab.models.client import Client, forget
from harvey_lab.models.endpoints import Endpoint
from harvey_lab.models.failures import CallFailedError, RejectionError
from harvey_lab.models.messages import Message, Request, encode
from support.loopback import Loopback
from support.model import call
from support.provider import KEY, Provider, Refusal

TOOLS = [{"function": {"name": "bash", "description": "Run.", "parameters": {"required": ["command"]}}}]
OPENING = [Message("system", "You are a lawyer."), Message("user", "Review the lease.")]
MARKED = call("bash", command="grep MARKED lease.txt")
MARKED.message["reasoning_content"] = "I shall look for MARKED."
HITS = {
    "long": lambda text: len(text) > 40_000,
    "history": lambda text: '"tool_call_id"' in text,
    "words": lambda text: "MARKED" in text,
}


async def conversation(client):
    """One turn, whose call, reasoning and long result all hold the marked word."""
    reply = (await client.complete(Request(OPENING, TOOLS), timeout=30)).message
    result = Message("tool", "MARKED. " + "The tenant shall pay. " * 3000, answers=reply.tool_calls[0])
    return Request([*OPENING, reply, result], TOOLS)


async def outcome(client):
    """The stop reason, or the error."""
    request = await conversation(client)

    async def send(request):
        return await client.complete(request, timeout=30)

    with pytest.raises(RejectionError) as refused:
        await send(request)
    blame = ModelBlame(send, send, client.adapt, lambda: client.context_window(request), [0, 0, 0], asyncio.sleep)
    with pytest.raises((BlamedError, CallFailedError)) as raised:
        await blame.settle(refused.value, request, OPENING[1].text)
    return raised.value.cause if isinstance(raised.value, BlamedError) else f"error: {raised.value}"


@pytest.fixture
def refusing():
    servers = []

    def refusing(hits, status, body, window=None):
        sizes = []

        def handle(http, data):
            sizes.append(len(data))
            if HITS[hits](data.decode()):
                return http.send_whole(status, body if body[0] in "<{" else json.dumps({"error": {"message": body}}))
            http.send_whole(200, json.dumps({"choices": [{"message": MARKED.message, "finish_reason": "tool_calls"}]}))

        servers.append(Loopback(handle, lambda: {"data": [{"max_model_len": window}]}))
        return Client(Endpoint("some-model", servers[-1].base_url)), sizes

    yield refusing
    for server in servers:
        server.stop()
    forget()


@pytest.mark.parametrize(
    ("hits", "status", "body", "expected"),
    [
        ("long", 400, "请求过长", "context_length"),
        ("long", 413, "The input exceeds the model's context window.", "context_length"),
        ("long", 500, "no user query found in messages", "context_length"),
        ("long", 413, "No.", "not the model's window"),
        ("long", 400, "<html><h1>400 Bad Request</h1></html>", "not the model's window"),
        ("long", 400, "Request body exceeds the maximum allowed length of 32768 bytes.", "not the model's window"),
        ("long", 400, "This is over the token limit of your plan.", "not the model's window"),
        ("long", 403, "Not allowed for so large a request.", "not the model's window"),
        ("long", 400, "CUDA out of memory", "not the model's window"),
        ("long", 400, "The moderation service could not read the input.", "same size is refused too"),
        ("history", 400, "Unexpected role 'tool' after role 'assistant'", "same form is refused too"),
        ("history", 422, "Extra inputs exceed what is permitted.", "same form is refused too"),
        ("words", 400, "Content Exists Risk", "content_filter"),
        ("words", 422, "输入内容不合规", "refused"),
        ("words", 400, "Cannot take 'the credit balance is too low'", "refused"),
        ("words", 406, "<!doctype html><title>Not Acceptable</title>", "firewall or proxy"),
        ("words", 403, '{"message": "Forbidden"}', "firewall or proxy"),
        ("words", 400, "Invalid image data.", "our pictures"),
        ("words", 400, "Corrupted thought signature.", "sealed reasoning"),
    ],
)
async def test_a_refusal_is_the_models_only_for_its_words_or_its_window(refusing, hits, status, body, expected):
    found = await outcome(refusing(hits, status, body)[0])
    assert found == expected or (found.startswith("error") and " " in expected and expected in found)


@pytest.mark.parametrize(("window", "is_scored"), [(16_384, True), (1_000_000, False)])
async def test_an_unexplained_limit_far_below_the_listed_window_is_not_the_models(refusing, window, is_scored):
    assert (await outcome(refusing("long", 400, "Bad request.", window)[0]) == "context_length") == is_scored


@pytest.mark.parametrize(("body", "paid"), [("The maximum context length is 8192.", 0), ("Content Exists Risk", 1)])
async def test_at_most_one_control_is_paid_for_at_full_size(refusing, body, paid):
    client, sizes = refusing("words", 400, body)
    await outcome(client)
    assert len([size for size in sizes if size >= sizes[1] and size != sizes[1]]) == paid


@pytest.mark.parametrize("kind", ["anthropic", "openai", "openrouter", "deepseek"])
async def test_filler_that_breaks_a_signature_does_not_excuse_the_words(kind):
    class Filtering(Provider):
        def _check_history(self, seen):
            super()._check_history(seen)
            if "MARKED" in json.dumps(seen.body):
                raise Refusal("Output blocked by content filtering policy")

    with Filtering(kind, lambda seen: MARKED) as provider:
        assert await outcome(Client(Endpoint(provider.model, provider.base_url, KEY, provider.api))) == "content_filter"


@pytest.mark.parametrize("kind", ["anthropic", "openai", "openrouter"])
async def test_a_control_keeps_the_roles_calls_and_seals_and_none_of_the_words(kind):
    with Provider(kind, lambda seen: MARKED) as provider:
        request = await conversation(Client(Endpoint(provider.model, provider.base_url, KEY, provider.api)))
    native = json.dumps(request.messages[2].native)
    for full in (False, True):
        *opening, reply, result = Controls(request, OPENING[1].text).matched(full=full).messages
        assert [each.text for each in opening] == [each.text for each in OPENING]
        assert reply.tool_calls[0].id == result.answers.id and "MARKED" not in json.dumps(reply.native) + result.text
        assert max(native.split('"'), key=len) in json.dumps(reply.native)
        assert (len(result.text) == len(request.messages[3].text)) == full


@pytest.mark.parametrize("text", ["x", "Plain words. " * 50, '"1,204"\n' * 50, "租金应按月支付。" * 50])
def test_full_filler_is_as_large_on_the_wire_as_its_text(text):
    assert len(encode(filler(text, full=True))) == len(encode(text))
