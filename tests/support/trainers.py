"""Real TRL and real Harbor, each in the environment of its own that `scripts/trainers` installs."""

import json
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
QUIET = {"HF_HUB_DISABLE_TELEMETRY": "1", "HARBOR_TELEMETRY": "off", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}


def program(trainer, name="python"):
    """Skips where it is not installed, or fails if HARVEY_LAB_REQUIRE_TRAINERS=1."""
    if not (ROOT / ".tools" / trainer / "installed").exists():
        leave = pytest.fail if os.environ.get("HARVEY_LAB_REQUIRE_TRAINERS") == "1" else pytest.skip
        leave(f"{trainer} is not installed: run scripts/trainers {trainer}")
    return ROOT / ".tools" / trainer / "bin" / name


def run(*command, expect=0, **variables):
    environment = {**os.environ, **QUIET, **variables}
    done = subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True)
    assert done.returncode == expect, f"{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    return done.stdout


def with_trl(*arguments):
    return run(program("trl"), *arguments, PYTHONPATH=str(ROOT / "tests"), OMP_NUM_THREADS="1", HF_HUB_OFFLINE="1")


def harbor_run(tasks, agent, jobs, *flags, **variables):
    """Each trial's result and folder, by the last part of its task's name."""
    plugins = jobs / "docker" / "cli-plugins"
    plugins.mkdir(parents=True)
    (plugins / "docker-compose").symlink_to(program("harbor", "docker-compose"))
    # The classic builder needs no buildx, and finds the layers of `harvey-lab image build` in its cache.
    variables |= {"DOCKER_CONFIG": str(plugins.parent), "DOCKER_BUILDKIT": "0"}
    command = [program("harbor", "harbor"), "run", "-c", tasks / "job.yaml", "-a", agent, "-y", "-o", jobs]
    run(*command, "--job-name", "job", *flags, **variables)
    trials = [(json.loads(path.read_text()), path.parent) for path in jobs.glob("job/*/result.json")]
    return {result["task_name"].rpartition("__")[2]: (result, folder) for result, folder in trials}
