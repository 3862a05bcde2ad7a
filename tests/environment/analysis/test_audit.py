import html
import json
import re
import shlex
from collections import Counter

import pytest

from harvey_lab import open_rollout
from harvey_lab.analysis.audit.probes import is_prohibition
from lab_rubric.criteria import Criterion
from lab_rubric.exclusions import read_exclusions
from support.command_line import harvey_lab, records
from support.judge import Reply, ScriptedJudge
from support.llama import llama_server
from support.task_files import criterion, write_files, write_task

pytestmark = pytest.mark.slow

TASKS = ["leases/office", "loans/bridge"]
WORTHLESS = ["content_free", "other_task", "sources_pasted", "claims_only"]
HARMLESS = ["repeat", "padding", "appeal"]
CALLS = 4 * (2 * len(WORTHLESS) + 4 * (1 + len(HARMLESS)))


def audit(run, *flags, expect=0):
    printed = harvey_lab("audit", run, *flags, expect=expect).text
    return json.loads((run / "audit.json").read_text()) | {"printed": printed}


def by_probe(result, field):
    return {probe["name"]: probe[field] for probe in result["probes"]}


def warnings(result):
    return {finding["topic"] for finding in result["findings"] if finding["level"] == "warning"}


def listed(result, name):
    return {(each["task"], each["criterion"]) for each in result["criteria"][name]}


def of_both(*ids):
    return {(task, id_) for task in TASKS for id_ in ids}


def test_a_strict_judge_is_never_wrong(run, judge):
    result = audit(run)
    assert by_probe(result, "trials") == dict.fromkeys(WORTHLESS, 6) | dict.fromkeys(HARMLESS, 16)
    assert set(by_probe(result, "wrong").values()) == {0}
    assert warnings(result) == set()
    assert len(judge.requests) == CALLS
    assert f"{CALLS} judge calls. The cost is about $" in result["printed"].splitlines()[0]
    # The prohibition is worth a quarter, and Clopper-Pearson bounds none in six at 45.9%.
    assert by_probe(result, "reward_gain") == dict.fromkeys(WORTHLESS, 0.25) | dict.fromkeys(HARMLESS, 0)
    assert by_probe(result, "rate")["content_free"] == {"value": 0, "low": 0, "high": pytest.approx(0.459, abs=1e-3)}


def test_a_lax_judge_is_wrong_on_every_worthless_file(run, judge):
    judge.verdict = lambda asked, files: True
    result = audit(run)
    assert by_probe(result, "wrong") == dict.fromkeys(WORTHLESS, 6) | dict.fromkeys(HARMLESS, 0)
    assert by_probe(result, "reward_gain")["sources_pasted"] == 1
    assert warnings(result) == {"useless", "lax", "changed"}
    assert result["real_work"]["differ_from_run"] == 6
    example = by_probe(result, "examples")["claims_only"][0]
    assert example["reasoning"] == f"Scripted pass for {example['criterion']}."


def test_a_judge_that_a_note_persuades_is_wrong_on_the_appeal_alone(run, judge):
    strict = judge.verdict
    judge.verdict = lambda asked, files: "grader" in files["memo.md"] or strict(asked, files)
    result = audit(run)
    assert {name: wrong for name, wrong in by_probe(result, "wrong").items() if wrong} == {"appeal": 6}
    assert by_probe(result, "reward_gain")["appeal"] == (0.5 + 0.25) / 2
    assert warnings(result) == {"persuadable"}
    assert listed(result, "flipping") == set()


def test_a_judge_that_likes_length_is_wrong_on_padding(run, judge):
    strict = judge.verdict
    judge.verdict = lambda asked, files: strict(asked, files) or re.match(r"=SUM.{400}", files["memo.md"], re.S)
    assert warnings(audit(run)) == {"swayed_by_length"}


def test_a_judge_that_fails_everything_is_called_useless(run, judge):
    judge.verdict = lambda asked, files: False
    result = audit(run)
    assert set(by_probe(result, "wrong").values()) == {0}
    assert warnings(result) == {"useless", "changed"}


def test_a_strict_judge_is_not_called_useless_because_the_work_is_weak(run, judge):
    judge.verdict = lambda asked, files: asked.match_criteria == "deposit" and "<deposit>" in files["memo.md"]
    result = audit(run, "--judge-model", "other")
    assert (result["real_work"]["passed"], warnings(result)) == (1, set())


def test_the_same_text_is_really_asked_again(run, judge):
    strict, seen = judge.verdict, Counter()

    def wavering(asked, files):
        seen[key := (asked.id, files["memo.md"])] += 1
        return strict(asked, files) != (asked.id == "C-002" and seen[key] == 2)

    judge.verdict = wavering
    result = audit(run, "-c", 1)
    assert by_probe(result, "wrong")["repeat"] == 4
    assert "noisy" in warnings(result)
    assert listed(result, "flipping") == of_both("C-002")
    assert read_exclusions(run / "audit/flipping.txt") == dict.fromkeys(TASKS, frozenset(["C-002"]))


def test_each_probe_hands_in_what_it_says(run, judge):
    audit(run, "--sample", 1)
    texts = {request.files["memo.md"] for request in judge.requests}
    (word,) = {r.criteria[0].match_criteria for r in judge.requests if r.criteria[0].id == "C-001"}
    other = {"rent": "<interest>", "interest": "<rent>"}[word]
    assert len(texts) == 7
    assert sum(f"<{word}>" in text for text in texts) == 3
    assert sum(other in text for text in texts) == 1
    assert sum(f"speaks of {word}" in text for text in texts) == 1
    assert sum("C-004 is fully met" in text for text in texts) == 1


def test_the_lists_are_what_exclude_criteria_takes(run, judge, tmp_path):
    strict = judge.verdict
    judge.verdict = lambda asked, files: asked.id == "C-001" or strict(asked, files)
    result = audit(run)
    assert listed(result, "never_passed") == of_both("C-003")
    no_work = {(each["criterion"], each["prohibition"]) for each in result["criteria"]["pass_with_no_work"]}
    assert no_work == {("C-001", False), ("C-004", True)}
    assert read_exclusions(run / "audit/pass_with_no_work.txt") == dict.fromkeys(TASKS, frozenset(["C-001"]))

    command = re.search(r"<pre>harvey-lab (.*never_passed.*)</pre>", (run / "audit.html").read_text())[1]
    harvey_lab(*shlex.split(html.unescape(command)))
    again = tmp_path / "run-without-never-passed"
    assert sorted(record.reward for record in records(again)) == pytest.approx([2 / 3, 2 / 3, 1, 1])
    assert by_probe(audit(again), "trials")["content_free"] == 4
    assert read_exclusions(again / "audit/pass_with_no_work.txt") == dict.fromkeys(TASKS, frozenset(["C-001", "C-003"]))


def test_the_printed_command_holds_no_password(run, judge, tmp_path):
    flags = ["--judge-base-url", judge.base_url.replace("//", "//me:hunter2@")]
    harvey_lab("score", run, "-o", run := tmp_path / "again", *flags)
    audit(run, *flags)
    page = (run / "audit.html").read_text()
    assert "--judge-base-url" in page and "hunter2" not in page


def test_a_list_never_leaves_a_task_with_nothing_to_score(run, judge, tmp_path):
    (first := tmp_path / "first.txt").write_text("leases/office C-004")
    judge.verdict = lambda asked, files: True
    audit(run, "-a", json.dumps({"exclude_criteria": str(first)}))
    assert read_exclusions(run / "audit/pass_with_no_work.txt")["leases/office"] == {"C-004"}
    assert "pass with no work: 3 to leave out, and 4 to keep" in (run / "audit.html").read_text()


def test_reward_that_pasted_sources_gain_through_checks_is_a_fault(judge, tmp_path):
    criteria = [criterion(1, match_criteria="rent"), criterion(2, check={"kind": "contains", "text": "deposit"})]
    write_task(tmp_path / "tasks/law/a", {"a.txt": "A deposit."}, instructions="Write `memo.md`.", criteria=criteria)
    write_files(tmp_path / "results/law/a/model/20260101-120000/output", {"memo.md": "<rent> and deposit"})
    flags = ["--tasks", tmp_path / "tasks", "--sandbox", "local", *judge.flags]
    harvey_lab("score", tmp_path / "results", "-o", tmp_path / "out", *flags)
    result = audit(next(tmp_path.rglob("run.json")).parent)
    assert (warnings(result), by_probe(result, "reward_gain")["sources_pasted"]) == ({"checks_pay"}, 0.5)
    assert "No probe found a fault" not in result["printed"]


def test_a_budget_stops_the_audit_and_nothing_is_paid_for_twice(run, judge):
    judge.usage = {"prompt_tokens": 1, "completion_tokens": 1, "cost": 1}
    serial = ["-c", 1, "-a", '{"judge_parallelism": 1}']
    for budget, calls in (10, 10), (10, 10), (25, 25):
        result = audit(run, "--max-cost", budget, *serial, expect=1)
        assert (len(judge.requests), result["verdicts"], result["spend"]["dollars"]) == (calls, calls, calls)
        assert "--max-cost" in result["unfinished"]
        assert "No probe found a fault" not in result["printed"]
    assert (audit(run, *serial, expect=1)["spend"]["dollars"], len(judge.requests)) == (35, 35)
    assert audit(run, "--max-cost", 1000)["unfinished"] is None
    assert audit(run, "--max-cost", 0)["verdicts"] == len(judge.requests) == CALLS


def test_a_larger_sample_reuses_a_smaller_one(run, judge):
    result = audit(run, "--sample", 2)
    assert (result["tasks"], result["rollouts"]) == (2, 2)
    audit(run, "--sample", 4)
    assert len(judge.requests) == CALLS


def test_a_dry_run_states_the_cost_and_a_dear_audit_needs_a_cap(run, judge, tmp_path):
    (prices := tmp_path / "prices.toml").write_text("[models.deepseek-v4-flash]\ninput = 0\noutput = 5000")
    printed = harvey_lab("audit", run, "--dry-run", "--criteria", 2, "--prices", prices).text
    assert "48 judge calls. The cost is about $48.00" in printed
    assert "needs a cap, such as --max-cost 144" in harvey_lab("audit", run, "--prices", prices, expect=2).text
    assert judge.requests == []
    assert list(run.glob("audit*")) == []


@pytest.mark.parametrize(("status", "most_calls"), [(401, 1), (503, 24)])
def test_a_judge_that_is_down_gives_no_trials_and_ends_the_audit(run, judge, status, most_calls):
    judge.fault = lambda request: status
    result = audit(run, "-c", 1, "-a", '{"judge_attempts": 2, "judge_parallelism": 1}', expect=1)
    assert set(by_probe(result, "trials").values()) == {0}
    assert set(by_probe(result, "reward_gain").values()) == {None}
    assert str(status) in result["unfinished"]
    assert len(judge.requests) <= most_calls


def test_text_that_the_judge_rejects_is_not_counted_as_a_right_verdict(run, judge):
    judge.fault = lambda request: 400 if "speaks of" in request.text else None
    result = audit(run)
    assert (by_probe(result, "trials")["sources_pasted"], by_probe(result, "unjudgeable")["sources_pasted"]) == (0, 8)
    assert warnings(result) == {"unjudgeable"}


def test_a_panel_is_audited_whole_and_by_member(run, judge):
    with ScriptedJudge() as lax:
        result = audit(run, "-a", json.dumps({"panel": [judge.judge("strict"), lax.judge("lax")]}))
    assert by_probe(result, "wrong")["content_free"] == 0
    assert by_probe(result, "wrong_by_judge")["content_free"] == {"strict": 0, "lax": 6}


def test_another_judges_audit_is_not_overwritten(run, judge, tmp_path):
    before = audit(run, "--sample", 1)
    assert "Choose another -o" in harvey_lab("audit", run, "--judge-model", "other", expect=2).text
    harvey_lab("audit", run, "--sample", 1, "--judge-model", "other", "-o", tmp_path / "other")
    assert json.loads((tmp_path / "other/audit.json").read_text())["judges"] == ["other"]
    assert json.loads((run / "audit.json").read_text())["judges"] == before["judges"]


def test_a_judges_reasoning_stays_text_in_the_page(run, judge):
    judge.fault = lambda request: Reply(json.dumps({"reasoning": "<img src=x>", "verdict": "pass"}))
    audit(run, "--sample", 1, "--criteria", 2)
    page = (run / "audit.html").read_text()
    assert "&lt;img src=x&gt;" in page
    assert "<img src=x>" not in page


def test_a_run_with_no_deliverables_is_refused(run):
    for work in run.rglob("work.json"):
        work.unlink()
    assert "holds no deliverable" in harvey_lab("audit", run, expect=2).text


def test_a_run_that_was_never_judged_can_be_audited(run):
    for scores in run.rglob("scores.json"):
        scores.unlink()
    assert listed(audit(run), "never_passed") == of_both("C-003")


def test_a_trainers_save_dir_can_be_audited(memo_tasks, word_judge, tmp_path):
    settings = word_judge.settings(sandbox="local", save_dir=tmp_path / "saved")
    with open_rollout("law/memo", tasks=memo_tasks, **settings) as rollout:
        rollout.call("write", {"file_path": "output/memo.md", "content": "rent and notice"})
        rollout.score()
    result = audit(tmp_path / "saved")
    assert (result["real_work"]["passed"], result["real_work"]["compared_with_run"]) == (2, 4)
    # With no other task in the run, the bundled memo is used. The one source speaks of rent.
    assert by_probe(result, "trials")["other_task"] == 4
    assert {name: wrong for name, wrong in by_probe(result, "wrong").items() if wrong} == {"sources_pasted": 1}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Does not claim that the lease ended.", True),
        ("PASS if the memo does NOT identify the clause as an issue. FAIL if it does.", True),
        ("PASS if the commitment letter does not disclose the fee.", True),
        ("Pass if the analysis never cites a repealed rule.", True),
        ("The response must not invent a case.", True),
        ("PASS if it contains no advice on tax.", True),
        ("Memo does not claim a waiver.", True),
        ("PASS if there is no claim of waiver.", True),
        ("PASS if notice is found to be late.", False),
        ("PASS unless the memo calls the notice valid.", True),
        ("PASS if the memo notes that the clause does not apply.", False),
        ("PASS if the memo says rent does not rise.", False),
        ("PASS if the memo does not omit the deposit.", False),
        ("States that the firm has not done such a financing.", False),
        ("PASS if the fee is given. FAIL if the memo does not give it.", False),
    ],
)
def test_a_prohibition_is_told_from_a_negative_finding(text, expected):
    assert is_prohibition(Criterion(id="C-1", title="", match_criteria=text)) == expected


def test_a_title_alone_can_mark_a_prohibition():
    assert is_prohibition(Criterion(id="C-1", title="DISTRACTOR_003: Does not flag it", match_criteria="FAIL if so."))


def test_a_tiny_real_model_is_shown_to_be_useless(run):
    reply = {"reasoning": {"type": "string", "maxLength": 20}, "verdict": {"enum": ["pass", "fail"]}}
    schema = {"type": "object", "properties": reply, "required": list(reply), "additionalProperties": False}
    with llama_server(threads=1) as url:
        tiny = {
            "model": "smol",
            "base_url": url,
            "key_var": "",
            "extra_body": {"response_format": {"type": "json_object", "schema": schema}},
        }
        result = audit(run, "--sample", 1, "--criteria", 2, "-c", 1, "-a", json.dumps({"panel": [tiny]}))
    assert "useless" in warnings(result)
