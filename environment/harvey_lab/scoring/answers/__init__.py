"""Answer tasks: the prompt that a model gets, and how its reply is graded."""

from harvey_lab.scoring.answers.grading import AnswerGrade, grade_answer, judge_calls
from harvey_lab.scoring.answers.offline import check_reply, verifies
from harvey_lab.scoring.answers.prompting import all_documents, build_prompt, needs_model, reference_reply

__all__ = [
    "AnswerGrade",
    "all_documents",
    "build_prompt",
    "check_reply",
    "grade_answer",
    "judge_calls",
    "needs_model",
    "reference_reply",
    "verifies",
]
