"""Write tasks as Harbor takes them. Each builds by itself: the agent's image, and the verifier's with the rubric."""

import ast
import json
import os
import re
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata, resources, util
from ipaddress import ip_address
from pathlib import Path

from harvey_lab.errors import InputError
from harvey_lab.files import link_or_copy, write_atomic
from harvey_lab.models.address import Judge
from harvey_lab.models.prices import Prices
from harvey_lab.sandboxes.connection import Limits
from harvey_lab.sandboxes.docker.image import NETWORK_VARIABLE, Recipe
from harvey_lab.scoring.preflight import called_judges, missing_sources
from harvey_lab.settings import Settings
from harvey_lab.tasks.export import assignment
from harvey_lab.tasks.faults import refuse
from harvey_lab.tasks.model import DeliverableTask, StoredTask
from harvey_lab.tasks.selection import check_exclusions
from harvey_lab.tasks.skill import Skill, load_skill
from harvey_lab.tasks.sources import Source
from harvey_lab.trainers.harbor.verifier import GradingJob, portable
from lab_rubric.text import templates

_TEMPLATES = templates("harvey_lab.trainers.harbor", "templates", keep_trailing_newline=True)
# A JSON string is a TOML one, but for DEL and for escaped surrogate pairs.
_TEMPLATES.filters["toml"] = lambda value: json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
_GRADER_PACKAGES = ("harvey_lab", "lab_rubric")
_UNUSED_FOLDERS = {"__pycache__", "analysis", "cli", "plugin", "reports", "rollout", "runs", "samples"}
_UNUSED_DEPENDENCIES = {"datasets", "docker", "huggingface-hub", "numpy", "rich", "typer", "verifiers"}
_UNUSED_DEPENDENCIES |= {"mcp", "starlette", "uvicorn"}
"""Large, and never imported on the way to a score."""


@dataclass(frozen=True)
class HarborExport:
    settings: Settings
    agent_network: bool = False
    compose_only: bool = False
    """Ban the agent's network by Compose alone, for a Docker engine on which Harbor cannot enforce its own policy."""

    def write(self, source: Source, task_ids: Sequence[str], output: Path) -> list[str]:
        """Write a folder for each task, and the job that runs them. Return the variables that the verifiers need.

        What cannot be exported stops all before any is.
        """
        names = {task_id: folder_name(task_id) for task_id in task_ids}
        uses = Counter(name.lower() for name in names.values())
        for task_id, name in names.items():
            if not isinstance(task := source.task(task_id), DeliverableTask):
                raise InputError(f"{task_id} is an answer task, which has no files to write. Run it with `eval run`.")
            if uses[name.lower()] > 1:
                raise InputError(f"{task_id} and another task would both be {name} in Harbor. Rename one.")
            if os.path.lexists(output / name):
                raise InputError(f"{output / name} exists. Remove it, or choose another -o.")
            for field, problem in missing_sources(task, source.store(task_id).documents.files):
                raise refuse(source.location(task_id), field, problem)
            check_exclusions([task], self.settings)
        portable(self.settings)
        # A damaged file would otherwise be found by each trial's verifier, after its agent had been paid for.
        Prices.load(self.settings.prices)
        self.settings.judge_fingerprint()
        try:
            output.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".partial-", dir=output) as partial:
                shared = self._write_shared(Path(partial, "shared"))
                for task_id, name in names.items():
                    # The code is the same in every task, so it takes the disk's space once.
                    folder = shutil.copytree(shared, Path(partial, "task"), copy_function=link_or_copy)
                    self._write_task(source.store(task_id), name, folder)
                    folder.rename(output / name)
            for path, template in (("job.yaml", "job.yaml"), ("metric.py", "metric.py.txt")):
                if not (output / path).exists():
                    text = _TEMPLATES.get_template(template).render(folder=str(output.resolve()))
                    _write(output / path, text.encode())
        except OSError as error:
            raise InputError(f"Cannot export to {error.filename or output}: {error.strerror}.") from error
        return _variables(called_judges([source.task(task_id) for task_id in task_ids], self.settings))

    @cached_property
    def _recipe(self) -> Recipe:
        return Recipe.installed()

    @cached_property
    def _skill(self) -> Skill | None:
        return load_skill(self.settings.skill) if self.settings.skill else None

    def _write_shared(self, folder: Path) -> Path:
        image = {} if self.settings.sandbox_image else self._recipe.context
        tests = {**image, **_grader_files(self.settings.paid_judges().values()), **portable(self.settings)[1]}
        if function := self.settings.reward_function:
            tests |= _reward_files(function.partition(":")[0], tests["grader-requirements.txt"].decode())
        if self._skill:
            self._skill.copy_to(folder / "environment/skill")
        for part, files in (("environment", image), ("tests", tests)):
            for name, content in files.items():
                if name != "Dockerfile":
                    _write(folder / part / name, content)
        return folder

    def _write_task(self, stored: StoredTask, name: str, folder: Path) -> None:
        task, settings = stored.task, self.settings
        assert isinstance(task, DeliverableTask)
        judges = called_judges([task], settings)
        build_network = os.environ.get(NETWORK_VARIABLE)
        values = {
            "task": task,
            "assignment": assignment(stored, settings, "/workspace/"),
            "name": name,
            "stored": stored,
            "settings": settings,
            "skill": self._skill,
            "limits": Limits(),
            "keys": _variables(judges),
            "ban": None if self.agent_network else "compose" if self.compose_only else "policy",
            "sandbox": self._sandbox_steps(),
        }
        files = {
            "task.toml": "task.toml",
            "instruction.md": "instruction.md",
            "environment/Dockerfile": "agent.Dockerfile",
            "tests/Dockerfile": "verifier.Dockerfile",
            "tests/test.sh": "test.sh",
        }
        if task.solution:
            files["solution/solve.sh"] = "solve.sh"
            _write(
                folder / "solution/steps.json", json.dumps([s.model_dump() for s in task.solution], indent=2).encode()
            )
        for path, template in files.items():
            _write(folder / path, _TEMPLATES.get_template(template).render(values).encode())
        networks = {
            "environment": None if self.agent_network else "none",
            "tests": "host" if any(map(_is_local, judges)) else None,
        }
        for part, network in networks.items():
            if network or build_network:
                compose = _TEMPLATES.get_template("docker-compose.yaml").render(network=network, build=build_network)
                _write(folder / part / "docker-compose.yaml", compose.encode())
            (folder / part / "documents").mkdir()
            for document in stored.documents.files:
                _write(folder / part / "documents" / document, (stored.documents.root / document).read_bytes())
        _write(folder / "tests/job.json", GradingJob.of(stored, settings).model_dump_json(indent=2).encode())

    def _sandbox_steps(self) -> str:
        """Return the start of both Dockerfiles. An engine that has built our image has these steps in its cache."""
        if self.settings.sandbox_image:
            return f"FROM {self.settings.sandbox_image}\n"
        steps, base = self._recipe.context["Dockerfile"].decode(), self._recipe.base
        return re.sub(r"(?m)^ARG BASE=.*", lambda _: f"ARG BASE={base}", steps) if base else steps


def folder_name(task_id: str) -> str:
    """Name a task's folder. Harbor looks for tasks one level down, and takes only these characters in a name."""
    return re.sub(r"[^A-Za-z0-9_-]+", "-", task_id.replace("/", "__")).strip("_-") or "task"


def _grader_files(judges: Iterable[Judge]) -> dict[str, bytes]:
    """Return this installation's own code, and its dependencies at the versions it has, by path in `tests/`."""
    in_image = _names((resources.files("lab_image") / "requirements.txt").read_text().splitlines())
    ours = _names(line for line in metadata.requires("harvey-lab") or () if "extra ==" not in line)
    pins = (f"{name}=={metadata.version(name)}\n" for name in sorted(ours - in_image - _UNUSED_DEPENDENCIES))
    extras = tuple(f'extra == "{judge.provider}"' for judge in judges)
    clouds = (line.partition(";")[0] + "\n" for line in metadata.requires("harvey-lab") or () if line.endswith(extras))
    found = {"grader-requirements.txt": "".join([*pins, *clouds]).encode()}
    for home in (Path(str(resources.files(package))) for package in _GRADER_PACKAGES):
        for path in home.rglob("*"):
            relative = path.relative_to(home.parent)
            if path.is_file() and _UNUSED_FOLDERS.isdisjoint(relative.parts):
                found[f"grader/{relative.as_posix()}"] = path.read_bytes()
    return found


def _reward_files(module: str, requirements: str) -> dict[str, bytes]:
    """Return a reward function's module, and those of the user's own that it imports, by path in `tests/`."""
    installed = {name.partition(".")[0]: owners for name, owners in metadata.packages_distributions().items()}
    provided, found, wanted = _names(requirements.splitlines()), dict[str, bytes](), [module.partition(".")[0]]
    for name in wanted:  # grows as it goes
        if name in (*sys.stdlib_module_names, *_GRADER_PACKAGES) or provided & _names(installed.get(name, ())):
            continue
        spec = util.find_spec(name)
        if spec is None or (name in installed and name != wanted[0]):
            raise InputError(f"The reward_function imports {name}, which Harbor's verifier does not have.")
        home = Path(next(iter(spec.submodule_search_locations or ()), str(spec.origin)))
        for file in home.rglob("*.py") if home.is_dir() else [home]:
            found[f"grader/{file.relative_to(home.parent).as_posix()}"] = source = file.read_bytes()
            for node in ast.walk(ast.parse(source)):
                names = [each.name for each in node.names] if isinstance(node, ast.Import) else []
                names += [node.module or ""] if isinstance(node, ast.ImportFrom) and not node.level else []
                wanted += {each.partition(".")[0] for each in names} - {*wanted}
    return found


def _names(requirements: Iterable[str]) -> set[str]:
    return {found[0].lower() for line in requirements if (found := re.match(r"[\w.-]+", line))}


def _variables(judges: Iterable[Judge]) -> list[str]:
    return sorted({variable for judge in judges for variable in judge.variables})


def _is_local(judge: Judge) -> bool:
    with suppress(ValueError):
        return ip_address(judge.host or "").is_loopback
    return judge.host == "localhost"


def _write(path: Path, content: bytes) -> None:
    """Write with the modes that `image build` sends, whatever the umask, so that both make the same layers."""
    write_atomic(path, content)
    path.chmod(0o755 if content.startswith(b"#!") else 0o644)
