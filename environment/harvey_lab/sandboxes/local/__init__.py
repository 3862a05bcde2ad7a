"""Runs the `local` sandbox: bubblewrap over the installed Python, with no daemon and no image."""

import asyncio
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from harvey_lab.cache import distrust, is_intact
from harvey_lab.errors import SandboxLostError, SandboxUnavailableError
from harvey_lab.sandboxes.connection import Channel, Diagnosis, Limits, Mount
from harvey_lab.sandboxes.launcher import AGENT_UID, Launcher, server_command
from harvey_lab.sandboxes.local.cgroups import OUT_OF_MEMORY, find_cgroups, new_name
from harvey_lab.sandboxes.local.runtime import VENV, file_system, prepare_runtime
from lab_tools import layout
from lab_tools.inventory import TRIALS
from lab_tools.memory_file import memory_file

_SYSTEM_PATH = "/usr/bin:/bin"
_ISOLATION = ("--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try")
_FIRST_SPARE_UID = 61_000
_REMEDY = (
    "If bubblewrap was refused a namespace, allow unprivileged user namespaces (in a container, start it privileged). "
    "Otherwise start Docker and pass `--sandbox docker`."
)
_APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_APPARMOR_SYMPTOMS = ("setting up uid map", "RTM_NEWADDR")
_APPARMOR_REMEDY = """Ubuntu 24.04 lets bubblewrap make a sandbox only once it has an AppArmor profile. To load one:
  sudo apt-get install apparmor-profiles
  sudo install -m 644 /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/
  sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict"""
_WITHOUT = {
    "memory": "Memory is limited for each process, not for the sandbox as a whole, and shared memory is not counted.",
    "cpu": "CPU use is not limited.",
}


async def local_launcher() -> "LocalLauncher":
    if sys.platform != "linux":
        raise SandboxUnavailableError("The `local` sandbox needs Linux. Start Docker, and it will be used.")
    if (bwrap := shutil.which("bwrap")) is None:
        raise SandboxUnavailableError(
            "No sandbox is available. Install bubblewrap (`sudo apt-get install bubblewrap`, or `dnf`), or use Docker."
        )
    try:
        return await asyncio.to_thread(LocalLauncher, bwrap)
    except OSError as error:
        raise SandboxUnavailableError(
            f"The `local` sandbox could not be prepared: {error}. HARVEY_LAB_CACHE chooses the folder that it uses."
        ) from None


class LocalLauncher(Launcher):
    name = "local"

    def __init__(self, bwrap: str) -> None:
        """Prepare the runtime, and find which limits this machine can keep. Blocks."""
        self._uids = _spare_uids()
        runtime = prepare_runtime(other_user=bool(self._uids))
        self._cgroups = find_cgroups(Limits())
        usage = subprocess.run([bwrap, "--help"], capture_output=True, text=True, check=False).stdout
        weaker = [sentence for name, sentence in _WITHOUT.items() if name not in self._cgroups.parents]
        unlimited: list[str] = [] if "cpu" in self._cgroups.parents else ["cpus"]
        if "--size" not in usage:
            weaker.append("Files are limited only by memory: bubblewrap before 0.7 cannot size a file system.")
            unlimited += ["workspace_mb", "tmp_mb"]
        self.limits = Limits().model_copy(update=dict.fromkeys(unlimited))
        self.weaker, self.identity = tuple(weaker), self.name

        programs = [shutil.which(name, path=_SYSTEM_PATH) for name in TRIALS]
        self._revision = repr([runtime.folder, os.geteuid(), [path and os.stat(path).st_ctime for path in programs]])
        # No --new-session: the channel gives it one, with no terminal, and needs the server in its process group.
        self._command = [bwrap, *_ISOLATION, "--hostname", "sandbox", "--as-pid-1", "--die-with-parent"]
        self._command += ["--cap-drop", "ALL"]
        if self._uids:
            # In a user namespace of root's making, any uid would still be the host's root. So there is none, and
            # the server, once all is mounted, drops to a real uid.
            self._command += ["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"]
        else:
            self._command += ["--unshare-user", "--uid", str(AGENT_UID), "--gid", str(AGENT_UID)]
        self._command += ["--setenv", "PATH", f"{VENV}/bin:{_SYSTEM_PATH}"]
        self._command += ["--setenv", "LD_LIBRARY_PATH", f"{VENV}/lib"]
        self._command += file_system(runtime, self.limits)
        self._runtime = runtime.folder

    @property
    def revision(self) -> str:
        return self._revision

    async def probe(self) -> None:
        try:
            await super().probe()
        except SandboxUnavailableError as error:
            remedies = [_APPARMOR_REMEDY, _REMEDY] if _blames_apparmor(str(error)) else [_REMEDY]
            raise SandboxUnavailableError("\n".join([str(error), *remedies])) from None

    async def start(self, mounts: tuple[Mount, ...]) -> Channel:
        # A few milliseconds, about once a second: less than a thread for each of many starts would cost.
        if not is_intact(self._runtime):
            await asyncio.to_thread(self._mend_runtime)
        uid = secrets.choice(self._uids) if self._uids else AGENT_UID
        command = list(self._command)
        shown = {layout.DOCUMENTS: self._runtime / "empty"}
        if has_skill := any(layout.is_within(mount.target, layout.SKILLS) for mount in mounts):
            # Nothing can be added to a read-only folder, so ours is built again from its entries.
            command += ["--perms", "755", "--tmpfs", layout.SKILLS]
            shown |= {f"{layout.SKILLS}/{entry.name}": entry for entry in (self._runtime / "skills").iterdir()}
        for place, source in (shown | {mount.target: mount.source for mount in mounts}).items():
            command += ["--ro-bind", str(source), place]
        command += ["--remount-ro", layout.SKILLS] * has_skill
        files = {
            "/etc/passwd": f"agent:x:{uid}:{uid}:agent:{layout.TMP}:/bin/bash\n",
            "/etc/group": f"agent:x:{uid}:\n",
            "/etc/hosts": "127.0.0.1 localhost sandbox\n",
        }
        limited, name = self._cgroups.parents, new_name()
        server = server_command(
            f"{VENV}/bin/python",
            uid=uid,
            processes=None if "pids" in limited else self.limits.processes,
            memory_mb=None if "memory" in limited else self.limits.memory_mb,
        )
        fds: list[int] = []
        try:
            for path, content in files.items():
                fds.append(memory_file(Path(path).name))
                os.pwrite(fds[-1], content.encode(), 0)
                command += ["--perms", "644", "--file", str(fds[-1]), path]
            command += ["--remount-ro", "/", "--chdir", "/", *server]
            script = self._cgroups.script(name, self.limits)
            return await LocalChannel.open(["/bin/sh", "-c", script, "sh", *command], fds, self._cgroups.folders(name))
        except OSError as error:
            raise SandboxLostError(f"A local sandbox could not be started: {error}") from None
        finally:
            for fd in fds:
                os.close(fd)

    def is_damaged(self) -> bool:
        distrust(self._runtime)
        return not is_intact(self._runtime)

    def _mend_runtime(self) -> None:
        """Make the runtime again. With a package gone, the parser would call a good deliverable corrupt."""
        try:
            if prepare_runtime(other_user=bool(self._uids)).folder != self._runtime:
                raise SandboxLostError(f"{self._runtime} is damaged, and the installation has changed. Start again.")
        except OSError as error:
            raise SandboxLostError(f"{self._runtime} is damaged, and could not be made again: {error}") from None


def _blames_apparmor(message: str) -> bool:
    restricted = os.geteuid() != 0 and _APPARMOR_SWITCH.exists() and _APPARMOR_SWITCH.read_text().strip() == "1"
    return restricted or any(symptom in message for symptom in _APPARMOR_SYMPTOMS)


def _spare_uids() -> range:
    """List uids that root can give to sandboxes; none for other users. Drawn at random, they need no register."""
    if os.geteuid() != 0:
        return range(0)
    rows = [list(map(int, line.split())) for line in Path("/proc/self/uid_map").read_text().splitlines()]
    first, _, count = max(rows, key=lambda row: row[2])
    end = min(first + count, 2**31) - 2
    return range(max(first, 2**30 if end > 2**30 else _FIRST_SPARE_UID), end)


_SECONDS_TO_END = 5
_SECONDS_TO_DIE = 60
"""Once killed. A busy kernel can be slow to free a sandbox's memory, and its groups stay until it has."""
_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT)


class LocalChannel:
    _process: subprocess.Popen[bytes]

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, cgroups: list[Path]) -> None:
        self._reader, self._writer, self._cgroups = reader, writer, cgroups
        self._stderr = memory_file("stderr")

    @classmethod
    async def open(cls, command: list[str], fds: list[int], cgroups: list[Path]) -> Self:
        ours, theirs = socket.socketpair()
        with theirs, ExitStack() as undo:
            undo.callback(ours.close)
            reader, writer = await asyncio.open_unix_connection(sock=ours, limit=1 << 20)
            undo.callback(writer.close)
            channel = cls(reader, writer, cgroups)
            undo.callback(os.close, channel._stderr)
            # asyncio's own subprocesses take a thread each before Python 3.12, and spawn just as this does.
            # In a session of its own, the sandbox outlasts a Ctrl-C long enough to be collected.
            channel._process = subprocess.Popen(
                command,
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=channel._stderr,
                pass_fds=fds,
                env={"PATH": "/usr/bin:/bin"},
                cwd="/",
                start_new_session=True,
            )
            undo.pop_all()
        return channel

    async def send(self, data: bytes) -> None:
        self._writer.write(data)
        await self._writer.drain()

    async def receive(self) -> bytes:
        return await self._reader.read(1 << 20)

    async def diagnose(self) -> Diagnosis:
        if not await self._ends(_SECONDS_TO_END):
            return Diagnosis(lost=False, reason="Its tool server is still running.")
        code = self._process.returncode
        said = os.pread(self._stderr, 2000, max(0, os.fstat(self._stderr).st_size - 2000)).decode(errors="replace")
        # Nothing inside can signal the first process of a sandbox, except by using up its memory.
        killed = code < 0 or code - 128 in _FROM_OUTSIDE
        if killed and OUT_OF_MEMORY not in said:
            return Diagnosis(lost=True, reason="Something on the host killed it.")
        return Diagnosis(lost=False, reason=f"Exit status {code}. {said}".strip())

    async def close(self) -> None:
        try:
            # Closing is not enough if a fork of this process holds the socket too.
            with suppress(OSError):
                self._writer.get_extra_info("socket").shutdown(socket.SHUT_RDWR)
            self._writer.transport.abort()
            await self._ends(_SECONDS_TO_END)
        finally:
            os.close(self._stderr)
            if self._process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(self._process.pid, signal.SIGKILL)
        if self._process.returncode != 0:
            await self._ends(_SECONDS_TO_DIE)
            await asyncio.to_thread(self._remove_cgroups)

    async def _ends(self, seconds: float) -> bool:
        deadline, pause = time.monotonic() + seconds, 0.001
        while self._process.poll() is None:
            if time.monotonic() > deadline:
                return False
            await asyncio.sleep(pause)
            pause = min(pause * 1.3, 0.1)
        return True

    def _remove_cgroups(self) -> None:
        """Remove the groups, in case their shell was killed. A group goes only when its last process has."""
        deadline = time.monotonic() + _SECONDS_TO_DIE
        for folder in self._cgroups:
            while folder.exists() and time.monotonic() < deadline:
                try:
                    folder.rmdir()
                except OSError:
                    time.sleep(0.02)
