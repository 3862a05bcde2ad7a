"""Each use of Verifiers beyond its public names. A failure here says what a new release of it has changed."""

import inspect
import json
import re

import pytest
import verifiers.v1 as vf
from verifiers.v1.clients.client import SESSION_ID_HEADER

from harvey_lab import verifiers_internals as internals
from harvey_lab.plugin.env import EmptyRuntime
from harvey_lab.rollout.model_calls import SESSION_HEADER
from support.command_line import episodes, harvey_lab, run_flags


def test_every_name_has_a_test_here():
    own = inspect.getsource(inspect.getmodule(test_every_name_has_a_test_here))
    assert [name for name in internals.__all__ if not re.search(rf"\b{name}\b", own)] == []


def test_the_generic_classes_are_verifiers_own():
    assert (internals.Task, internals.Trace, internals.Episode) == (vf.Task, vf.Trace, vf.Episode)


def test_the_session_header_is_the_one_that_routers_pin_a_rollout_by():
    assert SESSION_HEADER == SESSION_ID_HEADER


def test_a_clients_key_and_headers_are_resolved_from_the_environment(monkeypatch):
    client = vf.EvalClientConfig(base_url="http://127.0.0.1:9", api_key_var="SOME_KEY", headers={"X-Own": "1"})
    assert internals.resolve_api_key(client) == "EMPTY"
    monkeypatch.setenv("SOME_KEY", "secret")
    assert (internals.resolve_api_key(client), internals.resolve_headers(client)) == ("secret", {"X-Own": "1"})


def test_primes_login_is_read_from_the_home_folder(monkeypatch, tmp_path):
    (tmp_path / ".prime").mkdir()
    (tmp_path / ".prime/config.json").write_text('{"api_key": "k"}')
    monkeypatch.setenv("HOME", str(tmp_path))
    assert internals.load_prime_config() == {"api_key": "k"}


def test_an_episode_that_failed_before_it_began_needs_only_its_task():
    assert vf.Episode(task=internals.TraceTask(type="Task", data=vf.TaskData())).ok is False


def test_the_env_server_and_its_client_take_what_we_give_them():
    inspect.signature(internals.serve_env).bind(max_workers=1, address="", config=None)
    assert list(inspect.signature(internals.EnvClient.run).parameters)[1:5] == [
        "client",
        "model",
        "sampling",
        "task_data",
    ]


def test_a_lent_runtime_can_be_taken_back():
    runtime = EmptyRuntime()
    assert isinstance(runtime.info, internals.SubprocessRuntimeInfo) and "borrowed" in type(runtime.info).model_fields
    runtime.info.borrowed = True
    internals.take_back(runtime)
    assert runtime.info.borrowed is False


@pytest.mark.parametrize("config", [internals.PrimeConfig, internals.ModalConfig, internals.E2BConfig])
def test_a_hosted_runtime_is_made_from_a_config_with_an_image(config):
    assert "image" in config.model_fields and config.__name__ in str(internals.RuntimeConfig)
    inspect.signature(internals.make_runtime).bind(None)


def test_a_runtime_can_cut_its_network_and_hold_a_live_process():
    assert all(hasattr(internals.Runtime, name) for name in ("open_process", "prepare_execution", "start", "stop"))
    assert {"write", "wait"} <= set(dir(internals.RuntimeProcess))


def test_an_episode_is_saved_in_a_form_that_verifiers_reads(memo_tasks, memo_model, word_judge, tmp_path):
    harvey_lab(*run_flags(memo_tasks, tmp_path / "run", memo_model, word_judge))
    episode = vf.WireEpisode.model_validate(episodes(tmp_path / "run")[0])
    (trace,) = episode.traces
    assert (trace.num_turns, trace.num_branches, trace.last_reply, trace.usage.prompt_tokens) == (2, 1, "Done.", 4000)
    assert json.loads(internals.episode_json(episode))["traces"][0]["id"] == trace.id
