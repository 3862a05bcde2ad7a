import os
import shutil
import subprocess
import sys
import time

import openpyxl
import pytest

from harvey_lab import cache as seals
from harvey_lab.cache import move_in_and_seal
from harvey_lab.errors import SandboxLostError
from harvey_lab.sandboxes.choice import get_launcher
from harvey_lab.sandboxes.collection import CollectRequest, collect_folder
from harvey_lab.sandboxes.text_cache import source_texts, texts_folder
from harvey_lab.settings import SandboxSettings
from harvey_lab.tasks.sources import resolve
from support.command_line import harvey_lab
from support.processes import PATIENCE, started
from support.sandboxes import bash, launcher_of, make_documents
from support.task_files import store_first, write_files, write_task

SETTINGS = SandboxSettings(sandbox="local")
FILES = {"a.txt": "alpha", "deep/b.txt": "beta"}
STORE_AND_WAIT = """
import sys
from harvey_lab.tasks.sources import open_source
source = open_source(sys.argv[1])
print(source.store(next(iter(source.areas))).documents.root, flush=True)
sys.stdin.read()
"""


def rewrite(path, text):
    path.chmod(mode := path.stat().st_mode | 0o200)
    path.write_text(text)
    path.chmod(mode & ~0o200)
    os.utime(path, (1, 1))


DAMAGE = {
    "file gone": lambda folder: (folder / "deep/b.txt").unlink(),
    "folder gone": lambda folder: shutil.rmtree(folder / "deep"),
    "emptied": lambda folder: rewrite(folder / "deep/b.txt", ""),
    "same size": lambda folder: rewrite(folder / "deep/b.txt", "x" * (folder / "deep/b.txt").stat().st_size),
    "all gone": shutil.rmtree,
}


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HARVEY_LAB_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def age(cache, days):
    then = time.time() - days * 86_400
    for path in cache.rglob("*"):
        os.utime(path, (then, then))


def stored_elsewhere(folder):
    done = subprocess.run([sys.executable, "-c", STORE_AND_WAIT, folder], input="", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_running_process_finds_its_stored_documents_damaged_and_mends_them(cache, tmp_path, damage):
    folder = write_task(tmp_path / "t", FILES)
    stored = store_first(folder)
    DAMAGE[damage](stored.documents.root)
    root = resolve(str(folder), None, "t", stored.digest).documents.root
    assert {name: (root / name).read_text() for name in FILES} == FILES


def test_a_store_with_no_seals_serves_a_task_whose_source_is_gone(cache, tmp_path):
    stored = store_first(write_task(tmp_path / "t", FILES))
    shutil.rmtree(tmp_path / "t")
    shutil.rmtree(cache / "seals")
    seals._seals.clear()
    assert resolve(str(tmp_path / "t"), None, "t", stored.digest) == stored


@pytest.mark.parametrize("damage", DAMAGE)
async def test_a_damaged_text_is_parsed_again(tmp_path, damage):
    launcher, files = launcher_of("local"), {name: f"{text} {damage}" for name, text in FILES.items()}
    documents = make_documents(tmp_path, files)
    DAMAGE[damage](await texts_folder(launcher, documents, SETTINGS) / "files")
    assert dict(await source_texts(launcher, documents, SETTINGS)) == files


@pytest.mark.slow
async def test_a_damaged_runtime_and_probe_do_not_make_a_good_workbook_corrupt(cache, tmp_path, monkeypatch):
    monkeypatch.setattr(seals, "_SECONDS_TRUSTED_A_FILE", 0)
    workbook = openpyxl.Workbook()
    workbook.active["A1"] = "Rent due"
    workbook.save(write_files(tmp_path / "output", {}) / "a.xlsx")
    launcher = await get_launcher(SETTINGS)
    facts = launcher.facts
    [packages] = cache.glob("local/*/lib/python*/site-packages")
    shutil.rmtree(packages / "openpyxl/reader")
    (packages / "openpyxl/__init__.py").write_text("")
    [probe] = cache.glob("probes/*.json")
    probe.write_text("")
    collection = await collect_folder(
        launcher, tmp_path / "output", CollectRequest(names=("a.xlsx",), max_chars=999), SETTINGS
    )
    assert "Rent due" in collection.deliverables[0].text
    await launcher.probe()
    assert launcher.facts == facts and os.path.getsize(openpyxl.__file__)


@pytest.mark.slow
async def test_damage_during_a_rollout_is_an_error_and_not_the_agents_corrupt_file(cache):
    launcher, request = await get_launcher(SETTINGS), CollectRequest(names=("a.xlsx",))
    async with await launcher.open(None, SETTINGS) as box:
        await bash(box, "python -c \"import openpyxl; openpyxl.Workbook().save('output/a.xlsx')\"")
        shutil.rmtree(next(cache.glob("local/*/lib/python*/site-packages/lxml")))
        with pytest.raises(SandboxLostError, match="damaged while the sandbox ran"):
            await box.collect(request)


def test_mending_keeps_the_folder_that_sandboxes_have_mounted(cache):
    folder = cache / "texts/set"
    move_in_and_seal(write_files(cache / "partial", FILES), folder)
    mounted = os.open(folder / "deep", os.O_RDONLY)
    (folder / "deep/b.txt").rename(folder / "deep/stray.txt")
    assert not seals.is_intact(folder)
    move_in_and_seal(write_files(cache / "partial", FILES), folder)
    assert os.listdir(mounted) == ["b.txt"] and seals.is_intact(folder)
    os.close(mounted)


def test_a_cache_whose_times_were_lost_in_a_copy_is_intact_and_read_only_once(cache, monkeypatch):
    move_in_and_seal(write_files(cache / "partial", FILES), folder := cache / "texts/set")
    age(cache, 3)
    seals._seals.clear()
    assert seals.is_intact(folder)
    seals._seals.clear()
    monkeypatch.setattr(seals, "file_hash", lambda path: pytest.fail(f"{path} was read again"))
    assert seals.is_intact(folder)


@pytest.mark.slow
def test_pruning_takes_what_is_old_and_nothing_that_is_not_ours(cache, tmp_path):
    old, used = (stored_elsewhere(write_task(tmp_path / name, {"a.txt": name * 9000})) for name in ("old", "used"))
    write_files(cache, {"datasets/mine.csv": "x", "local/notes/a.txt": "x"})
    age(cache, 40)
    stored_elsewhere(tmp_path / "used")
    assert "Tasks and their documents" in harvey_lab("cache").text
    listed = harvey_lab("cache", "prune", "--dry-run").text
    assert old in listed and used not in listed and os.path.exists(old)
    assert "Freed 0 bytes" in harvey_lab("cache", "prune", "--older-than", 50).text
    harvey_lab("cache", "prune")
    assert (os.path.exists(old), os.path.exists(used)) == (False, True)
    assert "leaving 0 bytes" in harvey_lab("cache", "prune", "--all").text
    assert (cache / "datasets/mine.csv").exists() and (cache / "local/notes/a.txt").exists()
    assert stored_elsewhere(tmp_path / "old") == old


@pytest.mark.slow
def test_pruning_spares_what_a_running_process_uses_until_it_is_killed(cache, tmp_path):
    idle, busy = (stored_elsewhere(write_task(tmp_path / name, {"a.txt": name})) for name in ("idle", "busy"))
    age(cache, 40)
    command = [sys.executable, "-c", STORE_AND_WAIT, tmp_path / "busy"]
    with started(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        assert "Processes using the cache: 1" in harvey_lab("cache", "prune", "--all").text
        assert (os.path.exists(idle), os.path.exists(busy)) == (False, True)
        assert [len(list(cache.glob(f"store/{part}/*"))) for part in ("tasks", "manifests")] == [1, 1]
        process.kill()
        process.wait(PATIENCE)
    harvey_lab("cache", "prune", "--all")
    assert not os.path.exists(busy)


def test_pruning_makes_no_cache_and_refuses_two_ages(cache):
    assert "There is no cache" in harvey_lab("cache", "prune").text and not cache.exists()
    assert "not both" in harvey_lab("cache", "prune", "--all", "--older-than", 1, expect=2).text
