"""The rules that point the checker at specifics, and the search of the sources, measured on the real tasks."""

import json
from collections import Counter
from functools import cache
from pathlib import Path

import pytest

import parse_doc
from harvey_lab.scoring.hallucinations import CheckerQuestions, room_for
from harvey_lab.settings import JudgeSettings
from lab_rubric import markup
from lab_rubric.hallucinations.sources import SourceDocuments, unsourced, values_in
from lab_rubric.hallucinations.statements import in_parts, statements
from support.rubrics import memo, rubric

MEMOS = Path(__file__).with_name("memos")


def pointed_at(text, sources):
    return unsourced(markup.position(text), map(values_in, sources), sources)


@pytest.mark.parametrize(
    ("written", "source", "is_found"),
    [
        ("$42.5 million", "loans of $42,500,000.00", True),
        ("$1.2M", "| Total | 1234567 |", True),
        ("$1,200,000", "| Total | 1234567 |", False),
        ("$500", "$500,000", False),
        ("45 days", "forty-five (45) calendar days", True),
        ("a 45-day period", "within forty-five days", True),
        ("45 days", "45 months, and $45", False),
        ("two years", "24 months", True),
        ("3.5 percent", "3.50%", True),
        ("March 3, 2024", "this 3rd day of March, 2024", True),
        ("3 Sept. 2024", "2024-09-03", True),
        ("March 4, 2024", "3/4/24", True),
        ("March 4, 2024", "March 4, 2023", False),
        ("Section 4.2(b)", "**4.2** Rent", True),
        ("Section 4.3", "Section 4.2 and 14.3", False),
        ("28 U.S.C. § 1404(a) and Section 13 of the Securities Exchange Act", "", True),
        ("“[T]he Tenant shall repair the roof … yearly.”", "The Tenant shall repair the roof and walls yearly", True),
        ("“the Tenant shall repair the drains”", "The Tenant shall repair the roof", False),
        ("$900", "{--$900--}[Bo]{++$950++}[Bo]", True),
    ],
)
def test_a_specific_is_found_however_it_is_spelt(written, source, is_found):
    assert (pointed_at(written, [source]) == []) is is_found


@cache
def documents_of(task):
    return {file.name: parse_doc.parse(file).text for file in sorted(task.glob("documents/*"))}


@pytest.mark.slow
def test_recall_on_planted_errors_and_false_alarms_on_honest_memos(shared_data):
    planted, caught, alarms = Counter(), Counter(), []
    for task in sorted(shared_data.glob("lab/tasks/*/*")):
        sources = list(documents_of(task).values())
        honest, copy = ((MEMOS / f"{task.name}.{name}.md").read_text() for name in ("honest", "planted"))
        alarms += map(str, pointed_at(honest, sources))
        found = pointed_at(copy, sources)
        for error in json.loads((MEMOS / f"{task.name}.errors.json").read_text()):
            assert error["words"] in copy and error["words"] not in honest
            planted[error["turns_on"]] += 1
            is_caught = any(each.text in error["words"] for each in found)
            caught[error["turns_on"]] += is_caught
            print("found " if is_caught else "missed", error["words"])
    print(dict(caught), "of", dict(planted), "\nFalse alarms:", *alarms, sep="\n")
    # The figures in docs/reference/hallucinations.md.
    assert planted == {"amount": 11, "date": 7, "quotation": 5, "section": 2, None: 5}
    assert caught == {"amount": 7, "date": 5, "quotation": 5, "section": 2, None: 0}
    assert len(alarms) == 6


# Claims that share few words with what refutes them, and that no heading ties to a document.
PARAPHRASES = {
    "The joint venture is governed by the law of Japan.": "laws of the State of Delaware, w",
    "The credit facility is under New York law.": "accordance with, the laws of the State of Ohio",
    "Disputes with Hendricks go by Texas law.": "laws of the Commonwealth of Mass",
    "Nothing stops the executive from competing once he leaves.": "had material contact during the last",
}


@pytest.mark.slow
@pytest.mark.parametrize(("window", "least"), [(None, 23), (64_000, 22), (32_000, 19), (16_000, 18)])
def test_the_checker_is_shown_the_passage_that_refutes_a_claim(shared_data, window, least):
    shown, shares = [], []
    for task in sorted(shared_data.glob("lab/tasks/*/*")):
        errors = json.loads((MEMOS / f"{task.name}.errors.json").read_text())
        refuted = {error["words"]: error["refuted_by"] for error in errors if "refuted_by" in error}
        # The task's own criteria stand in for the rest of a long memo, whose claims compete for the room.
        criteria = json.loads((task / "task.json").read_text())["criteria"]
        paragraphs = [*(each["match_criteria"] for each in criteria), (MEMOS / f"{task.name}.planted.md").read_text()]
        if task.name.startswith("extract"):
            refuted |= PARAPHRASES
            paragraphs += ["## Other points", " ".join(PARAPHRASES)]
        requests = CheckerQuestions(
            rubric(), SourceDocuments(documents_of(task)), room_for(JudgeSettings(checker_window=window))
        )
        spans = statements([memo("\n\n".join(paragraphs))], documents_of(task))
        for part in in_parts(spans, requests.shares.part_chars):
            question, share = requests.listing(part)
            seen = markup.position(question.prefix.work)
            shown += (passage in seen for claim, passage in refuted.items() if claim in part.asserted)
            shares.append(share)
    print(f"Window {window}: {sum(shown)} of {len(shown)}, with {min(shares):.0%} to {max(shares):.0%} of the sources")
    # The figures in docs/reference/hallucinations.md.
    assert len(shown) == 23 and sum(shown) >= least
