import asyncio
import copy
import gc
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from harvey_lab.errors import SandboxBrokenError, SandboxLostError, SandboxUnavailableError
from harvey_lab.sandboxes import connection, local
from harvey_lab.sandboxes.choice import get_launcher
from harvey_lab.sandboxes.collection import CollectRequest
from harvey_lab.sandboxes.local import cgroups
from harvey_lab.sandboxes.local.runtime import private_places
from harvey_lab.settings import SandboxSettings
from support.processes import PATIENCE, eventually, first_line, started, wait_until
from support.sandboxes import bash, launcher_of, run_before_the_server

SETTINGS = SandboxSettings(sandbox="local")
HERE = Path(__file__).parent
ORDINARY_UID = 60_123
"""Between the uids of the remote test launcher's sandboxes and those of `local`'s."""
HOST = """
import asyncio, select, sys
from harvey_lab.sandboxes.choice import get_launcher
from harvey_lab.settings import SandboxSettings

async def main():
    settings = SandboxSettings(sandbox="local")
    box = await (await get_launcher(settings)).open(None, settings)
    await box.call("bash", {"command": "setsid sleep 999 &"})
    busy = asyncio.create_task(box.call("bash", {"command": "sleep 999"}))
    await asyncio.sleep(0.1)
    print("ready", flush=True)
    # Short sleeps, since Python misses a signal that comes just as a long one begins.
    while not select.select([sys.stdin], [], [], 0)[0]:
        await asyncio.sleep(0.05)

asyncio.run(main())
"""
OLD_PYTHON = """
import os

def posix_spawn(*arguments, **options):
    raise NotImplementedError("posix_spawn: setsid unavailable on this platform")

os.posix_spawn = posix_spawn
vars(os).pop("memfd_create", None)
"""
SAVE_RENT = "d.add_paragraph('rent'); d.save('output/a.docx')"


@pytest.fixture
def launcher():
    return launcher_of("local")


def descendants(pid):
    parents = {}
    for status in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            parents[int(status.parent.name)] = int(status.read_text().rpartition(")")[2].split()[1])
    found = [pid]
    for parent in found:
        found += [child for child, its_parent in parents.items() if its_parent == parent]
    return found[1:]


def running(pid):
    with suppress(OSError):
        return "State:\tZ" not in Path(f"/proc/{pid}/status").read_text()
    return False


def cgroups_of(pid):
    rows = [line.split(":", 2) for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines()]
    return [Path("/sys/fs/cgroup", names, path[1:]) for _, names, path in rows if "harvey-lab-" in path]


async def open_with_pid(launcher):
    box = await launcher.open(None, SETTINGS)
    return box, descendants(box._connection._channel._process.pid)[-1]


@pytest.mark.parametrize("ending", [None, signal.SIGINT, signal.SIGKILL], ids=["return", "ctrl-c", "kill-9"])
def test_nothing_outlives_a_host_that_never_closed_its_sandbox(launcher, ending):
    with started([sys.executable, "-c", HOST], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as host:
        assert first_line(host.stdout) == "ready"
        processes = descendants(host.pid)
        groups = cgroups_of(processes[-1])
        assert len(processes) >= 4
        if ending:
            host.send_signal(ending)
        else:
            host.stdin.close()
        host.wait(PATIENCE)
    wait_until(lambda: not any(map(running, processes)) and not any(map(Path.exists, groups)), "the sandbox is gone")


async def test_many_sandboxes_take_no_threads_and_leave_no_descriptors_or_processes(launcher):
    def held():
        """By identity and not by count, since what earlier tests left may go at any moment."""
        found = set(descendants(os.getpid()))
        for fd in os.listdir("/proc/self/fd"):
            with suppress(OSError):
                found.add((fd, os.readlink(f"/proc/self/fd/{fd}")))
        return found

    gc.collect()  # Or what earlier tests dropped would be finalised in the middle of this one.
    before, threads = held(), set(threading.enumerate())
    boxes = await asyncio.gather(*(launcher.open(None, SETTINGS) for _ in range(16)))
    assert await asyncio.gather(*(bash(box, f"echo {n}") for n, box in enumerate(boxes))) == [
        f"{n}\n" for n in range(16)
    ]
    assert set(threading.enumerate()) <= threads
    await asyncio.gather(*(box.close() for box in boxes * 2))
    for delay in (0, 0.001, 0.005, 0.02):
        opening = asyncio.create_task(launcher.open(None, SETTINGS))
        await asyncio.sleep(delay)
        opening.cancel()
        with suppress(asyncio.CancelledError):
            await (await opening).close()
    with suppress(AssertionError):  # The next line says what is left.
        await eventually(lambda: held() <= before, "all that the sandboxes held is free")
    assert held() - before == set()


async def test_a_sandbox_killed_from_outside_is_lost_not_broken(launcher):
    box, server = await open_with_pid(launcher)
    async with box:
        call = asyncio.create_task(bash(box, "sleep 999"))
        await asyncio.sleep(0.05)
        os.kill(server, signal.SIGKILL)
        with pytest.raises(SandboxLostError, match="Something on the host killed it"):
            await call
        with pytest.raises(SandboxLostError):
            await box.collect(CollectRequest(names=("memo.md",)))


async def test_a_sandbox_killed_for_the_hosts_want_of_memory_is_lost(launcher):
    if "memory" not in launcher._cgroups.parents or launcher._cgroups.unified:
        pytest.skip("this needs to nest memory cgroups of version 1")
    # A small group above the sandbox's stands for a host that has less memory than it promised.
    (host := launcher._cgroups.parents["memory"] / cgroups.new_name()).mkdir()
    try:
        for limit in filter(Path.exists, (host / "memory.limit_in_bytes", host / "memory.memsw.limit_in_bytes")):
            limit.write_text("100M")
        small = copy.copy(launcher)
        small._cgroups = replace(launcher._cgroups, parents={**launcher._cgroups.parents, "memory": host})
        async with await small.open(None, SETTINGS) as box:
            with pytest.raises(SandboxLostError, match="Something on the host killed it"):
                await bash(box, "head -c 150M /dev/zero > fill")
                await box.call("write", {"file_path": "a.txt", "content": "x" * 30_000_000})
    finally:
        wait_until(lambda: not any(host.glob("harvey-lab-*")), "the sandbox's own group has gone")
        host.rmdir()


@pytest.mark.parametrize(("used", "error"), [(True, SandboxBrokenError), (False, SandboxLostError)])
@pytest.mark.slow
async def test_a_server_that_hangs_is_the_agents_fault_only_if_the_agent_ran(launcher, monkeypatch, used, error):
    box, server = await open_with_pid(launcher)
    groups = cgroups_of(server)
    monkeypatch.setattr(connection, "GRACE_SECONDS", 0.5)
    monkeypatch.setattr("harvey_lab.sandboxes.local._SECONDS_TO_END", 0.3)
    async with box:
        if used:
            await bash(box, "true")
        os.kill(server, signal.SIGSTOP)
        with pytest.raises(error, match="no answer"):
            await box._connection.request({"op": "filtered"})
    wait_until(lambda: not running(server) and not any(map(Path.exists, groups)), "the hung sandbox is gone")


async def test_a_missing_bubblewrap_is_reported_with_the_remedy(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SandboxUnavailableError, match="Install bubblewrap"):
        await local.local_launcher()


async def test_a_refused_namespace_is_reported_with_the_remedy(launcher, monkeypatch, tmp_path):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SandboxUnavailableError, match=r"(?s)setting up uid map.*user namespaces"):
        await (await local.local_launcher()).probe()


async def test_a_sandbox_that_cannot_run_commands_is_refused_before_any_agent_scores_0_in_it(launcher):
    broken = copy.copy(launcher)
    broken._command = [*launcher._command, "--ro-bind", shutil.which("false"), os.path.realpath("/bin/bash")]
    with pytest.raises(SandboxUnavailableError, match="A test command answered"):
        await broken.probe()


async def test_it_works_on_a_python_built_for_old_systems_as_condas_is(launcher, monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    run_before_the_server(monkeypatch, OLD_PYTHON)
    async with await launcher.open(None, SETTINGS) as box:
        longer_than_an_argument = f': {"x" * 200_000}; python -c "import docx; d = docx.Document(); {SAVE_RENT}"'
        await bash(box, longer_than_an_argument)
        assert "a.docx" in await box.call("grep", {"pattern": "rent", "path": "/workspace/output"})


async def test_auto_takes_local_when_no_engine_answers_and_says_so(launcher, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent.sock")
    monkeypatch.setattr("harvey_lab.sandboxes.choice._ready", {})
    said = []
    first, second = await asyncio.gather(*(get_launcher(SandboxSettings(), said.append) for _ in range(2)))
    assert first is second and first.name == "local"
    assert said == ["Sandbox: local (bubblewrap), since no Docker engine answers."]


def test_a_checkout_inside_a_mounted_folder_is_covered(tmp_path, monkeypatch):
    for folder in ("share/project/.venv", "lib/python3.11/site-packages"):
        (tmp_path / folder).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "share/project")
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "share/project/.venv"))
    shown = {"/usr/share": tmp_path / "share", "/opt/python/lib": tmp_path / "lib"}
    assert private_places(shown) == ["/opt/python/lib/python3.11/site-packages", "/usr/share/project"]


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="the suite itself is running as an ordinary user")
def test_the_conformance_suite_passes_for_an_ordinary_user_with_a_strict_umask():
    view = ["--dev-bind", "/", "/"]
    needed = [Path(sys.base_prefix).resolve(), Path(sys.prefix).resolve(), HERE.parents[2]]
    # In this test's own view of the machine, the folders above those that it needs are open to all.
    for closed in {parent for path in needed for parent in path.parents if not parent.stat().st_mode & 1}:
        view += ["--tmpfs", str(closed)]
    for path in needed:
        view += [word for parent in path.parents[::-1] for word in ("--perms", "755", "--dir", str(parent))]
        view += ["--ro-bind", str(path), str(path)]
    with tempfile.TemporaryDirectory() as home:
        os.chown(home, ORDINARY_UID, ORDINARY_UID)
        user = ["setpriv", f"--reuid={ORDINARY_UID}", f"--regid={ORDINARY_UID}", "--clear-groups"]
        suite = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", "local or refuses_to_run"]
        suite += [HERE / "conformance", HERE.parents[1] / "tools"]
        suite += [f"{__file__}::test_nothing_outlives_a_host_that_never_closed_its_sandbox"]
        suite += [f"{__file__}::test_a_sandbox_killed_from_outside_is_lost_not_broken"]
        done = subprocess.run(
            [shutil.which("bwrap"), *view, "--die-with-parent", "--cap-add", "ALL", *user, *suite],
            env={"PATH": os.environ["PATH"], "HOME": home, "TMPDIR": home, "USER": "nobody"},
            cwd=home,
            umask=0o077,
            capture_output=True,
            text=True,
            timeout=10 * PATIENCE,
        )
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
