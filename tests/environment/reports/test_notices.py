import json
import re
from typing import get_args

import pytest

from harvey_lab.models.failures import Cause
from harvey_lab.records.folder import RunFolder
from harvey_lab.records.model import LIMIT_STOPS, Cost, Fingerprint
from harvey_lab.reports import publish
from harvey_lab.reports.wording import fingerprint_differences
from lab_rubric.results import Spend
from support.command_line import harvey_lab, run_flags
from support.judge import ScriptedJudge
from support.model import ScriptedModel, call, fail, say
from support.run_folders import add_rollout, add_unscored, start_run, write_run
from support.task_files import write_rows


def notices(path):
    return {notice.topic: notice for notice in publish(path).notices}


@pytest.fixture
def questions(tmp_path):
    return write_rows(tmp_path / "qa.jsonl", *({"id": id_, "prompt": "Q", "reference_answer": "A"} for id_ in "ab"))


def test_a_stop_is_saved_outlasts_scoring_and_goes_once_its_advice_is_taken(tmp_path, questions):
    run = tmp_path / "run"
    with ScriptedJudge() as judge:
        flags = [*run_flags(questions, run, judge=judge), "-m", "nop"]
        printed = harvey_lab(*flags, "--max-cost", "0", expect=1).text
        assert "Raise `--max-cost`, or leave it out. Then, to do only what is left" in printed
        harvey_lab("score", run, *judge.flags, expect=1)
        assert json.loads((run / "summary.json").read_text())["stopped"]["kind"] == "max_cost"
        assert notices(run)["stopped"].next_step.startswith("Raise `--max-cost`")
        assert notices(run)["unscored"].next_step == ""
        harvey_lab(*flags)
    assert not (run / "stop.json").exists()
    assert "stopped" not in notices(run)


@pytest.mark.parametrize(
    ("kind", "turn", "fault", "settings"),
    [
        ("model_refused", fail(402), None, {}),
        ("judge_refused", say("A"), 401, {}),
        ("judge_budget", say("A"), None, {"judge_budget": 1e-9}),
    ],
)
def test_a_stop_names_whose_doing_it_was(tmp_path, questions, kind, turn, fault, settings):
    with ScriptedModel([turn]) as model, ScriptedJudge(fault=lambda request: fault) as judge:
        harvey_lab(*run_flags(questions, tmp_path / "run", model, judge, **settings), "-c", "1", "-r", "3", expect=1)
    assert RunFolder(tmp_path / "run").stop().kind == kind


@pytest.mark.slow
def test_the_advice_on_the_turn_limit_works_as_written(tmp_path):
    with ScriptedModel([call("glob", pattern="*"), say("Done.")]) as model, ScriptedJudge() as judge:

        def run(folder, expect=0, **settings):
            harvey_lab(*run_flags("samples", tmp_path / folder, model, judge, **settings), "-n", "1", expect=expect)

        run("short", max_turns=1)
        raised = {
            "max_turns": int(re.search(r"--set max_turns=(\d+)", notices(tmp_path / "short")["cut_short"].next_step)[1])
        }
        run("short", expect=2, **raised)
        run("long", **raised)
    assert publish(tmp_path / "long").stop_reasons == {"agent_completed": 1}


@pytest.mark.parametrize(
    "reason", [*LIMIT_STOPS, "sandbox_broken", "malformed_tool_call", "content_filter", "agent_failed", "a_new_one"]
)
def test_every_early_ending_has_its_rollouts_and_a_next_step(tmp_path, reason):
    folder = start_run(tmp_path, ["tax/a", "tax/b"])
    add_rollout(folder, "tax/a", "P")
    add_rollout(folder, "tax/b", "F", stop_reason=reason)
    notice = notices(tmp_path)["cut_short" if reason in LIMIT_STOPS else "ended_early"]
    assert notice.rollouts == ("tax/b/1",)
    assert notice.next_step and notice.text.endswith(notice.next_step)
    assert "new `-o`" in notice.next_step or reason not in LIMIT_STOPS


@pytest.mark.parametrize("cause", get_args(Cause))
def test_each_refusal_that_ends_a_rollout_has_words_of_its_own(tmp_path, cause):
    add_rollout(start_run(tmp_path, ["tax/a"]), "tax/a", "F", stop_reason=cause)
    assert not any(f"ended by {cause}." in notice.text for notice in publish(tmp_path).notices)


def test_work_is_said_to_count_only_where_it_is_scored(tmp_path):
    folder = start_run(tmp_path, ["tax/a", "tax/b"])
    add_unscored(folder, "tax/a", status="unjudged", stop_reason="max_turns")
    assert notices(tmp_path)["cut_short"].finding.endswith("That work has no score yet.")
    add_rollout(folder, "tax/b", "F", stop_reason="max_turns")
    assert "is scored in 1, and has no score yet in 1" in notices(tmp_path)["cut_short"].text


@pytest.mark.parametrize(
    ("settings", "named"), [({}, True), ({"context": "stop"}, True), ({"context": "compact"}, False)]
)
def test_an_overflow_names_compaction_unless_it_is_on(tmp_path, command, settings, named):
    add_rollout(start_run(tmp_path, ["tax/a"], settings=settings), "tax/a", "F", stop_reason="context_length")
    assert ("--set context=compact" in command("report", tmp_path)) == named


@pytest.mark.parametrize("payer", ["model", "judge"])
@pytest.mark.parametrize(
    ("calls", "sent", "cached", "manifest", "warned"),
    [
        (30, 900_000, 0, {}, True),
        (30, 900_000, 800_000, {}, False),
        (2, 900_000, 0, {}, False),
        (6, 9_000, 0, {}, False),
        (30, 900_000, 0, {"model": "oracle", "base_url": None}, False),
    ],
)
def test_only_a_long_run_is_told_of_a_low_cache_hit_rate(tmp_path, payer, calls, sent, cached, manifest, warned):
    cost = Cost(**{payer: Spend(calls=calls, input_tokens=sent, cached_tokens=cached)})
    add_rollout(start_run(tmp_path, ["tax/a"], **manifest), "tax/a", "P", cost=cost)
    steps = [notice.next_step for topic, notice in notices(tmp_path).items() if topic.endswith("_cache")]
    flag = {"model": "`--api anthropic`", "judge": "`--judge-api anthropic`"}[payer]
    assert [flag in step for step in steps] == [True] * warned


@pytest.mark.parametrize(
    ("calls", "kind", "manifest", "warned"),
    [
        ((0, 0), "deliverable", {}, True),
        ((0, 1), "deliverable", {}, False),
        ((0, 0), "answer", {}, False),
        ((0, 0), "deliverable", {"model": "nop", "base_url": None}, False),
    ],
)
def test_a_run_in_which_no_agent_called_a_tool_is_named_as_a_broken_set_up(tmp_path, calls, kind, manifest, warned):
    folder = start_run(tmp_path, ["tax/a", "tax/b"], **manifest)
    for task, made in zip(folder.manifest.tasks, calls, strict=True):
        add_rollout(folder, task, "f", kind=kind, metrics={"lab_turns": 1, "lab_tool_calls": made})
    assert ("no_tool_calls" in notices(tmp_path)) == warned


def test_tool_calls_that_arrive_as_text_name_the_servers_parser(tmp_path, command):
    folder = write_run(tmp_path, {"tax/a": "P", "tax/b": "P"})
    assert "tool_calls_as_text" not in notices(tmp_path)
    add_rollout(folder, "tax/b", "f", metrics={"lab_tool_calls_as_text": 1})
    shown = command("report", tmp_path)
    assert [
        word for word in ("tool-call parser", "--tool-call-parser", "--jinja", "tax/b/1") if word not in shown
    ] == []


def test_no_notice_prints_json(tmp_path):
    weights = 'reward_weights is {"criteria": 0.5, "issues": 0.5}, not unset'
    folder = start_run(tmp_path, ["tax/a", "tax/b"], departures=(weights,))
    add_unscored(
        folder, "tax/a", error='Answered 429: {"error": {"code": 7, "message": "Slow \\"down\\"."}} Try later.'
    )
    add_unscored(folder, "tax/b", error='Answered 400: [{"error": {"message": "Cut sho')
    assert [notice.finding for notice in publish(tmp_path).notices][1:] == [
        "1 failed: Answered 400: Cut sho",
        '1 failed: Answered 429: Slow "down". Try later.',
        "Not the standard setting: reward_weights is criteria 0.5, issues 0.5, not unset.",
    ]


def test_differences_are_named_as_a_user_knows_them():
    def fingerprint(judges, version, turns):
        return Fingerprint(judge={"judges": judges}, parser={"version": version}, agent={"max_turns": turns})

    before = fingerprint([{"model": "x", "temperature": 0}], "1", 200)
    assert fingerprint_differences(fingerprint([{"model": "x", "temperature": 1}], "2", 3), before) == [
        "the parser's version is 2, not 1",
        "max_turns is 3, not 200",
        "temperature for the judge x is 1, not 0",
    ]
    assert fingerprint_differences(fingerprint([{"model": "x"}, {"model": "y"}], "1", 200), before) == [
        "the judge is x + y, not x"
    ]
