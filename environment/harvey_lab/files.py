"""Where cached files live, and how files are written and copied: never by half, and never through a symlink."""

import asyncio
import hashlib
import os
import shutil
import stat
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

M = TypeVar("M", bound=BaseModel)


def cache_dir() -> Path:
    """Locate the cache: `HARVEY_LAB_CACHE`, else `harvey-lab` in the user's cache folder."""
    if chosen := os.environ.get("HARVEY_LAB_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "harvey-lab"


def write_atomic(path: Path, content: str | bytes | Iterable[str | bytes], *, durable: bool = False) -> None:
    """Replace `path` in one step, making its parent folders. Not even a power cut can empty a `durable` file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            for piece in [content] if isinstance(content, str | bytes) else content:
                file.write(piece if isinstance(piece, bytes) else piece.encode(errors="replace"))
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def regular_files(folder: Path) -> list[Path]:
    """List the regular files under `folder` that can be read, sorted. No link is followed."""
    if folder.is_symlink():
        return []
    found = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return sorted(path for path in found if stat.S_ISREG(path.lstat().st_mode) and os.access(path, os.R_OK))


def copy_regular_files(source: Path, target: Path) -> None:
    """Make `target` hold those of `source`, and nothing else."""
    shutil.rmtree(target, ignore_errors=True)
    target.mkdir(parents=True)
    for file in regular_files(source):
        copy = target / file.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)


def link_or_copy(source: str | Path, target: str | Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def file_hash(path: str | Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


async def write_in_thread(write: Callable[[], object]) -> None:
    """Keep a write off the event loop, and see it through even when cancelled, so that none outlives its caller."""
    writing = asyncio.ensure_future(asyncio.to_thread(write))
    try:
        await asyncio.shield(writing)
    except asyncio.CancelledError:
        await writing
        raise


def read_lines(path: Path | None, model: type[M]) -> Iterator[M]:
    """Read a JSON Lines file, passing over any line that a crash or a full disk tore. It need not exist."""
    for line in path.read_bytes().splitlines() if path and path.exists() else ():
        with suppress(ValidationError):
            yield model.model_validate_json(line)


def append_line(path: Path, entry: BaseModel) -> None:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file:
        torn = file.tell() and file.seek(-1, 2) >= 0 and file.read(1) != b"\n"
        file.write(b"\n" * bool(torn) + entry.model_dump_json(exclude_defaults=True).encode() + b"\n")
