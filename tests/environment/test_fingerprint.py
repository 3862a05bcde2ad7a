import asyncio
import copy

from harvey_lab.records.fingerprint import stock_harness_part
from harvey_lab.records.folder import RunFolder
from harvey_lab.sandboxes import choice
from harvey_lab.sandboxes.choice import get_launcher
from harvey_lab.settings import Settings
from support.command_line import harvey_lab, records, run_flags


def test_under_one_of_verifiers_harnesses_our_images_content_hash_is_no_part_of_the_fingerprint():
    def agent(image):
        return stock_harness_part(Settings(), "bash", image)

    assert agent(f"harvey-lab-sandbox:{'a' * 16}") == agent(f"harvey-lab-sandbox:{'b' * 16}") != agent("their-own:1")


def test_the_parsers_version_is_the_one_in_the_sandbox(memo_tasks, memo_model, word_judge, tmp_path, monkeypatch):
    launcher = copy.copy(asyncio.run(get_launcher(Settings(sandbox="local"))))
    launcher.facts = launcher.facts.model_copy(update={"parser_version": "older"})
    monkeypatch.setitem(choice._ready, choice._key(Settings(sandbox="local", sandbox_image="theirs")), launcher)
    harvey_lab(*run_flags(memo_tasks, tmp_path / "run", memo_model, word_judge, sandbox_image="theirs"))
    fingerprints = (RunFolder(tmp_path / "run").manifest.fingerprint, records(tmp_path / "run")[0].fingerprint)
    assert [each.parser["version"] for each in fingerprints] == ["older"] * 2
