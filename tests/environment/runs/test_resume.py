import json
import os
import random
import signal
import subprocess
import time
from collections import Counter

import pytest

from harvey_lab.errors import SandboxLostError
from harvey_lab.records.folder import RunFolder
from support.command_line import episodes, harvey_lab, records, run_flags, start
from support.model import ScriptedModel, call, fail, play
from support.processes import running, wait_until
from support.task_files import criterion, write_files, write_rows, write_task


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def flags(memo_tasks, out, memo_model, word_judge):
    return run_flags(memo_tasks, out, memo_model, word_judge)


def saved_files(out):
    return {path: path.read_bytes() for path in out.glob("rollouts/**/*") if path.is_file()}


def traced(out):
    return sorted((episode["task"]["key"], episode["task"]["data"]["rollout"]) for episode in episodes(out))


def own_memo(request):
    """No two attempts write the same memo, so no judge request is shared."""
    return play([call("write", file_path="output/memo.md", content=f"rent notice {request.session}")], request)


def test_a_finished_run_is_not_done_again_even_with_another_concurrency(flags, out, memo_model, word_judge):
    harvey_lab(*flags, "-r", "2")
    before, calls = saved_files(out), (len(memo_model.requests), len(word_judge.requests))
    harvey_lab(*flags, "-r", "2", "-c", "7")
    assert (saved_files(out), (len(memo_model.requests), len(word_judge.requests))) == (before, calls)
    assert traced(out) == [("law/memo", 1), ("law/memo", 2)]


def test_a_run_can_gain_rollouts(flags, out, memo_model):
    harvey_lab(*flags)
    harvey_lab(*flags, "-r", "3")
    assert ([record.rollout for record in records(out)], len(memo_model.requests)) == ([1, 2, 3], 6)


def test_a_torn_last_line_is_rebuilt_without_calling_the_model(flags, out, memo_model):
    harvey_lab(*flags, "-r", "2")
    whole = (out / "traces.jsonl").read_bytes()
    (out / "traces.jsonl").write_bytes(whole[:-300])
    harvey_lab(*flags, "-r", "2")
    assert ((out / "traces.jsonl").read_bytes(), len(memo_model.requests)) == (whole, 4)


def test_a_rollout_that_lacks_a_verdict_is_asked_only_for_that(flags, out, memo_model, word_judge):
    word_judge.fault = lambda request: 503 if request.criteria[0].id == "C-003" else None
    harvey_lab(*flags, expect=1)
    (record,) = records(out)
    assert (record.status, record.reward) == ("unjudged", None)
    assert [result.verdict for result in record.criteria_results] == ["pass", "pass", None, "fail"]
    (episode,) = episodes(out)
    assert (episode["ok"], episode["traces"][0]["rewards"]) == (False, {"lab_reward": None})

    word_judge.fault, word_judge.requests = lambda request: None, []
    harvey_lab(*flags)
    assert [request.criteria[0].id for request in word_judge.requests] == ["C-003"]
    assert (records(out)[0].reward, len(memo_model.requests)) == (0.75, 2)
    assert [episode["ok"] for episode in episodes(out)] == [True]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (["-m", "another"], "model is another, not scripted-model"),
        (["--judge-model", "stricter"], "stricter, not deepseek-v4-flash"),
        (["-T", "1"], "sampling.temperature"),
        (["-a", '{"max_turns": 5}'], "max_turns is 5, not 200"),
        ([], "task law/memo has changed"),
    ],
)
def test_a_different_run_is_refused_by_name_and_nothing_is_lost(flags, out, memo_tasks, change, named):
    harvey_lab(*flags)
    before = saved_files(out), (out / "traces.jsonl").read_bytes(), (out / "run.json").read_bytes()
    if not change:
        (memo_tasks / "law/memo/documents/lease.txt").write_text("The rent is now $20.")
    assert named in harvey_lab(*flags, *change, expect=2).text
    assert (saved_files(out), (out / "traces.jsonl").read_bytes(), (out / "run.json").read_bytes()) == before


@pytest.mark.slow
def test_two_processes_cannot_share_a_run_folder(flags, out):
    with RunFolder(out).lock():
        second = start(*flags)
        assert "Another process is using" in second.communicate()[1]
    assert second.returncode == 2


def test_a_folder_of_someone_elses_traces_is_left_alone(flags, out):
    out.mkdir()
    (out / "traces.jsonl").write_text('{"id": "theirs"}\n')
    assert "no run.json" in harvey_lab(*flags, expect=2).text
    assert (out / "traces.jsonl").read_text() == '{"id": "theirs"}\n'


def test_a_run_that_fills_its_disk_stops_cleanly_and_resumes(memo_tasks, out, word_judge):
    out.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=160k", "tmpfs", out], capture_output=True).returncode:
        pytest.skip("only root can mount a small disk")
    try:
        with ScriptedModel(own_memo) as model:
            flags = [*run_flags(memo_tasks, out, model, word_judge), "-r", "10", "-c", "2"]
            text = harvey_lab(*flags, expect=1).text
            assert "No space left" in text and "Traceback" not in text
            finished = {path: path.read_bytes() for path in out.glob("rollouts/**/scores.json")}
            assert 0 < len(finished) < 10
            subprocess.run(["mount", "-o", "remount,size=20m", out], check=True)
            harvey_lab(*flags)
        assert all(path.read_bytes() == content for path, content in finished.items())
        assert traced(out) == [("law/memo", number) for number in range(1, 11)]
    finally:
        subprocess.run(["umount", "--lazy", out], check=True)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="this system has no /dev/full")
def test_a_log_that_cannot_be_written_adds_no_traceback(flags, out, memo_model):
    out.mkdir()
    (out / "run.log").symlink_to("/dev/full")
    memo_model.script = [fail(503, "Overloaded.")]
    text = harvey_lab(*flags, expect=1).text
    assert "Overloaded." in text and "Report:" in text and "Traceback" not in text


@pytest.mark.slow
def test_200_rollouts_killed_five_times_end_with_each_once_and_repeat_nothing_saved(tmp_path, out, word_judge):
    criteria = [criterion(n, match_criteria=word) for n, word in enumerate(["rent", "repair"], 1)]
    for number in range(20):
        write_task(tmp_path / f"tasks/law/{number:02}", instructions="Output: `memo.md`", criteria=criteria)
    rng = random.Random(7)
    work_kept, verdicts_kept = {}, {}
    with ScriptedModel(own_memo) as model:
        flags = [*run_flags(tmp_path / "tasks", out, model, word_judge), "-r", "10"]
        for _ in range(5):
            enough = len(word_judge.requests) + rng.randint(10, 70)
            run = start(*flags, "-c", rng.randint(2, 12))
            wait_until(lambda enough=enough: len(word_judge.requests) >= enough, "the run is far enough")
            run.kill()
            run.communicate()
            time.sleep(0.1)  # For requests that were on their way.
            for work in out.glob("rollouts/**/work.json"):
                work_kept.setdefault(work, work.read_bytes())
                memo, journal = (work.parent / "output/memo.md").read_text(), work.parent / "verdicts.jsonl"
                for line in journal.read_text().splitlines() if journal.exists() else ():
                    if '"verdict"' in line:
                        asked = (memo, json.loads(line)["answer"]["value"]["reasoning"][-6:-1])
                        verdicts_kept.setdefault(asked, len(word_judge.requests))
        harvey_lab(*flags)

    assert traced(out) == [(f"law/{task:02}", number) for task in range(20) for number in range(1, 11)]
    assert Counter(record.reward for record in records(out)) == {0.5: 200}
    assert 20 < len(work_kept) < 200 and all(path.read_bytes() == kept for path, kept in work_kept.items())
    asked_last = {(r.files["memo.md"], r.criteria[0].id): index for index, r in enumerate(word_judge.requests)}
    assert len(verdicts_kept) > 20
    assert [asked for asked, saved_by in verdicts_kept.items() if asked_last[asked] >= saved_by] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stop", "workers", "status"), [(signal.SIGINT, 0, 130), (signal.SIGKILL, 1, -9)], ids=["ctrl-c", "kill-9"]
)
def test_nothing_outlives_a_run_that_is_stopped(memo_tasks, out, word_judge, stop, workers, status):
    marker = f"sleep 9{time.time_ns()}"
    with ScriptedModel([call("bash", command=f"exec {marker}")]) as model:
        run = start(*run_flags(memo_tasks, out, model, word_judge), "--workers", workers)
        wait_until(lambda: running(marker), "the command runs")
        children = running("", parent=run.pid)
        run.send_signal(stop)
        said = run.communicate()[1]
    assert (run.returncode, "Traceback" in said) == (status, False)
    assert stop == signal.SIGKILL or RunFolder(out).stop().kind == "interrupted"
    wait_until(lambda: not running(marker) and not set(children) & set(running(" ")), "all has ended")


@pytest.mark.slow
def test_a_killed_worker_is_an_error_that_names_it_and_is_replaced(memo_tasks, out, word_judge):
    def script(request):
        if len(model.requests) == 1:
            (worker,) = running("harvey_lab.runs.workers", parent=os.getpid())
            os.kill(worker, signal.SIGKILL)
        return own_memo(request)

    with ScriptedModel(script) as model:
        flags = [*run_flags(memo_tasks, out, model, word_judge), "-r", "3", "-c", "1"]
        harvey_lab(*flags, "--workers", "1", expect=1)
        (lost,) = [record for record in records(out) if record.status != "scored"]
        assert "worker process was killed by signal 9" in lost.error
        assert running("harvey_lab.runs.workers", parent=os.getpid()) == []
        harvey_lab(*flags)
    assert [record.reward for record in records(out)] == [0.5] * 3
    assert len(episodes(out)) == 3


def test_a_file_is_no_run_folder(flags, out):
    out.write_text("mine")
    assert "is a file" in harvey_lab(*flags, expect=2).text
    assert out.read_text() == "mine"


def test_one_tasks_id_may_extend_anothers_unless_their_files_would_mix(tmp_path, out):
    rows = [{"id": id_, "prompt": "Which law?", "reference_answer": id_} for id_ in ("a", "a/1", "a/1/output")]
    flags = [*run_flags(write_rows(tmp_path / "qa.jsonl", *rows), out), "-m", "nop"]
    harvey_lab(*flags, "-n", "2")
    assert [record.task.removeprefix("qa/") for record in records(out)] == ["a", "a/1"]
    assert "among the files of" in harvey_lab(*flags, expect=2).text


def test_work_that_a_kill_left_only_in_the_transcript_is_not_played_again(flags, out, memo_model):
    harvey_lab(*flags, "--no-score", expect=1)
    for name in ("work.json", "unscored.json"):
        (out / "rollouts/law/memo/1" / name).unlink()
    harvey_lab(*flags)
    assert (records(out)[0].reward, len(memo_model.requests), traced(out)) == (0.75, 2, [("law/memo", 1)])


def test_files_of_an_attempt_that_was_killed_do_not_pass_for_the_next_ones(flags, out):
    harvey_lab(*flags, "--max-cost", "0", expect=1)
    output = write_files(out / "rollouts/law/memo/1/output", {"draft.md": "Saved just before the kill."})
    harvey_lab(*flags)
    assert [path.name for path in output.iterdir()] == ["memo.md"]


def test_a_sandbox_lost_during_the_quote_audit_does_not_cost_the_rollout(flags, out, memo_model, monkeypatch):
    async def lost(*arguments):
        raise SandboxLostError("The engine does not answer.")

    monkeypatch.setattr("harvey_lab.scoring.collect.source_texts", lost)
    memo = "The lease says “the rent is ten dollars for each and every month of the term”."
    memo_model.script = [call("write", file_path="output/memo.md", content=memo)]
    harvey_lab(*flags)
    (record,) = records(out)
    assert (record.reward, "lab_quotes_found" in record.metrics) == (0.25, False)
