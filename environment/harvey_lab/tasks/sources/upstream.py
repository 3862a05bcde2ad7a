"""Loads LAB's own repository at one commit, fetching an area's rubrics and documents only when first needed."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple, TypeVar

from filelock import FileLock, Timeout

from harvey_lab.cache import is_intact, publish, remove, use
from harvey_lab.errors import InputError
from harvey_lab.files import cache_dir
from harvey_lab.tasks.faults import Fault
from harvey_lab.tasks.files import SOLUTION_FOLDER, TASK_FILE, real_path
from harvey_lab.tasks.model import Documents, LabTask
from harvey_lab.tasks.sources.folders import FolderSource, Layout, ids_among
from harvey_lab.tasks.sources.source import Source

T = TypeVar("T")

URL = "https://github.com/harveyai/harvey-labs.git"
URL_VARIABLE = "HARVEY_LAB_UPSTREAM_URL"
PINNED = "f46ef86e4788545622db25dcffa3aebb7a139929"

_REF = re.compile(r"\w[\w./+-]*")
_FETCHED_IN_PARTS = ("contracts/", "diligence/")
"""Areas so large that each of their folders is fetched by itself."""

_SETTINGS = ("gc.auto=0", "maintenance.auto=false", "core.autocrlf=false", "core.eol=lf", "core.fsmonitor=false")
_STALL = ("http.lowSpeedLimit=1", "http.lowSpeedTime=60")
# Named only where needed, so that no other command goes to the network for an object that is absent.
_PARTIAL = ("remote.lab.promisor=true", "remote.lab.partialclonefilter=blob:none")
# As a git hook sets them. They would turn our commands on the user's own repository.
_OTHER_REPOSITORY = re.compile(r"GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|NAMESPACE|\w*OBJECT_DIRECTOR\w+)")


class UpstreamSource(Source):
    def __init__(self, ref: str | None) -> None:
        ref = PINNED if ref is None else ref
        if not _REF.fullmatch(ref) or ".." in ref:
            raise InputError(f"upstream@ takes a commit, tag or branch, not {ref!r}.")
        url = os.environ.get(URL_VARIABLE) or URL
        self._url = os.path.abspath(url) if os.path.isdir(url) else url
        self._home = cache_dir() / "upstream" / hashlib.sha256(os.fsencode(self._url)).hexdigest()[:16]
        use(self._home)
        self._mirror = GitMirror(self._url, self._home / "git")
        self._commit = self._with_mirror(lambda: self._find_commit(ref))
        self._files = self._with_mirror(lambda: self._mirror.files(self._find_commit(self._commit), "tasks"))
        if not (ids := ids_among(self._files)):
            raise InputError(f"{self._shown_url} has no {TASK_FILE} under tasks/ at {ref}.")
        self.spec, self.data_set = f"upstream@{self._commit}", "upstream"
        self.task_set = f"LAB's own repository at {self._commit[:7]}"
        self._trees = {name: self._home / self._commit / name for name in ("rubrics", "tasks")}
        self._rubrics, self._whole = (
            FolderSource(tree, Layout(tree, {task_id: tree / task_id for task_id in ids}))
            for tree in map(real_path, self._trees.values())
        )

    def location(self, task_id: str) -> str:
        return self._rubrics.location(task_id)

    def document_sizes(self, task_id: str) -> Mapping[str, int]:
        return self._with_documents(task_id).document_sizes(task_id)

    def _index(self) -> Mapping[str, str]:
        return self._rubrics.areas

    def _load(self, task_id: str) -> tuple[LabTask, Sequence[Fault]]:
        self._fetch("rubrics", task_id)
        return self._rubrics._load(task_id)

    def _store_documents(self, task_id: str) -> Documents:
        return self._with_documents(task_id)._store_documents(task_id)

    def _with_documents(self, task_id: str) -> FolderSource:
        self._fetch("tasks", task_id)
        if folder := self._whole.documents_folder(task_id):
            self._fetch("tasks", folder.relative_to(real_path(self._trees["tasks"])).as_posix())
        return self._whole

    def _fetch(self, tree: str, path: str) -> None:
        """Make sure that `tree` has the area in which `path` lies."""
        parts = PurePosixPath(path).parts
        area = "/".join(parts[: 2 if path.startswith(_FETCHED_IN_PARTS) else 1])
        folder, partial = self._trees[tree] / area, self._home / "partial"

        def check_out() -> None:
            files = {name: blob for name, blob in self._files.items() if name.startswith(f"{area}/")}
            if tree == "rubrics":
                files = {name: blob for name, blob in files.items() if _describes_a_task(name)}
            if files and not is_intact(folder):
                _say(f"Fetching the {'rubrics' if tree == 'rubrics' else 'documents'} of {area}: {len(files):,} files.")
                remove(partial)
                self._mirror.check_out(self._find_commit(self._commit), files, partial)
                publish(partial / area, folder)

        if not is_intact(folder):
            self._with_mirror(check_out)

    def _find_commit(self, ref: str) -> str:
        """Only a branch can move, so only a branch is asked for again."""
        name = "refs/default" if ref == "HEAD" else ref
        known = self._mirror.commit(name)
        if known and ref != "HEAD" and not self._mirror.commit(f"refs/heads/{ref.removeprefix('refs/heads/')}"):
            return known
        _say(f"Fetching the list of LAB's files from {self._shown_url}.")
        try:
            self._mirror.fetch_history(*([f"+HEAD:{name}"] if ref == "HEAD" else []))
        except GitError as error:
            if not known:
                raise
            _say(f"Taking {ref} as it was last fetched, at {known[:7]} ({error}).")
        if not self._mirror.commit(name) and re.fullmatch(r"[0-9a-f]{40}", ref):
            with suppress(GitError):  # It may be on no branch, as a pull request's is.
                self._mirror.fetch_history(ref)
        if not (commit := self._mirror.commit(name)):
            raise InputError(f"{self._shown_url} has no commit, tag or branch {ref}. Name one as upstream@REF.")
        return commit

    def _with_mirror(self, job: Callable[[], T]) -> T:
        """One process at a time. A mirror that is found damaged is fetched again."""
        try:
            self._home.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self._home / "lock")
            try:
                held = lock.acquire(timeout=2)
            except Timeout:
                _say("Waiting for another process that is fetching LAB's tasks.")
                held = lock.acquire()
            with held:
                try:
                    return job()
                except GitError:
                    if not self._mirror.clear_if_damaged():
                        raise
                    return job()
        except (GitError, OSError) as error:
            raise InputError(
                f"Cannot fetch {self._shown_url} into {self._home} ({error}). Check the network, or name a mirror in "
                f"{URL_VARIABLE}, or pass a copy as --tasks PATH."
            ) from error

    @property
    def _shown_url(self) -> str:
        return re.sub(r"//[^/]*@", "//", self._url)


def _describes_a_task(path: str) -> bool:
    *folders, name = path.split("/")
    return name in (TASK_FILE, "instructions.md") or SOLUTION_FOLDER in folders


def _say(message: str) -> None:
    print(message, file=sys.stderr)


class GitError(InputError):
    """In git's own words."""


class Blob(NamedTuple):
    mode: str
    id: str


class GitMirror:
    """The caller keeps other processes out while it fetches or checks out."""

    def __init__(self, url: str, folder: Path) -> None:
        self._url, self._folder = url, folder

    def commit(self, name: str) -> str | None:
        try:
            return self._git("rev-parse", "--verify", "--quiet", f"{name}^{{commit}}").strip()
        except GitError:
            return None

    def files(self, commit: str, under: str) -> dict[str, Blob]:
        """By path from `under`."""
        rows = (row.split("\t", 1) for row in self._git("ls-tree", "-rz", commit, f"{under}/").split("\0") if row)
        return {path[len(under) + 1 :]: Blob(*about.split(" blob ")) for about, path in rows if " blob " in about}

    def fetch_history(self, *more: str) -> None:
        """Every branch and tag, with its commits and folders, and the commits in `more`."""
        self._clear_leftovers()
        self._git("init", "--quiet", "--bare", "--template=")
        self._fetch(
            "--prune", "lab", "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*", "+HEAD:refs/default", *more
        )

    def check_out(self, commit: str, files: Mapping[str, Blob], target: Path) -> None:
        """Write `files` under `target`, having fetched in one request those that the mirror lacks."""
        listed = self._git("rev-list", "--objects", "--no-walk", "--missing=print", commit).split("\n")
        self._fetch_blobs({line[1:] for line in listed if line.startswith("?")} & {blob.id for blob in files.values()})
        target.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as scratch:
            places = {"GIT_INDEX_FILE": f"{scratch}/index", "GIT_WORK_TREE": str(target)}
            rows = "".join(f"{blob.mode} {blob.id}\t{path}\0" for path, blob in files.items())
            self._git("update-index", "-z", "--index-info", given=rows, env=places)
            self._git("checkout-index", "--all", "--force", env=places)

    def clear_if_damaged(self) -> bool:
        try:
            self._git("fsck", "--no-dangling", settings=_PARTIAL)
        except GitError:
            shutil.rmtree(self._folder)
            return True
        return False

    def _clear_leftovers(self) -> None:
        """Of a git that was killed."""
        for path in (*self._folder.rglob("*.lock"), *self._folder.glob("objects/pack/tmp_*")):
            path.unlink(missing_ok=True)

    def _fetch_blobs(self, ids: Collection[str]) -> None:
        if ids:
            self._clear_leftovers()
            # Told of our commits, the server would take it that we have their files.
            self._fetch("lab", "--stdin", given="\n".join(ids) + "\n", settings=("fetch.negotiationAlgorithm=noop",))

    def _fetch(self, *arguments: str, given: str = "", settings: tuple[str, ...] = ()) -> None:
        flags = ("--filter=blob:none", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
        loudness = "--progress" if sys.stderr.isatty() else "--quiet"
        settings = (*settings, *_STALL, *_PARTIAL, f"remote.lab.url={self._url}")
        self._git("fetch", loudness, *flags, *arguments, given=given, settings=settings)

    def _git(
        self, *arguments: str, given: str = "", settings: tuple[str, ...] = (), env: Mapping[str, str] | None = None
    ) -> str:
        if not shutil.which("git"):
            raise InputError("Fetching LAB's repository needs git. Install it, or pass a copy as --tasks PATH.")
        self._folder.mkdir(parents=True, exist_ok=True)
        inherited = {name: value for name, value in os.environ.items() if not _OTHER_REPOSITORY.fullmatch(name)}
        done = subprocess.run(
            ["git", *(word for setting in (*_SETTINGS, *settings) for word in ("-c", setting)), *arguments],
            input=os.fsencode(given),
            stdout=subprocess.PIPE,
            stderr=None if "--progress" in arguments else subprocess.PIPE,
            env={**inherited, "GIT_DIR": str(self._folder), "GIT_TERMINAL_PROMPT": "0", **(env or {})},
        )
        if done.returncode:
            said = (done.stderr or b"").decode(errors="replace").strip().splitlines()
            cause = next((line for line in said if line.startswith(("fatal", "error"))), "git failed")
            raise GitError(cause.rstrip("."))
        return os.fsdecode(done.stdout)
