"""Do a part of the reading in a child process, which has limits of its own and may die without harm."""

import faulthandler
import os
import pickle
import resource
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn, TypeVar

_Result = TypeVar("_Result")


def in_child(work: Callable[[], _Result], seconds: int, memory_bytes: int) -> _Result | None:
    """Give the result of `work`, or None if it fails or passes either limit."""
    reading, writing = os.pipe()
    with open(reading, "rb") as pipe:
        try:
            child = os.fork()
            if child == 0:
                pipe.close()
                _work_and_exit(writing, work, seconds, memory_bytes)
        except OSError:  # no room for another process, which is no fault of the file's
            return work()
        finally:
            os.close(writing)
        try:
            answer = pipe.read()
        except BaseException:
            os.kill(child, signal.SIGKILL)
            raise
        finally:
            with suppress(ChildProcessError):
                os.waitpid(child, 0)
    try:
        result: _Result = pickle.loads(answer)
    except (EOFError, pickle.UnpicklingError):
        return None
    return result


def _work_and_exit(writing: int, work: Callable[[], object], seconds: int, memory_bytes: int) -> NoReturn:
    try:
        faulthandler.disable()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        with suppress(OSError), open("/proc/self/oom_score_adj", "w") as priority:
            priority.write("1000")
        inherited = 0
        with suppress(OSError), open("/proc/self/statm") as sizes:
            inherited = int(sizes.read().split()[5]) * resource.getpagesize()
        caps = {
            resource.RLIMIT_CPU: seconds,
            resource.RLIMIT_DATA: inherited + memory_bytes,
            resource.RLIMIT_CORE: 0,
        }
        for limit, cap in caps.items():
            with suppress(ValueError):  # already lower
                resource.setrlimit(limit, (cap, cap))
        with open(writing, "wb") as pipe:
            pipe.write(pickle.dumps(work()))
    finally:
        os._exit(0)
