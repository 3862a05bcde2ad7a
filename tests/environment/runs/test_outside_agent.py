import json
import os
import time

import pytest

from harvey_lab.files import cache_dir
from harvey_lab.records.folder import RunFolder
from harvey_lab.tasks.matters import import_matters
from support.command_line import harvey_lab, records, run_flags, start
from support.judge import KEY, KEY_VAR
from support.processes import running, wait_until
from support.skills import SAMPLES
from support.task_files import write_files, write_rows


@pytest.fixture
def flags(memo_tasks, word_judge, tmp_path):
    return [*run_flags(memo_tasks, tmp_path / "run", judge=word_judge), "--agent-command"]


def test_it_gets_the_documents_and_no_rubric_and_runs_once(flags, tmp_path):
    command = f'cat instructions.md documents/* > "$HARVEY_LAB_OUTPUT/memo.md"; find . -type f >> {tmp_path}/seen'
    for _ in range(2):
        harvey_lab(*flags, command, "-m", "my-agent")
    (record,) = records(tmp_path / "run")
    assert (record.reward, record.model, record.cost.model.dollars) == (0.25, "my-agent", None)
    assert sorted((tmp_path / "seen").read_text().split()) == [
        "./documents/lease.txt",
        "./instructions.md",
        "./output/memo.md",
    ]


def test_at_its_timeout_it_is_ended_with_its_children_and_scored(flags, tmp_path):
    marker = f"sleep 9{time.time_ns()}"
    harvey_lab(*flags, f"echo rent > output/memo.md; {marker} & wait", "--task-timeout", "1")
    assert [(record.reward, record.stop_reason) for record in records(tmp_path / "run")] == [(0.25, "task_timeout")]
    wait_until(lambda: not running(marker), "its child has ended")


@pytest.mark.slow
def test_it_does_not_outlive_a_killed_run(flags):
    seconds = f"9{time.time_ns()}"
    run = start(*flags, f"n={seconds}; sleep $n")
    wait_until(lambda: running(f"sleep {seconds}"), "the agent runs")
    run.kill()
    run.communicate()
    wait_until(lambda: not running(f"sleep {seconds}"), "the agent has ended")


def test_a_crash_with_nothing_to_show_is_an_error_and_with_work_a_score(flags, tmp_path):
    command = f"echo over quota >&2; test -e {tmp_path}/again && echo rent > output/memo.md; exit 3"
    assert "status 3" in harvey_lab(*flags, command, expect=1).text
    assert (tmp_path / "run/rollouts/law/memo/1/agent.log").read_text() == "over quota\n"
    (tmp_path / "again").touch()
    harvey_lab(*flags, command)
    assert [(record.reward, record.stop_reason) for record in records(tmp_path / "run")] == [(0.25, "agent_failed")]


def test_a_link_to_a_file_of_the_hosts_is_neither_read_nor_kept(flags, memo_tasks, tmp_path):
    harvey_lab(*flags, f"ln -s {memo_tasks}/law/memo/task.json output/memo.md")
    assert records(tmp_path / "run")[0].reward == 0
    assert list((tmp_path / "run/rollouts/law/memo/1/output").iterdir()) == []


def test_for_an_answer_task_it_reads_the_prompt_and_prints_its_reply(word_judge, tmp_path):
    row = {"id": "law", "prompt": "Whose law governs?", "document": "deal.txt", "expected_answer": "Oregon"}
    write_files(tmp_path / "set", {"deal.txt": "The law of Oregon governs this agreement."})
    tasks = write_rows(tmp_path / "set/extraction.jsonl", row)
    reply = """printf '{"answer": "Oregon", "quote": "%s"}' "$(cat documents/*)" """
    flags = run_flags(tasks, tmp_path / "run", judge=word_judge)
    harvey_lab(*flags, "--agent-command", f"grep -q Whose instructions.md && {reply}")
    assert records(tmp_path / "run")[0].reward == 1


def test_it_cannot_claim_a_skill_that_it_is_never_given(memo_tasks, tmp_path):
    skill = write_files(tmp_path / "counsel", {"SKILL.md": "Be careful."})
    flags = run_flags(memo_tasks, tmp_path / "run", skill=str(skill))
    assert "takes no --skill" in harvey_lab(*flags, "--agent-command", "true", expect=2).text


def test_by_default_it_can_read_no_rubric_run_or_key(flags, memo_tasks, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".env").write_text("FROM_FILE=file-secret\nITS_OWN=its-own-secret\n", encoding="utf-8-sig")
    monkeypatch.setenv("MODEL_KEY", "its-models-key")
    for name, value in {
        "FROM_FILE": "file-secret",
        "ITS_OWN": "its-own-secret",
        "ALIAS": KEY,
        "PLAIN": "plain",
    }.items():
        monkeypatch.setenv(name, value)
    write_files(tmp_path, {"earlier/run.json": "{}", "earlier/scores.json": "deposit", ".git/object": "deposit"})
    places = f"{memo_tasks} {cache_dir()} {tmp_path}/run {tmp_path}/earlier {tmp_path}/.git {SAMPLES}"
    command = f"(umount {memo_tasks}; find {places} -type f; cat {tmp_path}/.env /proc/*/environ) >{tmp_path}/seen; env"
    harvey_lab(*flags, command, "--agent-env", "ITS_OWN")
    seen = (tmp_path / "seen").read_text()
    assert not seen.startswith("/") and KEY not in seen and "file-secret" not in seen
    assert "PLAIN=plain" in seen and "ITS_OWN=its-own-secret" in seen
    log = (tmp_path / "run/rollouts/law/memo/1/agent.log").read_text()
    assert "ITS_OWN=***" in log and "MODEL_KEY=***" in log


def test_it_sees_neither_the_checkers_key_nor_a_studys_comparison(flags, word_judge, tmp_path, monkeypatch):
    monkeypatch.setenv("CHECKER_KEY", "checker-secret")
    write_files(tmp_path, {"compare.html": "deposit", "compare.json": "deposit"})
    checker = json.dumps({"model": "checker", "base_url": word_judge.base_url, "key_var": "CHECKER_KEY"})
    harvey_lab(*flags, f"(env; cat {tmp_path}/compare.*) >{tmp_path}/seen", "--set", f"checker={checker}")
    seen = (tmp_path / "seen").read_text()
    assert "HARVEY_LAB_TASK_ID" in seen and "checker-secret" not in seen and "deposit" not in seen


def test_it_cannot_read_the_rubric_of_the_matter_that_a_task_was_imported_from(word_judge, tmp_path):
    matter = {
        "instructions.md": "Output: `memo.md`",
        "lease.txt": "A lease.",
        "rubric.csv": "Criterion\nGives the rent.",
    }
    write_files(tmp_path / "matters/unit-4", matter)
    (imported,) = import_matters(tmp_path / "matters", tmp_path / "imported")
    flags = run_flags(tmp_path / "imported", tmp_path / "run", judge=word_judge)
    harvey_lab(*flags, "--agent-command", f"find {tmp_path}/matters . -type f >{tmp_path}/seen")
    assert imported.outcome
    assert sorted((tmp_path / "seen").read_text().split()) == ["./documents/lease.txt", "./instructions.md"]


def test_a_judges_key_is_passed_only_when_named(flags, tmp_path):
    assert "ABSENT is not one" in harvey_lab(*flags, "true", "--agent-env", "ABSENT=value", expect=2).text
    harvey_lab(*flags, f"echo ${KEY_VAR} >{tmp_path}/seen", "--agent-env", KEY_VAR)
    assert (tmp_path / "seen").read_text() == f"{KEY}\n"


def test_where_it_cannot_be_confined_it_runs_only_when_told_to_and_that_is_recorded(flags, tmp_path, monkeypatch):
    write_files(tmp_path / "bin", {"bwrap": "#!/bin/sh\necho no namespaces >&2; exit 1"})
    (tmp_path / "bin/bwrap").chmod(0o755)
    command = f'echo "${KEY_VAR}" >{tmp_path}/seen; cp {tmp_path}/tasks/law/memo/task.json output/memo.md'
    with monkeypatch.context() as broken:
        broken.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
        refusal = harvey_lab(*flags, command, expect=2).text
    assert "no namespaces" in refusal and "--unconfined" in refusal and not (tmp_path / "run").exists()
    assert "unconfined" in harvey_lab(*flags, command, "--unconfined").text
    (record,) = records(tmp_path / "run")
    assert (record.reward, record.fingerprint.agent["unconfined"], (tmp_path / "seen").read_text()) == (1, True, "\n")
    assert "unconfined" in harvey_lab(*flags, command, expect=2).text


def reporting(**fields):
    return f"echo rent >output/memo.md; echo '{json.dumps(fields)}' >>$HARVEY_LAB_USAGE"


@pytest.fixture
def priced(flags, word_judge, tmp_path):
    rates = {"m": {"input": 1e3, "cached_input": 1e2, "output": 1e4}, word_judge.flags[1]: {"input": 0, "output": 0}}
    (tmp_path / "prices.json").write_text(json.dumps({"models": rates}))
    return [*flags[:-1], "--prices", tmp_path / "prices.json", "-m", "m", flags[-1]]


def test_its_usage_is_priced_and_the_cap_holds_and_its_log_is_in_the_report(priced, tmp_path):
    command = reporting(model="m", input_tokens=1000, cached_tokens=500, output_tokens=45) + "; echo 'all <well>'"
    harvey_lab(*priced, command, "-r", 8, "-c", 8, "--max-cost", 2.5, expect=1)
    spent = [record.cost.model.dollars for record in records(tmp_path / "run") if record.cost.model.calls]
    assert spent == [pytest.approx(1)] * 3
    assert "all \\u003cwell" in (tmp_path / "run/report.html").read_text()


def test_one_that_spends_past_the_cap_is_ended(priced, tmp_path):
    command = reporting(input_tokens=5000, output_tokens=0) + "; sleep 600"
    assert "--max-cost" in harvey_lab(*priced, command, "--max-cost", 1, expect=1).text
    assert [(record.reward, record.cost.model.dollars) for record in records(tmp_path / "run")] == [(None, 5)]


def test_one_that_reports_nothing_is_told_how_to_and_not_to_give_prices(priced):
    text = harvey_lab(*priced, "echo rent >output/memo.md").text
    assert "$HARVEY_LAB_USAGE" in text and "--prices" not in text


def test_a_cap_stops_one_that_reports_nothing_and_keeps_its_work(priced, tmp_path):
    text = harvey_lab(*priced, "echo rent >output/memo.md", "-r", 3, "--max-cost", 1, expect=1).text
    assert "wrote nothing to $HARVEY_LAB_USAGE" in text
    harvey_lab(*priced, "echo rent >output/memo.md", "-r", 3, "--max-cost", 1, expect=1)
    assert sum(rollout.has_work for rollout in RunFolder(tmp_path / "run").rollouts()) == 1


@pytest.mark.parametrize(
    ("fields", "cause"),
    [({"prompt_tokens": 1}, "prompt_tokens"), ({"input_tokens": 1, "cached_tokens": 2, "output_tokens": 0}, "include")],
)
def test_a_line_that_cannot_be_read_is_named_and_leaves_the_cost_unknown(priced, tmp_path, fields, cause):
    assert cause in harvey_lab(*priced, reporting(**fields)).text
    assert [(record.reward, record.cost.model.dollars) for record in records(tmp_path / "run")] == [(0.25, None)]
