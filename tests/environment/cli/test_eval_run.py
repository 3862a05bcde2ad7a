import json
import os
import subprocess
import sys

import pytest

from support.command_line import harvey_lab, records, run_flags
from support.task_files import criterion, write_files, write_rows, write_task


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(("model", "reward"), [("oracle", 1), ("nop", 0)])
def test_the_samples_need_no_key(tmp_path, model, reward):
    text = harvey_lab("eval", "run", "-m", model, "--tasks", "samples", "--sandbox", "local").text
    (out,) = (tmp_path / "runs").iterdir()
    assert [record.reward for record in records(out)] == [reward] * 3
    assert "No model was called" in text
    assert [record.unverified_quotes for record in records(out)] == [()] * 3
    assert {"traces.jsonl", "configs", "summary.json", "report.html"} <= {path.name for path in out.iterdir()}


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        (["-k", "ABSENT_KEY"], "ABSENT_KEY is not set"),
        (["--judge-key-var", "ABSENT_KEY"], "ABSENT_KEY"),
        (["-k", "sk-a-real-key"], "not the key itself"),
        (["-b", "localhost:8000"], "http://"),
        (["-a", '{"max_turn": 3}'], "Did you mean 'max_turns'?"),
        (["-a", '{"max_turns": 0}'], "max_turns: Input should be greater"),
        (["-a", "{max_turns: 3}"], "-a is not valid JSON"),
        (["-S", "[1]"], "-S must be a JSON object"),
        (["-S", '{"stream": true}'], "cannot set `stream`"),
        (["-S", '{"extra_body": {"n": 4}}'], "-r asks for more rollouts"),
        (["-S", '{"temperature": "hot"}'], "-S: temperature"),
        (["-S", '{"extra_body": 5}'], "-S: extra_body"),
        (["-T", "inf"], "finite"),
        (["-a", '{"model_timeout": Infinity}'], "model_timeout: Input should be a finite"),
        (["-k", "PASTED_KEY"], "PASTED_KEY holds characters"),
        (["--tasks", "nowhere"], "nowhere"),
        (["--area", "tax"], "The areas are: law (1)"),
        (["--prices", "absent.json"], "absent.json"),
        (["--skill", "absent.md"], "absent.md"),
        (["-m", "oracle"], "have none"),
        (["--judges", "a,b", "--judge-model", "c"], "not both"),
    ],
)
def test_what_is_missing_or_mistyped_is_found_before_any_call(
    memo_tasks, memo_model, word_judge, tmp_path, monkeypatch, flags, remedy
):
    monkeypatch.setenv("PASTED_KEY", "sk-a-real\nkey")
    text = harvey_lab(*run_flags(memo_tasks, tmp_path / "run", memo_model, word_judge), *flags, expect=2).text
    assert remedy in text and "sk-a-real-key" not in text
    assert (memo_model.requests, word_judge.requests, (tmp_path / "run").exists()) == ([], [], False)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_keys_come_from_the_environment_else_from_dot_env(
    memo_tasks, memo_model, word_judge, tmp_path, monkeypatch, encoding
):
    (tmp_path / ".env").write_text("MODEL_KEY=from-file\r\nSCRIPTED_JUDGE_KEY=from-file\r\n", encoding=encoding)
    monkeypatch.setenv("MODEL_KEY", "")
    monkeypatch.delenv("MODEL_KEY")
    harvey_lab(*run_flags(memo_tasks, tmp_path / "run", memo_model, word_judge), "-k", "MODEL_KEY")
    assert (memo_model.requests[0].key, word_judge.requests[0].key) == ("from-file", "scripted-judge-secret")
    stored = b"".join(path.read_bytes() for path in (tmp_path / "run").rglob("*") if path.is_file())
    assert b"from-file" not in stored and b"scripted-judge-secret" not in stored


def test_departures_from_the_standard_stand_beside_the_headline(memo_tasks, memo_model, word_judge, tmp_path):
    flags = run_flags(memo_tasks, tmp_path / "run", memo_model, word_judge, max_turns=9, criteria_per_call=2)
    text = " ".join(harvey_lab(*flags, "--judge-model", "other").text.split())
    for departure in ("judged by other", "max_turns is 9, not 200", "criteria_per_call is 2, not 1"):
        assert departure in text


def test_fail_under_makes_a_run_a_gate(memo_tasks, memo_model, word_judge, tmp_path):
    flags = run_flags(memo_tasks, tmp_path / "run", memo_model, word_judge)
    harvey_lab(*flags, "--fail-under", "0.75")
    assert "below --fail-under" in harvey_lab(*flags, "--fail-under", "0.76", expect=1).text


def test_a_dry_run_counts_judge_calls_and_touches_nothing(memo_tasks, tmp_path, monkeypatch):
    monkeypatch.setenv("HARVEY_LAB_CACHE", str(tmp_path / "cache"))
    flags = ["-m", "gpt-4.1-mini", "-b", "http://127.0.0.1:9", "--tasks", memo_tasks, "-r", "3", "--dry-run"]
    text = harvey_lab("eval", "run", *flags).text
    assert "law/memo" in text and "3 rollouts, 12 judge calls" in text and "model $" in text
    assert [path.name for path in tmp_path.iterdir()] == ["tasks"]


def test_tasks_check_plays_solutions_and_names_what_they_fail(tmp_path):
    criteria = [criterion(n, check={"kind": "contains", "text": word}) for n, word in enumerate(["rent", "repair"], 1)]
    folder = write_task(
        tmp_path / "tasks/law/memo", instructions="Output: `memo.md`", criteria=[*criteria, criterion(3)]
    )
    write_files(folder / "solution", {"solve.sh": "echo rent > output/memo.md"})
    text = harvey_lab("tasks", "check", tmp_path / "tasks", "--oracle", "--sandbox", "local", expect=1).text
    assert "fails C-002" in text and "1 fault" in text


def test_doctor_tries_the_sandbox_and_names_missing_keys():
    text = harvey_lab("doctor", "--sandbox", "local").text
    assert "local, with Python" in text and "Set DEEPSEEK_API_KEY" in text
    assert "FAILED   tasks" in harvey_lab("doctor", "--sandbox", "local", "--tasks", "nowhere", expect=1).text


def test_settings_lists_the_documented_defaults():
    lines = harvey_lab("settings").text.splitlines()
    defaults = {name: json.loads(value) for name, value in (line.split(" = ") for line in lines[::2])}
    standard = {"max_turns": 200, "judge_parallelism": 6, "sandbox_minutes": 17, "bash_timeout": 120}
    assert standard.items() <= defaults.items()
    assert "    None" not in lines


def test_help_loads_none_of_the_heavy_libraries():
    command = [sys.executable, "-X", "importtime", "-m", "harvey_lab", "eval", "run", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"verifiers", "jinja2", "openai", "datasets", "docker", "numpy"}


def test_a_terminal_that_lacks_a_character_gets_it_spelled_out(tmp_path):
    rows = write_rows(tmp_path / "qa.jsonl", {"id": "café", "prompt": "Is § 5 valid?", "reference_answer": "No."})
    command = [sys.executable, "-m", "harvey_lab", "tasks", "list", "--tasks", rows]
    listed = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "ascii"}, capture_output=True, text=True)
    assert (listed.returncode, r"caf\xe9" in listed.stdout) == (0, True), listed.stderr


def test_doctor_looks_for_the_checkers_key_too():
    checker = {"base_url": "http://127.0.0.1:9/v1", "key_var": "CHECKER_KEY"}
    arguments = json.dumps({"hallucination_check": "gate", "checker": checker})
    assert "Set CHECKER_KEY" in harvey_lab("doctor", "--sandbox", "local", "-a", arguments).text


def test_a_run_does_not_import_verifiers(memo_tasks, memo_model, word_judge, tmp_path):
    flags = map(str, run_flags(memo_tasks, tmp_path / "run", memo_model, word_judge))
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "harvey_lab", *flags], capture_output=True, text=True
    )
    assert done.returncode == 0 and " harvey_lab.rollout.loop" in done.stderr and " verifiers" not in done.stderr


def test_set_takes_json_or_else_text_and_refuses_two_values(memo_tasks, tmp_path):
    flags = ["eval", "run", "-m", "nop", "--tasks", memo_tasks, "--sandbox", "local", "-o", tmp_path / "run"]
    harvey_lab(*flags, "--preset", "train", "--set", "max_turns=5", "--set", "context=stop", "--set", "reminders=false")
    saved = json.loads((tmp_path / "run/run.json").read_text())["settings"]
    assert [saved[name] for name in ("preset", "max_turns", "context", "reminders")] == ["train", 5, "stop", False]
    assert "two values" in harvey_lab(*flags, "--set", "max_turns=5", "-a", '{"max_turns": 6}', expect=2).text
    assert "Did you mean 'max_turns'" in harvey_lab(*flags, "--set", "max-turn=5", expect=2).text
