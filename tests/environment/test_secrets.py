"""A secret reaches the server that it is for, and no file or message."""

import json
import os
from base64 import b64encode
from unittest.mock import patch

import pytest
import verifiers.v1 as vf

from harvey_lab.errors import SandboxUnavailableError
from harvey_lab.plugin.env import HarveyLabEnv, env_config
from harvey_lab.records.folder import RunFolder
from harvey_lab.sandboxes.docker.engine import Engine
from harvey_lab.settings import parse_settings
from support.command_line import harvey_lab, records, run_flags
from support.loopback import Loopback

SECRET = "hush-hush-9"


@pytest.fixture(autouse=True)
def own_environment():
    with patch.dict(os.environ):
        yield


def with_login(url, name):
    return url.replace("//", f"//{name}:{SECRET}@") + f"?api-key={SECRET}"


def holders(folder):
    forms = [SECRET.encode(), *(b64encode(f"{name}:{SECRET}".encode()) for name in ("model", "judge"))]
    return [path for path in folder.rglob("*") if path.is_file() and any(form in path.read_bytes() for form in forms)]


def forget_passwords():
    for name in [name for name in os.environ if name.startswith("HARVEY_LAB_URL_")]:
        del os.environ[name]


def test_passwords_and_headers_are_sent_and_saved_nowhere(memo_tasks, memo_model, word_judge, tmp_path):
    os.environ["TEAM_TOKEN"] = SECRET
    run, judge_url = tmp_path / "out/run", with_login(word_judge.base_url, "judge")
    flags = [*run_flags(memo_tasks, run), "-m", memo_model.name, "-b", with_login(memo_model.base_url, "model")]
    flags += ["--header", "X-Team=TEAM_TOKEN", "--judge-base-url", judge_url]
    said = harvey_lab(*flags, "-n", 1).text
    forget_passwords()
    said += harvey_lab(*flags, "-r", 2).text
    assert {record.reward for record in records(run)} == {0.75}
    for server, name in ((memo_model, "model"), (word_judge, "judge")):
        assert {request.key for request in server.requests} == {
            f"Basic {b64encode(f'{name}:{SECRET}'.encode()).decode()}"
        }

    forget_passwords()
    again = ["score", run, "-o", tmp_path / "out/again"]
    assert "Give the whole address again" in harvey_lab(*again, expect=2).text
    said += harvey_lab(*again, "--judge-base-url", judge_url).text
    harbor = ["tasks", "export", "--format", "harbor", "--tasks", memo_tasks, "-o", tmp_path / "out/harbor"]
    said += harvey_lab(*harbor, "--judge-base-url", judge_url).text
    assert holders(tmp_path / "out") == [] and SECRET not in said


@pytest.mark.slow
def test_a_worker_is_given_the_password_and_saves_it_nowhere(memo_tasks, memo_model, word_judge, tmp_path):
    flags = [*run_flags(memo_tasks, tmp_path / "run", memo_model, word_judge), "--workers", 1]
    harvey_lab(*flags, "-b", with_login(memo_model.base_url, "model"))
    assert memo_model.requests[0].key.startswith("Basic ") and holders(tmp_path) == []


def test_a_refusal_that_quotes_the_secrets_is_shown_without_them(memo_tasks, word_judge, tmp_path):
    os.environ["TEAM_TOKEN"] = SECRET
    echo = Loopback(lambda http, data: http.send_whole(401, f"{http.path} {http.headers['X-Team']} {http.headers}"))
    flags = ["-m", "m", "-b", with_login(echo.base_url, "model"), "--header", "X-Team=TEAM_TOKEN"]
    said = harvey_lab(*run_flags(memo_tasks, tmp_path / "run", None, word_judge), *flags, expect=1).text
    echo.stop()
    assert "api-key=*** [key]" in " ".join(said.split()) and SECRET not in said and holders(tmp_path / "run") == []


@pytest.mark.parametrize(
    "flags",
    [
        ["-S", json.dumps({"extra_headers": {"X-Key": SECRET}})],
        ["-S", json.dumps({"extra_body": {"api_key": SECRET}})],
        ["--set", "panel=" + json.dumps({"extra_body": {"extra_headers": {"X-Key": SECRET}}})],
        ["--set", "panel=" + json.dumps({"headers": {"X-Key": SECRET}})],
        ["--header", f"X-Key={SECRET}"],
        ["--header", f"X-Key: {SECRET}"],
        ["-k", SECRET],
        ["-b", f"me:{SECRET}@127.0.0.1"],
        ["--tasks", f"https://me:{SECRET}@127.0.0.1/tasks"],
    ],
    ids=lambda flags: flags[0],
)
def test_a_secret_in_the_wrong_place_is_refused_unquoted(memo_tasks, memo_model, word_judge, tmp_path, flags):
    said = harvey_lab(*run_flags(memo_tasks, tmp_path / "run", memo_model, word_judge), *flags, expect=2).text
    assert SECRET not in said and holders(tmp_path) == [] and memo_model.requests == []


def test_the_password_of_a_docker_engine_is_not_shown(word_judge):
    os.environ["DOCKER_HOST"] = f"tcp://me:{SECRET}@{word_judge.base_url.split('/')[2]}"
    with pytest.raises(SandboxUnavailableError) as refusal:
        Engine.connect()
    assert "***@127.0.0.1" in str(refusal.value) and SECRET not in str(refusal.value)


def test_an_unknown_judge_with_no_address_is_refused_before_the_model_is_paid(memo_tasks, memo_model, tmp_path):
    said = harvey_lab(*run_flags(memo_tasks, tmp_path / "run", memo_model), "--judge-model", "mine", expect=2).text
    assert "The judge mine has no address" in said and memo_model.requests == []


async def play_under_verifiers(tasks, model, judge, save_dir, sampling=None, **client):
    config = env_config("harvey-lab", {"tasks": str(tasks)}, parse_settings(judge.settings(sandbox="local")))
    env = HarveyLabEnv(config.model_copy(update={"save_dir": save_dir}))
    context = vf.ModelContext(
        model=model.name, client=vf.EvalClientConfig(**client), sampling=vf.SamplingConfig(**sampling or {})
    )
    async with env.serving():
        return await env.run_episode(next(iter(env.taskset)), context)


async def test_under_verifiers_a_local_server_gets_only_a_key_that_was_named(memo_tasks, memo_model, word_judge):
    os.environ.update(PRIME_API_KEY=SECRET, MY_KEY="mine")
    await play_under_verifiers(memo_tasks, memo_model, word_judge, None, base_url=memo_model.base_url)
    assert {request.key for request in memo_model.requests} == {"EMPTY"}
    await play_under_verifiers(
        memo_tasks, memo_model, word_judge, None, base_url=memo_model.base_url, api_key_var="MY_KEY"
    )
    assert memo_model.requests[-1].key == "mine"


async def test_under_verifiers_no_trace_or_save_dir_holds_a_secret(memo_tasks, memo_model, word_judge, tmp_path):
    word_judge.base_url = with_login(word_judge.base_url, "judge")
    client = {"base_url": with_login(memo_model.base_url, "model").partition("?")[0], "headers": {"X-Key": SECRET}}
    sampling = {"extra_body": {"api_key": SECRET}}
    episode = await play_under_verifiers(memo_tasks, memo_model, word_judge, tmp_path / "saved", sampling, **client)
    assert episode.traces[0].reward == 0.75 and memo_model.requests[0].key.startswith("Basic ")
    assert SECRET not in episode.model_dump_json() + harvey_lab("report", tmp_path / "saved").text
    assert holders(tmp_path / "saved") == []


def test_an_earlier_releases_run_loses_its_secrets_and_keeps_its_judge_as_it_was_sent(
    memo_tasks, memo_model, word_judge, tmp_path
):
    run = tmp_path / "run"
    harvey_lab(*run_flags(memo_tasks, run, memo_model, word_judge), "--judge-model", "claude-opus-5")
    old = json.loads((run / "run.json").read_text())
    old |= {"format_version": 1, "base_url": with_login(old["base_url"], "model"), "sampling": {"api_key": SECRET}}
    old["settings"]["panel"][0] |= {"base_url": with_login(word_judge.base_url, "judge"), "thinking": True}
    (run / "run.json").write_text(json.dumps(old))
    harvey_lab("report", run)
    assert holders(run) == [run / "run.json"]
    judges = parse_settings(RunFolder(run).manifest.settings).judge_fingerprint()["judges"]
    assert judges == old["fingerprint"]["judge"]["judges"]
