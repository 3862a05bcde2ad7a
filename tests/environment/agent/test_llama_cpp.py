"""Against a real server. Its model is tiny: it shows that each protocol works, and nothing about judging."""

import json
from dataclasses import replace
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest

from harvey_lab.models.client import Client
from harvey_lab.models.endpoints import Endpoint
from harvey_lab.models.messages import Request as OurRequest
from harvey_lab.models.prices import tokens_of
from harvey_lab.scoring import judge_state
from harvey_lab.scoring.grading import grade
from harvey_lab.settings import JudgeSettings
from lab_rubric.errors import TooLongError
from support.command_line import harvey_lab, records, run_flags
from support.llama import llama_server
from support.model import call, say
from support.provider import Provider, Refusal
from support.rubrics import memo, rubric

pytestmark = pytest.mark.slow

APIS = {"chat": "deepseek", "responses": "openai", "anthropic": "anthropic"}
PATHS = {"chat": "/chat/completions", "responses": "/responses", "anthropic": "/messages"}
WINDOW = 3584
# The model cannot write JSON unaided. It still reads the whole request, and chooses the verdict.
VERDICT = r'root ::= "{\"reasoning\": \"Read.\", \"verdict\": \"" ("pass" | "fail") "\"}"'
PATIENT = {"model_timeout": 3000, "judge_timeout": 3000, "sandbox_minutes": 0}


@pytest.fixture(scope="module")
def llama():
    with llama_server(window=WINDOW, flags=["--grammar", VERDICT]) as base_url:
        yield base_url


@pytest.mark.parametrize("api", APIS)
async def test_as_judge_it_gives_verdicts_from_its_cache_and_an_overflow_is_an_error(llama, api):
    judge_state.reset()  # Or the answers given in another API would be remembered.
    judge = {
        "model": "smol",
        "base_url": llama,
        "key_var": "",
        "api": api,
        "max_tokens": 60,
        "omit": ["response_format"],
    }
    settings = JudgeSettings(panel=[judge], judge_parallelism=1, judge_backoff=0.001, judge_timeout=3000)
    short = await grade(rubric(3), [memo("The tenant may end the lease on 60 days' notice.")], settings)
    assert (short.metrics["lab_unjudgeable_criteria"], short.spend.calls, short.served) == (0, 3, ("smol.gguf",))
    assert short.spend.cached_tokens > short.spend.input_tokens / 2 and short.spend.output_tokens > 0
    with pytest.raises(TooLongError, match="exceeds the available context size"):
        await grade(rubric(1), [memo("The tenant shall pay. " * 2000)], settings)


@pytest.mark.parametrize("api", APIS)
def test_as_model_it_plays_from_its_cache_and_its_overflow_is_scored(llama, memo_tasks, word_judge, tmp_path, api):
    model = ["-m", "smol", "-b", llama, "--api", api, "-t", "24", "-c", "1"]
    harvey_lab(*run_flags(memo_tasks, tmp_path / "run", None, word_judge, **PATIENT), *model, "-r", "2")
    _, second = records(tmp_path / "run")
    assert (second.status, second.served_model) == ("scored", "smol.gguf")
    assert second.cost.model.cached_tokens > 0.9 * second.cost.model.input_tokens > 1000

    row = {"id": "long", "suite": "qa", "prompt": "The tenant shall pay. " * 2000, "reference_answer": "Yes."}
    (tmp_path / "long.jsonl").write_text(json.dumps(row))
    harvey_lab(*run_flags(tmp_path / "long.jsonl", tmp_path / "long", None, word_judge, **PATIENT), *model)
    assert [(each.reward, each.stop_reason) for each in records(tmp_path / "long")] == [(0, "context_length")]


class ScriptedLlama(Provider):
    """The real server takes or refuses each request, and counts it. A script makes the calls, as its model cannot."""

    def _check_request(self, seen):
        body = seen.body | {"stream": False, "max_output_tokens" if seen.api == "responses" else "max_tokens": 1}
        body.pop("stream_options", None)
        request = Request(self.real + PATHS[seen.api], json.dumps(body).encode(), {"Content-Type": "application/json"})
        try:
            with urlopen(request) as reply:
                self.counted = tokens_of(json.load(reply)["usage"]).input_tokens
        except HTTPError as error:
            raise Refusal(json.load(error)["error"]["message"], error.code) from None

    def _check_history(self, seen):
        """The real server has done that."""

    def _input_tokens(self, seen):
        return self.counted

    def _cache(self, seen):
        return 0, 0


@pytest.mark.parametrize("api", APIS)
def test_a_real_overflow_is_recovered_from(llama, memo_tasks, word_judge, tmp_path, api):
    def script(seen):
        if "Write those notes" in seen.texts("user")[-1]:
            turn = say("I have counted.")
        elif "I have counted." not in seen.user:
            turn = call("bash", command="seq 5000")
        elif "rent" in seen.texts("call")[-1]:
            turn = say("Done.")
        else:
            turn = call("write", file_path="output/memo.md", content="rent and notice")
        return replace(turn, message={**turn.message, "reasoning_content": ""})

    with ScriptedLlama(APIS[api], script) as model:
        model.real = llama
        harvey_lab(*run_flags(memo_tasks, tmp_path / "run", model, word_judge, context="compact", **PATIENT))
    (record,) = records(tmp_path / "run")
    assert f"exceeds the available context size ({WINDOW} tokens)" in model.refusals[0]
    assert (record.reward, record.stop_reason) == (0.5, "agent_completed") and record.metrics["lab_compactions"] >= 1


async def test_the_window_is_read_from_the_servers_list_of_models(llama):
    assert await Client(Endpoint("any", llama)).context_window(OurRequest(())) == WINDOW
