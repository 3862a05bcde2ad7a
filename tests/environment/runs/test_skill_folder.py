import hashlib
import json

import pytest

from harvey_lab import open_rollout
from harvey_lab.errors import InputError
from harvey_lab.records.folder import RunFolder
from harvey_lab.sandboxes.docker import DockerLauncher
from harvey_lab.tasks.skill import load_skill
from support.command_line import harvey_lab, records, run_flags
from support.engines import require_docker
from support.model import ScriptedModel, call
from support.task_files import write_files

FILES = {
    "SKILL.md": "---\nname: Lease review\n---\nRun scripts/words.sh.",
    "scripts/words.sh": '#!/bin/sh\ncat "$(dirname "$0")/../references/words.txt"',
    "references/words.txt": "rent notice",
}
KEPT_OUT = {".env": "KEY=1", "scripts/__pycache__/a.pyc": "", "evals/memo/task.json": "{}", "runs/a/run.json": "{}"}


@pytest.fixture
def skill(tmp_path):
    return write_files(tmp_path / "skill", FILES | KEPT_OUT)


@pytest.mark.parametrize(
    "kind", ["local", pytest.param("docker", marks=pytest.mark.slow), pytest.param("copied", marks=pytest.mark.slow)]
)
def test_its_files_are_in_the_sandbox_beside_ours_and_cannot_be_changed(
    kind, skill, memo_tasks, word_judge, monkeypatch
):
    if kind != "local":
        require_docker()
    if kind == "copied":
        monkeypatch.setattr(DockerLauncher, "can_mount", property(lambda _: False, lambda *_: None))
    settings = word_judge.settings(skill=skill, sandbox="local" if kind == "local" else "docker")
    with open_rollout("law/memo", tasks=memo_tasks, **settings) as rollout:
        assert "files are in `/workspace/skills/Lease-review`" in rollout.messages[0]["content"]
        command = "touch new ../new 2>/dev/null; find -type f | sort; ls ../docx/SKILL.md ../new; scripts/words.sh"
        seen = rollout.call("bash", {"command": f"cd skills/Lease-review; {{ {command}; }} 2>/dev/null"}).split("\n")
    assert seen[:5] == [*sorted(f"./{name}" for name in FILES), "../docx/SKILL.md", "rent notice"]


def test_one_named_as_ours_stands_in_for_it(tmp_path, memo_tasks, word_judge):
    skill = write_files(tmp_path / "docx", {"SKILL.md": "Ours.", "make.py": ""})
    with open_rollout("law/memo", tasks=memo_tasks, **word_judge.settings(skill=skill, sandbox="local")) as rollout:
        assert rollout.call("bash", {"command": "ls skills/docx"}).split() == ["SKILL.md", "make.py"]


def test_a_run_keeps_a_copy_and_a_changed_script_is_another_skill(skill, memo_tasks, word_judge, tmp_path):
    with ScriptedModel([call("bash", command="skills/Lease-review/scripts/words.sh >output/memo.md")]) as model:
        flags = [*run_flags(memo_tasks, tmp_path / "run", model, word_judge), "--skill"]
        harvey_lab(*flags, skill)
        (skill / "references/words.txt").write_text("repair")
        assert "skill.digest" in harvey_lab(*flags, skill, "-r", 2, expect=2).text
        harvey_lab(*flags, tmp_path / "run/configs/skill/Lease-review", "-r", 2)
    assert [record.reward for record in records(tmp_path / "run")] == [0.5, 0.5]
    harvey_lab("score", tmp_path / "run", "-o", tmp_path / "again")
    assert load_skill(RunFolder(tmp_path / "again").skill).digest == RunFolder(tmp_path / "run").manifest.skill.digest


def test_a_run_that_began_with_the_text_alone_goes_on_so(skill, memo_tasks, memo_model, word_judge, tmp_path):
    flags = [*run_flags(memo_tasks, tmp_path / "run", memo_model, word_judge), "--skill"]
    harvey_lab(*flags, write_files(tmp_path / "alone", {"SKILL.md": FILES["SKILL.md"]}))
    saved = json.loads((tmp_path / "run/run.json").read_text())
    assert saved["skill"]["digest"] == hashlib.sha256(b"Run scripts/words.sh.").hexdigest()
    harvey_lab(*flags, skill, "-r", 2, expect=2)
    del saved["skill"]["files"]
    (tmp_path / "run/run.json").write_text(json.dumps(saved))
    assert "goes on without them" in harvey_lab(*flags, skill, "-r", 2).text
    assert len({request.system for request in memo_model.requests}) == 1


def test_a_skill_md_brings_its_folder_only_if_it_names_something_in_it(skill):
    assert load_skill(skill / "SKILL.md") == load_skill(skill)
    (skill / "SKILL.md").write_text("Check the references.")
    assert (load_skill(skill / "SKILL.md").files, len(load_skill(skill).files)) == ({}, 3)


def test_a_link_out_of_it_a_rubric_in_it_and_too_much_are_refused(skill, tmp_path):
    (skill / "notes").symlink_to(write_files(tmp_path, {"private": "x"}) / "private")
    with pytest.raises(InputError, match="notes is not a file inside its folder"):
        load_skill(skill)
    (skill / "notes").unlink()
    with (skill / "notes").open("wb") as large:
        large.truncate(65 << 20)
    with pytest.raises(InputError, match="64 MB"):
        load_skill(skill)
    (skill / "task.json").touch()
    with pytest.raises(InputError, match="also a task's"):
        load_skill(skill)


def test_harbor_gets_the_skill_and_the_reward_function(skill, memo_tasks, tmp_path, monkeypatch):
    files = {"shaped.py": "import json, shaped_rate\ndef f(record): return 1", "shaped_rate.py": "import pydantic"}
    monkeypatch.syspath_prepend(write_files(tmp_path / "code", files | {"heavy.py": "import numpy\nf = len"}))
    flags = ["tasks", "export", memo_tasks, "--format", "harbor", "-o", tmp_path / "out", "--set", f"skill={skill}"]
    assert "imports numpy" in harvey_lab(*flags, "--set", "reward_function=heavy:f", expect=2).text
    harvey_lab(*flags, "--set", "reward_function=shaped:f")
    task = tmp_path / "out/law__memo"
    assert {path.name for path in task.glob("tests/grader/*.py")} == files.keys()
    assert (task / "environment/skill/scripts/words.sh").stat().st_mode & 0o111
    assert "COPY skill /workspace/skills/Lease-review" in (task / "environment/Dockerfile").read_text()
