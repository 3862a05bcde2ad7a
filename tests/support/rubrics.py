"""Small rubrics and deliverables for tests of grading."""

from harvey_lab.scoring.grading import grade
from harvey_lab.settings import JudgeSettings
from lab_rubric.criteria import Criterion, Deliverable, Rubric


def criterion(number, **fields):
    return Criterion(**{"id": f"C{number}", "title": f"Point {number}", "match_criteria": f"point-{number}.", **fields})


def rubric(criteria=3, files=("memo.docx",)):
    if isinstance(criteria, int):
        criteria = [criterion(number) for number in range(1, criteria + 1)]
    return Rubric(title="Review the lease", instructions="Write to the client.", deliverables=files, criteria=criteria)


def memo(text="The memo makes point-1. and point-3.", name="memo.docx", **fields):
    return Deliverable(name=name, status="ok", text=text, **fields)


def point_is_made(criterion, files):
    """An honest scripted judge: it passes a criterion whose words are in a file."""
    return any(criterion.match_criteria in text for text in files.values())


async def graded(judge, task=None, files=None, *, journal=None, **settings):
    files = [memo()] if files is None else files
    return await grade(task or rubric(), files, JudgeSettings(**judge.settings(**settings)), journal=journal)


def verdicts(outcome):
    return [result.verdict for result in outcome.results]
