import os
import shutil
import signal
import subprocess
import sys

import pytest

from harvey_lab.tasks.sources import open_source, resolve, upstream
from support.command_line import harvey_lab, records, run_flags
from support.task_files import criterion, refusal, write_files, write_task

IDS = ["contracts/banking/isda/scenario-01", "contracts/media/nda", "firm-knowledge/tasks/001", "ip/deed", "tax/memo"]
STORE = "from harvey_lab.tasks.sources import open_source; print(open_source('upstream@v1').store('tax/memo').digest)"


def git(folder, *arguments):
    command = ["git", "-C", folder, "-c", "user.name=Test", "-c", "user.email=test@example.com", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def commit(folder):
    git(folder, "add", "-A")
    git(folder, "commit", "-m", "Tasks")
    return git(folder, "rev-parse", "HEAD")


@pytest.fixture
def lab(tmp_path, monkeypatch):
    """A repository in LAB's layout that serves files on demand, as GitHub does."""
    lab = tmp_path / "lab"
    for task_id in IDS:
        shared = task_id.startswith("firm")
        documents = False if shared else {"a.txt": f"The text of {task_id}\n"}
        write_task(lab / "tasks" / task_id, documents, title=task_id, docs_dir="../../dms" if shared else None)
    write_files(lab, {"tasks/firm-knowledge/dms/letter.txt": "Dear client", "harness/fixture/task.json": "{}"})
    git(lab, "init", "-b", "main")
    git(lab, "config", "uploadpack.allowFilter", "true")
    monkeypatch.setattr(upstream, "PINNED", commit(lab))
    git(lab, "tag", "-a", "v1", "-m", "First")
    monkeypatch.setenv("HARVEY_LAB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HARVEY_LAB_UPSTREAM_URL", lab.as_uri())
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    return lab


def fetched(lab):
    """The files whose content has left the repository."""
    [mirror] = lab.parent.glob("cache/upstream/*/clone")
    held = git(mirror, "cat-file", "--batch-all-objects", "--batch-check=%(objectname)").split()
    rows = (row.split() for row in git(lab, "ls-tree", "-r", "v1").splitlines())
    return [path.removeprefix("tasks/") for _, _, blob, path in rows if blob in held]


def test_tasks_are_those_of_a_clone_whatever_the_users_git_settings(lab, tmp_path, monkeypatch):
    (tmp_path / "gitconfig").write_text(
        f'[core]\nautocrlf = true\n[url "{lab.as_uri()}"]\ninsteadOf = {upstream.URL}\n'
    )
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(tmp_path / "index-of-a-hook"))
    monkeypatch.delenv("HARVEY_LAB_UPSTREAM_URL")
    source, clone = open_source("upstream"), open_source(str(lab))
    assert source.areas == clone.areas and list(source.areas) == IDS
    assert [source.store(each).digest for each in IDS] == [clone.store(each).digest for each in IDS]
    assert source.spec == f"upstream@{upstream.PINNED}" and not (tmp_path / "index-of-a-hook").exists()


def test_only_what_is_asked_for_is_fetched_and_only_once(lab, tmp_path):
    listing = ["tasks", "list", "upstream", "--area", "tax,contracts/media"]
    assert "Fetching the rubrics of tax" in harvey_lab(*listing).text
    assert fetched(lab) == ["contracts/media/nda/task.json", "tax/memo/task.json"]
    stored = open_source("upstream").store("tax/memo")
    assert fetched(lab) == ["contracts/media/nda/task.json", "tax/memo/documents/a.txt", "tax/memo/task.json"]

    lab.rename(tmp_path / "gone")
    shutil.rmtree(tmp_path / "cache/store")
    assert "Fetching" not in harvey_lab(*listing).text
    assert resolve(f"upstream@{upstream.PINNED}", None, "tax/memo", stored.digest) == stored
    assert "Cannot fetch" in harvey_lab("tasks", "list", "upstream", "--area", "ip", expect=2).text
    assert "Fetching" not in harvey_lab(*listing).text


def test_a_branch_is_followed_and_the_pin_a_tag_and_a_short_commit_are_not(lab, tmp_path):
    def title(spec):
        return open_source(spec).task("tax/memo").title

    assert title("upstream@main") == "tax/memo"
    write_task(lab / "tasks/tax/memo", title="Later")
    commit(lab)
    assert {title(spec) for spec in ("upstream", "upstream@v1", f"upstream@{upstream.PINNED[:7]}")} == {"tax/memo"}
    assert {title("upstream@main"), title("upstream@HEAD")} == {"Later"}
    lab.rename(tmp_path / "gone")
    assert "as it was last fetched" in harvey_lab("tasks", "list", "upstream@main", "--area", "tax").text


def test_a_server_that_cannot_filter_serves_too(lab):
    git(lab, "config", "uploadpack.allowFilter", "false")
    assert list(open_source("upstream").store("firm-knowledge/tasks/001").documents.files) == ["letter.txt"]


def test_a_folder_of_that_name_wins(lab, tmp_path, monkeypatch):
    write_task(tmp_path / "upstream/law/mine")
    monkeypatch.chdir(tmp_path)
    assert list(open_source("upstream").areas) == ["law/mine"] and not (tmp_path / "cache").exists()


@pytest.mark.parametrize(
    ("spec", "split", "message"),
    [
        ("upstream@v9", None, "has no commit, tag or branch v9"),
        ("upstream@" + "0" * 39 + "1", None, "has no commit, tag or branch 000"),
        ("upstream@", None, "takes a commit, tag or branch"),
        ("upstream@--help", None, "takes a commit, tag or branch"),
        ("upstream", "train", "has no splits"),
    ],
)
def test_what_cannot_be_fetched_is_named(lab, spec, split, message):
    assert message in refusal(spec, split)


@pytest.mark.parametrize("pattern", ["*/tasks/tax/memo/*/a.txt", "*/rubrics/**/*.json", "clone/**/*.pack", "**/*"])
def test_a_damaged_copy_is_fetched_again(lab, tmp_path, pattern):
    digest = open_source("upstream").store("tax/memo").digest
    damaged = [path for path in tmp_path.glob(f"cache/upstream/*/{pattern}") if path.is_file()]
    for path in damaged:
        path.unlink()
        path.touch()
    assert damaged and open_source("upstream").store("tax/memo").digest == digest


@pytest.mark.slow
def test_processes_that_race_after_one_was_killed_all_get_the_whole_task(lab, tmp_path):
    die = "import os, sys; sys.addaudithook(lambda e, a: e == 'os.rename' and 'partial' in str(a[0]) and os.kill(os.getpid(), 9)); "  # noqa: E501
    assert subprocess.run([sys.executable, "-c", die + STORE], capture_output=True).returncode == -signal.SIGKILL
    racers = [
        subprocess.Popen([sys.executable, "-c", STORE], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        for _ in range(3)
    ]
    printed, said = zip(*(racer.communicate() for racer in racers), strict=True)
    assert set(printed) == {open_source(str(lab)).store("tax/memo").digest + os.linesep}
    assert "".join(said).count("Fetching the documents") == 1


def test_a_lock_that_a_killed_git_left_stops_nothing(lab, tmp_path):
    open_source("upstream")
    [mirror] = tmp_path.glob("cache/upstream/*/clone")
    write_files(mirror, {"refs/heads/main.lock": "", "config.lock": ""})
    write_task(lab / "tasks/tax/later")
    commit(lab)
    assert "tax/later" in open_source("upstream@main").areas


def test_a_git_whose_default_is_sha256_fetches_a_sha1_repository(lab, monkeypatch):
    monkeypatch.setenv("GIT_DEFAULT_HASH", "sha256")
    assert list(open_source("upstream").store("tax/memo").documents.files) == ["a.txt"]


def test_labs_own_tasks_run_despite_a_slip_that_no_user_can_correct(lab):
    write_task(lab / "tasks/tax/memo", criteria=[criterion(weight="high")])
    commit(lab)
    assert "'high' is not a number" in open_source("upstream@main").store("tax/memo").task.warnings[0]


def test_a_run_keeps_its_own_commit_when_the_pin_moves(lab, tmp_path, monkeypatch):
    flags, begun = [*run_flags("upstream", tmp_path / "run"), "-m", "nop", "--task", "tax/memo"], upstream.PINNED
    harvey_lab(*flags)
    write_task(lab / "tasks/tax/memo", title="Later")
    monkeypatch.setattr(upstream, "PINNED", commit(lab))
    assert begun[:7] in harvey_lab(*flags, "-r", 2).text
    assert [record.title for record in records(tmp_path / "run")] == ["tax/memo"] * 2


def test_a_commit_on_no_branch_is_found_as_a_pull_requests_is(lab):
    git(lab, "checkout", "--detach")
    write_task(lab / "tasks/tax/proposed")
    git(lab, "update-ref", "refs/pull/1/head", proposed := commit(lab))
    git(lab, "checkout", "main")
    assert "tax/proposed" in open_source(f"upstream@{proposed}").areas


def test_a_mirrors_password_is_neither_printed_nor_saved(lab, tmp_path, monkeypatch):
    monkeypatch.setenv("HARVEY_LAB_UPSTREAM_URL", f"file://me:hunter2@{lab}")
    assert "hunter2" not in harvey_lab("tasks", "list", "upstream", "--area", "tax").text
    [config] = tmp_path.glob("cache/upstream/*/clone/config")
    assert "hunter2" not in config.read_text()
