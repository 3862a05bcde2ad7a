"""Keeps what all processes share under `HARVEY_LAB_CACHE`: marks it in use, seals, publishes and prunes it.

A seal lists each file's mode, size, time and hash, so that damage by a cache cleaner or a full disk is noticed.
"""

import atexit
import hashlib
import os
import re
import shutil
import stat
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from filelock import AsyncFileLock, BaseAsyncFileLock, BaseFileLock, FileLock, Timeout
from pydantic import TypeAdapter

from harvey_lab.files import cache_dir, file_hash, write_atomic

_used: set[tuple[int, Path]] = set()
_held: dict[tuple[int, Path], BaseFileLock] = {}

_CHECKED_AT_EVERY_USE = 100
_SECONDS_TRUSTED_A_FILE = 0.001
"""A larger folder is trusted for some hundred times as long as its check took, so no sandbox waits for one."""
_MOST_REMEMBERED = 256

DAY = 86_400

# HARVEY_LAB_CACHE may name a folder that holds other things too, so only names of our own making are entries.
_OURS = re.compile(r"(?:[0-9a-f]{16}){1,4}(?:\.json|\.partial[-0-9a-f]*)?|files")


def use(entry: Path) -> None:
    """Keep `entry` from being pruned while this process lives. Call it before looking for the entry or making it."""
    if (key := (os.getpid(), entry)) in _used:
        return
    # A cache that cannot be written cannot be pruned either.
    with suppress(OSError), pruning_paused():
        _register()
        _used.add(key)
        # A sealed folder's own times are part of its seal.
        os.utime(seal_path(entry) if seal_path(entry).exists() else entry)


def last_used(entry: Path) -> float:
    return max(path.lstat().st_mtime for path in (entry, seal_path(entry)) if os.path.lexists(path))


def seal_path(entry: Path) -> Path:
    """Locate an entry's seal. It lies apart from the entry, which a sandbox may mount."""
    return cache_dir() / "seals" / f"{entry.relative_to(cache_dir())}.json"


@contextmanager
def pruning_paused() -> Iterator[None]:
    (cache_dir() / "processes").mkdir(parents=True, exist_ok=True)
    with FileLock(cache_dir() / "prune.lock", poll_interval=0.002):
        yield


def process_starts() -> list[float]:
    """List when each living process first used the cache. Call it within `pruning_paused`."""
    starts = []
    for path in cache_dir().glob("processes/[0-9]*-*.lock"):
        try:
            with FileLock(path, blocking=False):
                path.unlink(missing_ok=True)
        except Timeout:
            starts.append(float(path.name.partition("-")[0]))
    return starts


def _register() -> None:
    """Take this process's lock, which the system frees however this process ends."""
    key = (os.getpid(), cache_dir())
    if key not in _held or not os.path.exists(_held[key].lock_file):
        # Rounded down, since a file system's clock may lag ours by a tick.
        name = f"{int(time.time()) - 2}-{uuid.uuid4().hex}.lock"
        _held[key] = FileLock(cache_dir() / "processes" / name, thread_local=False)
        _held[key].acquire()


@atexit.register
def _unregister() -> None:
    for (pid, _), lock in _held.items():
        if pid == os.getpid():
            with suppress(OSError):
                os.unlink(lock.lock_file)


class _Stamp(NamedTuple):
    mode: int
    size: int
    modified_ns: int
    sha256: str


@dataclass
class _Seal:
    stamps: dict[str, _Stamp]
    trusted_until: float = 0.0


_STAMPS = TypeAdapter(dict[str, _Stamp])
_seals: dict[Path, _Seal] = {}


def seal(folder: Path, hashes: Mapping[str, str] | None = None) -> None:
    """Record `folder` as whole. `hashes` saves reading the files that it names."""
    names = [os.path.relpath(f"{at}/{name}", folder) for at, dirs, files in os.walk(folder) for name in dirs + files]
    stamps = {name: _stamp(f"{folder}/{name}", (hashes or {}).get(name)) for name in [".", *names]}
    write_atomic(seal_path(folder), _STAMPS.dump_json(stamps))
    _remember(folder, _Seal(stamps))


def is_trusted(folder: Path) -> bool:
    """Say whether `is_intact` is known without a check that could hold up an event loop."""
    use(folder)
    if (known := _seals.get(folder)) is None:
        return False
    if len(known.stamps) <= _CHECKED_AT_EVERY_USE:
        return _holds(folder, known)
    return time.monotonic() < known.trusted_until and folder.is_dir()


def is_intact(folder: Path) -> bool:
    """Say whether `folder` was sealed, and still holds what it did then."""
    if is_trusted(folder):
        return True
    distrust(folder)
    try:
        saved = _Seal(_STAMPS.validate_json(seal_path(folder).read_bytes()))
    except (OSError, ValueError):
        return False
    before = dict(saved.stamps)
    if "." not in before or not _holds(folder, saved):
        return False
    if saved.stamps != before:  # As in a cache that was copied: the next process need not read it all again.
        with suppress(OSError):
            write_atomic(seal_path(folder), _STAMPS.dump_json(saved.stamps))
    _remember(folder, saved)
    return True


def distrust(folder: Path) -> None:
    """Have the next use check it, however lately it was checked."""
    _seals.pop(folder, None)


def _remember(folder: Path, known: _Seal) -> None:
    if len(_seals) >= _MOST_REMEMBERED:
        _seals.clear()
    known.trusted_until = time.monotonic() + len(known.stamps) * _SECONDS_TRUSTED_A_FILE
    _seals[folder] = known


def _holds(folder: Path, known: _Seal) -> bool:
    try:
        for name, stamp in known.stamps.items():
            status = os.lstat(path := f"{folder}/{name}")
            if status.st_mode != stamp.mode:
                return False
            if (status.st_size, status.st_mtime_ns) != (stamp.size, stamp.modified_ns):
                if (now := _stamp(path)).sha256 != stamp.sha256:
                    return False
                known.stamps[name] = now
    except OSError:
        return False
    return True


def _stamp(path: str, sha256: str | None = None) -> _Stamp:
    status = os.lstat(path)
    if stat.S_ISREG(status.st_mode):
        sha256 = sha256 or file_hash(path)
    elif stat.S_ISDIR(status.st_mode):
        # A file browser leaves names such as `.DS_Store` in a folder that it has only shown.
        names = sorted(name for name in os.listdir(path) if not name.startswith("."))
        sha256 = hashlib.sha256(ascii(names).encode()).hexdigest()
    else:
        sha256 = hashlib.sha256(os.fsencode(os.readlink(path))).hexdigest()
    return _Stamp(status.st_mode, status.st_size, status.st_mtime_ns, sha256)


def locked(path: Path) -> BaseAsyncFileLock:
    """Give a lock for which hundreds of rollouts can wait without each holding a thread."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return AsyncFileLock(path, run_in_executor=False)


def move_in_and_seal(partial: Path, folder: Path, hashes: Mapping[str, str] | None = None) -> None:
    """Make `partial` readable by all, whatever the umask, move it to `folder` and seal it. Needs the folder's lock."""
    for parent, _, names in os.walk(partial):
        os.chmod(parent, 0o755)
        for path in (os.path.join(parent, name) for name in names):
            mode = stat.S_IMODE(os.lstat(path).st_mode)
            if mode != (for_all := mode | (0o555 if mode & stat.S_IXUSR else 0o444)):
                os.chmod(path, for_all)
    folder.parent.mkdir(parents=True, exist_ok=True)
    _move(partial, folder)
    seal(folder, hashes)


def remove(path: Path) -> None:
    if _is_folder(path):
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _move(source: Path, target: Path) -> None:
    """Move a folder over a damaged one file by file, since sandboxes that mount it would not see a new one."""
    if not (_is_folder(source) and _is_folder(target)):
        if _is_folder(source) or _is_folder(target):
            remove(target)
        source.replace(target)
        return
    target.chmod(0o755)
    names = set(os.listdir(source))
    for name in names:
        _move(source / name, target / name)
    for name in set(os.listdir(target)) - names:
        remove(target / name)
    # Renaming one link of a file over another leaves both.
    shutil.rmtree(source)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


@dataclass(frozen=True)
class CachePart:
    name: str
    holds: str
    patterns: tuple[str, ...] = ("*",)

    def entries(self) -> list[Path]:
        found = (path for pattern in self.patterns for path in (cache_dir() / self.name).glob(pattern))
        return [path for path in found if _OURS.fullmatch(path.name)]


RUNTIMES = CachePart("local", "Python packages for the local sandbox")
PARTS = (
    CachePart("store", "Tasks and their documents", ("documents/*", "manifests/*", "tasks/*", "seen/*", "staging/*")),
    CachePart("texts", "Documents' parsed text", ("*/*/sets/*", "*/*/files")),
    RUNTIMES,
    CachePart("skills", "Skills under test"),
    CachePart("probes", "What each sandbox was found to hold"),
    CachePart("datasets", "Local Parquet files, converted"),
    CachePart("upstream", "LAB's own repository"),
)


def disk_bytes(entries: Iterable[Path]) -> int:
    """Measure the entries on disk. A file with several links counts once."""
    blocks = {}
    for entry in entries:
        for path in [str(entry), *(f"{at}/{name}" for at, dirs, files in os.walk(entry) for name in dirs + files)]:
            with suppress(OSError):
                status = os.lstat(path)
                blocks[status.st_ino] = status.st_blocks
    return 512 * sum(blocks.values())


def processes_using_cache() -> int:
    with pruning_paused():
        return len(process_starts())


def stale_entries(parts: Iterable[CachePart], days: float) -> Iterator[Path]:
    """Yield the entries unused for `days`, and not used since the oldest living process began.

    Nothing can begin to use an entry between its being yielded and the next being asked for.
    """
    for part in parts:
        for entry in part.entries():
            with pruning_paused():
                if os.path.lexists(entry) and last_used(entry) < _cutoff(days):
                    yield entry


def _cutoff(days: float) -> float:
    return min([time.time() - days * DAY, *process_starts()])


def prune(parts: Iterable[CachePart], days: float) -> None:
    """Remove each stale entry by one rename, so no process ever finds half of one."""
    trash = cache_dir() / "pruned"
    for entry in stale_entries(parts, days):
        trash.mkdir(exist_ok=True)
        seal_path(entry).unlink(missing_ok=True)
        shutil.rmtree(seal_path(entry).with_suffix(""), ignore_errors=True)  # Those of folders within it.
        entry.rename(trash / uuid.uuid4().hex)
    for path in CachePart(trash.name, "").entries():
        shutil.rmtree(path, ignore_errors=True)
        with suppress(OSError):
            path.unlink()
