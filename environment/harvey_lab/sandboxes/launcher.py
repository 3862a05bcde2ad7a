"""Opens sandboxes of one kind, after a probe has found out what they hold."""

import asyncio
import hashlib
from contextlib import suppress

from pydantic import ValidationError

from harvey_lab.cache import locked, use
from harvey_lab.errors import SandboxLostError, SandboxUnavailableError
from harvey_lab.files import cache_dir, write_atomic
from harvey_lab.sandboxes.client import Sandbox
from harvey_lab.sandboxes.connection import Connection, Contents, Mount, SandboxFacts, Starter, connect
from harvey_lab.sandboxes.text_cache import texts_folder
from harvey_lab.settings import SandboxSettings
from harvey_lab.tasks.model import Documents
from harvey_lab.tasks.skill import Skill
from lab_tools.errors import ToolError
from lab_tools.inventory import SECONDS
from lab_tools.versions import TOOLS

AGENT_UID = 10_001
"""The image's `agent` user and group. The next uid is the server's own, and must be unused too."""


def server_command(
    python: str = "python3", *, uid: int = AGENT_UID, processes: int | None = None, memory_mb: int | None = None
) -> list[str]:
    """Give the command that starts the server, which must run as root or as PID 1. As root it drops to `uid`.

    `processes` and `memory_mb` become rlimits, for launchers that have no cgroup. The kernel counts processes by
    uid, across containers, so give `processes` only where no other sandbox has the same one.
    """
    return [python, "-I", "-m", "lab_tools", str(uid), str(processes or 0), str(memory_mb or 0)]


class Launcher(Starter):
    """Opens sandboxes of one kind. It serves every thread of a process, so it holds nothing of an event loop's."""

    async def probe(self) -> None:
        """Prove that a sandbox starts, and set `facts`. Raises `SandboxUnavailableError`."""
        self.facts = await find_facts(self)

    async def open(self, documents: Documents | None, settings: SandboxSettings, skill: Skill | None = None) -> Sandbox:
        """Open a sandbox that holds `documents`. The first for a set of documents also parses them into the cache."""
        # The host describes the tools to the model and the sandbox runs them, so the two must agree.
        if self.facts.tools_version != TOOLS:
            raise SandboxUnavailableError(
                f"The sandbox's image has version {self.facts.tools_version} of the tools, and this installation needs "
                f"{TOOLS}. Build it again with `harvey-lab image build`, and give that as `sandbox_image`."
            )
        mount = Mount(await asyncio.to_thread(skill.stored), skill.place) if skill and skill.files else None
        if documents is None or not documents.files:
            return Sandbox(await connect(self, settings, skill=mount), settings)
        texts = await texts_folder(self, documents, settings)
        return Sandbox(
            await connect(self, settings, documents=documents.root, texts=texts, skill=mount), settings, texts
        )


_UNFILTERED = "No system-call filter could be installed on this kind of machine."


async def find_facts(launcher: Starter) -> SandboxFacts:
    """Start a sandbox and see what it holds. That takes seconds, so it is kept until the revision changes."""
    try:
        connection = await connect(launcher, SandboxSettings())
        try:
            await _try_a_command(connection)
            contents = await _contents(launcher, connection)
            _, filtered = await connection.request({"op": "filtered"})
        finally:
            await connection.close()
    except (SandboxLostError, ToolError, ValidationError) as error:
        raise SandboxUnavailableError(f"A `{launcher.name}` sandbox does not work here. {error}") from None
    weaker = launcher.weaker if filtered else (*launcher.weaker, _UNFILTERED)
    return SandboxFacts(**dict(contents), limits=launcher.limits, weaker=weaker, identity=launcher.identity)


async def _try_a_command(connection: Connection) -> None:
    """Prove that commands run. A failed call is the model's mistake, so a sandbox that runs none would give zeros."""
    request = {"op": "call", "tool": "bash", "arguments": {"command": "echo ready"}}
    _, said = await connection.request(request, seconds=SandboxSettings().bash_timeout)
    if said.strip() != b"ready":
        raise ToolError(f"A test command answered: {said.decode(errors='replace')}")


async def _contents(launcher: Starter, connection: Connection) -> Contents:
    path = cache_dir() / "probes" / f"{hashlib.sha256(launcher.revision.encode()).hexdigest()[:32]}.json"
    use(path)
    async with locked(path.with_suffix(".lock")):
        with suppress(OSError, ValidationError):
            return Contents.model_validate_json(path.read_bytes())
        _, inventory = await connection.request({"op": "inventory"}, seconds=SECONDS)
        contents = Contents.model_validate_json(inventory)
        write_atomic(path, inventory)
        return contents
