"""Figures, pages and tables from run folders. Nothing here calls a model or opens a sandbox."""

from collections.abc import Collection, Sequence
from pathlib import Path

from harvey_lab.records.folder import RunFolder
from harvey_lab.reports.outcomes import read_outcomes
from harvey_lab.reports.pages import write_file
from harvey_lab.reports.report_page import DEFAULT_MEGABYTES, write_report
from harvey_lab.reports.summary import Summary, build_timeline, summarise

__all__ = ["DEFAULT_MEGABYTES", "Summary", "publish", "write_comparison"]


def publish(run_dir: Path, *, megabytes: float = DEFAULT_MEGABYTES, whole: Collection[str] = ()) -> Summary:
    """Write `summary.json` and `report.html`, with texts cut to about `megabytes` but for the tasks in `whole`."""
    folder = RunFolder(run_dir)
    outcomes = read_outcomes(folder)
    summary = summarise(folder.manifest, outcomes, folder.stop())
    if folder.manifest.training:
        summary = summary.model_copy(update={"over_time": build_timeline(folder, outcomes)})
    write_file(run_dir / "summary.json", [summary.model_dump_json(indent=2), "\n"])
    write_report(folder, summary, outcomes, megabytes, whole)
    return summary


def write_comparison(runs: Sequence[Path], output: Path) -> None:
    """Write `compare.html` and `compare.json` into `output`, naming each run by its folder."""
    from harvey_lab.reports.comparison import compare_runs, read_sides, save_comparison

    sides = read_sides(runs)
    save_comparison(compare_runs(sides, output), sides, output)
