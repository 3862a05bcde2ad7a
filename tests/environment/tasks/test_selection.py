import pytest

from harvey_lab.cli.options import TaskFlags
from harvey_lab.errors import InputError
from harvey_lab.tasks.selection import Selection, select
from harvey_lab.tasks.sources import open_source
from support.task_files import write_rows, write_task

PLACES = {"contracts/banking/isda": "US-NY", "contracts/media/nda": "US", "tax/memo": "GB", "tax/nda-tax": None}


@pytest.fixture
def chosen(tmp_path):
    for task_id, place in PLACES.items():
        write_task(tmp_path / "tasks" / task_id, jurisdiction=place)
    tasks = open_source(str(tmp_path))
    return lambda **filters: [task.id.rsplit("/", 1)[1] for task in select(tasks, Selection(**filters))]


def test_values_of_one_filter_add_up_and_filters_narrow_each_other(chosen):
    assert chosen(areas="Tax, contracts/media") == ["nda", "memo", "nda-tax"]
    assert chosen(areas=["tax"], task_substrings=["NDA"]) == ["nda-tax"]
    assert chosen(jurisdictions="us") == ["isda", "nda"]
    assert chosen(jurisdictions="US-NY,GB", limit=1) == ["isda"]


def test_a_shuffle_follows_its_seed_and_comes_before_the_limit(chosen):
    orders = [chosen(shuffle=True, seed=seed) for seed in range(8)]
    assert len({tuple(order) for order in orders}) > 3
    assert all(sorted(order) == sorted(chosen()) for order in orders)
    assert [chosen(shuffle=True, seed=seed, limit=2) for seed in range(8)] == [order[:2] for order in orders]


def test_id_files_may_come_from_windows_and_hold_comments(chosen, tmp_path):
    ids = tmp_path / "ids.txt"
    ids.write_bytes("# held out\r\ntax\\memo\r\n\r\n contracts/media/nda/  # short\r\n".encode("utf-16"))
    assert chosen(include=ids) == ["nda", "memo"]
    assert chosen(exclude=ids) == ["isda", "nda-tax"]


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({"areas": "tax,contract"}, r"'contract'. The areas are: contracts \(2\), tax \(2\)"),
        ({"task_substrings": "tax/memmo"}, "nearest ids are: tax/memo"),
        ({"jurisdictions": "U"}, r"GB \(1\), US \(1\), US-NY \(1\)"),
        ({"areas": "tax", "task_substrings": "isda"}, "all the filters together"),
    ],
)
def test_a_filter_that_matches_nothing_says_what_there_is(chosen, filters, message):
    with pytest.raises(InputError, match=message):
        chosen(**filters)


@pytest.mark.parametrize(
    ("flag", "text", "message"),
    [
        ("include", "tax/memo\ntax/gone", "1 id.* no task: tax/gone"),
        ("include", "# none", "lists no task ids"),
        ("exclude", "", "lists no task ids"),
        ("exclude", "tasks/tax/memo", "No id in .* matches"),
    ],
)
def test_ids_that_match_nothing_are_reported(chosen, tmp_path, flag, text, message):
    (tmp_path / "ids.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        chosen(**{flag: tmp_path / "ids.txt"})


def test_a_held_out_id_stays_out_in_any_case_and_with_a_comment_after_a_tab(chosen, tmp_path):
    (tmp_path / "ids.txt").write_text("tax/nda-tax\nTax/Memo\ncontracts/media/nda\t# short\n")
    assert chosen(exclude=tmp_path / "ids.txt") == ["isda"]


def test_an_id_that_holds_a_hash_sign_is_not_cut_at_it(tmp_path):
    rows = write_rows(tmp_path / "a.jsonl", {"id": "Q", "prompt": "A?"}, {"id": "Q #2", "prompt": "B?"})
    (tmp_path / "ids.txt").write_text("Q #2\n")
    assert [task.id for task in select(open_source(str(rows)), Selection(include=tmp_path / "ids.txt"))] == ["Q #2"]


@pytest.mark.parametrize("flag", ["areas", "task_substrings", "jurisdictions"])
def test_an_empty_filter_does_not_take_every_task(flag):
    with pytest.raises(InputError, match="is empty"):
        TaskFlags(**{flag: [""]}).selection()
