"""Memory, CPU and process limits for a `local` sandbox, where this user may make control groups."""

import os
import subprocess
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from shlex import join, quote

from harvey_lab.sandboxes.connection import MB, Limits

_ROOT = Path("/sys/fs/cgroup")
_CONTROLLERS = ("memory", "pids", "cpu")
_PERIOD = 100_000
OUT_OF_MEMORY = "The sandbox ran out of memory."


@dataclass(frozen=True)
class Cgroups:
    parents: dict[str, Path]
    """For each controller that can be used, the group under which a sandbox's own is made."""
    unified: bool = False

    def folders(self, name: str) -> list[Path]:
        return list(dict.fromkeys(parent / name for parent in self.parents.values()))

    def script(self, name: str, limits: Limits) -> str:
        """Write a shell script that runs its arguments in new groups, then removes them.

        The shell stays outside the groups and ends after the sandbox, so they go even if the host is killed.
        """
        if not self.parents:
            return '"$@"'
        folders = join(map(str, self.folders(name)))
        steps = [f"mkdir {folders}"]
        for controller, parent in self.parents.items():
            for file, value in self._settings(controller, limits).items():
                path = quote(str(parent / name / file))
                # Swap is accounted only on some kernels.
                steps.append(
                    f"{{ ! [ -e {path} ] || echo {value} > {path}; }}" if "sw" in file else f"echo {value} > {path}"
                )
        # Moving one thread, as `tasks` does, skips a kernel-wide lock that takes tens of milliseconds.
        members = "cgroup.procs" if self.unified else "tasks"
        steps += [f"echo 0 > {quote(str(folder / members))}" for folder in self.folders(name)]
        lines = [f'({" && ".join(steps)} && exec "$@")', "status=$?"]
        if "memory" in self.parents:
            spared = self._spared(self.parents["memory"] / name, limits)
            lines.append(f"[ $status = 0 ] || {spared} || echo {OUT_OF_MEMORY} >&2")
        lines.append(f"for _ in 1 2 3 4 5 6; do rmdir {folders} 2>/dev/null && break; sleep 0.05; done")
        return "\n".join([*lines, "exit $status"])

    def _spared(self, group: Path, limits: Limits) -> str:
        """Write a shell test that the group's own limit killed nothing. Its count of kills includes the host's."""
        if self.unified:
            return f"! grep -qs '^oom [1-9]' {quote(str(group / 'memory.events'))}"
        peaks = join(str(group / f"memory.{kind}max_usage_in_bytes") for kind in ("", "memsw."))
        near_the_limit = (limits.memory_mb or 0) * MB * 9 // 10
        return (
            f"! grep -qs '^oom_kill [1-9]' {quote(str(group / 'memory.oom_control'))} "
            f'|| [ "$(cat {peaks} 2>/dev/null | sort -n | tail -n 1)" -lt {near_the_limit} ]'
        )

    def _settings(self, controller: str, limits: Limits) -> dict[str, object]:
        if controller == "pids":
            return {"pids.max": limits.processes}
        if controller == "cpu":
            quota = int((limits.cpus or 1) * _PERIOD)
            if self.unified:
                return {"cpu.max": f"{quota} {_PERIOD}"}
            return {"cpu.cfs_period_us": _PERIOD, "cpu.cfs_quota_us": quota}
        size = (limits.memory_mb or 0) * MB
        if self.unified:
            return {"memory.max": size, "memory.swap.max": 0}
        return {"memory.limit_in_bytes": size, "memory.memsw.limit_in_bytes": size}


def find_cgroups(limits: Limits) -> Cgroups:
    """Find the controllers with which a trial process could really be confined."""
    with suppress(OSError):
        rows = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
        own = {controller: path.lstrip("/") for _, names, path in rows for controller in names.split(",")}
        if (_ROOT / "cgroup.controllers").exists():
            # Version 2 lets no group hold both processes and limited groups, so sandboxes go beside this one.
            parent = _ROOT / Path(own.get("", "")).parent
            enabled = (parent / "cgroup.subtree_control").read_text().split()
            return _working({name: parent for name in _CONTROLLERS if name in enabled}, True, limits)
        # In a container, the top of each hierarchy is this process's own group, whatever its path is outside.
        parents = {name: _ROOT / name / own[name] for name in _CONTROLLERS if name in own}
        return _working({name: at if at.is_dir() else _ROOT / name for name, at in parents.items()}, False, limits)
    return Cgroups({})


def _working(parents: dict[str, Path], unified: bool, limits: Limits) -> Cgroups:
    def works(controller: str, parent: Path) -> bool:
        script = Cgroups({controller: parent}, unified).script(new_name(), limits)
        trial = ["/bin/sh", "-c", script, "sh", "true"]
        return os.access(parent, os.W_OK) and subprocess.run(trial, capture_output=True, check=False).returncode == 0

    return Cgroups({name: parent for name, parent in parents.items() if works(name, parent)}, unified)


def new_name() -> str:
    return f"harvey-lab-{uuid.uuid4().hex[:16]}"
