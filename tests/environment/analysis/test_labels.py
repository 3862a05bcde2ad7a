import csv
import json
import zipfile

import pytest
from openpyxl import load_workbook

from support.command_line import harvey_lab
from support.judge import ScriptedJudge

# The run gave PFFP to rollout 1 and PPFP to rollout 2, so each task has one false pass and two false fails.
TRUTH = {1: "PPPP", 2: "FPFP"}


@pytest.fixture
def workbook(run, tmp_path):
    harvey_lab("export", run, "--format", "labels", "-o", path := tmp_path / "labels.xlsx")
    return path


@pytest.fixture
def rows(workbook):
    header, *body = load_workbook(workbook)["Labels"].values
    rows = [dict(zip(header, row, strict=True)) for row in body]
    for row in rows:
        row["Label"] = {"P": "pass", "F": "fail"}[TRUTH[row["Rollout"]][int(row["Criterion"][2:]) - 1]]
    return rows


def save(rows, path, workbook=None, **dialect):
    if path.suffix == ".xlsx":
        book = load_workbook(workbook)
        for cell, row in zip(book["Labels"]["H"][1:], rows, strict=True):
            cell.value = row["Label"]
        book.save(path)
    else:
        with path.open("w", newline="", encoding="utf-8-sig") as file:
            csv.writer(file, **dialect).writerows([list(rows[0]), *(row.values() for row in rows)])
    return path


def compare(run, path, *flags):
    printed = harvey_lab("audit", run, "--labels", path, "--sample", 0, *flags).text
    return json.loads((run / "audit.json").read_text())["labels"] | {"printed": printed}


def counts(result):
    return [(j["judge"], j["verdicts_from"], j["false_passes"], j["false_fails"]) for j in result["judges"]]


def test_the_workbook_shows_the_work_as_text_and_nothing_of_its_score(workbook):
    book = load_workbook(workbook)
    labels = book["Labels"]
    assert [cell.value for cell in labels["H"]] == ["Label", *[None] * 16]
    for row in labels.iter_rows(min_row=2):
        start = book["Work"][row[3].hyperlink.location.partition("!")[2]]
        memo = start.offset(row=4)
        assert start.value.startswith(row[3].value)
        assert (memo.value[:7], memo.value.count("<"), memo.data_type) == ("=SUM(1)", row[1].value, "s")
    with zipfile.ZipFile(workbook) as parts:
        whole = b"".join(map(parts.read, parts.namelist())).decode()
    assert [word for word in ("secret-model", "Scripted", "deepseek") if word in whole] == []
    assert book.sheetnames == ["Labels", "Work", "How to label"]


@pytest.mark.parametrize(("name", "dialect"), [("a.xlsx", {}), ("a.csv", {}), ("a.csv", {"delimiter": ";"})])
def test_labels_give_the_errors_and_kappa_of_the_runs_judge_for_nothing(
    run, judge, workbook, rows, tmp_path, name, dialect
):
    result = compare(run, save(rows, tmp_path / name, workbook, **dialect))
    assert counts(result) == [("deepseek-v4-flash", "run", 2, 4)]
    (row,) = result["judges"]
    assert (row["false_pass_rate"]["value"], row["false_fail_rate"]["value"]) == (2 / 4, 4 / 12)
    chance = 10 / 16 * 12 / 16 + 6 / 16 * 4 / 16
    assert row["kappa"] == pytest.approx((10 / 16 - chance) / (1 - chance))
    assert judge.requests == []


def test_other_judges_are_asked_and_each_is_priced(run, judge, rows, tmp_path):
    (prices := tmp_path / "prices.toml").write_text(
        "[models]\ndear = {input = 10, output = 20}\ncheap = {input = 1, output = 2}"
    )
    with ScriptedJudge() as lax:
        panel = json.dumps({"panel": [judge.judge("dear"), lax.judge("cheap")]})
        result = compare(run, save(rows, tmp_path / "a.csv"), "-a", panel, "--prices", prices)
    assert counts(result)[1:] == [("dear", "audit", 2, 4), ("cheap", "audit", 4, 0), ("the panel", "audit", 2, 4)]
    assert [row["dollars_per_1000_verdicts"] for row in result["judges"][1:]] == pytest.approx([11, 1.1, 12.1])
    assert result["judges"][2]["kappa"] == 0


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"Label": "mostly"}, "the label 'mostly' is not pass, fail or unsure"),
        ({"Task": "leases/shop"}, "the run has no task 'leases/shop'"),
        ({"Task": ""}, "it names no task"),
        ({"Criterion": "C-099"}, "scores no criterion 'C-099'"),
        ({"Rollout": 3}, "a whole number from 1 to 2"),
        ({"Rollout": ""}, "a whole number from 1 to 2"),
        ({"Work": "W-00000000"}, "it labels the work W-00000000"),
    ],
)
def test_a_row_that_cannot_be_read_is_named(run, rows, tmp_path, change, said):
    rows[2] |= change
    result = compare(run, save(rows, tmp_path / "a.csv"))
    (unread,) = result["unread"]
    assert "a.csv, row 4: " in unread
    assert said in unread
    assert unread in result["printed"]
    assert result["labelled"] == 15


def test_labels_are_read_as_people_type_them(run, workbook, rows, tmp_path):
    spellings = {"pass": [" Pass ", "Ｙ", True, 1, "✓"], "fail": ["FAIL.", "no", False, 0, "not  met"]}
    for position, row in enumerate(rows):
        row["Label"] = spellings[row["Label"]][position % 5]
    rows[3]["Label"], rows[7]["Label"] = "unsure", None
    result = compare(run, save(rows, tmp_path / "a.xlsx", workbook))
    assert counts(result) == [("deepseek-v4-flash", "run", 2, 4)]
    assert (result["labelled"], result["unlabelled"], result["unread"]) == (14, 2, [])


def test_a_repeated_row_counts_once_and_a_contradicted_one_not_at_all(run, rows, tmp_path):
    rows += [rows[0], rows[3] | {"Label": "fail"}]
    result = compare(run, save(rows, tmp_path / "a.csv"))
    assert result["labelled"] == 15
    assert [row.partition(", ")[2].partition(":")[0] for row in result["unread"]] == ["row 5", "row 19"]


def test_two_columns_of_labels_that_disagree_are_named(run, workbook, rows, tmp_path):
    book = load_workbook(path := save(rows, tmp_path / "a.xlsx", workbook))
    book["Labels"]["I1"], book["Labels"]["I5"] = "Label", "fail"
    book.save(path)
    assert compare(run, path)["unread"] == [
        f"{path}, sheet Labels, row 5: label is given twice, with different values."
    ]


def test_a_file_with_no_labels_is_refused_before_anything_is_paid_for(run, judge, workbook, tmp_path):
    (cut := tmp_path / "cut.xlsx").write_bytes(workbook.read_bytes()[:900])
    for path, said in (workbook, "Write pass or fail"), (cut, "damaged"), (tmp_path / "none.xlsx", "No such file"):
        assert said in harvey_lab("audit", run, "--labels", path, expect=2).text
    assert judge.requests == []


def test_the_export_samples_and_keeps_a_filled_workbook(run, workbook, tmp_path):
    export = ["export", run, "--format", "labels", "-o"]
    assert "--force" in harvey_lab(*export, workbook, expect=2).text
    assert "a.xlsx" in harvey_lab(*export, tmp_path / "a.csv", expect=2).text
    harvey_lab(*export, best := tmp_path / "best.xlsx", "--min-reward", 0.7, "--sample", 1)
    assert [cell.value for cell in load_workbook(best)["Labels"]["B"][1:]] == [2] * 4


def test_labels_alone_neither_claim_nor_erase_what_probes_find(run, rows, tmp_path):
    labels, listed = save(rows, tmp_path / "labels.csv"), run / "audit/pass_with_no_work.txt"
    assert "no work" not in compare(run, labels)["printed"] and not listed.exists()

    harvey_lab("audit", run)
    before, lines = json.loads((run / "audit.json").read_text()), listed.read_text()
    assert compare(run, labels)["labelled"] == 16
    after = json.loads((run / "audit.json").read_text())
    assert len(after["probes"]) == 7 and "C-004" in lines and listed.read_text() == lines
    assert {name for name in after if after[name] != before[name]} == {"created_at"}


def test_labels_that_disagree_with_the_judge_are_a_fault_whatever_the_probes_find(run, rows, tmp_path):
    for flags in ["--labels", save(rows, tmp_path / "labels.csv")], []:
        printed = harvey_lab("audit", run, "--sample", 1, "--criteria", 1, *flags).text
        assert "disagree with 6 of 16 verdicts by deepseek-v4-flash. Kappa is 0.14" in printed
        assert "No probe found a fault" not in printed + (run / "audit.html").read_text()
