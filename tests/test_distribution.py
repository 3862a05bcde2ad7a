"""What gets installed: the wheel, the lock file and the image's requirements."""

import ast
import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from harvey_lab.sandboxes.docker.image import Recipe

ROOT = Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
SOURCE_FOLDERS = ("environment", "tools", "rubric", "sandbox_image")


def pins(path):
    """Name to versions. A lock for every Python may hold more than one."""
    found = {}
    for line in (ROOT / path).read_text().splitlines():
        if line.strip() and not line.lstrip().startswith("#"):
            requirement = Requirement(line)
            (pin,) = requirement.specifier
            assert pin.operator == "==", line
            found.setdefault(canonicalize_name(requirement.name), set()).add(pin.version)
    return found


def source_files(root):
    for folder in SOURCE_FOLDERS:
        for path in (root / folder).rglob("*"):
            relative = path.relative_to(root)
            if path.is_file() and not any(part.startswith((".", "__pycache__")) for part in relative.parts):
                yield relative.as_posix()


def name_in_wheel(source):
    homes = PROJECT["tool"]["setuptools"]["package-dir"]
    package = max((name for name in homes if source.startswith(homes[name] + "/")), key=lambda name: len(homes[name]))
    return package + source.removeprefix(homes[package])


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A copy of the source, and the wheel made from it. Building in the checkout would leave files there."""
    copy = tmp_path_factory.mktemp("source")
    for folder in SOURCE_FOLDERS:
        shutil.copytree(ROOT / folder, copy / folder)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=copy, check=True, capture_output=True)
    (wheel,) = (copy / "dist").glob("*.whl")
    return copy, zipfile.ZipFile(wheel)


def test_the_wheel_holds_every_source_and_data_file_and_no_other(built):
    copy, wheel = built
    held = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert held == set(map(name_in_wheel, source_files(copy)))


def test_a_wheel_builds_the_same_image_as_the_checkout(built, tmp_path):
    built[1].extractall(tmp_path)
    program = (
        "import lab_image, lab_tools, parse_doc; from harvey_lab.sandboxes.docker.image import Recipe; "
        "print(Recipe.installed().tag, lab_image.__file__, lab_tools.__file__, parse_doc.__file__, sep='\\n')"
    )
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
    tag, *homes = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True).splitlines()
    assert all(home.startswith(str(tmp_path)) for home in homes)
    assert tag == Recipe.installed().tag


def test_the_lock_satisfies_every_dependency():
    locked = pins("requirements.lock")
    for requirement in map(Requirement, PROJECT["project"]["dependencies"] + PROJECT["dependency-groups"]["dev"]):
        versions = locked.get(canonicalize_name(requirement.name))
        assert versions and all(map(requirement.specifier.contains, versions)), f"{requirement}: run `make lock`"


def test_the_lock_names_no_registry():
    assert "://" not in (ROOT / "requirements.lock").read_text()


def test_the_image_has_the_versions_that_the_local_sandbox_has():
    locked, image = pins("requirements.lock"), pins("sandbox_image/requirements.txt")
    assert image == {name: locked.get(name) for name in image}


def test_the_image_has_every_package_that_its_code_imports():
    context = Recipe.installed().context
    imported = set()
    for name in (name for name in context if name.endswith(".py")):
        for node in ast.walk(ast.parse(context[name])):
            if isinstance(node, ast.Import):
                imported |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.split(".")[0])
    own = {part.removesuffix(".py") for name in context for part in name.split("/")}
    distributions = packages_distributions()
    needed = {
        canonicalize_name(distributions[module][0])
        for module in imported - set(sys.stdlib_module_names)
        if module in distributions and distributions[module][0] != "harvey-lab"
    }
    assert "python-docx" in needed
    assert needed <= pins("sandbox_image/requirements.txt").keys()
    assert imported <= own | distributions.keys() | set(sys.stdlib_module_names) | {"_typeshed"}
