import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from lab_rubric.quotes import audit_quotes, find_quotes, verify_quote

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
def test_a_quote_is_10_to_600_characters_long(length, expected):
    assert verify_quote(f"  {'x' * length}  ", "x" * 700) is expected
    assert bool(audit_quotes([f"“{'x' * length}”"], ["x" * 700]).found) is expected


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
@given(st.lists(words, min_size=1, max_size=4), st.lists(words, max_size=4), spaces)
def test_the_audits_fast_search_agrees_with_the_plain_rule(passages, inventions, space):
    sources = [space.join(passage) for passage in passages]
    quotes = [" ".join(quote) for quote in [*(p[:4] for p in passages), *(p[1:] for p in passages), *inventions]]
    audit = audit_quotes([f"“{quote}”" for quote in quotes], sources, closing_punctuation=False)
    assert set(audit.found) == {quote for quote in quotes if any(verify_quote(quote, s) for s in sources)}
    assert set(audit.found + audit.unverified) == {quote for quote in quotes if len(quote) >= 10}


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


def test_the_audit_reads_no_more_sources_than_it_needs():
    sources = iter(["nothing here", SOURCE, "unread"])
    assert audit_quotes(["no quotation"], sources).found == ()
    assert audit_quotes(["“against all Losses”"], sources).found == ("against all Losses",)
    assert list(sources) == ["unread"]
