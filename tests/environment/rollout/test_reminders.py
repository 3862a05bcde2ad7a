import pytest

from harvey_lab import open_rollout
from harvey_lab.rollout.prompt import reminder
from harvey_lab.settings import Settings
from support.command_line import harvey_lab, run_flags
from support.model import call
from support.sandboxes import docx_bytes


def test_they_ride_on_the_last_result_as_the_turns_run_out(memo):
    two = {"tool_calls": call("read", file_path="lease.txt").message["tool_calls"] * 2}
    with open_rollout(**memo, reminders=True, max_turns=5) as rollout:
        turns = [[answer["content"] for answer in rollout.step(two)] for _ in range(5)]
    assert {first for first, _ in turns} == {"The rent is $10."}
    notes = [last.removeprefix("The rent is $10.").strip().partition(".")[0] for _, last in turns]
    assert notes == ["", *(f"[Reminder: You have {left} left" for left in ("3 replies", "2 replies", "1 reply")), ""]


def test_there_are_none_unless_asked_for(memo):
    with open_rollout(**memo, max_turns=2) as rollout:
        assert rollout.call("glob", {"pattern": "*"}) == "documents/lease.txt"
        assert "reminder" not in rollout.messages[0]["content"]


def test_the_context_is_known_from_the_usage(memo):
    def read(tokens):
        usage = {"prompt_tokens": tokens, "completion_tokens": 96}
        return rollout.step(call("read", file_path="lease.txt").message, usage)[0]["content"]

    with open_rollout(**memo, reminders=True, context_window=32_000) as rollout:
        assert read(3000) == "The rent is $10."
        assert "About 4,900 tokens of context are left. Save your work" in read(27_000)


@pytest.mark.parametrize(
    ("settings", "turns", "seconds", "context", "expected"),
    [
        ({}, 179, 256, (100_000, 200_000), ""),
        ({}, 180, 1000, None, "You have 20 replies left. Save your work"),
        ({}, 1, 250, None, "You have 4 minutes of time left. Save your work"),
        ({"sandbox_minutes": 0, "task_timeout": 100}, 1, 20.5, None, "You have 20 seconds of time left."),
        ({"sandbox_minutes": 0}, 1, float("inf"), None, ""),
        ({}, 1, 1000, (149_000, 200_000), "About 50,000 tokens of context are left. Save your work"),
        ({}, 1, 1000, (31_900, 32_000), "About 0 tokens"),
        ({"context": "compact"}, 1, 1000, (20_000, 32_000), "your history will be replaced by your notes. Save to a"),
    ],
)
def test_each_limit_is_named_only_near_its_end(settings, turns, seconds, context, expected):
    note = reminder(Settings(**settings), turns, seconds, context, added=4000)
    assert expected in note and bool(note) == bool(expected) and "\n" not in note


def test_glob_gives_the_length_of_each_documents_text(memo, memo_tasks):
    (memo_tasks / "law/memo/documents/deed.docx").write_bytes(docx_bytes("§ é " * 500))
    with open_rollout(**memo, reminders=True) as rollout:
        length = len(rollout.call("read", {"file_path": "deed.docx"}))
        rollout.call("write", {"file_path": "output/a.md", "content": "12345"})
        listing = f"documents/deed.docx ({length:,} characters)\ndocuments/lease.txt (16 characters)"
        assert rollout.call("glob", {"pattern": "*"}) == listing
        assert rollout.call("glob", {"pattern": "*", "path": "output"}) == "output/a.md (5 bytes)"


def test_the_prompt_tells_of_compaction_only_when_it_is_on(memo_tasks, memo_model, word_judge, tmp_path):
    for context in ("stop", "compact"):
        harvey_lab(*run_flags(memo_tasks, tmp_path / context, memo_model, word_judge, context=context))
    added = memo_model.requests[-1].system.removeprefix(memo_model.requests[0].system)
    assert added.startswith("\n\nWhen your context is nearly full, you will be asked to write notes")
