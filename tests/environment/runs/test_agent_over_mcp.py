import json
import os
import sys

import pytest

from harvey_lab.records.folder import RunFolder
from harvey_lab.reports.leaderboard import build_leaderboard
from harvey_lab.tasks.sources import open_source
from support import outside
from support.command_line import harvey_lab, records, run_flags
from support.task_files import write_files, write_rows
from support.trainers import ROOT, program, run

WRITE = ("write", {"file_path": "output/memo.md", "content": "rent and notice"})
REPORT = """echo '{"model": "m", "input_tokens": 1000, "output_tokens": 100}' >> "$HARVEY_LAB_USAGE" """


@pytest.fixture
def play(memo_tasks, word_judge, tmp_path):
    (tmp_path / "prices.json").write_text('{"models": {"m": {"input": 1, "output": 10}}}')

    def play(*calls, then=REPORT, flags=(), expect=0, **settings):
        (tmp_path / "calls.json").write_text(json.dumps([{"tool": tool, "arguments": given} for tool, given in calls]))
        command = f"{sys.executable} -S {outside.__file__} calls {tmp_path}/calls.json; {then}"
        common = run_flags(memo_tasks, tmp_path / "run", judge=word_judge, prices=f"{tmp_path}/prices.json", **settings)
        return harvey_lab(*common, "--agent-tools", "mcp", "--agent-command", command, *flags, expect=expect)

    return play


def printed(tmp_path):
    return (tmp_path / "run/rollouts/law/memo/1/agent.log").read_text().splitlines()


def test_it_is_an_ordinary_rollout_that_ranks_with_a_models(play, memo_tasks, memo_model, word_judge, tmp_path):
    calls = ("read", {"file_path": "lease.txt"}), ("read", {}), WRITE
    play(*calls, then=f"{REPORT}; ls; cat instructions.md")
    refused, tools, read, wrong, _, *rest = printed(tmp_path)
    assert (refused, sorted(json.loads(tools))) == ("401", ["bash", "edit", "glob", "grep", "read", "write"])
    assert "The rent is $10." in read and json.loads(wrong)["isError"]
    assert rest[0] == "instructions.md" and rest[1].startswith("You are a lawyer") and "Write a memo" in rest[-1]
    (record,) = records(tmp_path / "run")
    assert (record.reward, record.metrics["lab_turns"], record.cost.model.dollars) == (0.5, 3, 0.002)
    transcript = RunFolder(tmp_path / "run").rollout("law/memo", 1).transcript()
    assert [message.role for message in transcript] == ["system", "user", *["assistant", "tool"] * 3]

    harvey_lab(*run_flags(memo_tasks, tmp_path / "model", memo_model, word_judge))
    (board,) = build_leaderboard([tmp_path / "run", tmp_path / "model"], 0.05).data_sets[0].boards
    assert [(entry.model, entry.reward, entry.unranked) for entry in board.entries] == [
        ("scripted-model", 0.75, None),
        ("agent-command", 0.5, None),
    ]
    play(then=f"{REPORT}; ls; cat instructions.md", flags=["-r", 2])
    assert [record.reward for record in records(tmp_path / "run")] == [0.5, 0]
    assert "mcp_command" in play(then="true", expect=2).text


def test_at_a_limit_its_tools_end_and_its_usage_still_counts(play, tmp_path):
    late = ("write", {"file_path": "output/memo.md", "content": "rent notice deposit repair"})
    play(WRITE, late, then=f"sleep 0.5; {REPORT}; exit 1", max_turns=1)
    (record,) = records(tmp_path / "run")
    assert (record.reward, record.stop_reason, record.cost.model.dollars) == (0.5, "max_turns", 0.002)
    assert "has ended (max_turns)" in printed(tmp_path)[-1]


def test_at_its_timeout_it_is_ended_and_scored(play, tmp_path):
    play(WRITE, then="sleep 600", task_timeout=4)
    assert [(record.reward, record.stop_reason) for record in records(tmp_path / "run")] == [(0.5, "task_timeout")]


@pytest.mark.parametrize(("command", "cause"), [("true", "never reached the tools"), ("exit 3", "status 3")])
def test_one_that_never_played_has_no_score(memo_tasks, word_judge, tmp_path, command, cause):
    flags = run_flags(memo_tasks, tmp_path / "run", judge=word_judge)
    assert cause in harvey_lab(*flags, "--agent-tools", "mcp", "--agent-command", command, expect=1).text
    assert records(tmp_path / "run")[0].reward is None


def test_it_takes_a_skill_and_an_answer_task(word_judge, tmp_path):
    tasks = write_rows(tmp_path / "set/extraction.jsonl", {"prompt": "Whose law?", "expected_answer": "Oregon"})
    skill = write_files(tmp_path / "skill", {"SKILL.md": "Oregon"})
    flags = run_flags(tasks, tmp_path / "run", judge=word_judge, skill=str(skill))
    harvey_lab(*flags, "--agent-tools", "mcp", "--agent-command", "head -n 1 instructions.md")
    assert records(tmp_path / "run")[0].reward == 1


@pytest.mark.slow
def test_the_real_codex_plays_a_sample_to_a_reward_and_a_cost(tmp_path):
    steps = tmp_path / "steps.json"
    task = "contracts/mark-up-vendor-saas-draft"
    solution = open_source("samples").task(task).solution
    steps.write_text(json.dumps([step.model_dump() for step in solution]))
    (tmp_path / "prices.json").write_text('{"models": {"gpt-6-sol": {"input": 2, "cached_input": 1, "output": 10}}}')
    agent = f"{sys.executable} {ROOT}/examples/codex/run.py gpt-6-sol"
    flags = run_flags("samples", tmp_path / "run", prices=f"{tmp_path}/prices.json")
    flags += ["--area", "contracts", "-m", "codex", "--agent-tools", "mcp", "--agent-env", "OPENAI_API_KEY"]
    kept = {"PATH": f"{program('codex', 'codex').parent}:{os.environ['PATH']}", "HOME": tmp_path}
    kept |= {"HARVEY_LAB_CACHE": os.environ["HARVEY_LAB_CACHE"], "OPENAI_API_KEY": "made-up-key"}
    run(
        *("env", "-i", *(f"{name}={value}" for name, value in kept.items())),
        *("unshare", "--net", *([] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"])),
        *(sys.executable, outside.__file__, "codex", steps),
        *(sys.executable, "-m", "harvey_lab", *flags, "--task-timeout", 120, "--agent-command", agent),
    )
    (record,) = records(tmp_path / "run")
    calls, spent = len(solution) + 1, record.cost.model
    assert (record.reward, record.metrics["lab_turns"]) == (1, len(solution))
    assert (spent.calls, spent.cached_tokens, spent.dollars) == (calls, 1000 * calls, pytest.approx(0.004 * calls))
