import json
from datetime import UTC, datetime

import pytest

from harvey_lab.models.prices import Prices, Spend, list_price
from lab_rubric.errors import RubricError
from support.rubrics import graded

TOML = '[models."gpt-4.1-mini"]\ninput = 2\ncached_input = 0.5\noutput = 10\n\n[sandboxes]\nprime = 0.36\n'
TABLE = {"models": {"gpt-4.1-mini": {"input": 2, "cached_input": 0.5, "output": 10}}, "sandboxes": {"prime": 0.36}}
PRICES = Prices(**TABLE)
TOKENS = {"prompt_tokens": 1000, "completion_tokens": 100}


@pytest.mark.parametrize(
    "cache", [{"prompt_cache_hit_tokens": 800}, {"prompt_tokens_details": {"cached_tokens": 800}}], ids=str
)
def test_both_providers_cache_fields_are_priced(cache):
    spend = PRICES.spend("gpt-4.1-mini", {**TOKENS, **cache, "completion_tokens_details": {"reasoning_tokens": 40}})
    assert (spend.input_tokens, spend.cached_tokens, spend.output_tokens, spend.reasoning_tokens) == (
        1000,
        800,
        100,
        40,
    )
    assert spend.dollars == pytest.approx((200 * 2 + 800 * 0.5 + 100 * 10) / 1e6)


def test_reasoning_counted_beside_the_completion_is_billed_as_output():
    assert PRICES.spend("x", {**TOKENS, "total_tokens": 1140, "reasoning_tokens": 40}).output_tokens == 140


@pytest.mark.parametrize("model", ["gpt-4.1-mini", "openai/GPT-4.1-mini"])
def test_the_providers_figure_beats_the_file_which_beats_the_list(model):
    assert PRICES.spend(model, {**TOKENS, "cost": 0.25}).dollars == 0.25
    assert PRICES.spend(model, TOKENS).dollars == pytest.approx(0.003)
    assert Prices().spend(model, TOKENS, "http://127.0.0.1:1/v1").dollars == pytest.approx(0.00056)


@pytest.mark.parametrize(
    ("model", "usage"),
    [("homegrown", TOKENS), ("me/homegrown", TOKENS), ("gpt-4.1-mini", None), ("gpt-4.1-mini", {"cost": "free"})],
)
def test_an_unknown_price_is_unknown_and_stays_so_in_a_sum(model, usage):
    assert (PRICES.spend(model, usage) + Spend(dollars=1)).dollars is None


def test_deepseek_has_no_peak_hours_at_the_weekend():
    friday, saturday = (datetime(2026, 12, day, 7, tzinfo=UTC) for day in (18, 19))
    tokens = Spend(output_tokens=1_000_000)
    assert list_price("deepseek-flash", tokens, None, friday) == 2 * list_price(
        "deepseek-flash", tokens, None, saturday
    )


def test_only_your_own_machine_is_free():
    assert PRICES.sandbox_dollars("prime", 100) == pytest.approx(0.01)
    assert (PRICES.sandbox_dollars("local", 100), PRICES.sandbox_dollars("modal", 100)) == (0, None)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(("name", "text"), [("p.toml", TOML), ("p.json", json.dumps(TABLE, indent=1))], ids=["t", "j"])
def test_a_price_file_loads_however_it_was_saved(tmp_path, name, text, encoding):
    (tmp_path / name).write_text(text, encoding=encoding, newline="\r\n")
    assert Prices.load(tmp_path / name) == PRICES


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[models.a]\ninput = 1", "models.a.output: Field required"),
        ("[models.a]\ninput = -1\noutput = 1", "models.a.input"),
        ('[models.a]\ninput = "1,5"\noutput = 1', "models.a.input"),
        ("[models.a]\ninput = 1\noutput = 1\ncached = 1", "models.a.cached"),
        ("[models.gpt-4.1]\ninput = 1\noutput = 1", "in quotation marks"),
        ("[sandboxes]\nprim = 1", "no sandbox is called 'prim'"),
        ("[sandboxes]\nprime = true", "number of dollars"),
        ('{"models": {}, "models": {}}', "given twice"),
        ('{"models": ', "not valid JSON.*line 1"),
        ("model,input\na,1", "not valid TOML"),
        ("", "is empty"),
    ],
)
def test_a_bad_price_file_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "prices").write_text(text)
    with pytest.raises(RubricError, match=cause):
        Prices.load(tmp_path / "prices")


async def test_judging_is_priced_with_its_failed_attempts(judge, tmp_path):
    (tmp_path / "p.toml").write_text(TOML)
    judge.fault = lambda request: {1: "garbled", 2: 500}.get(len(judge.requests))
    spend = (await graded(judge, panel=[judge.judge("gpt-4.1-mini")], prices=tmp_path / "p.toml")).spend
    assert (spend.calls, spend.input_tokens) == (5, 4000)
    assert spend.dollars == pytest.approx(4 * (200 * 2 + 800 * 0.5 + 50 * 10) / 1e6)
