import json

from support.command_line import harvey_lab, records, run_flags
from support.model import call, play
from support.task_files import write_files


def test_editing_the_skill_and_judge_prompt_does_not_change_a_run_under_way(
    memo_tasks, memo_model, word_judge, tmp_path
):
    mine = write_files(tmp_path / "mine", {"SKILL.md": "---\nname: counsel\n---\nBe careful.", "judge": "Be strict."})

    def edit_then_reply(request):
        write_files(mine, {"SKILL.md": "Be rash.", "judge": "Be lax."})
        return play([call("write", file_path="output/memo.md", content=request.session)], request)

    memo_model.script, out = edit_then_reply, tmp_path / "run"
    flags = run_flags(memo_tasks, out, memo_model, word_judge, skill=str(mine), judge_prompt=str(mine / "judge"))
    harvey_lab(*flags, "-r", "2", "-c", "1")
    assert ["\n\nBe careful." in request.system for request in memo_model.requests] == [True] * 4
    assert ["Be strict." in request.text for request in word_judge.requests] == [True] * 8
    assert (out / "configs/skill/counsel/SKILL.md").read_text().endswith("Be careful.")

    refusal = harvey_lab(*flags, "-r", "3", expect=2).text
    assert "skill.digest" in refusal and "judge.prompt" in refusal
    assert (len(records(out)), (out / "configs/judge_prompt.md").read_text()) == (2, "Be strict.")


def test_a_new_judging_keeps_the_skill_and_no_judge_prompt_that_it_did_not_use(
    memo_tasks, memo_model, word_judge, tmp_path
):
    mine = write_files(tmp_path / "mine", {"SKILL.md": "Be careful.", "judge": "Be strict."})
    old, new = tmp_path / "old", tmp_path / "new"
    harvey_lab(*run_flags(memo_tasks, old, memo_model, word_judge, skill=str(mine), judge_prompt=str(mine / "judge")))
    (mine / "SKILL.md").unlink()
    harvey_lab("score", old, "-o", new, "-a", '{"judge_prompt": null}')
    assert [path.name for path in new.glob("configs/**/*.md")] == ["SKILL.md"]


def test_score_uses_the_runs_copy_when_the_prompt_has_been_edited_or_moved(
    memo_tasks, memo_model, word_judge, tmp_path
):
    prompt, out = write_files(tmp_path / "mine", {"judge": "Be strict."}) / "judge", tmp_path / "run"
    harvey_lab(*run_flags(memo_tasks, out, memo_model, word_judge, judge_prompt=str(prompt)), "--no-score", expect=1)
    prompt.write_text("Be lax.")
    assert "the run's own copy is used" in harvey_lab("score", out).text
    prompt.unlink()
    harvey_lab("score", out)
    harvey_lab("score", out, "--judge-model", "second", "-o", tmp_path / "again")
    assert ["Be strict." in request.text for request in word_judge.requests] == [True] * 8
    assert [path.read_text() for path in tmp_path.glob("*/configs/judge_prompt.md")] == ["Be strict."] * 2
    assert json.loads((out / "run.json").read_text())["settings"]["judge_prompt"] == str(prompt)

    mistyped = ["-a", json.dumps({"judge_prompt": str(tmp_path / "jugde")})]
    for command in (["score", out], ["score", out, "-o", tmp_path / "new"], ["eval", "run", "--tasks", memo_tasks]):
        more = [*memo_model.flags, *word_judge.flags, "-o", tmp_path / "new"] if "eval" in command else []
        assert "Cannot read the judge prompt" in harvey_lab(*command, *more, *mistyped, expect=2).text
    assert not (tmp_path / "new").exists()


def test_verifiers_config_names_the_judge_that_gave_the_scores(memo_tasks, memo_model, word_judge, tmp_path):
    def named(run):
        task = json.loads((run / "configs/resolved/eval.json").read_text())["env"]["taskset"]["task"]
        return task["panel"][0]["model"], task["max_turns"]

    old, new = tmp_path / "old", tmp_path / "new"
    harvey_lab(*run_flags(memo_tasks, old, memo_model, word_judge, max_turns=9), "--no-score", expect=1)
    harvey_lab("score", old, "--judge-model", "first")
    harvey_lab("score", old, "--judge-model", "second", "-o", new)
    assert (named(old), named(new)) == (("first", 9), ("second", 9))
