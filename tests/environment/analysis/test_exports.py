import csv
import json

import pytest

from harvey_lab import open_rollout
from harvey_lab.analysis.trajectories import TraceCall
from harvey_lab.records.folder import RunFolder
from harvey_lab.records.model import Cost, Start
from lab_rubric.results import Spend
from support.command_line import harvey_lab, records, run_flags
from support.model import call, say
from support.provider import Provider
from support.run_folders import add_rollout, add_unscored, start_run, write_run
from support.task_files import write_task
from support.traces import PICTURE, branching_run


def export(run, form, output, *flags, expect=0):
    return harvey_lab("export", run, "--format", form, "-o", output, *flags, expect=expect).text


def rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_a_row_is_what_the_model_was_sent_and_what_it_said(memo_tasks, memo_model, word_judge, tmp_path):
    run = tmp_path / "run"
    harvey_lab(*run_flags(memo_tasks, run, memo_model, word_judge))
    export(run, "sft", tmp_path / "openai.jsonl")
    (row,) = rows(tmp_path / "openai.jsonl")
    system, user, reply, result = memo_model.requests[-1].body["messages"]
    said = [
        system,
        user,
        reply | {"content": ""},
        result | {"name": "write"},
        {"role": "assistant", "content": "Done."},
    ]
    assert row == {"messages": said, "tools": memo_model.requests[-1].body["tools"]}

    export(run, "sft", tmp_path / "trl.jsonl", "--arguments", "object", "--no-reasoning")
    reply = rows(tmp_path / "trl.jsonl")[0]["messages"][2]
    assert reply["tool_calls"][0]["function"]["arguments"]["file_path"] == "output/memo.md"
    assert "reasoning_content" not in reply

    export(run, "atif", tmp_path / "atif")
    trajectory = json.loads((tmp_path / "atif/law/memo/1/trajectory.json").read_text())
    assert [step["source"] for step in trajectory["steps"]] == ["system", "user", "agent", "agent"]
    assert trajectory["steps"][2]["observation"] == {
        "results": [{"source_call_id": "call_1", "content": result["content"]}]
    }
    assert (trajectory["extra"]["reward"], trajectory["final_metrics"]["total_prompt_tokens"]) == (0.75, 4000)


@pytest.mark.parametrize("provider", ["openai", "anthropic", "deepseek"])
def test_a_compacted_rollout_of_any_api_trains_each_reply_once(provider, tmp_path, word_judge):
    write_task(tmp_path / "tasks/law/memo", {"lease.txt": "The rent is due monthly.\n" * 1200})
    replies = iter([*[call("read", file_path="lease.txt")] * 3, say("Done.")])

    def script(seen):
        return say("My notes.") if "Write those notes" in seen.texts("user")[-1] else next(replies)

    with Provider(provider, script) as model:
        settings = {"context": "compact", "context_window": 16_000}
        harvey_lab(*run_flags(tmp_path / "tasks", tmp_path / "run", model, word_judge, **settings))
    export(tmp_path / "run", "sft", tmp_path / "sft.jsonl", "--arguments", "object")
    branches = rows(tmp_path / "sft.jsonl")
    assert len(branches) == records(tmp_path / "run")[0].metrics["lab_compactions"] + 1 > 1
    trained = [m for row in branches for m in row["messages"] if m["role"] == "assistant" and m.get("weight", 1)]
    assert len(trained) == len(model.requests)
    for row in branches:
        assert [message["role"] for message in row["messages"][:2]] == ["system", "user"]
        assert row["tools"][1]["function"]["parameters"]["required"] == ["file_path"]
        made = [each["id"] for message in row["messages"] for each in message.get("tool_calls", ())]
        assert made == [message["tool_call_id"] for message in row["messages"] if message["role"] == "tool"]
    assert trained[0]["tool_calls"][0]["function"] == {"name": "read", "arguments": {"file_path": "lease.txt"}}


def test_a_save_dir_exports_as_a_run_does(memo_tasks, word_judge, tmp_path):
    saved = tmp_path / "saved"
    for content in ("rent", "rent and notice"):
        with open_rollout("law/memo", tasks=memo_tasks, save_dir=saved, **word_judge.settings(sandbox="local")) as live:
            live.call("write", {"file_path": "output/memo.md", "content": content})
            live.score()
    for form in ("sft", "atif", "results"):
        assert "Exported 2 rollouts" in export(saved, form, tmp_path / form)
    assert [row["messages"][-1]["role"] for row in rows(tmp_path / "sft")] == ["assistant"] * 2
    trajectories = [json.loads(path.read_text()) for path in tmp_path.glob("atif/law/memo/*/trajectory.json")]
    assert sorted(each["extra"]["reward"] for each in trajectories) == [0.25, 0.5]
    assert trajectories[0]["steps"][-1]["observation"]["results"][0]["content"].startswith("Wrote")


def test_each_branch_is_a_row_and_each_reply_is_trained_once(tmp_path):
    export(branching_run(tmp_path / "run").path, "sft", tmp_path / "sft.jsonl")
    replies = [
        [(m["content"], m.get("weight", 1)) for m in row["messages"] if m["role"] == "assistant"]
        for row in rows(tmp_path / "sft.jsonl")
    ]
    assert replies == [
        [("", 1), ("A summary.", 1)],
        [("", 0), ("Another summary.", 1)],
        [("Kept from before.", 0), ("", 1), ("Done.", 1)],
    ]
    assert {row["messages"][-1]["role"] for row in rows(tmp_path / "sft.jsonl")} == {"assistant"}


def test_a_picture_follows_its_tool_result_in_a_users_message(tmp_path):
    export(branching_run(tmp_path / "run").path, "sft", tmp_path / "sft.jsonl")
    assert rows(tmp_path / "sft.jsonl")[0]["messages"][3:5] == [
        {"role": "tool", "content": "A plan.", "tool_call_id": "c"},
        {"role": "user", "content": [{"type": "image_url", "image_url": {"url": PICTURE}}]},
    ]


def reply_of(task):
    trace = {"nodes": [{"message": {"role": "assistant", "content": task}, "sampled": True}]}
    return json.dumps({"traces": [trace]}).encode()


@pytest.mark.parametrize(
    ("trained", "other", "is_held_out"),
    [
        ({"source": "hub", "split": "train"}, {"source": "hub", "split": "eval"}, True),
        ({"source": "/tasks"}, {"source": "/other-tasks"}, True),
        ({"source": "/tasks", "use": "train"}, {"source": "/tasks", "use": "eval"}, True),
        ({"source": "/tasks", "use": "train"}, {"source": "/other-tasks", "use": "train"}, False),
        ({"source": "/tasks/law/a"}, {"source": "/tasks/law/b"}, False),
        ({"source": "/tasks", "use": "eval"}, {"source": "/tasks", "use": "eval"}, False),
    ],
)
def test_held_out_rollouts_stay_out_of_the_training_file(tmp_path, trained, other, is_held_out):
    saved, scored = RunFolder(tmp_path / "saved"), write_run(tmp_path / "scored", {"law/a": "P", "law/b": "P"})
    for task, fields in ("law/a", trained), ("law/a", trained), ("law/b", other):
        rollout = saved.add_rollout(Start(task=task, **fields))
        rollout.save_record(scored.rollout(task, 1).record())
        rollout.save_episode(reply_of(task))
    text = export(saved.path, "sft", tmp_path / "train.jsonl")
    assert [row["messages"][0]["content"] for row in rows(tmp_path / "train.jsonl")].count("law/b") != is_held_out
    assert ("1 of held-out tasks" in text) is is_held_out
    export(saved.path, "sft", tmp_path / "held.jsonl", "--held-out", expect=0 if is_held_out else 2)
    assert not is_held_out or rows(tmp_path / "held.jsonl") == [
        {"messages": [{"role": "assistant", "content": "law/b"}]}
    ]


def test_a_run_on_the_evaluation_split_gives_no_training_data(tmp_path):
    folder = write_run(tmp_path / "run", {"law/a": "P"}, source="hub", split="eval")
    folder.rollout("law/a", 1).save_episode(reply_of("law/a"))
    assert "--held-out" in export(folder.path, "sft", tmp_path / "sft.jsonl", expect=2)


def test_several_runs_are_named_with_their_sampling_in_each_row(tmp_path):
    runs = [
        write_run(tmp_path / "low/run", {"law/a": "PF FF"}, sampling={"reasoning_effort": "low"}),
        write_run(tmp_path / "high/run", {"law/a": "Pp"}, sampling={"reasoning_effort": "high"}),
    ]
    tables = {}
    for form in "verdicts", "results", "atif":
        for run in runs:
            run.rollout("law/a", 1).save_episode(reply_of("law/a"))
        harvey_lab("export", *(run.path for run in runs), "--format", form, "-o", tmp_path / form)
        tables[form] = [] if form == "atif" else list(csv.DictReader((tmp_path / form).read_text().splitlines()))
    assert [[row[name] for name in ("run", "rollout", "criterion", "verdict")] for row in tables["verdicts"]] == [
        ["low/run", "1", "C-1", "pass"],
        ["low/run", "1", "C-2", "fail"],
        ["low/run", "2", "C-1", "fail"],
        ["low/run", "2", "C-2", "fail"],
        ["high/run", "1", "C-1", "pass"],
        ["high/run", "1", "C-2", "pass"],
    ]
    for row in (*tables["verdicts"], *tables["results"]):
        assert (row["task"], json.loads(row["sampling"])["reasoning_effort"]) == ("law/a", row["run"][:-4])
    assert {path.parts[-5] for path in tmp_path.glob("atif/**/trajectory.json")} == {"low-run", "high-run"}
    twice = harvey_lab("export", runs[0].path, runs[0].path, "--format", "results", "-o", tmp_path / "x", expect=2)
    assert "named twice" in twice.text


def test_later_branches_continue_a_trajectory(tmp_path):
    export(branching_run(tmp_path / "run").path, "atif", tmp_path / "atif")
    folder, name, parts = tmp_path / "atif/law/plan/1", "trajectory.json", []
    while name:
        parts.append(json.loads((folder / name).read_text()))
        name = parts[-1].get("continued_trajectory_ref")
    assert [sum(not step.get("is_copied_context") for step in part["steps"]) for part in parts] == [4, 1, 4]
    step = parts[0]["steps"][2]
    assert step["metrics"] == {"prompt_tokens": 100, "completion_tokens": 5, "cached_tokens": 70}
    assert (folder / step["observation"]["results"][0]["content"][1]["source"]["path"]).read_bytes()[1:4] == b"PNG"
    assert parts[2]["steps"][-2]["tool_calls"][0]["extra"] == {"malformed_arguments": '{"file_path": '}


def test_a_malformed_call_cannot_be_an_object(tmp_path):
    run = branching_run(tmp_path / "run").path
    text = export(run, "sft", tmp_path / "sft.jsonl", "--arguments", "object", expect=2)
    assert "1 with a call whose arguments are not a JSON object" in text


@pytest.mark.parametrize(("text", "parsed"), [('{"a": "b\nc"}', {"a": "b\nc"}), ('{"a": NaN}', None), ("[1]", None)])
def test_arguments_are_exported_as_the_tool_was_given_them(text, parsed):
    assert TraceCall(id="1", name="write", arguments=text).parsed == parsed


def test_min_reward_keeps_those_that_reach_it_and_counts_the_rest(tmp_path):
    folder = start_run(tmp_path / "run", ["law/a"], rollouts=5)
    for number, verdicts in enumerate(["PP", "PF", "FF"], 1):
        trace = {"nodes": [{"message": {"role": "assistant", "content": verdicts}, "sampled": True}]}
        add_rollout(folder, "law/a", verdicts, number).save_episode(json.dumps({"traces": [trace]}).encode())
    add_rollout(folder, "law/a", "PP", 4)
    add_unscored(folder, "law/a", 5)
    text = export(folder.path, "sft", tmp_path / "sft.jsonl", "--min-reward", 0.5)
    assert rows(tmp_path / "sft.jsonl") == [{"messages": [{"role": "assistant", "content": c}]} for c in ("PP", "PF")]
    assert "Left out: 1 with a reward under 0.5, 1 with no transcript, 1 with no score." in text


def test_results_leave_the_unknown_empty_and_text_as_text(tmp_path):
    folder = start_run(tmp_path / "run", ["law/a"], rollouts=4)
    add_rollout(folder, "law/a", "PF", 1, metrics={"lab_turns": 3}, cost=Cost(model=Spend(dollars=0.25)))
    add_rollout(folder, "law/a", "PP", 2, metrics={"lab_rare": -1}, cost=Cost(model=Spend(dollars=None)))
    add_unscored(folder, "law/a", 3, error='=HYPERLINK("x"),\nlost')
    assert "1 not run" in export(folder.path, "results", tmp_path / "results.csv")
    with (tmp_path / "results.csv").open() as file:
        table = list(csv.DictReader(file))
    assert [[row[name] for name in ("status", "reward", "cost_usd", "lab_turns", "lab_rare")] for row in table] == [
        ["scored", "0.5", "0.25", "3.0", ""],
        ["scored", "1.0", "", "", "-1.0"],
        ["error", "", "0.0", "", ""],
    ]
    assert (table[2]["area"], table[2]["error"]) == ("law", '\'=HYPERLINK("x"),\\nlost')


@pytest.mark.parametrize("form", ["sft", "atif", "results", "verdicts"])
def test_nothing_is_written_over_unasked_or_left_by_a_refusal(form, tmp_path):
    run, output = branching_run(tmp_path / "run").path, tmp_path / "output"
    assert "not a run folder" in export(tmp_path / "absent", form, output, expect=2)
    assert "1 with a reward under 0.9" in export(run, form, output, "--min-reward", 0.9, expect=2)
    assert "must be a number" in export(run, form, output, "--min-reward", "nan", expect=2)
    assert not output.exists()
    export(run, form, output)
    assert "--force" in export(run, form, output, expect=2)
    export(run, form, output, "--force")
    assert "is not a" in export(run, form, run / "run.json" if form == "atif" else run, "--force", expect=2)


def test_a_damaged_transcript_is_named(tmp_path):
    folder = write_run(tmp_path / "run", {"law/a": "P"})
    trace = {"nodes": [{"parent": 7, "message": {"role": "user"}}]}
    folder.rollout("law/a", 1).save_episode(json.dumps({"traces": [trace]}).encode())
    assert "law/a/1 is damaged" in export(folder.path, "sft", tmp_path / "sft.jsonl", expect=2)


def test_exporting_again_leaves_no_trajectory_that_is_now_left_out(tmp_path):
    folder, output = start_run(tmp_path / "run", ["law/a"], rollouts=2), tmp_path / "atif"
    trace = {"nodes": [{"message": {"role": "assistant", "content": "Done."}, "sampled": True}]}
    for number, verdicts in enumerate(["P", "F"], 1):
        add_rollout(folder, "law/a", verdicts, number).save_episode(json.dumps({"traces": [trace]}).encode())
    export(folder.path, "atif", output)
    (output / "notes.json").write_text("{}")
    export(folder.path, "atif", output, "--min-reward", 2, "--force", expect=2)
    assert len(list(output.rglob("*.json"))) == 3
    export(folder.path, "atif", output, "--min-reward", 1, "--force")
    assert set(output.rglob("*.json")) == {output / "notes.json", output / "law/a/1/trajectory.json"}
