"""The root of every error that harvey-lab raises. A model's failure is never an exception: it is a score."""

from pydantic import ValidationError

from lab_rubric.results import CriterionResult, Spend


class LabError(Exception):
    """A failure whose message names the cause and the remedy, fit to show without a traceback."""


class InputError(LabError, ValueError):
    """The user's settings, tasks or folders cannot be used. Exit status 2."""


class RubricError(LabError):
    """Work could not be scored, through no fault of its own."""


class SettingFileError(RubricError, InputError):
    """A file that a setting names, such as a price file or a judge's prompt, cannot be used."""


class JudgeError(RubricError):
    """A judge gave no verdict, so there is no reward. Judging again asks only for what is missing."""

    def __init__(self, message: str, spend: Spend | None = None, results: tuple[CriterionResult, ...] = ()) -> None:
        super().__init__(message)
        self.spend = spend or Spend()
        self.results = results
        """Every criterion, with a verdict of None where it has none."""


class TooLongError(JudgeError):
    """The judge refuses any request of this size."""


class JudgeRefusedError(JudgeError):
    """No further call can succeed until the user acts, so the run should stop."""


class BudgetSpentError(JudgeRefusedError):
    """`judge_budget` is used up."""


def faults_in(error: ValidationError) -> list[str]:
    """Put each fault in words, as `field: what is wrong`."""
    faults = ((".".join(map(str, each["loc"])), each["msg"].removeprefix("Value error, ")) for each in error.errors())
    return [f"{field}: {problem}" if field else problem for field, problem in faults]
