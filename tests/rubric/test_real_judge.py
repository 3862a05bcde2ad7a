"""Opt-in: set HARVEY_LAB_REAL_BASE_URL to an OpenAI-compatible server that needs no key."""

import os

import pytest

from harvey_lab.scoring.grading import grade
from harvey_lab.settings import JudgeSettings
from support.rubrics import criterion, memo, rubric

BASE_URL = os.environ.get("HARVEY_LAB_REAL_BASE_URL")
MODEL = os.environ.get("HARVEY_LAB_REAL_MODEL", "HuggingFaceTB/SmolLM2-1.7B-Instruct")


@pytest.mark.skipif(not BASE_URL, reason="HARVEY_LAB_REAL_BASE_URL is not set")
async def test_a_real_model_server_gives_a_verdict_on_a_short_memo():
    judge = {"model": MODEL, "base_url": BASE_URL, "key_var": "", "max_tokens": 200}
    asked = criterion(
        1, title="States the notice period", match_criteria="PASS if the memo says that notice is 60 days."
    )
    result = await grade(
        rubric([asked]),
        [memo("The tenant may end the lease by giving 60 days' written notice.")],
        JudgeSettings(panel=[judge], judge_attempts=2, judge_timeout=1200),
    )
    print(result.model_dump_json(indent=1))
    # Which verdict a small model gives says nothing about this code.
    (vote,) = result.results[0].votes
    assert not vote.unjudgeable
    assert vote.served
    assert result.spend.input_tokens > 0 and result.spend.output_tokens > 0
