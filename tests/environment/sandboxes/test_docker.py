"""What is particular to Docker. The conformance suite covers what every launcher shares."""

import asyncio
import gc
import json
import multiprocessing
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest

from harvey_lab.errors import SandboxLostError
from harvey_lab.sandboxes.connection import Mount
from harvey_lab.sandboxes.docker import _read_events, docker_launcher
from harvey_lab.sandboxes.docker import reaper as docker_reaper
from harvey_lab.settings import SandboxSettings
from support.engines import containers, require_docker
from support.processes import PATIENCE, first_line, running, started, wait_until

SETTINGS = SandboxSettings(sandbox="docker")

HOST = """
import asyncio, select, sys
from harvey_lab.sandboxes.docker import docker_launcher
from harvey_lab.settings import SandboxSettings

async def main():
    launcher = await docker_launcher(SandboxSettings(), lambda message: None)
    running, paused = [await launcher.start(()) for _ in range(2)]
    with launcher.engine.api() as api:
        api.pause(paused.name)
        api.create_container_from_config(launcher._config(["true"], ()), launcher.reaper.new_name())
    print(launcher.reaper.owner, flush=True)
    # Short sleeps, since Python misses a signal that comes just as a long one begins.
    while not select.select([sys.stdin], [], [], 0)[0]:
        await asyncio.sleep(0.05)

asyncio.run(main())
"""
FORKING_HOST = """
import asyncio, atexit, os
from harvey_lab.sandboxes.docker import SandboxSettings, docker_launcher

async def main():
    channel = await (await docker_launcher(SandboxSettings(), lambda message: None)).start(())
    if not os.fork():
        atexit._run_exitfuncs()
        os._exit(0)
    os.wait()
    print((await channel.diagnose()).lost)

asyncio.run(main())
"""


@pytest.fixture(scope="module")
def launcher():
    require_docker()

    async def probed():
        launcher = await docker_launcher(SETTINGS, print)
        await launcher.probe()
        return launcher

    return asyncio.run(probed())


@pytest.fixture(autouse=True)
def nothing_is_left(launcher):
    yield
    assert ours(launcher) == {}


@pytest.fixture
async def sandbox(launcher):
    opened = await launcher.open(None, SETTINGS)
    assert "ready" in await opened.call("bash", {"command": "echo ready"})
    yield opened
    await opened.close()


def ours(launcher):
    return containers(launcher.engine, launcher.reaper.owner)


def inspect(launcher):
    (name,) = ours(launcher)
    with launcher.engine.api() as api:
        return api.inspect_container(name)


async def test_the_container_has_the_standard_limits(launcher, sandbox):
    host = inspect(launcher)["HostConfig"]
    assert (host["NanoCpus"], host["Memory"], host["PidsLimit"]) == (10**9, 2 << 30, 256)
    assert host["ReadonlyRootfs"]
    assert host["LogConfig"]["Type"] == "none"


async def test_the_agent_has_no_capability_and_no_interface_but_loopback(sandbox):
    status = await sandbox.call("bash", {"command": "cat /proc/self/status"})
    for line in ("CapPrm:\t0000000000000000", "CapEff:\t0000000000000000", "NoNewPrivs:\t1"):
        assert line in status
    assert (await sandbox.call("bash", {"command": "grep -o '[a-z0-9]*:' /proc/net/dev"})).split() == ["lo:"]
    assert "localhost" in await sandbox.call("bash", {"command": "getent hosts localhost || echo unknown"})


async def test_the_users_proxy_password_stays_out_of_the_container(launcher, tmp_path, monkeypatch):
    (tmp_path / "config.json").write_text(json.dumps({"proxies": {"default": {"httpProxy": "http://me:pw@proxy"}}}))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    channel = await launcher.start(())
    environment = inspect(launcher)["Config"]["Env"]
    await channel.close()
    assert environment
    assert not any("me:pw" in entry for entry in environment)


def test_the_image_has_every_program(launcher):
    assert {"parse-doc", "pandoc", "soffice", "pdftotext", "rg"} <= set(launcher.facts.programs)


async def test_many_sandboxes_start_at_once_and_stay_apart(launcher):
    async def use(number):
        sandbox = await launcher.open(None, SETTINGS)
        try:
            return await sandbox.call("bash", {"command": f"touch /tmp/mine-{number}; echo /tmp/mine-*"})
        finally:
            await sandbox.close()

    results = await asyncio.gather(*map(use, range(20)))
    assert [result.strip() for result in results] == [f"/tmp/mine-{number}" for number in range(20)]


@pytest.mark.parametrize("seconds", [0, 0.01, 0.05, 0.1])
async def test_a_cancelled_start_leaves_no_container(launcher, seconds):
    starting = asyncio.create_task(launcher.start(()))
    await asyncio.sleep(seconds)
    if not starting.cancel():
        await starting.result().close()
    await asyncio.wait([starting])
    assert ours(launcher) == {}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_use_its_parents_launcher(launcher):
    async def use():
        await (await launcher.start(())).close()

    asyncio.run(use())
    child = multiprocessing.get_context("fork").Process(target=lambda: asyncio.run(use()), daemon=True)
    child.start()
    child.join(PATIENCE)
    assert child.exitcode == 0


def test_a_fork_that_exits_leaves_its_parents_containers_running(launcher):
    printed = subprocess.check_output([sys.executable, "-c", FORKING_HOST], text=True, timeout=PATIENCE)
    assert printed == "False\n"


def test_a_reaper_that_is_dropped_leaves_no_process(launcher):
    reaper = docker_reaper.Reaper(launcher.engine)
    owner = reaper.owner
    wait_until(lambda: running(owner), "its shell runs")
    del reaper
    gc.collect()
    assert not running(owner)


def test_collecting_garbage_never_calls_the_engine():
    asked = []
    docker_reaper.Reaper(SimpleNamespace(remove=asked.append)).new_name()
    gc.collect()
    assert asked == []


async def test_a_start_that_the_engine_refuses_says_why(launcher, tmp_path):
    with pytest.raises(SandboxLostError, match="does not exist"):
        await launcher.start((Mount(tmp_path / "absent", "/mnt"),))


@pytest.mark.parametrize(
    "end", [lambda api, name: api.kill(name), lambda api, name: api.remove_container(name, force=True)]
)
async def test_a_container_ended_through_docker_is_lost_not_broken(launcher, sandbox, end):
    call = asyncio.create_task(sandbox.call("bash", {"command": "sleep 60"}))
    await asyncio.sleep(0.1)
    with launcher.engine.api() as api:
        end(api, *ours(launcher))
    with pytest.raises(SandboxLostError, match="killed or removed through Docker"):
        await call


async def test_a_paused_container_is_lost_and_still_removed(launcher):
    channel = await launcher.start(())
    with launcher.engine.api() as api:
        api.pause(channel.name)
    found = await channel.diagnose()
    await channel.close()
    assert found.lost
    assert "paused" in found.reason


async def last_diagnosis(channel):
    assert await asyncio.wait_for(channel.receive(), PATIENCE) == b""
    found = await channel.diagnose()
    await channel.close()
    return found.lost, found.reason


async def test_a_death_from_within_is_not_the_engines_fault(launcher):
    channel = await launcher._run(["python3", "-c", "import sys; sys.exit('the last words')"], ())
    assert await last_diagnosis(channel) == (False, "The tool server exited with status 1: the last words")


async def test_running_out_of_memory_is_not_the_engines_fault(launcher, monkeypatch):
    def reported():
        with launcher.engine.api() as api:
            wanted = {"container": channel.name, "event": "oom"}
            return list(api.events(since=1, until=f"{launcher.engine.now():.6f}", filters=wanted))

    monkeypatch.setattr(launcher, "limits", launcher.limits.model_copy(update={"memory_mb": 64}))
    # As in a sandbox, a command dies before the first process does.
    hog = """python3 -c 'hoard = [b"x" * 2**20 + bytes(n) for n in range(999)]'"""
    channel = await launcher._run(["sh", "-c", f"exec 2>/dev/null; {hog}; read _; exec {hog}"], ())
    wait_until(reported, "the engine has seen the command die")
    await channel.send(b"\n")
    assert await last_diagnosis(channel) == (False, "The container ran out of memory")


def test_a_want_of_memory_counts_even_if_the_engine_missed_its_last_report():
    died = {"timeNano": 10**12, "Actor": {"Attributes": {"exitCode": "137"}}}
    assert not _read_events({"oom": {"timeNano": 0}, "die": died}, None, True).lost
    assert _read_events({"die": died}, None, True).lost


@pytest.mark.parametrize(("killed", "lost"), [("true", False), ("false", True)])
def test_podman_marks_a_want_of_memory_on_the_death_itself(killed, lost):
    died = {"Actor": {"Attributes": {"exitCode": "137", "oomKilled": killed}}}
    assert _read_events({"die": died}, None, True).lost == lost


async def test_a_silent_server_is_not_the_engines_fault(launcher):
    channel = await launcher.start(())
    found = await channel.diagnose()
    await channel.close()
    assert (found.lost, found.reason) == (False, "The tool server stopped answering")


@pytest.mark.parametrize("ending", [None, signal.SIGINT, signal.SIGKILL], ids=["exit", "ctrl-c", "kill-9"])
def test_no_container_or_process_outlives_the_host(launcher, ending):
    with started([sys.executable, "-c", HOST], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as host:
        owner = first_line(host.stdout)
        assert owner
        assert sorted(containers(launcher.engine, owner).values()) == ["created", "paused", "running"]
        if ending:
            host.send_signal(ending)
        else:
            host.stdin.close()
        host.wait(PATIENCE)

    def gone():
        return not containers(launcher.engine, owner) and not running(owner)

    if ending == signal.SIGKILL:
        wait_until(gone, "the reaper has finished")
    assert gone()


def test_only_a_container_long_abandoned_by_the_engines_clock_is_swept_up(launcher, monkeypatch):
    monkeypatch.setattr(docker_reaper, "OWNER_LABEL", label := f"harvey-lab.test.{launcher.reaper.owner}")
    config = launcher._config(["true"], ())
    config["Labels"][label] = ""
    with launcher.engine.api() as api:
        api.create_container_from_config(config, launcher.reaper.new_name())
    with monkeypatch.context() as patch:
        later = launcher.engine.now() + 7200
        patch.setattr("time.time", lambda: later)
        docker_reaper.remove_abandoned(launcher.engine)
    assert list(ours(launcher).values()) == ["created"]
    monkeypatch.setattr(launcher.engine, "now", lambda: later)
    docker_reaper.remove_abandoned(launcher.engine)
    assert ours(launcher) == {}
