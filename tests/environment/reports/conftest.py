import pytest
import typer
from typer.testing import CliRunner

from harvey_lab.cli.reports import compare, cost, leaderboard, report


@pytest.fixture
def command():
    """Runs one of the reporting commands, and returns what it printed."""
    app = typer.Typer()
    for function in (report, cost, compare, leaderboard):
        app.command()(function)

    def run(*arguments):
        result = CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run
