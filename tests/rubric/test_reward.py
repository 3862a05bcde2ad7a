import pytest
from pydantic import ValidationError

from harvey_lab.settings import JudgeSettings
from lab_rubric.errors import SettingFileError
from lab_rubric.exclusions import read_exclusions
from support.rubrics import criterion, graded, memo, rubric

TRAIN = {"criteria": 0.35, "issues": 0.35, "all_pass": 0.3}
ISSUES = [
    criterion(1, title="ISSUE_001: Finds it"),
    criterion(2, title="ISSUE_001 Explains it"),
    criterion(3, issue="rent", weight=3),
    criterion(4),
]


@pytest.mark.parametrize(
    ("criteria", "points", "settings", "reward"),
    [
        (ISSUES, "13", {}, 4 / 6),
        (ISSUES, "13", {"reward_weights": {"issues": 1}}, 1 / 2),
        (ISSUES, "123", {"reward_weights": TRAIN}, 0.35 * 5 / 6 + 0.35),
        (ISSUES, "1234", {"reward_weights": TRAIN, "all_pass_bonus": 0.5}, 1.5),
        (4, "1", {"reward_weights": TRAIN}, 0.7 / 4),
        ([criterion(1, title="ISSUE_001: Finds it", issue=""), criterion(2)], "1", {"reward_weights": TRAIN}, 0.35),
        ([criterion(1), criterion(2, weight=0)], "1", {"reward_weights": TRAIN}, 0.7),
    ],
)
async def test_the_reward_is_the_weighted_sum_of_three_shares(judge, criteria, points, settings, reward):
    grade = await graded(judge, rubric(criteria), [memo(" ".join(f"point-{n}." for n in points))], **settings)
    assert grade.reward == pytest.approx(reward)
    assert grade.metrics["lab_criterion_pass_rate"] == len(points) / len(grade.results)


@pytest.mark.parametrize(("chars", "reward"), [(50_000, 1), (65_000, 0.7), (200_000, 0)])
async def test_length_past_the_free_characters_is_charged_down_to_zero(judge, chars, reward):
    grade = await graded(judge, rubric(1), [memo("point-1.".ljust(chars, "x"))], length_penalty=0.2)
    assert (grade.reward, grade.metrics["lab_all_pass"]) == (pytest.approx(reward), 1)


async def test_a_panel_reports_the_mean_of_each_judges_own_criterion_rate(judge):
    judge.fault = lambda request: setattr(judge, "verdict", lambda c, _: request.model == "lax" or c.id == "C1")
    panel = [judge.judge("lax"), judge.judge("strict")]
    grade = await graded(judge, rubric(4), panel=panel, combine="unanimous", judge_parallelism=1)
    assert (grade.metrics["lab_criterion_pass_rate"], grade.metrics["lab_mean_criterion_pass_rate"]) == (1 / 4, 5 / 8)


@pytest.mark.parametrize("weights", [{}, {"criteria": -1}, {"criterion": 1}, {"issues": float("nan")}])
def test_weights_that_make_no_reward_are_refused(weights):
    with pytest.raises(ValidationError):
        JudgeSettings(reward_weights=weights)


def test_a_setting_is_in_the_fingerprint_only_while_it_is_in_use(tmp_path):
    def added(**settings):
        return JudgeSettings(**settings).judge_fingerprint().keys() - JudgeSettings().judge_fingerprint().keys()

    (tmp_path / "faulty.txt").write_text("law/memo C-1")
    assert added(checker="gpt-5.5", free_chars=10, reward_weights={"criteria": 1}) == set()
    assert added(hallucination_check="report") == {"hallucination_check", "checker", "checker_prompt"}
    assert added(length_penalty=0.1, reward_weights=TRAIN) == {"length_penalty", "free_chars", "reward_weights"}
    assert added(exclude_criteria=tmp_path / "faulty.txt") == {"exclude_criteria"}


@pytest.mark.parametrize(
    "data",
    [
        b"# Faulty\nlaw/a memo\tC-1\tcannot be met\n\nlaw/a memo  C#2  # flips, often\n",
        b'\xef\xbb\xbftask,criterion\r\n"law/a memo", C-1\r\nlaw/a memo,C#2,"a, b"\r\n,,\r\n',
        "task_id;criterion_id\nlaw/a memo;C-1\nlaw/a memo;C#2".encode("utf-16"),
    ],
)
def test_a_list_of_criteria_is_read_however_it_was_saved(tmp_path, data):
    (tmp_path / "faulty").write_bytes(data)
    assert read_exclusions(tmp_path / "faulty") == {"law/a memo": {"C-1", "C#2"}}


@pytest.mark.parametrize("line", ["C-001", "law/memo,", '{"law/memo": ["C-1", "C-2"]}'])
def test_a_line_that_names_no_criterion_is_quoted(tmp_path, line):
    (tmp_path / "faulty").write_text(line)
    with pytest.raises(SettingFileError, match="not a task id and a criterion id") as caught:
        read_exclusions(tmp_path / "faulty")
    assert line in str(caught.value)
