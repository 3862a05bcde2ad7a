"""Writes `<commit>.tar.xz`: small folders as a released commit really wrote them.

    python tests/release/make_folders.py COMMIT

It runs that commit's code and scripted servers in this environment, which must have that commit's dependencies.
"""

import gzip
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

WORDS = ["rent", "notice", "deposit", "repair"]
RUNS = {
    "whole": ({}, ["-r", "2"]),
    "half": ({}, ["--judge-model", "flaky"]),
    "later": ({}, ["--no-score"]),
    "upstream": ({"preset": "upstream"}, []),
    "prompted": ({"judge_prompt": "HOME/strict.md"}, []),
    "answers": ({}, []),
    "weighted": ({}, ["--no-score"]),
}
"""Each run's settings and flags."""


def command(name, home, model, judge):
    settings, flags = RUNS[name]
    quick = json.dumps({"judge_backoff": 0.001, "judge_attempts": 2, **settings}).replace("HOME", str(home))
    tasks = home / {"answers": "qa.jsonl", "weighted": "weighted"}.get(name, "tasks")
    where = ["--tasks", tasks, "-o", home / "runs" / name, "--sandbox", "local", "--prices", home / "prices.json"]
    return [*map(str, ["eval", "run", *where, "-a", quick, *model.flags, *judge.flags, *flags])]


def memo(request):
    from support.model import call, play, say

    if not request.body.get("tools"):
        return say("Thirty days.")
    content = "rent, notice and deposit" if "first" in request.user else "rent alone"
    return play([call("write", file_path="output/memo.md", content=content)], request)


def has_word(criterion, files):
    return criterion.match_criteria in "".join(files.values())


def write_folders(home):
    from verifiers.v1.cli.eval.main import main as vf_eval

    from harvey_lab.cli import main
    from support.judge import ScriptedJudge
    from support.model import ScriptedModel
    from support.task_files import criterion, write_files, write_rows, write_task

    def fails(request):
        return 503 if request.model == "flaky" and request.criteria[0].match_criteria == "repair" else None

    def run(program, arguments):
        sys.argv = ["program", *arguments]
        with suppress(SystemExit):
            program()

    criteria = [criterion(number, match_criteria=word) for number, word in enumerate(WORDS, 1)]
    for name in ("first", "second"):
        write_task(home / "tasks/law" / name, instructions=f"The {name} memo. Output: `memo.md`", criteria=criteria)
    weighted = [criteria[0] | {"weight": 3}, criteria[1]]
    write_task(home / "weighted/law/memo", instructions="Output: `memo.md`", criteria=weighted)
    write_rows(home / "qa.jsonl", {"id": "notice", "prompt": "How much notice?", "reference_answer": "Thirty days."})
    prices = {"models": {"scripted-model": {"input": 1, "output": 2}}}
    write_files(home, {"strict.md": "Be strict.", "prices.json": json.dumps(prices)})
    with ScriptedModel(memo) as model, ScriptedJudge(has_word, fault=fails) as judge:
        for name in RUNS:
            run(main, command(name, home, model, judge))
        run(
            vf_eval,
            [
                *("harvey-lab", "-m", model.name, "--client.base-url", model.base_url, "--no-push", "--no-rich"),
                *("--client.api-key-var", "NO_SUCH_KEY", "-r", "2", "-o", str(home / "runs"), "--run.name", "vf"),
                *("--env.taskset.tasks", str(home / "tasks"), "--env.save-dir", str(home / "runs/saved")),
                *("--env.taskset.task.panel", json.dumps([judge.judge("flaky")])),
                *("--env.taskset.task.sandbox", "local", "--env.taskset.task.judge-attempts", "1"),
            ],
        )


def replaced(name, data, old, new):
    """The folders name the place where they were made, which a test gives afresh."""
    if name.endswith(".gz"):
        return gzip.compress(gzip.decompress(data).replace(old, new), mtime=0)
    return data.replace(old, new)


def pack(commit):
    here = Path(__file__).resolve()
    with tempfile.TemporaryDirectory() as scratch:
        code, home = Path(scratch, "code"), Path(scratch, "home")
        code.mkdir()
        subprocess.run(f"git -C '{here.parents[2]}' archive {commit} | tar -x", shell=True, cwd=code, check=True)
        (code / "lab_image").symlink_to("sandbox_image")
        parts = ("base", "providers", "environment", "rubric", "tools", "sandbox_image", "tests", "")
        variables = {"PYTHONPATH": ":".join(str(code / part) for part in parts), "HARVEY_LAB_CACHE": f"{scratch}/cache"}
        subprocess.run([sys.executable, here, commit, home], cwd=code, env=os.environ | variables, check=True)
        with tarfile.open(here.with_name(f"{commit}.tar.xz"), "w:xz") as archive:
            for file in sorted(home.rglob("*")):
                if file.is_file() and file.suffix not in (".html", ".log"):
                    data = replaced(file.name, file.read_bytes(), bytes(home), b"/HOME")
                    for local in (bytes(code), os.fsencode(sys.prefix), os.fsencode(sys.base_prefix)):
                        data = replaced(file.name, data, local, b"/installed")
                    entry = tarfile.TarInfo(str(file.relative_to(home)))
                    entry.size = len(data)
                    archive.addfile(entry, io.BytesIO(data))


if __name__ == "__main__":
    write_folders(Path(sys.argv[2])) if sys.argv[2:] else pack(sys.argv[1])
