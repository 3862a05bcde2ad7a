"""`make bench`: our speed and memory beside Verifiers' stock Docker runtime and `bash` harness. Linux only."""

import argparse
import asyncio
import os
import platform
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from figures import Bench

HERE = Path(__file__).resolve().parent
# For the stock harness's image, which the tests use too.
sys.path.append(str(HERE.parent / "tests"))

ROWS = {
    "calls": ("sandbox_rows", "a bash call, and a 20 KB read"),
    "start": ("sandbox_rows", "sandbox start to first tool result, with a task staged"),
    "one": ("run_rows", "CPU and memory of a run of one sample, beside release 0.2.0's"),
    "rollouts": ("run_rows", "16 rollouts of 30 turns, first start to last score"),
    "long": ("long_rows", "host CPU for 160 turns and 1 MB of history, beside the interception server's"),
    "compaction": ("long_rows", "host CPU and memory a turn, over 200 turns in a 32k window"),
    "scale": ("run_rows", "hundreds of rollouts at once, with a model that takes 2 s a turn"),
    "idle": ("sandbox_rows", "memory of an idle sandbox"),
    "memory": ("run_rows", "host memory over 2,000 rollouts"),
    "documents": ("corpus_rows", "start and grep with 4,000 documents, and with 9,000 shared ones"),
    "room": ("room_rows", "1,400 sub-model calls of 40 KB from the agent's code, and host memory meanwhile"),
    "tree": ("corpus_rows", "-n 1 from a tree of 2,000 tasks"),
    "folders": ("folder_rows", "report, cost and a finished resume on 20,000 rollouts, by CPU time"),
    "compare": ("folder_rows", "compare on eight runs of 2,000 rollouts, beside eight of 200, by CPU time"),
    "reading": ("", "parse-doc beside other readers"),
}


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="make bench ARGS=",
        description=__doc__,
        epilog="rows:\n" + "".join(f"  {name:<11}{about}\n" for name, (_, about) in ROWS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help="by default, all")
    parser.add_argument("--quick", action="store_true", help="small sizes, to see that the rows run; no verdicts")
    parser.add_argument("--tasks", default="samples", help="`start` stages this source's first task")
    parser.add_argument("--sandbox", choices=["docker", "local"], help="measure only this one of ours")
    options = parser.parse_args()
    if unknown := set(options.rows) - ROWS.keys():
        parser.error(f"no row is named {min(unknown)}; choose from {', '.join(ROWS)}")
    if sys.platform != "linux":
        parser.error("the benchmarks read /proc, so they need Linux")
    if len(options.rows) == 1:
        return run_row(options.rows[0], options)

    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    print(f"{os.cpu_count()} cores, {memory:.0f} GB, Python {platform.python_version()}, load {os.getloadavg()[0]:.1f}")
    flags = ["--tasks", options.tasks, *["--quick"] * options.quick]
    flags += ["--sandbox", options.sandbox] if options.sandbox else []
    # A process each, so that no row inherits another's heap or caches.
    sys.stdout.flush()
    failed = [row for row in options.rows or ROWS if subprocess.call([sys.executable, HERE, row, *flags])]
    if failed:
        print(f"\nThese rows failed, or missed a target: {', '.join(failed)}")
    return bool(failed)


def run_row(row: str, options: argparse.Namespace) -> int:
    module, about = ROWS[row]
    print(f"\n{row}: {about}", flush=True)
    if row == "reading":
        status = subprocess.call([sys.executable, HERE / "reading.py", *["--repeats=1"] * options.quick])
        if status == 2:  # Its files are not part of the project, and it has said where it looked.
            print("  Skipped.")
        return int(status not in (0, 2))
    with tempfile.TemporaryDirectory(prefix="harvey-lab-bench-") as folder:
        os.environ["HARVEY_LAB_CACHE"] = f"{folder}/cache"
        sandboxes = (options.sandbox,) if options.sandbox else ("docker", "local")
        bench = Bench(Path(folder), sandboxes, options.tasks, options.quick)
        asyncio.run(getattr(import_module(module), row)(bench))
    return bool(bench.missed)


if __name__ == "__main__":
    sys.exit(main())
