"""What leaves for each endpoint, and what is made of the answer."""

import json
from contextlib import suppress

import pytest

from harvey_lab.models.adaptation import APIS
from harvey_lab.models.apis import Style
from harvey_lab.models.client import Client, forget
from harvey_lab.models.endpoints import Endpoint, cache_request, checked_address, usual_api
from harvey_lab.models.failures import AccountError, CallFailedError, OutageError, RejectionError, failure_of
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
        """`answer(body)` gives a status, and a body or a stream's pieces."""
        bodies = []

        def handle(http, data):
            bodies.append(json.loads(data))
            status, body = answer(bodies[-1])
            if isinstance(body, list):
                return http.send_slowly(body)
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


def events(*each):
    return [f"data: {json.dumps(event)}\n\n" if isinstance(event, dict) else event for event in each]


START = {"type": "message_start", "message": {"usage": {"input_tokens": 900, "output_tokens": 1}}}
PING, STOP = {"type": "ping"}, {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {}}
ROLE = {"choices": [{"delta": {"role": "assistant", "content": ""}}]}


@pytest.mark.parametrize(
    ("api", "queue", "reply"),
    [
        ("anthropic", [": wait\n\n", PING, 'data: {"type":', 0.02, '"ping"}\n\n'], [START, STOP]),
        ("chat", [": wait\n\n", {"choices": []}, {"choices": [{"delta": {}}]}], [ROLE]),
    ],
)
async def test_the_listener_hears_of_progress_from_the_first_event_and_not_before(serve, api, queue, reply):
    heard = []
    for pieces in (queue, [*queue, *reply]):
        client, _ = serve(lambda body, pieces=pieces: (200, events(*pieces)), api)
        heard.append([])
        with suppress(OutageError):
            await client.complete(Request(HELLO), timeout=30, listener=heard[-1].append)
    assert [any(each) for each in heard] == [False, True]


async def test_pings_keep_a_reply_alive_while_claude_thinks_unseen(serve):
    client, _ = serve(lambda body: (200, events(START, *[0.1, PING] * 8, STOP)), "anthropic")
    assert (await client.complete(Request(HELLO), timeout=0.5)).finish == "stop"


@pytest.mark.parametrize(("rest", "is_retried"), [([5], True), ([0.1, PING] * 50, False)])
async def test_a_reply_that_never_ends_is_given_up_and_costed(serve, monkeypatch, rest, is_retried):
    monkeypatch.setattr("harvey_lab.models.client._LONGEST_THOUGHT", 1)
    client, _ = serve(lambda body: (200, events(START, *rest)), "anthropic")
    with pytest.raises(CallFailedError) as raised:
        await client.complete(Request(HELLO), timeout=0.5)
    assert (raised.value.reply.usage["input_tokens"], isinstance(raised.value, OutageError)) == (900, is_retried)


@pytest.mark.parametrize("code", ["bio_policy", "cyber_policy", "invalid_prompt", "image_content_policy_violation"])
async def test_a_policy_block_inside_a_stream_is_final_and_keeps_its_usage(serve, code):
    error = {"code": code, "message": "This request was blocked. Try again later with other content."}
    failed = {"type": "response.failed", "response": {"error": error, "usage": {"input_tokens": 7}}}
    client, _ = serve(lambda body: (200, events({"type": "error", **error}, failed)), "responses")
    with pytest.raises(RejectionError) as raised:
        await client.complete(Request(HELLO), timeout=30)
    block = raised.value
    assert (block.cause, block.is_final, block.reply.usage) == ("content_filter", True, {"input_tokens": 7})


@pytest.mark.parametrize("status", [402, 429])
@pytest.mark.parametrize(
    ("words", "kind"),
    [
        ("Your prepayment credits are depleted.", AccountError),
        ("Your project has exceeded its monthly spending cap.", AccountError),
        ("You exceeded your current quota, please check your plan and billing details.", OutageError),
    ],
)
def test_geminis_empty_account_is_told_from_its_throttle(status, words, kind):
    body = json.dumps([{"error": {"code": status, "message": words, "status": "RESOURCE_EXHAUSTED"}}])
    assert type(failure_of(status, body)) is kind


def test_a_policy_block_is_known_when_verifiers_relays_it_as_502():
    relayed = "upstream Responses request did not complete: failed: cyber_policy: This request was blocked."
    assert failure_of(502, {"error": {"message": relayed}}).is_final


def routed(**metadata):
    return failure_of(400, {"error": {"code": 400, "message": "Provider returned error", "metadata": metadata}})


def test_openrouters_error_type_is_read_first_and_the_providers_own_words_are_shown():
    assert routed(error_type="token_limit_exceeded", raw="Over the token limit.").fault == "credit"
    assert isinstance(routed(error_type="provider_unavailable"), OutageError)
    assert routed(error_type="context_length_exceeded").is_overflow
    assert routed(error_type="refusal").cause == "content_filter"
    assert routed(error_type="invalid_prompt").cause == "refused"
    wrapped = routed(raw=json.dumps({"error": {"message": "Roles must alternate."}}), provider_name="Cloudflare")
    assert str(wrapped) == "HTTP 400: Provider returned error Roles must alternate." and not wrapped.is_from_proxy


CALL = {"id": "c", "type": "function", "function": {"name": "read", "arguments": "{}"}}
SEALED = {
    "chat": {"role": "assistant", "tool_calls": [CALL | {"extra_content": {"google": {"thought_signature": "SEAL"}}}]},
    "responses": [{"type": "reasoning", "encrypted_content": "SEAL"}],
    "anthropic": [{"type": "redacted_thinking", "data": "SEAL"}],
}


@pytest.mark.parametrize(
    ("api", "error"),
    [
        ("chat", {"message": "Corrupted thought signature."}),
        ("responses", {"message": "It could not be verified.", "code": "invalid_encrypted_content"}),
        ("anthropic", {"message": "Invalid `data` in `redacted_thinking` block"}),
    ],
)
async def test_a_conversation_goes_on_without_the_seals_that_its_provider_refuses(serve, api, error):
    client, bodies = serve(lambda body: (400, {"error": error}) if "SEAL" in str(body) else (200, DONE), api)
    call = ToolCall("c", "read", "{}")
    history = [Message("assistant", tool_calls=(call,), native={api: SEALED[api]}), Message("tool", "x", answers=call)]
    for _ in range(2):
        await client.complete(Request([*HELLO, *history]), timeout=30)
    assert len(bodies) == 3 and "read" in str(bodies[-1])
    assert ("skip_thought_signature_validator" in str(bodies[-1])) == (api == "chat")


@pytest.mark.parametrize(
    "words", ["Exceeded maximum number of images (50) allowed.", "Too much media: 0 document pages + 51 images > 50"]
)
async def test_the_oldest_pictures_are_left_out_when_there_are_too_many(serve, words):
    client, bodies = serve(lambda body: (400, {"error": words}) if str(body).count("data:") > 50 else (200, DONE))
    results = [Message("tool", "Read.", (f"data:,{n};",), answers=ToolCall(f"c{n}", "read", "{}")) for n in range(51)]
    await client.complete(Request([*HELLO, *results]), timeout=30)
    sent = str(bodies[-1])
    assert "data:,50;" in sent and "data:,0;" not in sent and sent.count("Read it again") == 25


@pytest.mark.parametrize(
    ("arguments", "tokens", "finish"), [('{"a": "b', 8, "length"), ('{"a": "b', 7, "stop"), ('{"a": 1}', 8, "stop")]
)
async def test_a_call_that_ran_into_the_limit_was_cut_off_although_vllm_calls_it_whole(
    serve, arguments, tokens, finish
):
    message = {"tool_calls": [{"id": "c", "function": {"name": "write", "arguments": arguments}}]}
    body = {"choices": [{"message": message, "finish_reason": "tool_calls"}], "usage": {"completion_tokens": tokens}}
    client, _ = serve(lambda _: (200, body))
    assert (await client.complete(Request(HELLO, fields={"max_tokens": 8}), timeout=30)).finish == finish
