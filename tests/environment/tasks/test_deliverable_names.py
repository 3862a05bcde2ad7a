import json

import pytest

from harvey_lab.tasks.sources.task_fields import names_in_instructions


@pytest.mark.parametrize(
    ("instructions", "names"),
    [
        ("Review `draft.docx`.\n\n### Output:\nturn-3-v3.0.docx\nlist.xlsx", "turn-3-v3.0.docx|list.xlsx"),
        ("### Output:\na.docx\n\nAddress it as in playbook.docx.", "a.docx"),
        ("### Output:\na.docx\n\nplaybook.docx sets out our positions.", "a.docx"),
        ("### Output:\n\na.docx\n\nb.xlsx\n", "a.docx|b.xlsx"),
        ("## Deliverables\n- `a.docx`: a redline of `draft.docx`\n  for the client\n- **b.xlsx**", "a.docx|b.xlsx"),
        ("**Output:**\n1. a.docx\n2. b.md (short)", "a.docx|b.md"),
        ("Read `lease.docx`. Output: `a.docx` and `b.docx`.", "a.docx|b.docx"),
        ("Output: a.docx (a redline of draft.docx), b.xlsx.", "a.docx|b.xlsx"),
        ("Output: `Board Memo.docx`", "Board Memo.docx"),
        ("### Output:\nBoard Memo (final).docx\nb.xlsx", "Board Memo (final).docx|b.xlsx"),
        ("### Output:\nA memo to the board, saved as a.docx", "a.docx"),
        ("### Output:\n/workspace/output/a.docx", "a.docx"),
        ("Produce (1) `a.docx`, using our template (`form.docx`); and (2) `b.docx`.", "a.docx|b.docx"),
        ("Review `draft.docx` against `playbook.docx` and write `memo.docx`.", "memo.docx"),
        ("Prepare a redline of `draft.docx` and save it as `redline.docx`.", "redline.docx"),
        ("Review the vendor's draft `msa.docx`. Produce `memo.docx`.", "memo.docx"),
        ("Draft a memo on the risks in `lease.docx`.", ""),
        ("Draft a memo based on `lease.docx`.", ""),
        ("Write `memo.docx` comparing `a.docx` with `b.docx`.", "memo.docx"),
        ("Produce a memo (`memo.docx`) and a schedule (`sums.xlsx`).", "memo.docx|sums.xlsx"),
        ("Which matters mention budget.xlsx?", ""),
    ],
)
def test_names_are_those_to_write_and_never_those_to_read(instructions, names):
    assert "|".join(names_in_instructions(instructions)) == names


def test_all_real_instructions_without_a_map_give_the_right_names(shared_data):
    rows = [json.loads(line) for line in (shared_data / "lab/instructions-without-map.jsonl").read_text().splitlines()]
    in_prose = {"scenario-02": ["redline-pinnacle-msa.docx", "issues-risk-memo.docx"], "scenario-03": []}
    assert len(rows) == 46
    for row in rows:
        _, heading, listed = row["instructions"].partition("### Output:\n")
        expected = listed.split("\n\n")[0].split() if heading else in_prose[row["task_id"].rsplit("/", 1)[1]]
        assert list(names_in_instructions(row["instructions"])) == expected
