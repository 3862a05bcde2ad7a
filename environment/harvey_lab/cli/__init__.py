"""The `harvey-lab` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import io
import os
import sys

import typer

from harvey_lab.cli import analysis, installation, reports, runs, tasks
from harvey_lab.cli.options import warn
from harvey_lab.errors import InputError, LabError

app = typer.Typer(
    help="Evaluate and train agents on Harvey LAB legal tasks.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.add_typer(runs.app, name="eval")
app.add_typer(tasks.app, name="tasks")
app.add_typer(installation.image_app, name="image")
app.add_typer(installation.cache_app, name="cache")
for _command in (
    runs.score,
    reports.report,
    reports.cost,
    analysis.audit,
    analysis.explain,
    analysis.export,
    reports.compare,
    reports.leaderboard,
    installation.doctor,
    installation.settings,
):
    app.command()(_command)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"harvey-lab {version('harvey-lab')}")
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(False, "--version", callback=_print_version, is_eager=True, help="Print the version."),
) -> None:
    pass


def main() -> None:
    # Verifiers imports `transformers`, which otherwise announces that PyTorch is absent.
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    # Names and replies may hold any character, and a terminal that lacks one must not end the command.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="harvey-lab")
    except LabError as error:
        warn(f"Error: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)
    except OSError as error:
        warn(f"Error: {error}")
        sys.exit(1)
