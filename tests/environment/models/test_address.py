import json

import pytest

from harvey_lab.errors import InputError
from harvey_lab.models.address import Judge, ModelAddress
from harvey_lab.models.messages import Message, Reply
from harvey_lab.scoring import judge_state
from support.command_line import harvey_lab, run_flags

LOCAL = "http://localhost:8000/v1"


@pytest.mark.parametrize("kind", [ModelAddress, Judge])
@pytest.mark.parametrize(
    ("given", "host", "key_var"),
    [
        ("claude-sonnet-5-5", "api.anthropic.com", "ANTHROPIC_API_KEY"),
        ("gpt-6-sol", "api.openai.com", "OPENAI_API_KEY"),
        ("grok-4.7", "api.x.ai", "XAI_API_KEY"),
        ("gemini-pro-latest", "generativelanguage.googleapis.com", "GEMINI_API_KEY"),
        ("openai/gpt-5.5", "api.pinference.ai", "PRIME_API_KEY"),
        ({"model": "gpt-5.5", "key_var": "PRIME_API_KEY"}, "api.pinference.ai", "PRIME_API_KEY"),
        ({"model": "a/b", "base_url": "https://openrouter.ai/api/v1"}, "openrouter.ai", "OPENROUTER_API_KEY"),
        ({"model": "Qwen/Qwen3-32B", "base_url": LOCAL, "key_var": None}, "localhost", ""),
        ({"model": "deepseek-v4-flash", "base_url": LOCAL}, "localhost", ""),
        ({"model": "gpt-5.5", "base_url": "https://api.openai.com.example/v1"}, "api.openai.com.example", ""),
        ({"model": "gpt-5.5", "base_url": "http://api.openai.com/v1"}, "api.openai.com", ""),
    ],
)
def test_a_providers_key_goes_unasked_only_to_that_provider(kind, given, host, key_var):
    address = kind.model_validate(given)
    assert (address.host, address.key_var) == (host, key_var)
    assert kind.model_validate_json(address.model_dump_json()) == address


def test_an_unknown_id_with_no_address_is_refused():
    with pytest.raises(InputError, match=r"The judge llama-9 has no address.*--judge-base-url"):
        Judge(model="llama-9").endpoint()


@pytest.mark.parametrize("key", ["f3a9" * 8, "gsk_" + "Zx81" * 12])
def test_a_key_of_letters_and_digits_is_not_taken_for_a_variable(key):
    for fields in ({"key_var": key}, {"headers": {"api-key": key}}):
        with pytest.raises(ValueError, match="variable") as refusal:
            Judge(**fields)
        assert key not in str(refusal.value)


def test_a_missing_variable_is_named(monkeypatch):
    address = ModelAddress(model="m", base_url=LOCAL, key_var="MY_KEY", headers={"X-Team": "MY_TEAM"})
    for variable in ("MY_KEY", "MY_TEAM"):
        with pytest.raises(InputError, match=f"{variable} is not set"):
            address.endpoint()
        monkeypatch.setenv(variable, variable.lower())
    assert (address.endpoint().key, address.endpoint().headers) == ("my_key", {"X-Team": "my_team"})


@pytest.mark.parametrize(
    ("fields", "is_own"),
    [
        ({}, True),
        ({"model": "grok-4.7"}, True),
        ({"base_url": "https://api.deepseek.com", "key_var": "OPENAI_API_KEY"}, False),
        ({"base_url": "http://api.deepseek.com", "key_var": "DEEPSEEK_API_KEY"}, False),
        ({"base_url": "https://judge.example\\@api.deepseek.com", "key_var": "DEEPSEEK_API_KEY"}, False),
        ({"base_url": LOCAL}, False),
        ({"headers": {"X-Note": "HOME"}}, False),
        ({"provider": "bedrock", "base_url": "https://api.deepseek.com"}, False),
    ],
)
def test_only_a_providers_own_address_and_key_are_its_own(fields, is_own):
    assert Judge(**fields).is_providers_own == is_own


@pytest.mark.parametrize(
    ("fields", "added"),
    [
        ({"model": "claude-sonnet-4-6"}, {"thinking": {"type": "adaptive"}}),
        ({"model": "claude-opus-5"}, {"thinking": {"type": "adaptive"}}),
        ({"model": "claude-sonnet-4-20250514"}, {"thinking": {"type": "enabled", "budget_tokens": 2048}}),
        (
            {"model": "us.anthropic.claude-haiku-4-5-20251001-v1:0", "provider": "bedrock", "base_url": LOCAL},
            {"thinking": {"type": "enabled", "budget_tokens": 2048}},
        ),
        ({"model": "gemini-3.8-flash"}, {"reasoning_effort": "high"}),
    ],
)
def test_thinking_turns_on_claudes_and_geminis_switch(fields, added):
    without, thinking = (Judge(**fields, thinking=switch).request_fields() for switch in (False, True))
    assert {name: value for name, value in thinking.items() if name not in without} == added
    assert ("temperature" in thinking) == ("gemini" in fields["model"])


@pytest.mark.parametrize(
    "extra", [{"extra_headers": {"X-Key": "hush"}}, {"api_key": "hush"}, {"servers": [{"url": "https://a:hush@b"}]}]
)
def test_a_secret_among_a_judges_fields_is_refused_and_never_saved(extra):
    judge = Judge(base_url=LOCAL, extra_body=extra)
    with pytest.raises(InputError, match="`headers` on a judge"):
        judge.endpoint()
    assert "hush" not in judge.model_dump_json() + str(judge.request_fields())


def test_ordinary_fields_are_not_taken_for_secrets():
    schema = {"json_schema": {"schema": {"properties": {"password": {"type": "string"}}}}}
    extra = {"prompt_cache_key": "a", "max_tokens": 9, "stop": ["***"], "response_format": schema}
    assert Judge(base_url=LOCAL, extra_body=extra).endpoint() and Judge(extra_body=extra).extra_body == extra


def test_two_sets_of_deepseeks_weights_under_one_id_are_two_judges(memo_tasks, memo_model, word_judge, tmp_path):
    body = word_judge._body
    for run in ("fp_old", "fp_new"):
        word_judge._body = lambda *asked, run=run: json.dumps(json.loads(body(*asked)) | {"system_fingerprint": run})
        judge_state.reset()
        harvey_lab(*run_flags(memo_tasks, tmp_path / run, memo_model, word_judge))
    said = " ".join(harvey_lab("compare", tmp_path / "fp_old", tmp_path / "fp_new", "-o", tmp_path).text.split())
    assert "(fp_new), not deepseek-v4-flash (fp_old)" in said


def test_another_providers_fingerprint_names_a_server_and_is_left_out():
    assert Reply(Message("assistant"), model="gpt-5.5", system_fingerprint="fp_1").served_as("gpt-5.5") == "gpt-5.5"


def test_the_account_that_is_billed_is_named_only_to_its_provider(monkeypatch):
    for variable in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "PRIME_API_KEY", "PRIME_TEAM_ID", "XAI_API_KEY"):
        monkeypatch.setenv(variable, "ours")
    sent = [set(ModelAddress(model=model).endpoint().headers) for model in ("gpt-5.5", "a/b", "grok-4.7")]
    assert sent == [{"OpenAI-Organization"}, {"X-Prime-Team-ID"}, set()]
