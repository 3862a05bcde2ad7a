"""Keeps the shared cache of source documents' text. Only sandboxes in which no agent runs ever fill it.

Each file's text is kept once, by content, beside its hash and sizes. A set of documents gets a folder of links to those
texts under the documents' own names, and that folder is all that its sandboxes see.
"""

import asyncio
import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from harvey_lab.cache import is_intact, is_trusted, locked, move_in_and_seal, use
from harvey_lab.errors import SandboxLostError, SandboxUnavailableError
from harvey_lab.files import cache_dir, file_hash, link_or_copy, write_atomic, write_in_thread
from harvey_lab.sandboxes.connection import Starter, connect
from harvey_lab.settings import SandboxSettings
from harvey_lab.tasks.model import Documents
from lab_tools.errors import ToolError
from lab_tools.sources import SECONDS_A_CHILD
from lab_tools.texts import FILES, SIZES, UNREADABLE, Texts
from lab_tools.versions import TOOLS
from parse_doc import may_need_program

if TYPE_CHECKING:
    from rich.console import Console

_FILES_A_BATCH = 40
_FILES_A_SANDBOX = 200
_SCANS_A_SANDBOX = 3
_MOST_SANDBOXES = min(8, os.cpu_count() or 1)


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


async def source_texts(launcher: Starter, documents: Documents, settings: SandboxSettings) -> Mapping[str, str]:
    """Give the text of each document that has any. Hidden content is there too, labelled."""
    if not documents.files:
        return {}
    return DocumentTexts(await texts_folder(launcher, documents, settings))


async def texts_folder(launcher: Starter, documents: Documents, settings: SandboxSettings) -> Path:
    """Give the folder of these documents' texts. What it lacks, or holds damaged, is parsed again."""
    text_set = _TextSet(launcher, documents, settings)
    if not is_trusted(folder := text_set.folder):
        async with locked(text_set.root / "locks" / documents.digest):
            # Those that waited pass without awaiting, and so all at once.
            if not is_trusted(folder) and not await asyncio.to_thread(is_intact, folder):
                await _convert([text_set])
                await _parse_all(text_set.shares(await asyncio.to_thread(text_set.unparsed), _FILES_A_SANDBOX))
                await write_in_thread(text_set.assemble)
    return folder


async def convert_sources(launcher: Starter, sets: Iterable[Documents], settings: SandboxSettings) -> None:
    """Read now all that may need tesseract or LibreOffice, so that a run finds one absent before it pays a model."""
    text_sets = {documents.digest: _TextSet(launcher, documents, settings) for documents in sets}
    await _convert([text_set for text_set in text_sets.values() if not text_set.folder.is_dir()])


@cache
def progress_console() -> "Console":
    """Give the console that a run's own bar shares with ours: bars on two would draw over one another."""
    from rich.console import Console

    return Console(stderr=True, soft_wrap=True)


async def _convert(text_sets: list["_TextSet"]) -> None:
    """Parse the files that may take minutes, with a progress bar."""
    shares = []
    for text_set in text_sets:
        shares += text_set.shares(await asyncio.to_thread(text_set.unparsed, may_need_program), _SCANS_A_SANDBOX)
    if not shares:
        return
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = "Reading PDFs, pictures and older files", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=progress_console(), redirect_stdout=False, redirect_stderr=False) as progress:
        bar = progress.add_task("", total=sum(len(names) for _, names in shares))
        await _parse_all(shares, lambda files: progress.advance(bar, files))


async def _parse_all(shares: list[tuple["_TextSet", list[str]]], advance: Callable[[int], None] | None = None) -> None:
    """Give each share of files a sandbox. The first failure stops them all."""
    room = asyncio.Semaphore(_MOST_SANDBOXES)

    async def parse(text_set: _TextSet, names: list[str]) -> None:
        async with room:
            await text_set.parse(names, advance)

    tasks = [asyncio.create_task(parse(*share)) for share in shares]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


class _TextSet:
    def __init__(self, launcher: Starter, documents: Documents, settings: SandboxSettings) -> None:
        self._launcher, self._documents, self._settings = launcher, documents, settings
        facts = launcher.facts
        parser = hashlib.sha256(repr((TOOLS, facts.parser_digest, facts.packages)).encode()).hexdigest()[:16]
        self.root = cache_dir() / "texts" / f"{facts.parser_version}-{parser}" / "hidden"
        self.folder, self._store = self.root / "sets" / documents.digest, self.root / "files"
        self._problems: dict[Path, str] = {}

    def shares(self, names: list[str], size: int) -> list[tuple["_TextSet", list[str]]]:
        use(self._store)
        count = min(-(-len(names) // size), _MOST_SANDBOXES)
        return [(self, names[first::count]) for first in range(count)]

    def _text_path(self, name: str) -> Path:
        # The parser goes by content, but tells some kinds of plain text apart by their suffix.
        key = hashlib.sha256(os.fsencode(self._documents.files[name] + PurePosixPath(name).suffix.lower())).hexdigest()
        return self._store / key[:2] / key

    def unparsed(self, wanted: Callable[[Path], bool] | None = None) -> list[str]:
        names = (name for name in self._documents.files if not wanted or wanted(self._documents.root / name))
        by_content = {self._text_path(name): name for name in names}
        return [name for path, name in by_content.items() if path not in self._problems and not _is_whole(path)]

    async def parse(self, names: list[str], advance: Callable[[int], None] | None) -> None:
        connection = await connect(self._launcher, self._settings, documents=self._documents.root, only=names)
        try:
            while batch := names[:_FILES_A_BATCH]:
                request = {"op": "parse_sources", "names": batch, "hidden": True}
                _, results = await connection.request(request, seconds=2 * SECONDS_A_CHILD)
                done = await asyncio.to_thread(self._keep, batch, results)
                names = names[done:]
                if advance:
                    advance(done)
        except ToolError as error:
            raise SandboxLostError(f"The task's documents could not be parsed in a sandbox: {error}") from None
        finally:
            await connection.close()

    def _keep(self, names: list[str], reply: bytes) -> int:
        """Save the results for the first of these files, and count them."""
        results = json.loads(reply)
        for name, result in zip(names, results, strict=False):
            path = self._text_path(name)
            if "unavailable" in result:
                where = f"The `{self._launcher.name}` sandbox"
                raise SandboxUnavailableError(f"{where} cannot read the document {name}: {result['unavailable']}")
            if "text" in result:
                text = result["text"]
                content = (text + result.get("readings", "")).encode()
                write_atomic(path, content)
                path.chmod(0o444)
                sizes = [len(text.encode()), len(text), text.count("\n") + 1]
                write_atomic(path.with_suffix(".json"), json.dumps([hashlib.sha256(content).hexdigest(), sizes]))
            else:
                self._problems[path] = result["problem"]
        return len(results)

    def assemble(self) -> None:
        folder = self.folder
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
        move_in_and_seal(partial, folder)


def _is_whole(text: Path) -> bool:
    try:
        return bool(json.loads(text.with_suffix(".json").read_bytes())[0] == file_hash(text))
    except (OSError, ValueError, LookupError, TypeError):
        return False
