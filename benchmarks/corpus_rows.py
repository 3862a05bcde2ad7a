"""Many documents, and many tasks."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from figures import Bench, duration, medians, timed
from generated import FIRST_DOCUMENT, RARE, write_documents, write_task
from our_path import Opener

from harvey_lab.sandboxes.choice import get_launcher
from harvey_lab.sandboxes.text_cache import source_texts
from harvey_lab.settings import Settings
from harvey_lab.tasks.sources import open_source

# Runs the command line, and then lists each path that it opened or listed.
_WATCHED = """
import atexit, json, sys
seen, report = [], sys.argv.pop(1)
sys.addaudithook(lambda event, about: event in ("open", "os.scandir", "os.listdir") and seen.append(str(about[0])))
atexit.register(lambda: json.dump(list(seen), open(report, "w")))
from harvey_lab.cli import main
main()
"""


async def documents(bench: Bench) -> None:
    if not shutil.which("rg"):
        sys.exit("This row needs ripgrep (rg) as its peer.")
    small = open_source(str(write_task(bench.folder / "small")))
    own, shared = bench.size(4000, 40), bench.size(9000, 90)
    write_task(bench.folder / "own", own)
    write_documents(bench.folder / "firm" / "library", shared)
    for number in range(3):
        write_task(bench.folder / "firm" / f"question-{number}", 0, docs_dir="../library")
    for label, folder in ((f"{own:,}", "own"), (f"{shared:,} shared", "firm")):
        for name in bench.sandboxes:
            began = time.perf_counter()
            opener = Opener(name, open_source(str(bench.folder / folder)))
            await opener.time_start()
            bench.show(f"{label}, {name}: first start", duration(time.perf_counter() - began))
            contenders = {"large": opener.time_start, "small": Opener(name, small).time_start}
            taken = await medians(contenders, bench.size(11, 1))
            bench.within(f"{label}, {name}: start", taken["large"], "8 documents", taken["small"], 2)
            taken = await _grep(bench, name, opener, bench.folder / f"{folder}-text")
            bench.within(f"{label}, {name}: grep", taken["ours"], "ripgrep", taken["ripgrep"], 3)


async def _grep(bench: Bench, name: str, opener: Opener, plain: Path) -> dict[str, float]:
    if not plain.exists():
        settings = Settings(sandbox=name)
        texts = await source_texts(await get_launcher(settings), opener.stored.documents, settings)
        assert texts.keys() == opener.stored.documents.files.keys()
        for path, text in texts.items():
            (plain / path).parent.mkdir(parents=True, exist_ok=True)
            (plain / path).write_text(text)
    pattern = rf"subject to {RARE}\b"

    async def ripgrep() -> str:
        return subprocess.check_output(["rg", "--files-with-matches", pattern, plain], text=True)

    sandbox = await opener.open()
    try:
        ours = partial(sandbox.call, "grep", {"pattern": pattern})
        assert (await ours()).count("clause-") == (await ripgrep()).count("clause-")
        contenders = {"ours": timed(ours, FIRST_DOCUMENT), "ripgrep": timed(ripgrep, FIRST_DOCUMENT)}
        return await medians(contenders, bench.size(11, 1))
    finally:
        await sandbox.close()


async def tree(bench: Bench) -> None:
    count = bench.size(2000, 20)
    for number in range(count):
        write_task(bench.folder / "many" / f"area-{number % 20:02}" / f"task-{number:04}", 3)
    write_task(bench.folder / "one" / "area-00" / "task-0000", 3)
    touched: set[str] = set()

    async def run(name: str) -> float:
        report, output = bench.folder / "opened.json", bench.folder / f"run-{time.monotonic_ns()}"
        flags = ["-m", "nop", "-n", "1", "--tasks", bench.folder / name, "--sandbox", bench.sandboxes[-1], "-o", output]
        # An empty store each time, or no documents at all would be read.
        environment = {**os.environ, "HARVEY_LAB_CACHE": f"{output}-cache"}
        command = [sys.executable, "-c", _WATCHED, report, "eval", "run", *flags]
        began = time.perf_counter()
        done = await asyncio.to_thread(subprocess.run, command, env=environment, capture_output=True, text=True)
        seconds = time.perf_counter() - began
        assert done.returncode == 0, done.stdout + done.stderr
        inside = [path for path in json.loads(report.read_text()) if path.startswith(str(bench.folder / "many"))]
        touched.update(path.partition("/documents")[0] for path in inside if "/documents" in path)
        return seconds

    taken = await medians({name: partial(run, name) for name in ("many", "one")}, bench.size(3, 1))
    bench.show("tasks whose documents were read", f"{len(touched)} of {count:,}", "1", len(touched) == 1)
    bench.show("the whole command", f"{duration(taken['many'])}, from a tree of one {duration(taken['one'])}")
