import pytest
from pydantic import ValidationError

from harvey_lab.scoring.grading import grade, judge_calls
from harvey_lab.settings import JudgeSettings
from lab_rubric import checks
from lab_rubric.errors import RubricError
from support.rubrics import criterion, memo, rubric

CELLS = {
    "Notes": {"A1": ("Draft", "Draft")},
    "Fees": {"B4": ("$1,250.01", 1250.01), "B5": ("TRUE", True), "B6": ("1", 1.0), "B7": ("12", "12")},
}
SOURCES = {"deal/lease.docx": "The **Tenant** shall pay\nwithin 30 days.", "mail.eml": "We never agreed to that."}


async def passes(check, *files, names=("memo.docx",), sources=SOURCES):
    task = rubric([criterion(1, check=check)], names)
    assert judge_calls(task, JudgeSettings()) == 0
    return (await grade(task, files, JudgeSettings(), sources=sources)).reward == 1


@pytest.mark.parametrize(
    ("text", "is_there"),
    [
        ("NET 60\n days", True),
        ("net **6**0 <u>days</u>", True),
        ("net _60_\u00a0days", True),
        ("net 6\u200d0<br>days", True),
        ("net 60[^1] days", True),
        ("net {--30--}[Us]{++60++}[Us] days", True),
        ("net {==60==}{>>Ann: why?<<} days", True),
        (r"{\--net 60 days--\}[Typed]", True),
        ("Terms: {--net 60 days--}[Them]", False),
        ("Terms: {++{--net 60 days--}[Us]++}[Them]", False),
        ("Terms: ~~net 60 days~~", False),
        ("{==Terms==}{>>Ann: net 60 days<<}", False),
        ("{++Terms++}[net 60 days]", False),
    ],
)
async def test_text_checks_read_the_documents_position(text, is_there):
    assert await passes({"kind": "contains", "text": "net 60 days"}, memo(text)) is is_there
    assert await passes({"kind": "absent", "text": "net 60 days"}, memo(text)) is not is_there


async def test_escapes_and_typography_make_no_difference():
    assert await passes({"kind": "contains", "text": "Buyer's A|B 1-2 a_b"}, memo(r"Buyer’s A\|B 1–2 a\_b"))


async def test_case_can_be_made_to_matter():
    assert not await passes({"kind": "contains", "text": "Buyer", "case_sensitive": True}, memo("the buyer"))


async def test_absent_fails_unless_every_file_is_there_and_says_something():
    check = {"kind": "absent", "text": "guarantee"}
    assert not await passes(check)
    assert not await passes(check, memo(), names=("memo.docx", "letter.docx"))
    assert not await passes(check, memo("{--Everything.--}[Us]"))


@pytest.mark.parametrize(("text", "expected"), [("{++60++}[Us]", True), (r"{\++60++\}[Us]", False), ("60", False)])
async def test_a_regex_can_demand_a_real_tracked_change(text, expected):
    assert await passes({"kind": "regex", "pattern": r"\{\+\+60\+\+\}"}, memo(text)) is expected


async def test_a_pattern_typed_with_straight_marks_finds_curly_ones():
    assert await passes({"kind": "regex", "pattern": 'Seller\'s "Term"'}, memo("The Seller’s “Term” ends."))


async def test_text_that_makes_a_regex_run_away_fails(monkeypatch):
    monkeypatch.setattr(checks, "REGEX_SECONDS", 0.05)
    assert not await passes({"kind": "regex", "pattern": r"^(a|aa)+$"}, memo("a" * 80 + "!"))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"cell": "B4", "equals": 1250.01}, True),
        ({"cell": "$b$4", "equals": 1250, "tolerance": 0.01}, True),
        ({"cell": "B4", "equals": 1250}, False),
        ({"cell": "B4", "equals": "$1,250.01"}, True),
        ({"cell": "B5", "equals": True}, True),
        ({"cell": "B5", "equals": 1}, False),
        ({"cell": "B6", "equals": True}, False),
        ({"cell": "B7", "equals": 12}, False),
        ({"cell": "Z9", "equals": 0}, False),
        ({"sheet": "Costs", "cell": "B4", "equals": 1250.01}, False),
        ({"sheet": None, "cell": "A1", "equals": "draft"}, True),
    ],
)
async def test_a_cell_check_compares_like_with_like(fields, expected):
    assert await passes({"kind": "cell", "sheet": "fees", **fields}, memo(cells=CELLS)) is expected


@pytest.mark.parametrize(
    ("text", "source", "expected"),
    [
        ("It says “Tenant shall pay within 30 days”.", None, True),
        ("It says “Tenant shall pay within 30 days”.", "lease.docx", True),
        ("It says “Tenant shall pay within 30 days”.", "mail.eml", False),
        ("“We never agreed” and “pay within 60 days”", None, False),
        ("It says “Tenant shall pay.”", None, True),
        ("It quotes nothing.", None, False),
    ],
)
async def test_a_quote_check_needs_quotations_and_all_of_them_exact(text, source, expected):
    assert await passes({"kind": "quote", "source": source}, memo(text)) is expected


async def test_a_quote_check_on_an_unknown_source_is_the_tasks_fault():
    with pytest.raises(RubricError, match=r"deed\.docx"):
        await passes({"kind": "quote", "source": "deed.docx"}, memo())


@pytest.mark.parametrize(
    ("check", "cause"),
    [
        ({"kind": "regex", "pattern": "(open"}, "not a valid regular expression"),
        ({"kind": "contains", "text": " "}, "must not be blank"),
        ({"kind": "cell", "cell": "4B", "equals": 1}, "pattern"),
        ({"kind": "cell", "cell": "B4", "equals": 1, "tolerence": 1}, "tolerence"),
        ({"kind": "includes", "text": "x"}, "'contains'"),
    ],
)
def test_a_bad_check_is_refused_at_load(check, cause):
    with pytest.raises(ValidationError, match=cause):
        criterion(1, check=check)


def test_a_rubric_needs_criteria_with_distinct_ids():
    with pytest.raises(ValidationError, match="at least 1"):
        rubric([])
    with pytest.raises(ValidationError, match="repeat: C1"):
        rubric([criterion(1), criterion(1)])
