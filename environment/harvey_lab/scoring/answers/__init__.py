"""Answer tasks: the prompt that a model gets, and how its reply is graded."""

from harvey_lab.scoring.answers.grading import AnswerGrade, grade_answer, judge_calls
from harvey_lab.scoring.answers.offline import check_reply, verifies
from harvey_lab.scoring.answers.prompting import (
    Skill,
    all_documents,
    build_prompt,
    load_skill,
    needs_model,
    reference_reply,
    skill_file,
)

__all__ = [
    "AnswerGrade",
    "Skill",
    "all_documents",
    "build_prompt",
    "check_reply",
    "grade_answer",
    "judge_calls",
    "load_skill",
    "needs_model",
    "reference_reply",
    "skill_file",
    "verifies",
]
