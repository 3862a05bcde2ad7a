"""The lifetime is the agent's own time: what it runs and sleeps, and none of the host's delays."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress

import pytest

from harvey_lab import open_rollout, open_rollout_async
from harvey_lab.rollout.rollout import MOST_CALLS
from support.model import call
from support.processes import first_line, running, started, wait_until
from support.sandboxes import run_before_the_server

WRITE = {"file_path": "output/memo.md", "content": "rent, notice and deposit"}
ENDED = "Error: the assignment has ended (sandbox_lifetime)."


def burn(seconds):
    return f"python -c 'import time\nwhile time.process_time() < {seconds}: pass'"


@contextmanager
def busy_host(hogs):
    """Sandboxes opened meanwhile share one CPU with each other, and with so many busy processes."""
    allowed = os.sched_getaffinity(0)

    def confine(cpus):
        for thread in os.listdir("/proc/self/task"):
            with suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), cpus)

    with ExitStack() as stack:
        stack.callback(confine, allowed)
        confine({min(allowed)})
        for _ in range(hogs):
            # In sessions of their own, as sandboxes are, since the kernel may share a CPU out by session.
            stack.enter_context(started(["/bin/sh", "-c", "while :; do :; done"], start_new_session=True))
        yield


@pytest.mark.parametrize("command", ["sleep 999", "while :; do :; done", "sleep 999 | cat"])
def test_sleep_and_work_use_it_up_in_the_middle_of_a_command(memo, command):
    with open_rollout(**memo, sandbox_minutes=0.01) as rollout:
        rollout.call("write", WRITE)
        assert rollout.call("bash", {"command": command}) == ENDED
        assert (rollout.stop_reason, rollout.score().reward) == ("sandbox_lifetime", 0.75)


@pytest.mark.slow
async def test_sixteen_quick_rollouts_on_a_busy_host_all_finish_and_a_sleeper_does_not(memo):
    async def play(command):
        async with open_rollout_async(**memo, sandbox_minutes=0.05, bash_timeout=2.5) as rollout:
            await everyone.wait()
            turns = [call("bash", command=command)] * 2 + [call("write", **WRITE)]
            began = time.monotonic()
            answers = await rollout.step({"tool_calls": [turn.message["tool_calls"][0] for turn in turns]})
            took = time.monotonic() - began
            record = await rollout.score()
            return record.stop_reason, record.reward, answers[0]["content"], took

    open_rollout(**memo).close()
    everyone = asyncio.Barrier(17)
    with busy_host(hogs=2):
        sleeper, *quick = await asyncio.gather(play("sleep 2"), *(play(burn(0.2)) for _ in range(16)))
    assert {outcome[:3] for outcome in quick} == {("agent_completed", 0.75, "(no output)")}
    assert max(outcome[3] for outcome in quick) > 3, "the host was not busy enough to show anything"
    assert sleeper[:2] == ("sandbox_lifetime", 0)


@pytest.mark.slow
def test_a_command_that_a_busy_host_stretches_past_its_timeout_is_no_hang(memo, monkeypatch):
    open_rollout(**memo).close()
    run_before_the_server(monkeypatch, "import lab_tools.wire; lab_tools.wire._SECONDS_A_HEARTBEAT = 0.1")
    with busy_host(hogs=0), open_rollout(**memo, bash_timeout=1) as rollout, busy_host(hogs=7):
        monkeypatch.setattr("harvey_lab.sandboxes.connection.GRACE_SECONDS", 1)
        began = time.monotonic()
        assert rollout.call("bash", {"command": burn(0.6)}) == "(no output)"
        assert time.monotonic() - began > 2, "the host was not busy enough to show anything"


PAUSED = """
import json, sys, time, harvey_lab
from harvey_lab.sandboxes import collection, connection

connection.GRACE_SECONDS, connection._SECONDS_A_WAIT, collection._SECONDS_TO_PARSE = 2, 0.05, 1
with harvey_lab.open_rollout(**json.loads(sys.argv[1]), sandbox_minutes=0.04, bash_timeout=2) as rollout:
    print("open", flush=True)
    time.sleep(0.3)
    said = rollout.call("bash", {"command": "sleep 0.$((900 + 17)); echo woke"})
    rollout.call("write", {"file_path": "output/memo.md", "content": "rent, notice and deposit"})
    print("written", flush=True)
    record = rollout.score()
print(json.dumps([said, record.stop_reason, record.reward]))
"""


@pytest.mark.slow
@pytest.mark.parametrize("sandbox_too", [False, True], ids=["host", "host and sandbox"])
def test_a_pause_between_calls_in_a_call_or_in_collection_costs_the_agent_nothing(memo, sandbox_too):
    def pause(host):
        groups = [host.pid, *(running("lab_tools", parent=host.pid) if sandbox_too else ())]
        for number in (signal.SIGSTOP, signal.SIGCONT):
            for group in groups:
                os.killpg(group, number)
            time.sleep(4.5 if number == signal.SIGSTOP else 0)

    command = [sys.executable, "-c", PAUSED, json.dumps(memo, default=str)]
    with started(command, stdout=subprocess.PIPE, bufsize=0, start_new_session=True) as host:
        assert first_line(host.stdout) == "open"
        time.sleep(0.05)
        pause(host)
        wait_until(lambda: running("sleep 0.917") or host.poll() is not None, "the command runs")
        pause(host)
        assert first_line(host.stdout) == "written"
        time.sleep(0.005)
        pause(host)
        assert json.loads(first_line(host.stdout)) == ["woke\n", "agent_completed", 0.75]


def test_of_thousands_of_calls_only_the_first_are_run_and_each_is_answered(memo):
    edit = {"file_path": "count.txt", "old_string": "!", "new_string": "x!"}
    with open_rollout(**memo) as rollout:
        rollout.call("write", {"file_path": "count.txt", "content": "!"})
        results = [
            a["content"] for a in rollout.step({"tool_calls": call("edit", **edit).message["tool_calls"] * 5000})
        ]
        assert rollout.call("read", {"file_path": "count.txt"}) == "x" * MOST_CALLS + "!"
        assert rollout.score().metrics["lab_tool_calls"] == MOST_CALLS + 2
    assert results[MOST_CALLS].startswith("Error: not run. One reply may make 64 calls. Make the 4,936 from here on")
    assert results[MOST_CALLS + 1 :] == ["Error: not run."] * (4999 - MOST_CALLS)
