"""Answer tasks: the prompt that a model gets, and how its reply is graded."""

from harvey_lab.scoring.answers.grading import AnswerGrade, grade_answer, judge_calls
from harvey_lab.scoring.answers.prompting import build_prompt, needs_model, reference_reply
from harvey_lab.scoring.answers.skill import Skill, load_skill

__all__ = [
    "AnswerGrade",
    "Skill",
    "build_prompt",
    "grade_answer",
    "judge_calls",
    "load_skill",
    "needs_model",
    "reference_reply",
]
