"""Keeps the shared cache of source documents' text. Only sandboxes in which no agent runs ever fill it.

Each file's text is kept once, by content, beside its hash and sizes. A set of documents gets a folder of links to those
texts under the documents' own names, and that folder is all that its sandboxes see.
"""

import asyncio
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

from harvey_lab.cache import is_intact, is_trusted, locked, publish, use
from harvey_lab.errors import SandboxLostError
from harvey_lab.files import cache_dir, file_hash, link_or_copy, write_atomic, write_in_thread
from harvey_lab.sandboxes.connection import Starter, connect
from harvey_lab.settings import SandboxSettings
from harvey_lab.tasks.model import Documents
from lab_tools.errors import ToolError
from lab_tools.sources import SECONDS_A_CHILD
from lab_tools.texts import FILES, SIZES, UNREADABLE, Texts
from lab_tools.versions import TOOLS

_FILES_A_BATCH = 40
_FILES_A_SANDBOX = 200
_MOST_SANDBOXES = 8


class DocumentTexts(Mapping[str, str]):
    """Text by document name, read from the cache on demand."""

    def __init__(self, folder: Path) -> None:
        self._texts = Texts(str(folder))

    def __getitem__(self, name: str) -> str:
        return self._texts.read(name).decode()

    def __iter__(self) -> Iterator[str]:
        return iter(self._texts.sizes)

    def __len__(self) -> int:
        return len(self._texts.sizes)


async def source_texts(
    launcher: Starter, documents: Documents, settings: SandboxSettings, *, hidden: bool = True
) -> Mapping[str, str]:
    """The text of each document that has any. With `hidden`, hidden content is there too, labelled."""
    if not documents.files:
        return {}
    return DocumentTexts(await texts_folder(launcher, documents, settings, hidden=hidden))


async def texts_folder(
    launcher: Starter, documents: Documents, settings: SandboxSettings, *, hidden: bool = True
) -> Path:
    """The folder of these documents' texts. What it lacks, or holds damaged, is parsed again."""
    facts = launcher.facts
    parser = hashlib.sha256(repr((TOOLS, facts.parser_digest, facts.packages)).encode()).hexdigest()[:16]
    root = cache_dir() / "texts" / f"{facts.parser_version}-{parser}" / ("hidden" if hidden else "visible")
    folder = root / "sets" / documents.digest
    if not is_trusted(folder):
        async with locked(root / "locks" / documents.digest):
            # Those that waited pass without awaiting, and so all at once.
            if not is_trusted(folder) and not await asyncio.to_thread(is_intact, folder):
                await _Filling(launcher, documents, settings, root / "files", hidden).fill(folder)
    return folder


class _Filling:
    def __init__(
        self, launcher: Starter, documents: Documents, settings: SandboxSettings, store: Path, hidden: bool
    ) -> None:
        self._launcher, self._documents, self._settings = launcher, documents, settings
        self._store, self._hidden = store, hidden
        self._problems: dict[Path, str] = {}

    async def fill(self, folder: Path) -> None:
        use(self._store)
        names = await asyncio.to_thread(self._unparsed)
        count = min(-(-len(names) // _FILES_A_SANDBOX), os.cpu_count() or 1, _MOST_SANDBOXES)
        shares = [asyncio.create_task(self._parse(names[first::count])) for first in range(count)]
        try:
            await asyncio.gather(*shares)
        finally:
            for share in shares:
                share.cancel()
            await asyncio.gather(*shares, return_exceptions=True)
        await write_in_thread(lambda: self._assemble(folder))

    def _text_path(self, name: str) -> Path:
        # The parser goes by content, but tells some kinds of plain text apart by their suffix.
        key = hashlib.sha256(os.fsencode(self._documents.files[name] + PurePosixPath(name).suffix.lower())).hexdigest()
        return self._store / key[:2] / key

    def _unparsed(self) -> list[str]:
        by_content = {self._text_path(name): name for name in self._documents.files}
        return [name for path, name in by_content.items() if not _is_whole(path)]

    async def _parse(self, names: list[str]) -> None:
        connection = await connect(self._launcher, self._settings, documents=self._documents.root, only=names)
        try:
            for start in range(0, len(names), _FILES_A_BATCH):
                batch = names[start : start + _FILES_A_BATCH]
                request = {"op": "parse_sources", "names": batch, "hidden": self._hidden}
                _, results = await connection.request(request, seconds=SECONDS_A_CHILD * (len(batch) + 1))
                await asyncio.to_thread(self._keep, batch, results)
        except ToolError as error:
            raise SandboxLostError(f"The task's documents could not be parsed in a sandbox: {error}") from None
        finally:
            await connection.close()

    def _keep(self, names: list[str], results: bytes) -> None:
        for name, result in zip(names, json.loads(results), strict=True):
            path = self._text_path(name)
            if "text" in result:
                text = result["text"]
                content = (text + result.get("readings", "")).encode()
                write_atomic(path, content)
                path.chmod(0o444)
                sizes = [len(text.encode()), len(text), text.count("\n") + 1]
                write_atomic(path.with_suffix(".json"), json.dumps([hashlib.sha256(content).hexdigest(), sizes]))
            else:
                self._problems[path] = result["problem"]

    def _assemble(self, folder: Path) -> None:
        partial = folder.with_name(f"{folder.name}.partial-{os.urandom(4).hex()}")
        (partial / FILES).mkdir(parents=True)
        sizes, unreadable = {}, {}
        for name in self._documents.files:
            text, link = self._text_path(name), partial / FILES / name
            link.parent.mkdir(parents=True, exist_ok=True)
            if text in self._problems:
                unreadable[name] = self._problems[text]
            else:
                link_or_copy(text, link)
                sizes[name] = json.loads(text.with_suffix(".json").read_bytes())[1]
        (partial / SIZES).write_text(json.dumps(sizes))
        (partial / UNREADABLE).write_text(json.dumps(unreadable))
        publish(partial, folder)


def _is_whole(text: Path) -> bool:
    try:
        return bool(json.loads(text.with_suffix(".json").read_bytes())[0] == file_hash(text))
    except (OSError, ValueError, LookupError, TypeError):
        return False
