import pytest

from harvey_lab.cli.options import JudgeFlags, build_settings
from harvey_lab.errors import InputError

MINE = {"panel": {"model": "mine", "base_url": "http://127.0.0.1:1/v1", "key_var": "MINE"}}


def endpoints(arguments, **flags):
    return [
        (judge.base_url.split("/")[2], judge.key_var) for judge in build_settings(arguments, JudgeFlags(**flags)).panel
    ]


@pytest.mark.parametrize(
    ("arguments", "flags", "expected"),
    [
        ({}, {}, [("api.deepseek.com", "DEEPSEEK_API_KEY")]),
        (
            {},
            {"judges": "gpt-5.5, a/b"},
            [("api.openai.com", "OPENAI_API_KEY"), ("api.pinference.ai", "PRIME_API_KEY")],
        ),
        ({}, {"judge_base_url": "https://openrouter.ai/api/v1"}, [("openrouter.ai", "OPENROUTER_API_KEY")]),
        ({}, {"judge_base_url": "http://localhost:1"}, [("localhost:1", "")]),
        ({}, {"judge_base_url": "http://localhost:1", "judge_key_var": ""}, [("localhost:1", "")]),
        ({}, {"judge_base_url": "https://judge.example"}, [("judge.example", "")]),
        ({}, {"judge_base_url": "http://localhost:1", "judge_key_var": "K"}, [("localhost:1", "K")]),
        ({"panel": {"base_url": "https://judge.example"}}, {}, [("judge.example", "")]),
        ({}, {"judge_model": "gpt-5.5", "judge_key_var": "PRIME_API_KEY"}, [("api.pinference.ai", "PRIME_API_KEY")]),
        ({}, {"judge_key_var": "OPENROUTER_API_KEY"}, [("openrouter.ai", "OPENROUTER_API_KEY")]),
        ({"panel": {"key_var": "K"}}, {"judge_api": "chat"}, [("api.deepseek.com", "K")]),
        ({"panel": {"key_var": "K"}}, {"judge_base_url": "http://localhost:1"}, [("localhost:1", "")]),
        ({"panel": {"model": "m", "key_var": "K"}}, {"judge_base_url": "http://localhost:1"}, [("localhost:1", "K")]),
        (MINE, {"judge_model": "gpt-5.5"}, [("127.0.0.1:1", "MINE")]),
        (MINE, {"judge_base_url": "http://127.0.0.1:2"}, [("127.0.0.1:2", "MINE")]),
        (MINE, {"judge_base_url": "https://judge.example"}, [("judge.example", "")]),
        (MINE, {"judge_base_url": "https://api.openai.com/v1"}, [("api.openai.com", "OPENAI_API_KEY")]),
    ],
)
def test_a_judges_key_stays_with_its_host(arguments, flags, expected):
    assert endpoints(arguments, **flags) == expected


def test_a_clouds_login_follows_a_judge_to_another_id_but_not_to_another_server(monkeypatch):
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    saved = {"panel": {"model": "anthropic.claude-opus-5", "provider": "bedrock", "headers": {"X-Team": "TEAM"}}}
    flags = [JudgeFlags(judge_model="openai.gpt-6-sol"), JudgeFlags(judge_base_url="http://localhost:1")]
    judges = [build_settings({}, each, saved=saved).panel[0] for each in flags]
    assert [(judge.provider, judge.host, judge.headers) for judge in judges] == [
        ("bedrock", "bedrock-mantle.eu-west-1.api.aws", {}),
        (None, "localhost", {}),
    ]


def test_one_key_is_not_sent_to_several_providers():
    with pytest.raises(InputError, match="would send one key"):
        endpoints({}, judges="gpt-5.5,claude-sonnet-4-6", judge_key_var="OPENAI_API_KEY")
