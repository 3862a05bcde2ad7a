"""Runs `harvey-lab`: in this process, which has paid for Verifiers' import already, or in one that a test can kill."""

import io
import json
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import cache
from unittest.mock import patch

import typer.main

from harvey_lab.cli import main
from harvey_lab.records.folder import RunFolder

# Typer builds every command again at each call, which is a good part of a short run.
typer.main.get_command = cache(typer.main.get_command)


@dataclass(frozen=True)
class Ended:
    status: int
    text: str
    """Both streams."""


def harvey_lab(*arguments, expect=0):
    printed = io.StringIO()
    argv = patch.object(sys, "argv", ["harvey-lab", *map(str, arguments)])
    with argv, redirect_stdout(printed), redirect_stderr(printed):
        try:
            main()
        except SystemExit as exit_:
            ended = Ended(exit_.code, printed.getvalue())
    assert ended.status == expect, ended.text
    return ended


def run_flags(tasks, output, model=None, judge=None, sandbox="local", **settings):
    """`eval run` with waits short enough for a test."""
    quick = {"judge_backoff": 0.001, "model_retry_waits": [0.01, 0.01], **settings}
    servers = [*(model.flags if model else ()), *(judge.flags if judge else ())]
    return ["eval", "run", "--tasks", tasks, "-o", output, "--sandbox", sandbox, "-a", json.dumps(quick), *servers]


def start(*arguments):
    command = [sys.executable, "-m", "harvey_lab", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def records(output):
    return list(RunFolder(output).records())


def episodes(output):
    return [json.loads(line) for line in (output / "traces.jsonl").read_text().splitlines()]
