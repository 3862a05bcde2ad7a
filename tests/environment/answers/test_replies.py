import pytest

from harvey_lab.scoring.answers import answer_and_quote, named_agents, yes_or_no


@pytest.mark.parametrize(
    ("reply", "named"),
    [
        ("redline", ["redline"]),
        ("I would pick **Contract Review**.", ["contract-review"]),
        ('{"agent": "contract_review"}', ["contract-review"]),
        ("review, certainly review", ["review"]),
        ("_redline_", ["redline"]),
        ("redline or contract-review", ["redline", "contract-review"]),
        ("the redliner, or lease-review", []),
        ("", []),
    ],
)
def test_an_agent_is_named_only_by_its_whole_name(reply, named):
    assert named_agents(reply, ["review", "redline", "contract-review"]) == named


@pytest.mark.parametrize(
    ("reply", "label"),
    [
        ("Yes", "Yes"),
        (" no.", "No"),
        ("Label: **YES**", "Yes"),
        ("No\nIt is silent.", "No"),
        ("No the clause is silent", "No"),
        ("Yes, no copy is barred.", "Yes"),
        ("Yes\n\nClause: another\nLabel: No", "Yes"),
        ("No licence is granted, so the answer is yes.", "Yes"),
        ("It is silent.\n\nNo", "No"),
        ('{"answer": "No"}', "No"),
        ("No licence is granted.", None),
        ("Yes or No", None),
        ("Yes. No.", None),
        ("Yesterday", None),
        ("Not sure", None),
        ("", None),
    ],
)
def test_a_label_is_read_only_where_it_is_plainly_given(reply, label):
    assert yes_or_no(reply) == label


@pytest.mark.parametrize(
    ("reply", "fields"),
    [
        ('Here:\n```json\n{"Answer": 30, "quote": "a {b}\nc"}\n```', ("30", "a {b}\nc")),
        ('**Answer:** Oregon\n**Quote:** "the laws of Oregon"', ("Oregon", "the laws of Oregon")),
        ('{"answer": ["a", "b"], "quote": null}', ("", "")),
        ('{"answer": "cut off', ("", "")),
        ('{"a":' * 5000, ("", "")),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_an_answer_and_its_quote_are_read_from_json_or_labelled_lines(reply, fields):
    assert answer_and_quote(reply) == fields
