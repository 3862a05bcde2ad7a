"""Ctrl-C at awkward moments."""

import os
import signal
import time

import pytest

from harvey_lab.reports import publish
from support.command_line import episodes, harvey_lab, records, run_flags, start
from support.judge import Reply
from support.model import play, say
from support.processes import wait_until


def press_ctrl_c():
    os.kill(os.getpid(), signal.SIGINT)


def test_the_summary_has_the_work_and_cost_of_rollouts_that_were_cut_off(memo_tasks, memo_model, word_judge, tmp_path):
    script, out = memo_model.script, tmp_path / "run"
    word_judge.fault = lambda request: Reply(delay=30)

    def second_is_interrupted(request):
        if len(memo_model.requests) < 4:
            return play(script, request)
        wait_until(lambda: word_judge.requests, "the judge is asked")
        press_ctrl_c()
        return say("Too late.", delay=2)

    memo_model.script = second_is_interrupted
    flags = [*run_flags(memo_tasks, out, memo_model, word_judge), "-r", "2", "-c", "1"]
    harvey_lab(*flags, expect=130)
    assert sorted((r.status, r.cost.model.calls) for r in records(out)) == [("error", 1), ("unjudged", 2)]
    memo_model.script, word_judge.fault = script, lambda request: None
    harvey_lab(*flags)
    assert (sorted(record.cost.model.calls for record in records(out)), len(episodes(out))) == ([2, 2], 2)


def test_the_report_is_finished_first(memo_tasks, tmp_path, monkeypatch):
    monkeypatch.setattr("harvey_lab.runs.run.publish", lambda path: press_ctrl_c() or time.sleep(0.2) or publish(path))
    assert "Report:" in harvey_lab(*run_flags(memo_tasks, tmp_path / "run"), "-m", "nop", expect=130).text


@pytest.mark.slow
def test_a_second_ctrl_c_leaves_a_run_that_is_stuck(memo_tasks, tmp_path):
    flags = [*run_flags(memo_tasks, tmp_path / "run"), "-m", "nop"]
    harvey_lab(*flags)
    # Reading a FIFO never ends, like reading from a network disk that has gone.
    (tmp_path / "run/traces.jsonl").unlink()
    os.mkfifo(tmp_path / "run/traces.jsonl")
    run = start(*flags)
    try:
        assert "Run folder" in run.stderr.readline()
        for _ in range(2):
            time.sleep(0.8)
            run.send_signal(signal.SIGINT)
        assert (run.wait(10), "Traceback" in run.stderr.read()) == (130, False)
    finally:
        run.kill()
        run.communicate()
