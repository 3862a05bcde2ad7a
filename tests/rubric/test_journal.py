import pytest

from harvey_lab.records.journal import Journal
from harvey_lab.scoring import judge_state
from lab_rubric.errors import JudgeRefusedError
from support.judge import KEY, KEY_VAR, ScriptedJudge
from support.rubrics import criterion, graded, memo, point_is_made, rubric


@pytest.fixture
def path(tmp_path):
    return tmp_path / "rollout" / "verdicts.jsonl"


async def resumed(judge, path, *arguments, **settings):
    judge_state.reset()
    return await graded(judge, *arguments, journal=Journal(path), **settings)


async def test_a_full_journal_needs_neither_a_call_nor_a_key(judge, path, monkeypatch):
    first = await resumed(judge, path)
    with monkeypatch.context() as patch:
        patch.delenv(KEY_VAR)
        assert await resumed(judge, path) == first
    assert KEY not in path.read_text()


async def test_a_torn_line_costs_only_its_own_verdict(judge, path):
    await resumed(judge, path)
    path.write_bytes(path.read_bytes()[:-20])
    for _ in range(2):
        grade = await resumed(judge, path)
        assert (grade.reward, len(judge.requests), grade.spend.calls) == (2 / 3, 4, 4)


async def test_a_changed_text_criterion_or_judge_is_asked_afresh(judge, path):
    await resumed(judge, path, rubric(1))
    assert (await resumed(judge, path, rubric(1), [memo("rewritten")])).reward == 0
    assert (await resumed(judge, path, rubric([criterion(1, match_criteria="harder")]))).reward == 0
    await resumed(judge, path, rubric(1), panel=[judge.judge("another")])
    await resumed(judge, path, rubric(1), panel=[judge.judge(thinking=True)])
    assert len(judge.requests) == 5


async def test_a_judge_that_comes_back_on_another_port_is_not_asked_again(judge, path):
    await resumed(judge, path)
    with ScriptedJudge(point_is_made) as restarted:
        assert (await resumed(restarted, path)).reward == 2 / 3
    assert restarted.requests == []


async def test_a_shared_answer_is_saved_for_each_rollout(judge, path):
    await graded(judge)
    await graded(judge, journal=Journal(path))
    assert (await resumed(judge, path)).spend.calls == 0


async def test_judging_stops_when_verdicts_cannot_be_saved(judge, path):
    path.parent.write_text("a file, where a folder should be")
    with pytest.raises(JudgeRefusedError, match="Cannot save verdicts"):
        await resumed(judge, path, rubric(20), judge_parallelism=1)
    assert len(judge.requests) == 1
