"""Times the agent in a request: what its processes ran or slept, but not their waits for a CPU or the sub-model."""

import os
import resource
import time
from contextlib import suppress

TICK = 0.05
_LATE = 5 * TICK
"""A look that comes this late shows that the sandbox was paused, so the time since the last is not sleep."""
_MOST_STRETCH = 20
"""However little of a CPU it gets, a command is charged a second in this many, so that it ends."""
_CLOCK_TICKS = os.sysconf("SC_CLK_TCK")


class Stopwatch:
    """Adds the CPU time of the server and all below it to the time in which none of them wanted a CPU."""

    def __init__(self, *, alone: bool) -> None:
        """`alone` says that no process of the agent's is alive, which spares a look."""
        self._looked = time.monotonic()
        self._cpu_before = _reaped_cpu() + (0 if alone else _living()[0])
        self._own_cpu = time.process_time()
        self._awake = self._cpu = self._slept = self._waited = 0.0
        self._asleep = self._waiting = False

    @property
    def seconds(self) -> float:
        """As of the last look."""
        return max(min(self._awake, self._cpu + self._slept), (self._awake - self._waited) / _MOST_STRETCH)

    def look_if_due(self, *, waiting: bool) -> float:
        """Return the seconds until the next look. `waiting` says that the sub-model has a prompt to answer."""
        self._waiting |= waiting
        if time.monotonic() - self._looked >= TICK:
            cpu, busy = _living()
            self._asleep = not busy
            self._advance(cpu)
            self._waiting = waiting
        return max(0, self._looked + TICK - time.monotonic())

    def stop(self) -> float:
        self._advance(0)
        return self.seconds

    def _advance(self, living_cpu: float) -> None:
        now = time.monotonic()
        passed, self._looked = now - self._looked, now
        own_cpu = time.process_time()
        if self._waiting:  # Hours of looking and relaying would add up to the limit of a command.
            self._cpu_before += own_cpu - self._own_cpu
        self._own_cpu = own_cpu
        # The greatest so far, since a process that ends during a look may be missed by it.
        cpu = max(self._cpu, _reaped_cpu() + living_cpu - self._cpu_before)
        awake = passed if passed < _LATE else min(passed, max(cpu - self._cpu, _LATE))
        self._awake += awake
        if self._waiting:
            self._waited += awake
        elif self._asleep and passed < _LATE:
            self._slept += passed
        self._cpu = cpu


def _reaped_cpu() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def _living() -> tuple[float, bool]:
    """The CPU seconds of the server's descendants, and whether any of them is running or waiting to run."""
    children: dict[int, list[tuple[str, list[bytes]]]] = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        if fields := _stat(pid):
            children.setdefault(int(fields[1]), []).append((pid, fields))
    ticks, busy = 0, False
    family = children.pop(os.getpid(), [])
    for pid, fields in family:  # grows as it goes
        family += children.pop(int(pid), [])
        ticks += sum(map(int, fields[11:15]))
        busy = busy or fields[0] == b"R" or (int(fields[17]) > 1 and _any_thread_runs(pid))
    return ticks / _CLOCK_TICKS, busy


def _any_thread_runs(pid: str) -> bool:
    with suppress(OSError):
        return any(_stat(f"{pid}/task/{thread}")[:1] == [b"R"] for thread in os.listdir(f"/proc/{pid}/task"))
    return False


def _stat(name: str) -> list[bytes]:
    """The fields of proc_pid_stat(5) from the state on; none for a process that has gone."""
    with suppress(OSError), open(f"/proc/{name}/stat", "rb", buffering=0) as file:
        return file.read(2048).rpartition(b")")[2].split()
    return []
