"""Folders that the released commit really wrote open whole, and can be reported, compared, scored and resumed."""

import csv
import json
import shutil
from types import SimpleNamespace

import pytest

from harvey_lab import score_folder
from harvey_lab.records import versions
from harvey_lab.records.folder import RunFolder
from harvey_lab.scoring.judge import process_state
from support.command_line import harvey_lab, records, run_flags
from support.judge import ScriptedJudge
from support.model import ScriptedModel, call, play, say
from support.released import lost
from support.task_files import criterion, write_files, write_rows, write_task

pytestmark = pytest.mark.slow

WORDS = ["rent", "notice", "deposit", "repair"]
PRICES = {"models": {"scripted-model": {"input": 1, "output": 2}}}
READERS = {
    "cost": ["cost", "whole", "--format", "json"],
    "cost by area": ["cost", "answers", "--by", "area", "--format", "json"],
    "compare": ["compare", "whole", "upstream", "--format", "json"],
}


def memo(request):
    if not request.body.get("tools"):
        return say("Thirty days.")
    content = "rent, notice and deposit" if "first" in request.user else "rent alone"
    return play([call("write", file_path="output/memo.md", content=content)], request)


def judge_fails(request):
    return 503 if request.model == "flaky" and any(c.match_criteria == "repair" for c in request.criteria) else None


@pytest.fixture(scope="module")
def stored(release, tmp_path_factory):
    home = tmp_path_factory.mktemp("stored")
    criteria = [criterion(number, match_criteria=word) for number, word in enumerate(WORDS, 1)]
    for name in ("first", "second"):
        write_task(home / "tasks/law" / name, instructions=f"The {name} memo. Output: `memo.md`", criteria=criteria)
    write_rows(home / "qa.jsonl", {"id": "notice", "prompt": "How much notice?", "reference_answer": "Thirty days."})
    write_files(home, {"strict.md": "Be strict.", "prices.json": json.dumps(PRICES)})
    verdict = lambda criterion, files: criterion.match_criteria in "".join(files.values())  # noqa: E731
    with ScriptedModel(memo) as model, ScriptedJudge(verdict, fault=judge_fails) as judge:

        def command(name, runs):
            tasks = home / ("qa.jsonl" if name == "answers" else "tasks")
            settings = {"upstream": {"preset": "upstream"}, "prompted": {"judge_prompt": str(home / "strict.md")}}
            more = {"whole": ["-r", "2"], "half": ["--judge-model", "flaky"], "later": ["--no-score"]}
            flags = run_flags(tasks, runs / name, model, judge, judge_attempts=2, **settings.get(name, {}))
            return [*flags, "--prices", home / "prices.json", *more.get(name, [])]

        runs = home / "runs"
        made = {name: command(name, runs) for name in ("whole", "half", "later", "upstream", "prompted", "answers")}
        made |= {name: [word, *(in_runs(runs, each) for each in rest)] for name, (word, *rest) in READERS.items()}
        made["csv"] = ["cost", runs / "whole", "--format", "csv"]
        made["leaderboard"] = [
            "leaderboard",
            *(runs / name for name in ("whole", "prompted", "upstream")),
            "-o",
            home / "board",
        ]
        made = {name: ["harvey-lab", *map(str, argv)] for name, argv in made.items()}
        made["vf-eval"] = [
            *("vf-eval", "harvey-lab", "-m", model.name, "--client.base-url", model.base_url, "--no-push", "--no-rich"),
            *("--client.api-key-var", "NO_SUCH_KEY", "-r", "2", "-o", str(runs), "--run.name", "vf"),
            *("--env.taskset.tasks", str(home / "tasks"), "--env.save-dir", str(runs / "saved")),
            *("--env.taskset.task.panel", json.dumps([judge.judge("flaky")]), "--env.taskset.task.sandbox", "local"),
            *("--env.taskset.task.judge-attempts", "1"),
        ]
        ended = json.loads(release("commands.py", json.dumps(made)))
        assert [name for name, end in ended.items() if end["status"]] == ["half", "later"], ended
        judge.fault = lambda request: None
        yield SimpleNamespace(home=home, model=model, judge=judge, command=command, ended=ended)


def in_runs(runs, word):
    return runs / word if word in ("whole", "answers", "upstream") else word


@pytest.fixture
def runs(stored, tmp_path):
    """A copy to work on."""
    process_state.reset()
    stored.model.requests.clear()
    stored.judge.requests.clear()
    return shutil.copytree(stored.home / "runs", tmp_path / "runs")


def read(path):
    return json.loads(path.read_text())


def topics(run):
    return {notice["topic"] for notice in read(run / "summary.json")["notices"]}


def ranks(tmp_path, *folders):
    harvey_lab("leaderboard", *folders, "-o", tmp_path / "board")
    (data_set,) = read(tmp_path / "board/leaderboard.json")["data_sets"]
    return [[entry["rank"] for entry in board["entries"]] for board in data_set["boards"]]


HASHES = ("prompt", "sandbox", "skills")
"""They were hashes, and are versions."""


@pytest.mark.parametrize("name", ["whole", "half", "later", "upstream", "prompted", "answers"])
def test_a_report_gives_every_figure_that_it_gave(name, runs):
    before = read(runs / name / "summary.json")
    harvey_lab("report", runs / name)
    after = read(runs / name / "summary.json")
    assert "\n".join(lost(before, after, ignoring=("fingerprint", "text"))) == ""
    assert "\n".join(lost(before["fingerprint"], after["fingerprint"], ignoring=HASHES)) == ""


def test_every_stored_field_is_read(runs):
    for run in map(RunFolder, (runs / name for name in ("whole", "half", "upstream", "answers"))):
        files = {run.path / "run.json": run.manifest}
        for rollout in run.rollouts():
            files[rollout.path / "work.json"] = rollout.work()
            files[rollout.path / ("scores.json" if rollout.is_scored else "unscored.json")] = rollout.record()
        for file, loaded in files.items():
            assert "\n".join(lost(read(file), loaded.model_dump(mode="json"), ignoring=("fingerprint",))) == ""


def test_its_hashes_are_version_1(runs):
    whole, answers = (RunFolder(runs / name).manifest.fingerprint for name in ("whole", "answers"))
    assert [whole.agent[key] for key in ("prompt", "tools", "skills", "sandbox")] == ["v1", "v1", "v1", "local"]
    assert (whole.judge["prompt"], whole.judge["graders"], whole.parser["version"]) == ("v1", "v1", "1")
    assert (answers.agent, answers.judge["answer_graders"]) == ({"answer_prompt": "v1"}, "v1")


@pytest.mark.parametrize("name", READERS)
def test_cost_and_compare_print_what_they_printed(name, stored, runs):
    now = json.loads(harvey_lab(*(in_runs(runs, word) for word in READERS[name])).text)
    assert "\n".join(lost(json.loads(stored.ended[name]["printed"]), now, ignoring=("path", "text"))) == ""


def test_the_cost_table_keeps_its_columns(stored, runs):
    then, now = stored.ended["csv"]["printed"], harvey_lab("cost", runs / "whole", "--format", "csv").text
    assert now.startswith(then.splitlines()[0])
    assert "\n".join(lost(*(list(csv.DictReader(text.splitlines())) for text in (then, now)))) == ""


def test_the_leaderboard_is_as_it_was(stored, runs, tmp_path):
    ranks(tmp_path, *(runs / name for name in ("whole", "prompted", "upstream")))
    then, now = (read(home / "board/leaderboard.json") for home in (stored.home, tmp_path))
    for (data_set,) in (then["data_sets"], now["data_sets"]):  # Boards of one size come in no set order.
        data_set["boards"].sort(key=lambda board: board["entries"][0]["run_id"])
    assert "\n".join(lost(then, now, ignoring=("fingerprint", "differs_by", "text", "number", "board"))) == ""


@pytest.mark.parametrize("name", ["whole", "upstream", "prompted", "answers"])
def test_the_same_command_finds_a_finished_run_finished_and_leaves_it_ranked(name, stored, runs, tmp_path):
    before = [record.reward for record in records(runs / name)]
    for _ in range(2):
        harvey_lab(*stored.command(name, runs))
        harvey_lab("score", runs / name)
    assert (stored.model.requests, stored.judge.requests) == ([], [])
    assert ([record.reward for record in records(runs / name)], ranks(tmp_path, runs / name)) == (before, [[1]])


@pytest.mark.parametrize("by", ["resume", "score"])
def test_only_the_missing_verdicts_are_paid_for(by, stored, runs):
    harvey_lab(*(stored.command("half", runs) if by == "resume" else ("score", runs / "half")))
    assert [[c.match_criteria for c in request.criteria] for request in stored.judge.requests] == [["repair"]] * 2
    assert ([record.reward for record in records(runs / "half")], stored.model.requests) == ([0.75, 0.25], [])


def test_work_that_was_never_judged_is_scored(runs, tmp_path):
    harvey_lab("score", runs / "later")
    assert ([record.reward for record in records(runs / "later")], ranks(tmp_path, runs / "later")) == (
        [0.75, 0.25],
        [[1]],
    )


@pytest.mark.parametrize("name", ["whole", "upstream", "prompted", "answers"])
def test_a_run_is_judged_again_to_the_same_rewards(name, runs):
    harvey_lab("score", runs / name, "-o", runs / "again")
    assert [record.reward for record in records(runs / "again")] == [record.reward for record in records(runs / name)]


def test_a_run_gains_rollouts_and_is_unranked_under_a_new_version(stored, runs, tmp_path, monkeypatch):
    monkeypatch.setattr(versions, "AGENT_PROMPT", "v99")
    said = harvey_lab(*stored.command("whole", runs), "-r", "3").text
    assert "agent.prompt is v99, not v1" in said and "fingerprint_changed" in topics(runs / "whole")
    assert [record.reward for record in records(runs / "whole")] == [0.75] * 3 + [0.25] * 3
    assert (len(stored.model.requests), ranks(tmp_path, runs / "whole")) == (4, [[None]])


def test_an_upstream_run_goes_on_under_the_preset_that_it_began_with(stored, runs):
    harvey_lab(*stored.command("upstream", runs), "-r", "2")
    assert {len(request.body["tools"]) for request in stored.model.requests} == {6}
    assert {record.fingerprint.agent["sandbox_minutes"] for record in records(runs / "upstream")} == {17}


@pytest.mark.parametrize("name", ["prompted", "answers"])
def test_a_new_run_has_every_field_and_metric_and_the_same_scores(name, stored, runs, tmp_path):
    harvey_lab(*stored.command(name, tmp_path))
    timed = (
        "sandbox_seconds",
        "wall_clock_seconds",
        "seconds",
        "lab_sandbox_lifetime_seconds",
        "scored_at",
        "created_at",
        "run_id",
    )
    files = [runs / name / "run.json", *(runs / name).rglob("scores.json"), *(runs / name).rglob("work.json")]
    for file in files:
        now = read(tmp_path / file.relative_to(runs))
        assert "\n".join(lost(read(file), now, ignoring=(*timed, *HASHES, "version", "departures"))) == ""


def test_score_folder_returns_the_fields_that_it_did(stored, runs):
    rollout = runs / "whole/rollouts/law/first/1"
    record = score_folder(rollout / "output", stored.home / "tasks/law/first", **stored.judge.settings(sandbox="local"))
    assert (record.reward, read(rollout / "scores.json").keys() - dict(record).keys()) == (0.75, set())


@pytest.mark.parametrize("name", ["saved", "vf"])
def test_a_save_dir_and_a_vf_eval_folder_open_and_are_finished(name, stored, runs):
    harvey_lab("report", runs / name)
    summary = read(runs / name / "summary.json")
    assert (summary["model"], summary["rollouts"], summary["unscored"]) == ("scripted-model", 4, 4)
    # The release kept no judge's address in a `save_dir`.
    harvey_lab("score", runs / name, *stored.judge.flags)
    assert sorted(record.reward for record in records(runs / name)) == [0.25, 0.25, 0.75, 0.75]
    assert json.loads(harvey_lab("cost", runs / name, "--format", "json").text)["total"]["model"]["calls"] == 8
    harvey_lab("score", runs / name, *stored.judge.flags, "-o", runs / "again")
    assert sorted(record.reward for record in records(runs / "again")) == [0.25, 0.25, 0.75, 0.75]
