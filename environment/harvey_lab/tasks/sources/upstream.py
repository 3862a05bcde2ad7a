"""Loads LAB's own repository at one commit, fetching an area's rubrics and documents only when first needed."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import TypeVar

from filelock import FileLock, Timeout

from harvey_lab.cache import is_intact, move_in_and_seal, remove, use
from harvey_lab.errors import InputError
from harvey_lab.files import cache_dir, write_atomic
from harvey_lab.models.passwords import masked
from harvey_lab.tasks.faults import Fault
from harvey_lab.tasks.files import SOLUTION_FOLDER, TASK_FILE, real_path
from harvey_lab.tasks.model import Documents, LabTask
from harvey_lab.tasks.sources.folders import FolderSource, Layout, ids_among
from harvey_lab.tasks.sources.source import Source

T = TypeVar("T")

URL = "https://github.com/harveyai/harvey-labs.git"
URL_VARIABLE = "HARVEY_LAB_UPSTREAM_URL"
PINNED = "9e9fa7fe126103de1fceb2227b7c70bf59b67f73"
"""The commit that NVIDIA's NeMo Gym pins, which has all 2,010 tasks."""

_REF = re.compile(r"\w[\w./+-]*")
_FETCHED_IN_PARTS = ("contracts/", "diligence/")
"""Areas so large that each of their folders is fetched by itself."""
_WANTED = {"rubrics": (f"**/{TASK_FILE}", "**/instructions.md", f"**/{SOLUTION_FOLDER}/**"), "tasks": ("**",)}
"""What each of the two trees holds of an area, as git's patterns."""

_SETTINGS = (
    *("gc.auto=0", "maintenance.auto=false", "core.fsmonitor=false", "core.autocrlf=false", "core.eol=lf"),
    *("core.sparseCheckout=true", "core.sparseCheckoutCone=false", "http.lowSpeedLimit=1", "http.lowSpeedTime=60"),
)
# As a git hook sets them. They would turn our commands on the user's own repository.
_OTHER_REPOSITORY = re.compile(r"GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|NAMESPACE|\w*OBJECT_DIRECTOR\w+)")


class GitError(InputError):
    """Git failed, in its own words."""


class UpstreamSource(Source):
    is_published = True

    def __init__(self, ref: str | None) -> None:
        ref = PINNED if ref is None else ref
        if not _REF.fullmatch(ref) or ".." in ref:
            raise InputError(f"upstream@ takes a commit, tag or branch, not {ref!r}.")
        url = os.environ.get(URL_VARIABLE) or URL
        self._url = Path(url).absolute().as_uri() if os.path.isdir(url) else url
        self._home = cache_dir() / "upstream" / hashlib.sha256(os.fsencode(self._url)).hexdigest()[:16]
        self._clone = self._home / "clone"
        use(self._home)
        self._commit = self._with_clone(lambda: self._find_commit(ref))
        listing = self._with_clone(lambda: self._git("ls-tree", "-rz", "--name-only", f"{self._commit}:tasks"))
        if not (ids := ids_among(listing.split("\0"))):
            raise InputError(f"{masked(self._url)} has no {TASK_FILE} under tasks/ at {ref}.")
        self.spec, self.data_set = f"upstream@{self._commit}", "upstream"
        self.task_set = f"LAB's own repository at {self._commit[:7]}"
        self._trees = {name: self._home / self._commit / name for name in _WANTED}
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
        """Make sure that `tree` has the area in which `path` lies. A sparse checkout fetches it in one request."""
        area = "/".join(PurePosixPath(path).parts[: 2 if path.startswith(_FETCHED_IN_PARTS) else 1])
        folder, partial = self._trees[tree] / area, self._home / "partial"

        def check_out() -> None:
            if is_intact(folder):
                return
            _say(f"Fetching the {'rubrics' if tree == 'rubrics' else 'documents'} of {area}.")
            remove(partial)
            partial.mkdir()
            remove(self._clone / "index")
            literal = re.sub(r"\W", r"\\\g<0>", area).replace("\\/", "/")
            patterns = (f"/tasks/{literal}/{pattern}\n" for pattern in _WANTED[tree])
            write_atomic(self._clone / "info" / "sparse-checkout", patterns)
            self._git(f"--work-tree={partial}", "read-tree", "-mu", self._find_commit(self._commit))
            if (partial / "tasks" / area).is_dir():
                move_in_and_seal(partial / "tasks" / area, folder)

        if not is_intact(folder):
            self._with_clone(check_out)

    def _find_commit(self, ref: str) -> str:
        """Look `ref` up. Only a branch can move, so only a branch is fetched again."""
        known = self._resolve(ref)
        if known and ref != "HEAD" and not self._resolve(f"refs/heads/{ref.removeprefix('refs/heads/')}"):
            return known
        try:
            self._git("fetch", "--quiet", "--prune", "--tags", "--force", "origin", "refs/heads/*:refs/heads/*")
        except GitError as error:
            if not known:
                raise
            _say(f"Taking {ref} as it was last fetched, at {known[:7]} ({error}).")
        if not (commit := self._resolve(ref)):
            raise InputError(f"{masked(self._url)} has no commit, tag or branch {ref}. Name one as upstream@REF.")
        return commit

    def _resolve(self, name: str) -> str | None:
        try:
            return self._git("rev-parse", "--verify", "--quiet", f"{name}^{{commit}}").strip()
        except GitError:
            return None

    def _with_clone(self, job: Callable[[], T]) -> T:
        """Run `job` in one process at a time. A clone that is found damaged is made again."""
        try:
            self._home.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self._home / "lock")
            try:
                held = lock.acquire(timeout=2)
            except Timeout:
                _say("Waiting for another process that is fetching LAB's tasks.")
                held = lock.acquire()
            with held:
                self._make_clone()
                try:
                    return job()
                except GitError:
                    if not self._is_damaged():
                        raise
                    remove(self._clone)
                    self._make_clone()
                    return job()
        except (GitError, OSError) as error:
            raise InputError(
                f"Cannot fetch {masked(self._url)} into {self._home} ({error}). Check the network, or name a mirror "
                f"in {URL_VARIABLE}, or pass a copy as --tasks PATH."
            ) from error

    def _make_clone(self) -> None:
        """Clone the history without the files' content. A clone takes the server's hash function, whatever is ours."""
        if not self._clone.is_dir():
            _say(f"Fetching the list of LAB's files from {masked(self._url)}.")
            remove(partial := self._home / "partial")
            flags = ("--quiet", "--bare", "--template=", "--filter=blob:none")
            self._git("clone", *flags, "--", masked(self._url), str(partial))
            partial.rename(self._clone)
        for left_by_a_killed_git in self._clone.rglob("*.lock"):
            left_by_a_killed_git.unlink()

    def _is_damaged(self) -> bool:
        try:
            self._git("fsck", "--no-dangling")
        except GitError:
            return True
        return False

    def _git(self, *arguments: str) -> str:
        if not shutil.which("git"):
            raise InputError("Fetching LAB's repository needs git. Install it, or pass a copy as --tasks PATH.")
        settings = [*_SETTINGS, "clone.defaultRemoteName=origin"]
        if masked(self._url) != self._url:  # The clone saves its address, and must not save a password.
            settings.append(f"url.{self._url}.insteadOf={masked(self._url)}")
        env = {name: value for name, value in os.environ.items() if not _OTHER_REPOSITORY.fullmatch(name)}
        done = subprocess.run(
            ["git", f"--git-dir={self._clone}", *(word for each in settings for word in ("-c", each)), *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=env | {"GIT_TERMINAL_PROMPT": "0"},
        )
        if done.returncode:
            said = masked(done.stderr.decode(errors="replace")).strip().splitlines()
            cause = next((line for line in said if line.startswith(("fatal", "error"))), "git failed")
            raise GitError(cause.rstrip("."))
        return os.fsdecode(done.stdout)


def _say(message: str) -> None:
    print(message, file=sys.stderr)
