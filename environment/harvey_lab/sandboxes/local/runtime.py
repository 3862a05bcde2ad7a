"""Assembles what a `local` sandbox has in place of an image: a small virtual environment, and a list of mounts.

The environment holds copies of the allowed packages and nothing else. Mounting the installed ones would show the
sandbox their neighbours (the samples' rubrics, a checkout's `.env`), keep their owner's modes, and leave them
uncompiled.
"""

import compileall
import hashlib
import os
import re
import shutil
import site
import stat
import subprocess
import sys
import sysconfig
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata, util
from pathlib import Path

from filelock import FileLock

from harvey_lab.cache import RUNTIMES, is_intact, move_in_and_seal, prune, use
from harvey_lab.errors import SandboxUnavailableError
from harvey_lab.files import cache_dir
from harvey_lab.sandboxes.connection import MB, Limits
from lab_tools import layout
from lab_tools.inventory import PACKAGES, folder_digest

VENV = "/opt/lab"
PYTHON_HOME = "/opt/python"
"""Where the installed Python appears, unless it is the system's: its own path may lie in the user's home."""

_SITE = f"lib/python{sysconfig.get_python_version()}{'t' if 't' in sys.abiflags else ''}/site-packages"
_FOR_VISION = "pillow"
_NOT_PYTHON_ITSELF = ("site-packages", "dist-packages")
_UNUSED_DAYS = 30
_PARSE_DOC = f"#!{VENV}/bin/python -I\nimport sys\nfrom lab import run_parse_doc\nsys.exit(run_parse_doc())\n"


@dataclass(frozen=True)
class Runtime:
    folder: Path
    """Mounted at `VENV`; `skills/` in it is mounted in the workspace too."""
    python_mounts: dict[str, Path]
    """By their place in the sandbox."""


def prepare_runtime(*, other_user: bool) -> Runtime:
    """Find or make the runtime. Blocks. `other_user` says that sandboxes will not run as the owner of Python."""
    distributions = _with_dependencies([*PACKAGES, _FOR_VISION])
    ours = {f"{_SITE}/{name}": _package_folder(name) for name in ("lab_tools", "parse_doc")}
    ours["skills"] = _package_folder("lab_image") / "skills"
    versions = sorted(f"{each.name}=={each.version}" for each in distributions)
    identity = _digest(sysconfig.get_python_version(), versions, [folder_digest(path) for path in ours.values()])

    python = Path(os.path.realpath(getattr(sys, "_base_executable", sys.executable)))
    prefix = Path(os.path.realpath(sys.base_prefix))
    inside = python if prefix == Path("/usr") else Path(PYTHON_HOME, "bin", python.name)
    mounts = {} if inside == python else {str(inside): python}
    if mounts:
        mounts |= {f"{PYTHON_HOME}/{lib}": prefix / lib for lib in {"lib", sys.platlibdir} if (prefix / lib).is_dir()}
    copy_python = other_user and not all(map(_open_to_all, [*mounts.values(), Path(os.__file__)]))

    key = _digest(identity, sys.version, python, copy_python, Path(__file__).read_bytes())
    folder = cache_dir() / "local" / key
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.parent / "lock"):
        if not is_intact(folder):
            use(partial := folder.with_suffix(".partial"))
            shutil.rmtree(partial, ignore_errors=True)
            _copy_packages(partial, distributions, ours)
            _make_venv(partial, inside, mounts)
            _compile_standard_library()
            if copy_python:
                _copy_python(partial, mounts)
            move_in_and_seal(partial, folder)
            prune([RUNTIMES], _UNUSED_DAYS)
    if copy_python:
        mounts = {PYTHON_HOME: folder / "python"}
    return Runtime(folder, mounts)


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _open_to_all(path: Path) -> bool:
    return bool(path.stat().st_mode & stat.S_IROTH)


def _package_folder(name: str) -> Path:
    spec = util.find_spec(name)
    if spec is None or spec.origin is None:
        raise SandboxUnavailableError(f"The package {name} is not installed. Install harvey-lab again.")
    return Path(spec.origin).parent


def _with_dependencies(names: list[str]) -> list[metadata.Distribution]:
    found: dict[str, metadata.Distribution] = {}
    for name in names:  # grows as it goes
        try:
            distribution = metadata.distribution(name)
        except metadata.PackageNotFoundError:
            if name not in (*PACKAGES, _FOR_VISION):  # needed only on other platforms or versions
                continue
            raise SandboxUnavailableError(f"The package {name} is not installed. Install harvey-lab again.") from None
        if distribution.name not in found:
            found[distribution.name] = distribution
            needs = [need for need in distribution.requires or () if not re.search(r";.*\bextra\b", need)]
            names += [re.split(r"[^\w.-]", need, maxsplit=1)[0] for need in needs]
    return list(found.values())


def _copy_packages(root: Path, distributions: list[metadata.Distribution], ours: dict[str, Path]) -> None:
    for distribution in distributions:
        apart = distribution.name.lower() == _FOR_VISION
        site = root / (Path(layout.VISION_PACKAGES).relative_to(VENV) if apart else _SITE)
        for file in distribution.files or ():
            source, target = Path(str(file.locate())), site / file
            if ".." in file.parts or file.suffix in (".pth", ".pyc") or target.exists() or not source.is_file():
                continue
            target.parent.mkdir(parents=True, exist_ok=True)
            # Not a link, through which damage to the cache would reach what it is mended from.
            shutil.copy2(source, target)
            if file.suffix == ".py":
                # Where the host has compiled it already, that saves most of the time that this takes.
                compiled = Path(util.cache_from_source(str(source)))
                with suppress(OSError):
                    (target.parent / "__pycache__").mkdir(exist_ok=True)
                    shutil.copyfile(compiled, target.parent / "__pycache__" / compiled.name)
    for place, source in ours.items():
        shutil.copytree(source, root / place, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    shutil.copy2(root / _SITE / "lab_tools/lab.py", root / _SITE)
    compileall.compile_dir(root / _SITE, ddir=f"{VENV}/{_SITE}", quiet=2, optimize=0)


def _make_venv(root: Path, python: Path, mounts: dict[str, Path]) -> None:
    (root / "pyvenv.cfg").write_text(f"home = {python.parent}\ninclude-system-site-packages = false\n")
    (root / "bin").mkdir()
    (root / "empty").mkdir()  # stands for the documents of a task that has none
    for name in ("python", "python3"):
        (root / "bin" / name).symlink_to(python)
    (root / "bin/parse-doc").write_text(_PARSE_DOC)
    (root / "bin/parse-doc").chmod(0o755)
    if sys.platlibdir != "lib":
        (root / sys.platlibdir).symlink_to("lib")
    # An interpreter that looks for its own library by absolute path, as pyenv's does, finds it here instead.
    for place, source in mounts.items():
        for library in source.glob("libpython3*.so*") if source.is_dir() else ():
            with suppress(FileExistsError):
                (root / "lib" / library.name).symlink_to(f"{place}/{library.name}")


def _compile_standard_library() -> None:
    """Compile the modules that a sandbox imports. uv's Pythons come uncompiled, and a sandbox cannot write."""
    modules = "runpy, lab_tools.server, lab_tools.search, wcmatch.glob, parse_doc.cli, docx, openpyxl"
    subprocess.run([sys.executable, "-I", "-c", f"import {modules}"], umask=0o022, capture_output=True, check=False)


def _copy_python(root: Path, mounts: dict[str, Path]) -> None:
    """Copy a Python that only its owner can read, as one installed under a strict umask is."""
    for place, source in mounts.items():
        target = root / "python" / Path(place).relative_to(PYTHON_HOME)
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            unneeded = shutil.ignore_patterns(*_NOT_PYTHON_ITSELF, "test", "*.a")
            shutil.copytree(source, target, symlinks=True, ignore=unneeded)
        else:
            shutil.copy2(source, target)


# Not all of /usr, where people keep checkouts (/usr/src, /usr/local), and of /etc only what programs need to start.
_SYSTEM = (
    *("/bin", "/lib", "/lib64", "/usr/bin", "/usr/lib", "/usr/lib64", "/usr/libexec", "/usr/share"),
    *("/etc/alternatives", "/etc/fonts", "/etc/ld.so.cache", "/etc/libreoffice", "/var/lib/libreoffice"),
)
_SHARED_MEMORY_MB = 64


def file_system(runtime: Runtime, limits: Limits) -> list[str]:
    arguments: list[str] = []
    shown = {**runtime.python_mounts}
    for path in _SYSTEM:
        if os.path.islink(path) and path.count("/") == 1:
            arguments += ["--symlink", os.readlink(path), path]
        elif os.path.exists(path):
            shown[path] = Path(path)
    for place, source in shown.items():
        arguments += [*_parents(place), "--ro-bind", str(source), place]
    for place in private_places(shown):
        arguments += ["--tmpfs", place, "--remount-ro", place]
    arguments += [*_parents(VENV), "--ro-bind", str(runtime.folder), VENV, "--proc", "/proc", "--dev", "/dev"]
    sizes = {"/dev/shm": _SHARED_MEMORY_MB, layout.TMP: limits.tmp_mb, layout.WORKSPACE: limits.workspace_mb}
    for place, size in sizes.items():
        arguments += ["--perms", "1777", *(["--size", str(size * MB)] if size else []), "--tmpfs", place]
    return [*arguments, "--remount-ro", "/dev", "--ro-bind", str(runtime.folder / "skills"), layout.SKILLS]


def private_places(shown: dict[str, Path]) -> list[str]:
    """List where the user's own folders would appear in the sandbox, because they lie inside a mount."""
    package = Path(__file__).resolve().parents[2]
    checkout = [folder for folder in package.parents[:2] if (folder / "pyproject.toml").exists()]
    private = [Path.cwd(), Path.home(), cache_dir(), package.parent, *checkout, *map(Path, site.getsitepackages())]
    private += [Path(sys.prefix)] if sys.prefix != sys.base_prefix else []
    places = set()
    for place, source in shown.items():
        source = source.resolve()
        installed = source.glob("python3*/*-packages") if source.is_dir() and not place.startswith("/usr/") else ()
        for folder in (path.resolve() for path in [*private, *installed]):
            if source in folder.parents and folder.is_dir():
                places.add(Path(place) / folder.relative_to(source))
    return sorted(str(place) for place in places if places.isdisjoint(place.parents))


def _parents(place: str) -> list[str]:
    """Give the flags that make a mount point's parents, which bubblewrap might otherwise close to other users."""
    return [word for parent in reversed(Path(place).parents[:-1]) for word in ("--perms", "755", "--dir", str(parent))]
