"""Real sandboxes for tests. Import the fixtures that a module uses, as in `from support.sandboxes import launcher`."""

import asyncio
import copy
import functools
import hashlib
import io
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import docx
import pytest

from harvey_lab.sandboxes.choice import get_launcher
from harvey_lab.sandboxes.launcher import server_command
from harvey_lab.settings import SandboxSettings
from harvey_lab.tasks.model import Documents
from support.engines import require_docker

KINDS = ("local", "docker", "docker-unmounted", "remote")


async def ready_launcher(kind):
    if kind == "remote":
        from support.remote import remote_test_launcher

        remote = await remote_test_launcher()
        await remote.probe()
        return remote
    found = await get_launcher(SandboxSettings(sandbox=kind.removesuffix("-unmounted")))
    if kind == "docker-unmounted":
        found = copy.copy(found)
        found.can_mount = False
    return found


@functools.cache
def launcher_of(kind):
    """Skips without a Docker engine where it needs one, or fails if HARVEY_LAB_REQUIRE_DOCKER=1."""
    if kind != "local":
        require_docker()
    # On a loop of its own, which also shows that a launcher is tied to none.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, ready_launcher(kind)).result()


@pytest.fixture(params=KINDS)
def launcher(request):
    return launcher_of(request.param)


@pytest.fixture
def local_launcher():
    return launcher_of("local")


def make_documents(parent, files):
    """`files` maps relative names to text or bytes."""
    root, hashes = Path(tempfile.mkdtemp(dir=parent)), {}
    for name, content in sorted(files.items()):
        data = content.encode() if isinstance(content, str) else content
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
        hashes[name] = hashlib.sha256(data).hexdigest()
    for path in [root, *root.rglob("*")]:
        path.chmod(0o755 if path.is_dir() else 0o644)
    return Documents(root, hashes, hashlib.sha256(repr(hashes).encode()).hexdigest())


def docx_bytes(*paragraphs, hidden=None):
    document = docx.Document()
    for paragraph in paragraphs:
        document.add_paragraph(paragraph)
    if hidden:
        document.add_paragraph().add_run(hidden).font.hidden = True
    document.save(file := io.BytesIO())
    return file.getvalue()


async def bash(sandbox, command):
    return await sandbox.call("bash", {"command": command})


def run_before_the_server(monkeypatch, prelude):
    """From now on, the server of each `local` sandbox first runs this code."""
    program = f"{prelude}\nimport runpy; runpy.run_module('lab_tools', run_name='__main__')"

    def command(python, **limits):
        return [python, "-I", "-c", program, *server_command(python, **limits)[-3:]]

    monkeypatch.setattr("harvey_lab.sandboxes.local.server_command", command)
