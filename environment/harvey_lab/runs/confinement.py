"""Keep the rubrics and the judge's keys from an outside agent, which otherwise sees the host as its user does."""

import io
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from glob import glob
from importlib import resources
from pathlib import Path

from dotenv import dotenv_values

from harvey_lab.errors import InputError, LabError
from harvey_lab.files import cache_dir
from harvey_lab.settings import Settings
from harvey_lab.tasks.files import TASK_FILE, real_path
from harvey_lab.tasks.sources import Source, hub, legalbench
from lab_rubric.text import read_setting_file

# Its own /proc shows no process of ours, whose environment and root folder could be read there.
_ISOLATION = ("--dev-bind", "/", "/", "--unshare-pid", "--proc", "/proc", "--dev", "/dev", "--cap-drop", "ALL")
_GPUS = ("/dev/nvidia*", "/dev/dri", "/dev/kfd")
_OUR_PACKAGES = ("harvey_lab", "lab_rubric", "lab_tools", "lab_image")


def agent_environment(settings: Settings, passed: Sequence[str]) -> dict[str, str]:
    """Return our environment, less the judges' keys and what came from `.env`, but with the variables in `passed`."""
    if unset := [name.partition("=")[0] for name in passed if name not in os.environ]:
        raise InputError(f"--agent-env takes the name of a variable that is set, and {unset[0]} is not one.")
    addresses = [*settings.panel, *filter(None, [settings.checker, settings.sub_model])]
    withheld = {name for address in addresses for name in address.variables}
    keys = {os.environ.get(address.key_var) for address in addresses} - {""}
    key_file = read_setting_file(Path(".env"), "key file", may_be_empty=True) if Path(".env").is_file() else ""
    from_file = dotenv_values(stream=io.StringIO(key_file))
    return {
        name: value
        for name, value in os.environ.items()
        if name in passed
        or not (name in withheld or value in keys or from_file.get(name) == value or name.startswith("HARVEY_LAB_URL_"))
    }


@dataclass(frozen=True)
class Confinement:
    bwrap: str
    hidden: tuple[Path, ...]
    read_only: tuple[Path, ...]
    """Our own code, and the files that scoring reads."""

    def around(self, own: Path) -> list[str]:
        """Return the words that confine a command. It sees the folder `own`, and none beside it."""
        if moved := [path for path in self.hidden if not path.exists()]:
            raise LabError(f"{moved[0]} has moved, so it can no longer be hidden from the agent.")
        words = [self.bwrap, *_ISOLATION]
        for device in (device for pattern in _GPUS for device in glob(pattern)):
            words += ["--dev-bind", device, device]
        for path in self.read_only:
            words += ["--ro-bind", str(path), str(path)]
        for path in _outermost([*self.hidden, own.parent]):
            words += ["--tmpfs", str(path)] if path.is_dir() else ["--dev-bind", os.devnull, str(path)]
        return [*words, "--bind", str(own), str(own), "--"]


def find_bubblewrap() -> str:
    """Return its path, having proved that it works here."""
    problem = "bubblewrap, which needs Linux, is not installed (`sudo apt-get install bubblewrap`)"
    if bwrap := shutil.which("bwrap"):
        tried = subprocess.run([bwrap, *_ISOLATION, "--", "/bin/sh", "-c", ":"], capture_output=True, text=True)
        if tried.returncode == 0:
            return bwrap
        problem = f"bubblewrap does not work here ({tried.stderr.strip()})"
    raise InputError(
        f"The agent cannot be confined: {problem}. --unconfined runs it all the same. It could then read the rubrics "
        "and the judge's key, so the run is marked, and never ranked with others."
    )


def confine(source: Source, run: Path, settings: Settings) -> Confinement:
    """Work out what to hide from the agent of the run in `run`. It blocks."""
    tasks = [Path(str(resources.files("harvey_lab"))) / "samples", *_task_places(source)]
    # A repository's history holds whatever its folders do.
    histories = [folder / ".git" for path in tasks for folder in real_path(path).parents]
    # Every scored run holds its tasks' criteria, and so does the comparison that a study leaves beside its runs.
    runs = [file.parent for folder in (run.parent, Path("runs")) for file in folder.glob("*/run.json")]
    runs += [folder / name for folder in (run.parent, Path("comparison")) for name in ("compare.html", "compare.json")]
    hidden = [*tasks, *histories, run, *runs, cache_dir(), *_hub_copies(), Path(".env"), *_ways_out()]
    given = [value.expanduser() for _, value in settings if isinstance(value, Path)]
    ours = [Path(str(resources.files(package))) for package in _OUR_PACKAGES]
    installed = [Path(sys.prefix)] if sys.prefix != sys.base_prefix else []
    hidden += [path.expanduser() for path in (settings.exclude_criteria, settings.judge_prompt) if path]
    return Confinement(find_bubblewrap(), _outermost(hidden), _outermost([*ours, *installed, *given]))


def _task_places(source: Source) -> Iterator[Path]:
    """Yield the source's own file or folder, and what its links lead to."""
    if os.path.isabs(source.spec):
        yield Path(source.spec)
        files = (Path(source.location(task_id)) for task_id in source.areas)
        yield from (path for file in files if file.name == TASK_FILE for path in (file, file.parent))


def _hub_copies() -> Iterator[Path]:
    home = Path(os.environ.get("HF_HOME") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "huggingface"))
    downloads = Path(os.environ.get("HF_HUB_CACHE") or home / "hub").expanduser()
    yield from (downloads / f"datasets--{each.REPOSITORY.replace('/', '--')}" for each in (hub, legalbench))
    yield Path(os.environ.get("HF_DATASETS_CACHE") or home / "datasets").expanduser()


def _ways_out() -> Iterator[Path]:
    """Yield the sockets of services that would start a program outside the confinement for whoever asks."""
    yield from map(
        Path, ("/var/run/docker.sock", "/run/podman", "/run/containerd", "/run/systemd/private", "/run/dbus")
    )
    yield from (Path.home() / ".docker" / folder / "docker.sock" for folder in ("run", "desktop"))
    if (engine := os.environ.get("DOCKER_HOST", "")).startswith("unix://"):
        yield Path(engine.removeprefix("unix://"))
    if runtime := os.environ.get("XDG_RUNTIME_DIR"):
        yield from (Path(runtime, name) for name in ("docker.sock", "podman", "systemd", "bus"))


def _outermost(paths: Iterable[Path]) -> tuple[Path, ...]:
    found = {real_path(path) for path in paths if os.path.exists(path)}
    return tuple(sorted(path for path in found if found.isdisjoint(path.parents)))
