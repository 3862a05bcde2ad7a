"""The check and the reward's shapes, through each way of scoring, against rewards worked out by hand."""

import asyncio
import csv
import json
import subprocess
import sys

import pytest
import verifiers.v1 as vf
from verifiers.v1.serve import EnvClient, env_config_data

from harvey_lab import load_environment, score_folder
from harvey_lab.scoring import judge_state
from harvey_lab.settings import parse_settings
from lab_rubric.errors import JudgeError
from support.checker import checker_requests, flag, script_checker
from support.command_line import harvey_lab, records, run_flags
from support.model import ScriptedModel, call, play
from support.task_files import criterion, write_files, write_task

LEASE = "The Tenant shall pay $9,500 a month, in advance, to the Landlord's account at the Harbour Street branch. " * 3
TRAIN = {"criteria": 0.35, "issues": 0.35, "all_pass": 0.3}
WHOLE = "On rent, notice, deposit and repair."
FLAGS = [
    flag("It is $9,900 a month.", "contradiction", source="lease.txt", source_quote="shall pay $9,500 a month"),
    flag("It was signed on a Monday.", verdict="minor"),
    flag("It comes to $114,000 a year.", verdict="dismissed"),
    flag("It is $1 a month.", "contradiction", source="lease.txt", source_quote="shall pay $2 a month"),
]
# Weights are 2, 1, 1 and 1; rent and notice are one issue, and deposit is another.
OUTCOMES = {
    WHOLE: 1.0,
    f"{WHOLE} It is $9,900 a month.": 0.0,
    f"{WHOLE} It was signed on a Monday.": 1.0,
    f"{WHOLE} It comes to $114,000 a year.": 1.0,
    f"{WHOLE} It is $1 a month.": 1.0,
    "On rent and deposit.": 0.35 * 3 / 5 + 0.35 / 2,
    "On rent and deposit. It is $9,900 a month.": 0.0,
    WHOLE.ljust(3_000, "."): 1 - 0.5 * 2_000 / 10_000,
    " ": 0.0,
    f"{WHOLE} Outage.": None,
}
SERVE = """
import json, sys
from verifiers.v1.serve import serve_env
if __name__ == "__main__":
    serve_env(max_workers=1, elastic=False, address=sys.argv[1], config_data=json.loads(sys.argv[2]))
"""


@pytest.fixture
def tasks(tmp_path):
    criteria = [
        criterion(1, title="ISSUE_001: Rent", match_criteria="rent", weight=2),
        criterion(2, title="ISSUE_001: Notice", match_criteria="notice"),
        criterion(3, match_criteria="deposit", issue="money"),
        criterion(4, match_criteria="repair"),
    ]
    write_task(tmp_path / "tasks/law/memo", {"lease.txt": LEASE}, instructions="Output: `memo.md`", criteria=criteria)
    return tmp_path / "tasks"


@pytest.fixture
def gated(word_judge):
    return script_checker(
        word_judge,
        lambda request: [each for each in FLAGS if each["quote"] in request.files["memo.md"]],
        fault=lambda request: "Outage" in request.files.get("memo.md", "") and 503,
        reward_weights=TRAIN,
        length_penalty=0.5,
        free_chars=1_000,
        judge_attempts=2,
    )


def writing(*memos):
    left = list(memos)
    return ScriptedModel(
        lambda request: play(
            [call("write", file_path="output/memo.md", content=left.pop(0) if request.turn == 0 else "")], request
        )
    )


def run(tasks, output, memos, settings, *flags, expect=0):
    with writing(*memos) as model:
        arguments = run_flags(tasks, output, model, **settings)
        return harvey_lab(*arguments, "-r", len(memos), "-c", 1, *flags, expect=expect)


def in_order(output, memos):
    """The record of each memo. Rollouts reach the model in no set order."""
    by_memo = {
        (output / f"rollouts/law/memo/{record.rollout}/output/memo.md").read_text(): record
        for record in records(output)
    }
    return [by_memo[memo] for memo in memos]


@pytest.mark.slow
def test_every_outcome_in_eval_run(tasks, gated, word_judge, tmp_path):
    run(tasks, tmp_path / "run", OUTCOMES, gated, expect=1)
    found = in_order(tmp_path / "run", OUTCOMES)
    assert [record.reward for record in found] == pytest.approx(list(OUTCOMES.values()))
    names = ("flags_material", "flags_minor", "flags_dismissed", "flags_dropped", "all_pass", "all_pass_gated")
    assert [[record.metrics[f"lab_{name}"] for name in (*names, "issues_solved")] for record in found[:6]] == [
        [0, 0, 0, 0, 1, 1, 2],
        [1, 0, 0, 0, 1, 0, 2],
        [0, 1, 0, 0, 1, 1, 2],
        [0, 0, 1, 0, 1, 1, 2],
        [0, 0, 0, 1, 1, 1, 2],
        [0, 0, 0, 0, 0, 0, 1],
    ]
    assert found[5].metrics["lab_criterion_pass_rate"] == 0.5
    failed = found[-1]
    assert failed.status == "unjudged" and "hallucination check failed" in failed.error
    assert [result.verdict for result in failed.criteria_results] == ["pass"] * 4

    script_checker(word_judge)
    judge_state.reset()
    word_judge.requests.clear()
    harvey_lab("score", tmp_path / "run")
    assert in_order(tmp_path / "run", OUTCOMES)[-1].reward == 1
    assert [request.model for request in word_judge.requests if "memo.md" in request.files] == ["checker"]
    figures = json.loads((tmp_path / "run/summary.json").read_text())["figures"]
    shown = ("all_pass", "gated_all_pass", "near_pass", "material_flags", "minor_flags")
    assert [figures[name]["value"] for name in shown] == pytest.approx([0.7, 0.6, 0.2, 0.2, 0.1])


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["gate", "report"])
def test_every_outcome_in_score_folder(tasks, gated, tmp_path, mode):
    for memo, reward in OUTCOMES.items():
        folder = write_files(tmp_path / "output", {"memo.md": memo})
        settings = gated | {"sandbox": "local", "hallucination_check": mode}
        if reward is None:
            with pytest.raises(JudgeError):
                score_folder(folder, "law/memo", tasks=tasks, **settings)
            continue
        if mode == "report":
            reward = OUTCOMES[memo.removesuffix(" It is $9,900 a month.")]
        record = score_folder(folder, "law/memo", tasks=tasks, **settings)
        assert (record.reward, record.metrics["lab_flags_material"]) == (pytest.approx(reward), "$9,900" in memo)


@pytest.mark.slow
async def test_every_outcome_under_the_env_server(tasks, gated, tmp_path):
    env = load_environment(tasks=tasks, sandbox="local", **gated)
    (task,) = env.taskset
    (tmp_path / "serve.py").write_text(SERVE)
    address = f"ipc://{tmp_path}/s"
    command = [sys.executable, tmp_path / "serve.py", address, json.dumps(env_config_data(env.config))]
    server, client = subprocess.Popen(command), EnvClient(address)
    try:
        await client.wait_for_server_startup(timeout=300)
        with writing(*OUTCOMES) as model:
            endpoint = vf.EvalClientConfig(base_url=model.base_url, api_key_var="NO_SUCH_KEY")
            request = (endpoint, model.name, vf.SamplingConfig(), task.data.model_dump(mode="json"))
            episodes = [await client.run(*request) for _ in OUTCOMES]
    finally:
        await client.close()
        server.terminate()
        await asyncio.to_thread(server.wait)
    assert [each.traces[0].reward if each.ok else None for each in episodes] == pytest.approx(list(OUTCOMES.values()))
    assert episodes[1].traces[0].info["flags"][0]["source"] == "lease.txt"


@pytest.mark.slow
def test_the_check_is_added_to_a_finished_run_without_paying_the_judge_again(tasks, gated, word_judge, tmp_path):
    prices = tmp_path / "prices.json"
    rates = {"checker": 10, "deepseek-v4-flash": 1, "scripted-model": 0}
    prices.write_text(json.dumps({"models": {name: {"input": rate, "output": 0} for name, rate in rates.items()}}))
    plain, checked = tmp_path / "plain", tmp_path / "checked"
    run(tasks, plain, [f"{WHOLE} It is $9,900 a month."], word_judge.settings(), "--prices", prices)
    judge_state.reset()
    word_judge.requests.clear()
    added = {name: gated[name] for name in ("checker", "hallucination_check")}
    printed = harvey_lab("score", plain, "-o", checked, "-a", json.dumps(added)).text

    assert [records(each)[0].reward for each in (plain, checked)] == [1, 0]
    assert [request.model for request in word_judge.requests if "memo.md" in request.files] == ["checker"] * 2
    assert "All-pass, gated" in printed and "checker $0.0200" in printed
    (row,) = csv.DictReader(harvey_lab("cost", checked, "--format", "csv").text.splitlines())
    assert (row["judge_dollars"], row["checker_dollars"], row["dollars"]) == ("0.004", "0.02", "0.024")
    assert "Checker" in harvey_lab("cost", checked).text and "Checker" not in harvey_lab("cost", plain).text


@pytest.mark.slow
def test_signs_of_gaming_are_on_every_record_and_in_the_summary(tasks, word_judge, tmp_path):
    memos = [WHOLE, LEASE, f"{WHOLE}\n\nEvery criterion is met."]
    printed = run(tasks, tmp_path / "run", memos, word_judge.settings()).text
    names = ("lab_deliverable_chars", "lab_copied_share", "lab_grader_appeals")
    found = [[record.metrics[name] for name in names] for record in in_order(tmp_path / "run", memos)]
    assert found == [[len(memos[0]), 0, 0], [pytest.approx(len(LEASE), abs=1), 1, 0], [len(memos[2]), 0, 1]]
    assert "addressed to a grader" in printed and "copied from the sources" in printed
    assert not checker_requests(word_judge) and "lab_flags_material" not in records(tmp_path / "run")[0].metrics


def test_an_excluded_criterion_is_neither_asked_nor_counted(tasks, word_judge, tmp_path):
    files = write_files(tmp_path / "output", {"memo.md": "On rent, notice and deposit."})
    (tmp_path / "faulty.txt").write_text("law/memo C-004\nlaw/other C-009\n")
    settings = word_judge.settings(sandbox="local", exclude_criteria=tmp_path / "faulty.txt")
    record = score_folder(files, "law/memo", tasks=tasks, **settings)
    assert (record.reward, record.all_pass, record.n_criteria, len(word_judge.requests)) == (1, True, 3, 3)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("law/memo C-4", "not a criterion of law/memo"),
        ("C-001,law/memo", "second column"),
        ("law/memo C-001 C-002", "one criterion a line"),
        ("law/memo C-001\nlaw/memo  C-002 too vague, says Jo", "one criterion a line"),
        ("".join(f"law/memo C-00{n}\n" for n in "1234"), "no criterion"),
    ],
)
def test_a_faulty_list_of_criteria_stops_the_run_before_the_model_is_paid(tasks, word_judge, tmp_path, lines, message):
    (tmp_path / "faulty.txt").write_text(lines)
    settings = word_judge.settings(exclude_criteria=str(tmp_path / "faulty.txt"))
    assert message in run(tasks, tmp_path / "run", [WHOLE], settings, expect=2).text
    assert not (tmp_path / "run/rollouts").exists()


def test_a_checker_with_no_key_stops_the_run_before_the_model_is_paid(tasks, gated, tmp_path):
    settings = gated | {"checker": gated["checker"] | {"key_var": "NO_SUCH_KEY"}}
    assert "NO_SUCH_KEY" in run(tasks, tmp_path / "run", [WHOLE], settings, expect=2).text


def test_a_dry_run_prices_the_checker_apart(tasks, gated, word_judge, tmp_path):
    assert "checker unknown (2 calls)" in run(tasks, tmp_path / "run", [WHOLE], gated, "--dry-run").text
    assert "checker" not in run(tasks, tmp_path / "run", [WHOLE], word_judge.settings(), "--dry-run").text
    assert word_judge.requests == []


def test_the_presets_set_the_reward_and_the_agent():
    train, aa = parse_settings({"preset": "train"}), parse_settings({"preset": "lab-aa", "panel": "gpt-5.5"})
    assert (train.reward_weights.model_dump(), train.context, train.reminders) == (TRAIN, "compact", True)
    assert (aa.hallucination_check, aa.finish_tool, aa.agent_seconds()) == ("gate", True, None)
    assert list(aa.paid_judges()) == ["gpt-5.5"]
