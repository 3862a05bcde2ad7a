"""The probes, and the reported and ordinary files, of ../shared/data read as their `expect.json` says."""

import json
import re
from pathlib import Path

import pytest

from lab_rubric.quotes import audit_quotes
from support.skills import make_docx, redline, run_script, text

DATA = Path(__file__).resolve().parents[3] / "shared/data/reading"
CASES = [
    pytest.param(listing.parent / name, expected, id=name)
    for listing in sorted([*DATA.glob("*/expect.json"), *DATA.parent.glob("ordinary/expect.json")])
    for name, expected in json.loads(listing.read_text()).items()
]

pytestmark = pytest.mark.skipif(not CASES, reason="the test files in ../shared/data are absent")


def plain(words):
    return " ".join(re.sub(r"\*|</?u>", "", words).split())


@pytest.mark.parametrize(("path", "expected"), CASES)
def test_a_file_reads_as_expected(tmp_path, path, expected):
    if path.suffix == ".md":
        found = text(make_docx(tmp_path, path.read_text()))
    elif (edits := path.with_suffix(".edits.json")).exists():
        found = text(redline(tmp_path, path, edits.read_text()), "accept")
    else:
        found = text(path)
    found = plain(found)
    changes = " ".join(re.findall(r"\{(?:\+\+|--).*?(?:\+\+|--)\}", found))
    assert [words for words in expected["see"] if plain(words) not in found] == []
    assert [words for words in expected["unseen"] if plain(words) in found] == []
    assert [words for words in expected.get("once", ()) if found.count(words) > 1] == []
    assert [words for words in expected.get("marked", ()) if words not in changes] == []


def test_the_workbook_with_narrow_columns_gets_a_warning(capsys):
    run_script("check_deliverable.py", "too-narrow.xlsx", "--folder", DATA / "reported")
    assert re.search(r"WARNING: .*###.*Summary!B5", capsys.readouterr().out)


def test_a_true_quotation_of_a_pleading_verifies_over_a_line_end():
    for name, quotes in json.loads((DATA.parent / "ordinary/quotes.json").read_text()).items():
        source = text(DATA.parent / "ordinary" / name)
        for quote in quotes["verifies"] + quotes["fails"]:
            assert bool(audit_quotes([f"It says “{quote}”."], [source]).found) == (quote in quotes["verifies"])
