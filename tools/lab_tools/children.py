"""Starts, watches, reaps and kills the server's children, while still listening to the host."""

import errno
import os
import resource
import select
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from lab_tools.errors import ChildError, ChildKilledError, TimeUp, ToolError
from lab_tools.relay import Relay
from lab_tools.stopwatch import Stopwatch
from lab_tools.wire import Wire

_IGNORED = (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGPIPE, signal.SIGXFSZ)
_ANY_KIND_OF_CHILD = 0x4000_0000  # __WALL
_CROWD = 192
"""Three quarters of the process limit. With more left over, the next command could hardly start its own."""
_PIPE_BYTES = 1 << 20
_WITHIN_CPU_CAP = 30
"""Seconds, well short of those at which the kernel kills a parser."""
_PAUSES = (0.2, 2.0)
_DONE, _REFUSED = b"+", b"-"


class Children:
    """Make it before the server goes undumpable, which locks it out of its own /proc files."""

    def __init__(self, wire: Wire, relay: Relay) -> None:
        self._wire, self._relay = wire, relay
        self._exits, notify = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(notify, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in _IGNORED:
            signal.signal(number, signal.SIG_IGN)
        self._oom_score: int | None = None
        self._own_score = b""
        with suppress(OSError):
            self._oom_score = os.open("/proc/self/oom_score_adj", os.O_RDWR)
            self._own_score = os.read(self._oom_score, 16)
        self._any_left = False
        self._awaited = 0
        self._exit_code: int | None = None
        self.stopwatch = Stopwatch(alone=True)
        self._lifetime: float | None = None

    def begin(self, lifetime: float | None) -> None:
        """Time a new request, which may use `lifetime` seconds of the agent's own."""
        self.stopwatch, self._lifetime = Stopwatch(alone=not self._any_left), lifetime

    def idle(self) -> None:
        """Reap orphans, and serve background jobs, until the host sends something."""
        while True:
            ready = select.select([self._wire.incoming, self._exits, self._relay.ready], [], [])[0]
            self._attend(ready)
            if self._wire.incoming in ready:
                return

    def _attend(self, ready: list[int]) -> None:
        if self._exits in ready:
            self._reap()
        if self._relay.ready in ready:
            self._relay.serve()

    def spawn(self, argv: list[str], environment: dict[str, str], fds: dict[int, int]) -> int:
        """Start a program in a session of its own. `fds` maps its descriptors to ours."""
        # Where the server's real uid is its shield from signals, only a fork may give it up.
        if os.getuid() == os.geteuid():
            actions = [(os.POSIX_SPAWN_DUP2, ours, theirs) for theirs, ours in fds.items()]
            spawn = partial(os.posix_spawn, file_actions=actions, setsid=True, setsigdef=_IGNORED)
            # Pythons built for old systems, such as conda's, have no `setsid` here.
            with suppress(NotImplementedError):
                return self._start(lambda: spawn(argv[0], argv, environment))
        return self._start(lambda: os.fork() or _exec_as_agent(argv, environment, fds))

    def watch(self, pid: int, output: int, seconds: float, take: Callable[[bytes], bool]) -> int | None:
        """Pass a child's output to `take` until it exits, and return its exit code.

        Returns None, having killed its process group, when time runs out or `take` returns False. Does not wait
        for the end of the output, which a background process may hold open. `seconds` are the agent's own.
        """
        self._awaited, self._exit_code = pid, None
        deadline = self.stopwatch.seconds + seconds
        sources = [self._wire.incoming, self._exits, self._relay.ready, output]
        try:
            while self._exit_code is None:
                self._wire.raise_if_cancelled()
                self._wire.heartbeat()
                pause = self.stopwatch.look_if_due(waiting=bool(self._relay.excused))
                if self._lifetime is not None and self.stopwatch.seconds >= self._lifetime:
                    raise TimeUp
                if self.stopwatch.seconds >= deadline:
                    return None
                ready = select.select(sources, [], [], pause)[0]
                if output in ready:
                    if not (chunk := os.read(output, 1 << 16)):
                        sources.remove(output)
                    elif not take(chunk):
                        return None
                self._attend(ready)
                if self._wire.incoming in ready:
                    self._wire.pump()
            if output in sources and select.select([output], [], [], 0)[0]:
                take(os.read(output, _PIPE_BYTES))
            return self._exit_code
        finally:
            if self._exit_code is None:
                self._kill(pid)

    def run(self, work: Callable[[], bytes], seconds: float) -> bytes:
        """Do `work` in a fork of the server. It stays undumpable, and no path or variable of the agent's affects it."""
        reader, writer = os.pipe()
        try:
            try:
                pid = self._start(lambda: os.fork() or _work_and_exit(work, writer))
            finally:
                os.close(writer)
            result = bytearray()

            def take(chunk: bytes) -> bool:
                result.extend(chunk)
                return True

            code = self.watch(pid, reader, seconds, take)
        finally:
            os.close(reader)
        if code is None:
            raise ChildError(f"it was stopped after {seconds:g} seconds")
        if code != 0:
            failure = ChildKilledError if code == -signal.SIGKILL else ChildError
            raise failure("it was killed, most likely for the memory or CPU time that it used")
        if result.startswith(_REFUSED):
            raise ToolError(result[1:].decode())
        return bytes(result[1:])

    def run_until_not_killed(self, work: Callable[[], bytes], seconds: float) -> bytes:
        """`run`, tried again after a kill: one that a file causes comes each time, and one from outside does not."""
        pauses = list(_PAUSES)
        while True:
            used = _cpu_seconds_of_children()
            try:
                return self.run(work, seconds)
            except ChildKilledError as error:
                if _cpu_seconds_of_children() - used > _WITHIN_CPU_CAP:
                    raise ChildError(str(error)) from None
                if not pauses:
                    raise
            time.sleep(pauses.pop(0))

    def crowded(self) -> bool:
        """Whether earlier commands left so many processes that the next might not start."""
        if not self._any_left:
            return False
        count, agent = 0, os.geteuid()
        for name in os.listdir("/proc"):
            with suppress(OSError):
                count += name.isdigit() and os.stat(f"/proc/{name}").st_uid == agent
        return count >= _CROWD

    def kill_all(self) -> None:
        """Kill every process of the agent's, and wait until they are gone."""
        with suppress(ProcessLookupError, PermissionError):
            os.kill(-1, signal.SIGKILL)
        with suppress(ChildProcessError):
            while True:
                os.waitpid(-1, _ANY_KIND_OF_CHILD)
        self._any_left = False

    def _start(self, start: Callable[[], int]) -> int:
        try:
            with self._expendable():
                return start()
        except OSError as error:
            if error.errno not in (errno.EAGAIN, errno.ENOMEM):
                raise
            self.kill_all()
            with self._expendable():
                return start()
        finally:
            self._any_left = True

    @contextmanager
    def _expendable(self) -> Iterator[None]:
        """Take, for a child to inherit, first place in the out-of-memory killer's list."""
        self._set_oom_score(b"1000")
        try:
            yield
        finally:
            self._set_oom_score(self._own_score)

    def _set_oom_score(self, score: bytes) -> None:
        if self._oom_score is not None:
            with suppress(OSError):
                os.write(self._oom_score, score)

    def _reap(self) -> None:
        with suppress(BlockingIOError):
            os.read(self._exits, 1 << 16)
        try:
            # Bounded, since a fork loop makes orphans as fast as they are reaped. More exits bring more signals.
            for _ in range(1024):
                pid, status = os.waitpid(-1, os.WNOHANG | _ANY_KIND_OF_CHILD)
                if pid == 0:
                    return
                if pid == self._awaited and (os.WIFEXITED(status) or os.WIFSIGNALED(status)):
                    self._awaited, self._exit_code = 0, os.waitstatus_to_exitcode(status)
            signal.raise_signal(signal.SIGCHLD)
        except ChildProcessError:
            self._any_left = False

    def _kill(self, pid: int) -> None:
        # The process itself as well, in case it has not yet made its group.
        for target in (pid, -pid):
            with suppress(ProcessLookupError, PermissionError):
                os.kill(target, signal.SIGKILL)
        with suppress(ChildProcessError):
            os.waitpid(pid, 0)


def _cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _leave_server() -> None:
    os.setsid()
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setresuid(*[os.geteuid()] * 3)


def _exec_as_agent(argv: list[str], environment: dict[str, str], fds: dict[int, int]) -> int:
    try:
        _leave_server()
        for number in _IGNORED:
            signal.signal(number, signal.SIG_DFL)
        for theirs, ours in fds.items():
            os.set_inheritable(os.dup2(ours, theirs), True)
        os.execve(argv[0], argv, environment)
    except OSError as error:
        os.write(2, describe(error).encode())
    finally:
        os._exit(126)


def _work_and_exit(work: Callable[[], bytes], writer: int) -> int:
    code = 1
    try:
        _leave_server()
        os.dup2(1, 2)
        os.closerange(3, writer)
        os.closerange(writer + 1, os.sysconf("SC_OPEN_MAX"))
        os.chdir("/")
        try:
            result = _DONE + work()
        except Exception as error:
            result = _REFUSED + describe(error).encode(errors="replace")
        with open(writer, "wb") as pipe:
            pipe.write(result)
        code = 0
    finally:
        os._exit(code)


def describe(error: Exception) -> str:
    """A failure in words for the model."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    if isinstance(error, MemoryError):
        return "there was not enough memory"
    return str(error) or type(error).__name__
