"""What leaves for each endpoint, and what is made of the answer."""

import json

import pytest

from harvey_lab.models.apis import APIS
from harvey_lab.models.apis.base import Style
from harvey_lab.models.client import Client, forget
from harvey_lab.models.endpoints import Endpoint, cache_request, checked_address, usual_api
from harvey_lab.models.failures import AccountError, OutageError, RejectionError
from harvey_lab.models.messages import Message, Request, ToolCall
from harvey_lab.models.prices import ModelRates, Prices
from support.loopback import Loopback

OPENAI, ANTHROPIC, ROUTER = "https://api.openai.com/v1", "https://api.anthropic.com/v1", "https://openrouter.ai/api/v1"
HELLO = [Message("system", "Be brief."), Message("user", "Hello.")]
DONE = {"content": [{"type": "text", "text": "Hi."}], "output": [], "choices": [{"message": {"content": "Hi."}}]}


@pytest.mark.parametrize(
    ("model", "url", "api", "cache"),
    [
        ("gpt-6-sol", OPENAI, "responses", "breakpoint"),
        ("gpt-5.5", OPENAI, "responses", "key"),
        ("o3-pro", OPENAI, "responses", "key"),
        ("gpt-4.1-mini", OPENAI, "chat", "key"),
        ("claude-sonnet-5-5", ANTHROPIC, "anthropic", "marker"),
        ("anthropic/claude-opus-5", ROUTER, "chat", "marker"),
        ("anthropic/claude-opus-5", "https://api.pinference.ai/api/v1", "chat", "marker"),
        ("openai/gpt-5.6-sol", ROUTER, "chat", "breakpoint"),
        ("deepseek-flash", "https://api.deepseek.com", "chat", None),
        ("openai/gpt-oss-120b", "http://localhost:8000/v1", "chat", None),
    ],
)
def test_the_api_and_the_way_to_ask_for_caching_follow_host_and_model(model, url, api, cache):
    assert (usual_api(model, url), cache_request(model, url, api)) == (api, cache)


def test_auto_stays_on_chat_for_a_field_that_only_chat_has():
    client = Client(Endpoint("gpt-5", OPENAI))
    assert [client.api(Request(HELLO, fields=fields)) for fields in ({"top_p": 1}, {"seed": 1})] == [
        "responses",
        "chat",
    ]


@pytest.mark.parametrize("typed", [f"{ANTHROPIC}/messages", "https://api.anthropic.com", f"{ANTHROPIC}/"])
def test_an_address_may_be_pasted_with_or_without_its_path(typed):
    assert checked_address(typed) == ANTHROPIC


@pytest.fixture
def serve():
    servers = []

    def serve(answer, api="chat", key="the-secret"):
        """`answer(body)` gives a status and a body."""
        bodies = []

        def handle(http, data):
            bodies.append(json.loads(data))
            status, body = answer(bodies[-1])
            http.send_whole(status, body if isinstance(body, str) else json.dumps(body))

        servers.append(Loopback(handle))
        return Client(Endpoint("some-model", servers[-1].base_url, key, api)), bodies

    yield serve
    for server in servers:
        server.stop()
    forget()


async def test_anthropics_required_limit_is_lowered_until_it_is_taken_but_the_users_is_not(serve):
    refusal = (400, {"error": {"message": "max_tokens: too many output tokens for this model"}})
    client, bodies = serve(lambda body: refusal if body["max_tokens"] > 20_000 else (200, DONE), "anthropic")
    await client.complete(Request(HELLO), timeout=30)
    assert [body["max_tokens"] for body in bodies] == [64_000, 32_000, 16_000]
    with pytest.raises(RejectionError):
        await client.complete(Request(HELLO, fields={"max_tokens": 64_000}), timeout=30)


async def test_a_reply_cut_off_by_a_limit_that_we_lowered_to_fit_the_window_has_filled_it(serve):
    refusal = (400, {"error": {"message": "input length and `max_tokens` exceed context limit"}})
    cut = (200, DONE | {"stop_reason": "max_tokens"})
    client, bodies = serve(lambda body: refusal if len(bodies) == 2 else cut, "anthropic")
    finishes = [(await client.complete(Request(HELLO), timeout=30)).finish for _ in range(3)]
    assert finishes == ["length", "context_full", "length"]


@pytest.mark.parametrize("fields", [{"max_completion_tokens": 10**6}, {"max_tokens": 9, "stream_options": {}}])
async def test_a_refusal_of_the_users_own_field_is_raised_at_once(serve, fields):
    refusal = (400, {"error": {"message": "max_tokens, stream_options: not permitted"}})
    client, bodies = serve(lambda body: refusal if len(bodies) < 9 else (200, DONE), "anthropic")
    with pytest.raises(RejectionError):
        await client.complete(Request(HELLO, fields=fields), timeout=30)
    assert len(bodies) == 1


async def test_responses_is_followed_for_tools_although_chat_has_answered_without_them(serve):
    refusal = (400, {"error": {"message": "Function tools are not supported here. Use /v1/responses."}})
    client, bodies = serve(lambda body: refusal if "tools" in body and "messages" in body else (200, DONE), "auto")
    for tools in ([], [{"function": {"name": "bash"}}]):
        await client.complete(Request(HELLO, tools), timeout=30)
    assert "input" in bodies[-1]


async def test_a_placeholder_for_a_key_does_not_garble_a_refusal(serve):
    client, _ = serve(lambda body: (400, {"error": {"message": "Context length exceeded."}}), key="x")
    with pytest.raises(RejectionError, match="Context length exceeded"):
        await client.complete(Request(HELLO), timeout=30)


@pytest.mark.parametrize("with_picture", [0, 1])
def test_a_routers_cache_mark_goes_on_the_last_part_and_displaces_no_picture(with_picture):
    calls = [ToolCall(f"call_{n}", "read", "{}") for n in (0, 1)]
    results = [Message("tool", "Read.", ("data:,",) * (n == with_picture), answers=calls[n]) for n in (0, 1)]
    request = Request([*HELLO, Message("assistant", tool_calls=tuple(calls)), *results], continues=True)
    *_, first, second, shown = json.loads(APIS["chat"](Style("marker")).body("m", request))["messages"]
    assert [first.get("tool_call_id"), second.get("tool_call_id")] == ["call_0", "call_1"]
    assert shown["content"][-1].keys() == {"type", "image_url", "cache_control"}


async def test_a_key_is_never_quoted(serve):
    client, _ = serve(lambda body: (401, {"error": {"message": "Wrong key the-secret."}}), "anthropic")
    with pytest.raises(AccountError, match=r"Wrong key \[key\]"):
        await client.complete(Request(HELLO), timeout=30)


@pytest.mark.parametrize(
    ("api", "event", "kind"),
    [
        ("anthropic", {"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}, OutageError),
        ("anthropic", {"type": "message_start", "message": {}}, OutageError),
        ("anthropic", {"type": "content_block_delta", "delta": "not an object"}, OutageError),
        ("responses", {"type": "error", "code": "context_length_exceeded", "message": "No."}, RejectionError),
        ("responses", {"type": "response.failed", "response": {"error": {"code": "server_error"}}}, OutageError),
        ("chat", {"choices": [{"delta": {}, "finish_reason": "error"}]}, OutageError),
    ],
)
async def test_a_failure_inside_a_stream_is_a_failure(serve, api, event, kind):
    client, _ = serve(lambda body: (200, f"data: {json.dumps(event)}\r\n\r\n"), api)
    with pytest.raises(kind):
        await client.complete(Request(HELLO), timeout=30)


async def test_a_response_that_fills_its_limit_was_cut_off_although_llama_cpp_calls_it_completed(serve):
    client, _ = serve(lambda body: (200, DONE | {"usage": {"input_tokens": 9, "output_tokens": 8}}), "responses")
    replies = [await client.complete(Request(HELLO, fields={"max_tokens": limit}), timeout=30) for limit in (8, 9)]
    assert [reply.finish for reply in replies] == ["length", "stop"]


def streamed(*deltas):
    api = APIS["chat"](Style())
    for delta in deltas:
        api.feed({"choices": [{"delta": delta}]})
    return api.read(api.streamed()).message


def test_geminis_unnumbered_calls_stay_apart_and_keep_their_signatures():
    sealed = {"extra_content": {"google": {"thought_signature": "abc"}}}
    calls = [{"id": "", "function": {"name": "read", "arguments": f'{{"n": {n}}}'}} for n in (1, 2)]
    message = streamed({"tool_calls": [calls[0] | sealed]}, {"tool_calls": [calls[1]]})
    assert [call.parsed for call in message.tool_calls] == [{"n": 1}, {"n": 2}]
    assert message.native["chat"]["tool_calls"][0]["extra_content"] == sealed["extra_content"]
    assert len({call.id for call in message.tool_calls}) == 2


def test_a_character_that_is_split_between_chunks_is_joined():
    assert streamed({"content": "\ud83d"}, {"content": "\ude00"}).text == "😀"


@pytest.mark.parametrize(
    ("usage", "tokens", "dollars"),
    [
        ({"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 5100}, (1000, 0, 0, 4100), 0.043),
        (
            {"input_tokens": 10, "cache_read_input_tokens": 900, "cache_creation_input_tokens": 90, "output_tokens": 0},
            (1000, 900, 90, 0),
            (10 * 2 + 900 * 0.2 + 90 * 2.5) / 1e6,
        ),
        (
            {"prompt_tokens": 1000, "completion_tokens": 0, "prompt_tokens_details": {"cache_write_tokens": 1000}},
            (1000, 0, 1000, 0),
            0.0025,
        ),
        ({"cost": 0.05, "is_byok": True, "cost_details": {"upstream_inference_cost": 1}}, (0, 0, 0, 0), 1.05),
        ({"cost": 1, "is_byok": False, "cost_details": {"upstream_inference_cost": 1}}, (0, 0, 0, 0), 1),
    ],
    ids=["thinking in the total", "anthropic", "openai's writes", "own key", "router's key"],
)
def test_usage_is_priced_as_the_provider_bills_it(usage, tokens, dollars):
    own = Prices(models={"m": ModelRates(input=2, cached_input=0.2, cache_write=2.5, output=10)})
    for spend in (own.spend("m", usage), Prices().spend("gpt-6-sol", usage)):
        assert (spend.input_tokens, spend.cached_tokens, spend.cache_write_tokens, spend.output_tokens) == tokens
        assert spend.dollars == pytest.approx(dollars)
