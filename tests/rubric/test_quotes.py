import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from lab_rubric.checks import Checks
from lab_rubric.criteria import QuoteCheck
from lab_rubric.quotes import audit_quotes, find_quotes, verify_quote
from support.rubrics import memo

SOURCE = "The Supplier shall, within 30 days,\n  indemnify the Buyer’s Affiliates against all Losses."
seeded = settings(derandomize=True, database=None, deadline=None)
words = st.lists(st.text("abcXY019,.;$é漢", min_size=3, max_size=9), min_size=3, max_size=30)
spaces = st.text(" \t\n\r\u00a0\u2003", min_size=1, max_size=3)


@pytest.mark.parametrize(
    ("quote", "expected"),
    [
        ("within 30 days, indemnify the Buyer’s", True),
        (" The  Supplier\tshall ", True),
        ("within 60 days, indemnify", False),
        ("within 30 days indemnify", False),
        ("the supplier shall", False),
        ("The Vendor shall, within", False),
        ("The Supplier shall ... indemnify", False),
        ("the Buyer's Affiliates", False),
        ("TheSupplier shall", False),
        ("to the fullest extent permitted by law", False),
        ("", False),
    ],
)
def test_only_white_space_may_differ(quote, expected):
    assert verify_quote(quote, SOURCE) is expected


@pytest.mark.parametrize(("length", "expected"), [(9, False), (10, True), (600, True), (601, False)])
def test_an_answers_quote_is_10_to_600_characters_long(length, expected):
    assert verify_quote(f"  {'x' * length}  ", "x" * 700) is expected


@seeded
@given(words, words, spaces, spaces)
def test_any_passage_verifies_however_it_is_spaced(passage, around, in_quote, in_source):
    assert verify_quote(in_quote.join(passage), in_source.join([*around, *passage, *around]))


@seeded
@given(words, st.data())
def test_any_edit_of_one_character_is_rejected(passage, data):
    source = f"[{' '.join(passage)}]"
    at = data.draw(st.integers(1, len(source) - 2))
    put = data.draw(st.sampled_from(["", "7", "…", source[at].swapcase(), source[at] + "z"]))
    edited = source[:at] + put + source[at + 1 :]
    assume(edited != source)
    assert not verify_quote(edited, source)


@seeded
@given(st.lists(words, min_size=1, max_size=4), spaces)
def test_the_audits_fast_search_misses_no_passage_and_passes_no_altered_one(passages, space):
    true = {" ".join(passage[:4]) for passage in passages}
    altered = {f"{quote} not" for quote in true}
    audit = audit_quotes([f"“{quote}”" for quote in true | altered], [space.join(each) for each in passages])
    assert (set(audit.found), set(audit.unverified)) == (true, altered)


LONG = " ".join(f"The Tenant shall keep part {number} in repair." for number in range(20))
DEED = (
    '4.1 "Change of Control" means a sale of most of the Buyer\'s shares.\n\n'
    f"4.2 The Tenant shall pay $500,000 within 130 days.\n\n{LONG}\n\n> We never agreed\n> to any of that."
)


@pytest.mark.parametrize(
    ("text", "found", "unverified"),
    [
        (f"“{LONG}”", 1, 0),
        (f"> {LONG}", 1, 0),
        (f"> {LONG} And the roof.", 0, 1),
        ("> “Change of Control” means a sale of most of the Buyer’s shares.", 1, 0),
        ("“‘Change of Control’ means a sale,” it says.", 1, 0),
        ('> "4.1 "Change of Control" means a sale of most"', 1, 0),
        ("> “Change of Control” means any sale at all.", 0, 1),
        ("> The Landlord bears the cost of “a sale of most” shares.", 0, 1),
        ("> NO “Change of Control” SHALL EVER BIND THE TENANT", 0, 1),
        ("> The Tenant shall pay $500,000 (Deed § 4.2(b), emphasis added).", 1, 0),
        ("> The Tenant shall pay $500,000\n>\n> — deed.docx, clause 4.2", 1, 0),
        ("> Section 4.2 provides: “The Tenant shall pay”", 1, 0),
        ("> The Tenant shall pay (but never for the roof)", 0, 1),
        ("“… shall pay $500,000.” and “We never agreed to any of that”", 2, 0),
        ("“shall pay $500” or “30 days. The Tenant”", 0, 2),
        ("“The Tenant shall … in repair”", 0, 1),
        ("“The Tenant is never liable.\n\n“The Tenant shall pay”", 1, 1),
        (
            "The deed (the “Harbour Deed”) and its schedules (together, “Deal Papers”). The “Harbour Deed” is short.",
            0,
            0,
        ),
        ("“Key Contracts” means these, which we call the “Material Ones”, at the end (the “closing date”).", 0, 0),
        ("See § 4 (“The Tenant may never leave”), on the “Exit Penalty”.", 0, 2),
        ('A1: Paid\n[Formula] A1: =IF(B1>0,"Overdue invoice","Paid in full")', 0, 0),
        ('A1: [not computed: =INDIRECT("Rates and fees!"&T[Row])] | B1: “an invented passage”', 0, 1),
        ('We used =IF(B1 > 0, "Overdue invoice", "Paid in full") for “an invented passage”.', 0, 1),
    ],
    ids=lambda value: str(value)[:40],
)
def test_the_check_and_the_metric_share_one_rule(text, found, unverified):
    audit = audit_quotes([text], [DEED])
    assert (len(audit.found), len(audit.unverified)) == (found, unverified)
    passed, _ = Checks({"deed.docx": DEED}).apply(QuoteCheck(kind="quote"), [memo(text)])
    assert passed is (found > 0 and not unverified)


@pytest.mark.parametrize(
    ("text", "quotes"),
    [
        ('A "Term" is "the first passage" and "the first passage".', ["the first passage"]),
        ("“each “Party” shall sign”", ["each “Party” shall sign"]),
        ("‘the Buyer’s own risk’, the sellers’ agent’s view", ["the Buyer’s own risk"]),
        ("« le bail est nul » und „der Vertrag gilt“", ["le bail est nul", "der Vertrag gilt"]),
        ('A 12" pipe and a 14" pipe', []),
        ('A stray " mark and "one more\n\nThen "the real passage" here', ["the real passage"]),
        ("It says:\n> The Supplier\n> shall pay.\n\nSo.", ["The Supplier shall pay."]),
        ("> “The Supplier shall pay.” (clause 4)", ["The Supplier shall pay."]),
    ],
)
def test_quotations_are_found_by_their_marks(text, quotes):
    assert find_quotes(text) == quotes


def test_the_audit_reads_through_markup_to_either_side_of_a_redline():
    source = "Pay **within** {--30--}[A]{++60++}[A] {==days==}{>>A: too long for us<<} of the $500,000 invoice"
    found = ("within 30 days", "within 60 days,", "too long for us")
    unverified = ("within 3060 days", "days of the $500.")
    text = " ".join(f"“*{quote}*”" for quote in found + unverified) + " {--“a deleted invention”--}[B]"
    audit = audit_quotes([text], [source])
    assert (audit.found, audit.unverified) == (found, unverified)


def test_a_quotation_runs_over_a_pleadings_line_and_page_numbers():
    source = "## Page 1\n\n[line 28]   deliver the equipment\n\n## Page 2\n\n[line 1]   within fourteen days"
    assert audit_quotes(["“the equipment within fourteen days”"], [source]).unverified == ()


def test_the_audit_reads_no_more_sources_than_it_needs():
    sources = iter(["nothing here", SOURCE, "unread"])
    assert audit_quotes(["no quotation"], sources).found == ()
    assert audit_quotes(["“against all Losses”"], sources).found == ("against all Losses",)
    assert list(sources) == ["unread"]
