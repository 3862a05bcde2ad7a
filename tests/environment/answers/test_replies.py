import pytest

from harvey_lab.scoring.answers.replies import answer_and_quote, gives_answer, named_agents, yes_or_no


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


@pytest.mark.parametrize(
    ("answer", "expected", "is_right"),
    [
        ("At least 90  Days.", "90 days", True),
        ("$250000", "$250,000", True),
        ("$250,000.00", "$250,000", True),
        ("US$250,000", "$250,000", True),
        ("190 days", "90 days", False),
        ("1.4 hours", "4 hours", False),
        ("$250,000,000", "$250,000", False),
        ("$250,000.50", "$250,000", False),
        (", ".join(f"{days} days" for days in range(100)), "90 days", False),
    ],
)
def test_an_answer_must_hold_the_expected_words_and_numbers_whole(answer, expected, is_right):
    assert gives_answer(answer, expected) is is_right


DAYS = ("45 days", "forty-five days")


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("It is not 45 days", DAYS),
        ("It isn't 45 days, it is 60 days.", DAYS),
        ("I do not think it is forty-five days", DAYS),
        ("60 days rather than 45 days", DAYS),
        ("45 days is incorrect", DAYS),
        (", ".join(f"{days} days" for days in range(5, 65, 5)), DAYS),
        ("10, 15, 20, 30 or 45 days", DAYS),
        ("10 15 20 30 45 days", DAYS),
        ("30/45 days", DAYS),
        ("45 days or 60 days", DAYS),
        ("30 days\n45 days", DAYS),
        ("thirty days, forty-five days or ninety days", DAYS),
        ("10 days for one, 45 days for another, 60 days for a third", DAYS),
        ("$100,000, $250,000 or $500,000", ("$250,000",)),
        ("March 3, 2024 or April 9, 2024", ("March 3, 2024",)),
        ("The agreement is not governed by the laws of the State of Oregon", ("Oregon",)),
        ("Oregon or Washington", ("Oregon",)),
        ("Ohio, Oregon, Texas", ("Oregon",)),
        ("Ohio Texas Utah Maine Oregon Iowa Idaho", ("Oregon",)),
        ("Delaware, maybe Oregon", ("Oregon",)),
        ("It is not **45 days**", DAYS),
        ("It is *not* 45 days", DAYS),
        ("not US$250,000", ("$250,000",)),
        ("not $250,000", ("250,000",)),
        ("15\u201330\u201345 days", DAYS),
        ("between 30 and 45 days", DAYS),
        ("2 weeks, 1 month, 45 days, 1 year", DAYS),
        ("thirty (30), forty-five (45) or sixty (60) days", ("45",)),
        ("Section 1, Section 2, Section 4.2, Section 5", ("Section 4.2",)),
        ("Section 1, Section 2, Section 4.2, Section 5", ("4.2",)),
        ("Ohio. Oregon. Texas. Utah.", ("Oregon",)),
        ("Ohio - Oregon - Texas", ("Oregon",)),
        ("Oregon, Ohio and Texas", ("Oregon",)),
        ("Oregon, Ohio, Texas", ("Oregon",)),
        ("Delaware; New York; California", ("Delaware",)),
        ("Oregon, Ohio, Texas, Utah, Maine", ("Oregon",)),
        ("The State of Ohio or the State of Oregon", ("Oregon",)),
        ("Yes or no", ("No",)),
    ],
)
def test_an_answer_that_denies_the_expected_one_or_guesses_is_wrong(answer, expected):
    assert not gives_answer(answer, *expected)


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("Not less than 45 days", DAYS),
        ("No later than 45 days before the term ends", DAYS),
        ("45 days, not 30 days", DAYS),
        ("Not 30 days but 45 days", DAYS),
        ("45 days or more", DAYS),
        ("45 days (forty-five days)", DAYS),
        ("Under Section 4.2, 45 days", DAYS),
        ("45 days, or 10 days for cause", DAYS),
        ("It does not renew if notice is given 45 days before the 12 month term ends", DAYS),
        ("Within 4 hours of detecting an excursion of more than 20 minutes", ("4 hours",)),
        ("Liability shall not exceed $250,000", ("$250,000",)),
        ("$250,000 or the fees paid, whichever is greater", ("$250,000",)),
        ("On March 3, 2024", ("March 3, 2024",)),
        ("Portland, Oregon, USA", ("Oregon",)),
        ("Oregon, not Washington", ("Oregon",)),
        ("Oregon law, without regard to its conflict or choice of law rules", ("Oregon",)),
        ("Acme Holdings, Inc., a Delaware corporation", ("Acme Holdings",)),
        ("not assignable", ("not assignable",)),
        ("cash or check", ("cash or check",)),
        ("thirty (30) days", ("30",)),
        ("one hundred and eighty (180) days", ("180",)),
        ("five percent (5%)", ("5",)),
        ("30 days after the 1st invoice", ("30",)),
        ("1.5% per month (18% per annum)", ("1.5%",)),
        ("$250,000 per claim and $1,000,000 in the aggregate", ("$250,000",)),
        ("90 days (3 months)", ("90 days",)),
        ("Not only 45 days, but also in writing", DAYS),
        ("Section 4.2", ("4.2",)),
        ("Jane Smith, CEO, Acme", ("Jane Smith",)),
        ("Delaware, Court of Chancery, Wilmington", ("Delaware",)),
        ("The Court Of Chancery Of The State Of Delaware", ("Delaware",)),
        ("St. Louis, Missouri", ("Missouri",)),
    ],
)
def test_a_limit_a_contrast_or_a_qualifier_is_still_an_answer(answer, expected):
    assert gives_answer(answer, *expected)
