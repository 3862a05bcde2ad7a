import pytest

from harvey_lab.errors import InputError
from harvey_lab.models.address import Judge, ModelAddress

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
