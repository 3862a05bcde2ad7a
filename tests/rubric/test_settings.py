import pytest
from pydantic import ValidationError

from harvey_lab.models.address import Judge
from harvey_lab.settings import JudgeSettings

JSON_MODE = {"response_format": {"type": "json_object"}}
PINNED = {"temperature": 0, "max_tokens": 4096}


@pytest.mark.parametrize(
    ("given", "host", "key_var"),
    [
        ({}, "api.deepseek.com", "DEEPSEEK_API_KEY"),
        ("gpt-5.5", "api.openai.com", "OPENAI_API_KEY"),
        ("claude-sonnet-4-6", "api.anthropic.com", "ANTHROPIC_API_KEY"),
        ("openai/gpt-5.5", "api.pinference.ai", "PRIME_API_KEY"),
        ({"model": "gpt-5.5", "base_url": None, "key_var": None}, "api.openai.com", "OPENAI_API_KEY"),
        ({"model": "a/b", "base_url": "https://openrouter.ai/api/v1"}, "openrouter.ai", "OPENROUTER_API_KEY"),
        ({"model": "mine", "base_url": "http://localhost/v1", "key_var": ""}, "localhost", ""),
    ],
)
def test_endpoint_and_key_follow_from_what_is_given(given, host, key_var):
    settings = JudgeSettings(panel=[given])
    assert (settings.panel[0].base_url.split("/")[2], settings.panel[0].key_var) == (host, key_var)
    assert JudgeSettings.model_validate_json(settings.model_dump_json()) == settings


def test_a_panel_may_be_a_list_of_ids_in_one_string():
    assert list(JudgeSettings(panel="a, b,c").named_judges()) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("judge", "fields"),
    [
        (Judge(), {**PINNED, **JSON_MODE, "thinking": {"type": "disabled"}}),
        (Judge(model="gpt-4.1-mini"), {**PINNED, **JSON_MODE}),
        (Judge(model="openai/gpt-5.5"), {"max_completion_tokens": 4096, "reasoning_effort": "low", **JSON_MODE}),
        (Judge(model="claude-sonnet-4-6"), PINNED),
        (Judge(model="mine", omit=["response_format"], extra_body={"seed": 1}), {**PINNED, "seed": 1}),
    ],
)
def test_sampling_is_pinned_in_the_words_that_each_api_takes(judge, fields):
    assert judge.request_fields() == fields


@pytest.mark.parametrize("fields", [{"base_url": "localhost:8000"}, {"model": " "}, {"key_var": "sk-secret-123"}])
def test_a_bad_judge_is_refused_without_repeating_a_key(fields):
    with pytest.raises(ValidationError) as raised:
        Judge(**fields)
    assert "sk-secret" not in str(raised.value)


def test_the_fingerprint_changes_with_all_that_changes_a_score_and_nothing_else(tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(f"Prompt {name}")
    changes = [
        {},
        {"panel": "other"},
        {"panel": {"temperature": 1}},
        {"panel": {"thinking": True}},
        {"panel": "a,b"},
        {"panel": "a,b", "combine": "unanimous"},
        {"criteria_per_call": 4},
        {"judge_prompt": tmp_path / "a"},
        {"judge_prompt": tmp_path / "b"},
        {"judge_sees_instructions": False},
        {"tracked_changes": "accept"},
        {"all_pass_bonus": 1},
    ]
    assert len({str(JudgeSettings(**change).judge_fingerprint()) for change in changes}) == len(changes)
    same = JudgeSettings(panel={"base_url": "http://localhost:1", "key_var": "K"}, judge_parallelism=1, judge_budget=2)
    assert same.judge_fingerprint() == JudgeSettings().judge_fingerprint()
