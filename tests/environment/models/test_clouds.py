import asyncio
import json
import os
from unittest.mock import patch

import pytest

from harvey_lab.errors import InputError
from harvey_lab.models import clouds
from harvey_lab.models.address import Judge, ModelAddress
from harvey_lab.models.client import TRIAL, Client
from harvey_lab.models.failures import AccountError, OutageError
from harvey_lab.models.messages import Message, Request
from harvey_lab.models.prices import Prices
from harvey_lab.settings import Settings
from support.clouds import CLOUDS, Cloud
from support.command_line import harvey_lab, records, run_flags
from support.model import call, play, say, write_docx
from support.provider import KEY, judging


def hello(seen):
    return say("Hello.")


async def ask(cloud, **fields):
    address = ModelAddress(model=cloud.id, provider=cloud.cloud, base_url=cloud.url, **fields)
    return await Client(address.endpoint()).complete(Request(TRIAL), timeout=60)


@pytest.mark.parametrize("name", CLOUDS)
async def test_each_cloud_is_called_at_its_path_and_a_refused_token_is_renewed_once_for_all(name, monkeypatch):
    monkeypatch.setenv("TEAM", "tax")
    with Cloud(name, hello, monkeypatch, expire_at=[1]) as cloud:
        monkeypatch.setenv("OPENAI_ORG_ID", "for-openai-alone")
        first = await ask(cloud, headers={"X-Team": "TEAM"})
        later = await asyncio.gather(*(ask(cloud) for _ in range(4)))
    assert {reply.message.text for reply in [first, *later]} == {"Hello."}
    assert len(cloud.issued) == 2 and cloud.expired
    sent = cloud.requests[0].headers["sent"]
    assert (sent["X-Team"], sent["OpenAI-Organization"]) == ("tax", None)
    assert Prices().spend(cloud.id, first.usage, cloud.url).dollars


@pytest.mark.parametrize("name", ["bedrock-claude", "vertex-claude"])
async def test_a_token_near_its_end_is_renewed_before_it_is_refused(name, monkeypatch):
    with Cloud(name, hello, monkeypatch, lifetime=60) as cloud:
        await ask(cloud)
        cloud.valid.clear()
        await ask(cloud)
    assert cloud.expired == 0


@pytest.mark.parametrize("name", CLOUDS)
async def test_a_key_is_used_in_place_of_an_identity(name, monkeypatch):
    with Cloud(name, hello, monkeypatch) as cloud:
        usual = clouds.CLOUDS[cloud.cloud].keys
        monkeypatch.setenv(usual[0] if usual else "MY_TOKEN", KEY)
        monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "acme")
        await ask(cloud, key_var=None if usual else "MY_TOKEN")
    assert cloud.issued == []


@pytest.mark.parametrize("name", ["azure-claude", "bedrock-claude", "vertex-claude"])
async def test_claudes_history_is_cached_on_each_cloud(name, monkeypatch):
    history = [Message("user", "A long lease. " * 1000)]
    with Cloud(name, lambda seen: call("glob", pattern="*"), monkeypatch) as cloud:
        client = Client(ModelAddress(model=cloud.id, provider=cloud.cloud, base_url=cloud.url).endpoint())
        for _ in range(3):
            reply = (await client.complete(Request(tuple(history), continues=True), timeout=60)).message
            history += [reply, Message("tool", "lease.txt", answers=reply.tool_calls[0])]
    assert 0 == cloud.bills[0].read < cloud.bills[1].read < cloud.bills[2].read


async def test_a_throttle_inside_bedrocks_stream_is_an_outage(monkeypatch):
    with Cloud("bedrock-claude", hello, monkeypatch) as cloud:
        cloud.throttles = 1
        with pytest.raises(OutageError, match="429: Too many tokens"):
            await ask(cloud)


async def test_a_login_that_fails_stops_the_run_unless_it_has_worked_before(monkeypatch, tmp_path):
    with Cloud("vertex-claude", hello, monkeypatch, expire_at=[1]) as cloud:
        with monkeypatch.context() as broken, pytest.raises(AccountError, match=r"log in to vertex.*gone\.json"):
            broken.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "gone.json"))
            await ask(cloud)
        await ask(cloud)
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "gone.json"))
        with pytest.raises(OutageError, match="log in to vertex"):
            await ask(cloud)


@pytest.mark.slow
def test_doctor_tries_a_cloud_and_gives_the_remedy_for_its_login(monkeypatch):
    with Cloud("bedrock-claude", hello, monkeypatch) as cloud:
        flags = ["doctor", "--sandbox", "local", *cloud.flags, *cloud.judge_flags]
        flags += ["--set", "model_retry_waits=[]", "--set", "judge_attempts=1"]
        assert harvey_lab(*flags).text.count("answered on the anthropic API") == 2
        cloud._is_allowed = lambda http, data: False
        assert "your bedrock login" in harvey_lab(*flags, expect=1).text


ARN = "arn:aws:bedrock:eu-west-1:1:application-inference-profile/x1"
AZURE = "https://acme.openai.azure.com"


@pytest.mark.parametrize(
    ("variables", "fields", "url"),
    [
        ({"AZURE_OPENAI_ENDPOINT": f"{AZURE}/"}, {"model": "gpt-6-sol"}, f"{AZURE}/openai/v1/responses"),
        (
            {"AZURE_OPENAI_ENDPOINT": AZURE, "OPENAI_API_VERSION": "2024-10-21"},
            {"model": "prod"},
            f"{AZURE}/openai/deployments/prod/chat/completions?api-version=2024-10-21",
        ),
        (
            {},
            {"model": "gpt-6-sol", "base_url": f"{AZURE}/openai/deployments/prod/chat/completions?api-version=1"},
            f"{AZURE}/openai/deployments/prod/chat/completions?api-version=1",
        ),
        (
            {},
            {"model": "gpt-6-sol", "base_url": f"{AZURE}/openai/responses?api-version=1"},
            f"{AZURE}/openai/responses?api-version=1",
        ),
        (
            {"ANTHROPIC_FOUNDRY_RESOURCE": "acme"},
            {"model": "prod"},
            "https://acme.services.ai.azure.com/anthropic/v1/messages",
        ),
        (
            {"AWS_REGION": "eu-west-1"},
            {"provider": "bedrock", "model": ARN},
            f"https://bedrock-runtime.eu-west-1.amazonaws.com/model/{ARN.replace('/', '%2F')}/invoke",
        ),
        (
            {"AWS_REGION": "eu-west-1"},
            {"provider": "bedrock", "model": "openai.gpt-6-sol"},
            "https://bedrock-mantle.eu-west-1.api.aws/openai/v1/responses",
        ),
        (
            {"GOOGLE_CLOUD_PROJECT": "acme"},
            {"provider": "vertex", "model": "gemini-3.8-flash"},
            "https://aiplatform.googleapis.com/v1/projects/acme/locations/global/endpoints/openapi/chat/completions",
        ),
    ],
)
def test_the_address_follows_the_clouds_usual_variables(monkeypatch, variables, fields, url):
    for name, value in {**variables, "MY_KEY": KEY}.items():
        monkeypatch.setenv(name, value)
    endpoint = ModelAddress(**{"provider": "azure", "key_var": "MY_KEY", **fields}).endpoint()
    api = Client(endpoint).api(Request(TRIAL))
    path = {"chat": "/chat/completions", "responses": "/responses", "anthropic": "/messages"}[api]
    assert clouds.request(endpoint, api, path, json.dumps({"model": endpoint.model}).encode(), {}, None).url == url


def test_a_clouds_region_may_come_from_the_env_file(tmp_path, monkeypatch):
    (tmp_path / ".env").write_text("CLOUD_ML_REGION=europe-west1")
    monkeypatch.chdir(tmp_path)
    with patch.dict(os.environ):
        (judge,) = Settings(panel={"model": "gemini-3.8-flash", "provider": "vertex"}).panel
    assert judge.host == "europe-west1-aiplatform.googleapis.com"


def test_what_a_cloud_lacks_is_named(monkeypatch):
    monkeypatch.delenv("AZURE_OPENAI_ENDPOINT", raising=False)
    with pytest.raises(InputError, match="--judge-base-url, or set AZURE_OPENAI_ENDPOINT"):
        Judge(model="prod", provider="azure").endpoint()
    monkeypatch.setitem(clouds.CLOUDS, "vertex", clouds.CLOUDS["vertex"]._replace(library="absent.auth"))
    with pytest.raises(InputError, match=r"pip install '\.\[vertex\]'"):
        ModelAddress(model="gemini-3.8-flash", provider="vertex").endpoint()


@pytest.mark.parametrize(
    ("provider", "url", "is_own"),
    [
        ("azure", AZURE, True),
        ("azure", "https://stranger.openai.azure.com", False),
        ("bedrock", "https://bedrock-runtime.us-west-2.amazonaws.com", True),
        ("bedrock", "https://bedrock-runtime.s3.amazonaws.com", False),
        ("vertex", "https://us-east5-aiplatform.googleapis.com/v1", True),
        ("vertex", "https://aiplatform.googleapis.com/v1/projects/stranger/locations/global", False),
    ],
)
def test_only_a_clouds_own_address_is_trusted_with_the_users_identity(monkeypatch, provider, url, is_own):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", AZURE)
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    assert Judge(provider=provider, base_url=url).is_providers_own == is_own
    assert not Judge(provider=provider, base_url=url, key_var="OPENAI_API_KEY").is_providers_own


def memo_writer(seen):
    name = seen.system.split("`/workspace/output/")[1].split("`")[0]
    return play([call("glob", pattern="*.docx"), write_docx(name, *["Our advice follows here."] * 400)], seen)


def writer_and_judge(seen):
    every_third = judging(lambda asked, files: int(asked.id[2:]) % 3 == 0 and "Our advice" in "".join(files.values()))
    return memo_writer(seen) if "tools" in seen.body else every_third(seen)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in CLOUDS if name not in ("azure-dated", "bedrock-mantle")])
def test_real_tasks_get_their_reward_and_a_price_while_tokens_expire(shared_data, tmp_path, monkeypatch, name):
    with Cloud(name, writer_and_judge, monkeypatch, expire_at=[3, 40]) as cloud:
        flags = [*run_flags(shared_data / "lab/tasks", tmp_path / "run", cloud), *cloud.judge_flags]
        harvey_lab(*flags, "--max-cost", 50, "--set", "judge_budget=50")
    done = records(tmp_path / "run")
    assert [record.reward for record in done] == [18 / 55, 11 / 34] and len(cloud.issued) == 3
    assert all(record.cost.model.dollars and record.cost.judge.dollars for record in done)
    assert all(record.cost.judge.cached_tokens > 0.8 * record.cost.judge.input_tokens for record in done)
    assert not any(b"cloud-token" in path.read_bytes() for path in (tmp_path / "run").rglob("*") if path.is_file())
