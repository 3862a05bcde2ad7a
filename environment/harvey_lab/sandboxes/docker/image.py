"""The sandbox image: gathered from the installed packages, named by its content, built once, and pushed."""

import hashlib
import io
import os
import re
import tarfile
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from harvey_lab.errors import InputError, LabError, SandboxUnavailableError
from harvey_lab.files import cache_dir
from harvey_lab.sandboxes.docker.engine import Engine, EngineError

REPOSITORY = "harvey-lab-sandbox"
CONTENT_LABEL = "harvey-lab.content"
BASE_VARIABLE = "HARVEY_LAB_IMAGE_BASE"
NETWORK_VARIABLE = "HARVEY_LAB_BUILD_NETWORK"

Say = Callable[[str], None]

_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


@dataclass(frozen=True)
class Recipe:
    """All that decides what is in an image."""

    context: Mapping[str, bytes]
    base: str | None = None
    """None for the Dockerfile's own."""
    platform: str | None = None

    @classmethod
    def installed(cls, base: str | None = None, platform: str | None = None) -> "Recipe":
        image = Path(str(files("lab_image")))
        context = {name: (image / name).read_bytes() for name in ("Dockerfile", "requirements.txt")}
        for folder in (image / "skills", Path(str(files("lab_tools"))), Path(str(files("parse_doc")))):
            for path in folder.rglob("*"):
                relative = path.relative_to(folder.parent)
                if path.is_file() and not any(part.startswith((".", "__pycache__")) for part in relative.parts):
                    context[f"lab/{relative.as_posix()}"] = path.read_bytes()
        return cls(context, base or os.environ.get(BASE_VARIABLE) or None, platform)

    @cached_property
    def digest(self) -> str:
        hashes = sorted((name, hashlib.sha256(content).hexdigest()) for name, content in self.context.items())
        return hashlib.sha256(ascii((self.base, self.platform, hashes)).encode()).hexdigest()[:16]

    @property
    def tag(self) -> str:
        return f"{REPOSITORY}:{self.digest}"

    def archive(self) -> io.BytesIO:
        """Pack the build's context, with fixed owners, times and modes: a wheel and a checkout differ in them."""
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w") as tar:
            for name, content in sorted(self.context.items()):
                entry = tarfile.TarInfo(name)
                entry.size = len(content)
                entry.mode = 0o755 if content.startswith(b"#!") else 0o644
                tar.addfile(entry, io.BytesIO(content))
        buffer.seek(0)
        return buffer


@dataclass(frozen=True)
class Image:
    id: str
    content: str | None
    """The digest of the recipe, whatever the image has since been named. None if we did not build it."""


def find_image(engine: Engine, name: str) -> Image | None:
    try:
        with engine.api() as api:
            found = api.inspect_image(name)
    except EngineError as error:
        if error.status == 404:
            return None
        raise SandboxUnavailableError(f"Could not look for the image {name!r}: {error}.") from error
    return Image(found["Id"], (found["Config"].get("Labels") or {}).get(CONTENT_LABEL))


def ensure_image(
    engine: Engine, recipe: Recipe, say: Say, *, network: str | None = None, fresh: bool = False, log: Say | None = None
) -> Image:
    """Build the image unless the engine has it. `fresh` builds every layer again. `log` gets the build's output."""
    if not fresh and (image := find_image(engine, recipe.tag)):
        return image
    cache_dir().mkdir(parents=True, exist_ok=True)
    lock = FileLock(cache_dir() / "image.lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        say("Waiting for another process to build the sandbox image.")
        lock.acquire()
    try:
        if fresh or find_image(engine, recipe.tag) is None:
            say(f"Building the sandbox image {recipe.tag}. The first build takes a few minutes.")
            _build(engine, recipe, network or os.environ.get(NETWORK_VARIABLE) or None, fresh, say, log)
    finally:
        lock.release()
    return _require(engine, recipe.tag)


def pull_image(engine: Engine, name: str, say: Say) -> Image:
    """Find the named image, pulling it from its registry unless the engine has it."""
    image = find_image(engine, name)
    try:
        with engine.api(timeout=None) as api:
            if image is None:
                say(f"Pulling the sandbox image {name}.")
                deque(_progress(api.pull(name, auth_config=_login(name, say), stream=True, decode=True)), maxlen=0)
                image = _require(engine, name)
            steps = api.history(image.id)
    except EngineError as error:
        raise SandboxUnavailableError(
            f"The image {name!r} is not in the Docker engine, and could not be pulled: {error}. "
            "Check `sandbox_image`, or leave it out to have the image built."
        ) from error
    # An image made FROM ours inherits the label, which is the last step only of our own.
    return image if steps and CONTENT_LABEL in steps[0]["CreatedBy"] else Image(image.id, None)


def tag_image(engine: Engine, recipe: Recipe, name: str) -> str:
    """Give the built image another name, and return it. A name with no `:tag` gets the content's."""
    from docker.utils import parse_repository_tag

    repository, tag = parse_repository_tag(name)
    tag = tag or recipe.digest
    try:
        with engine.api() as api:
            api.tag(recipe.tag, repository, tag)
    except EngineError as error:
        raise InputError(f"The image cannot be named {name!r}: {error}.") from error
    return f"{repository}:{tag}"


def push_image(engine: Engine, name: str) -> None:
    troubles: list[str] = []
    try:
        with engine.api(timeout=None) as api:
            deque(
                _progress(api.push(name, auth_config=_login(name, troubles.append), stream=True, decode=True)), maxlen=0
            )
    except EngineError as error:
        raise LabError(
            " ".join([f"Could not push {name}: {error}. Check the name, and `docker login`.", *troubles])
        ) from error


def _require(engine: Engine, name: str) -> Image:
    if (image := find_image(engine, name)) is None:
        raise SandboxUnavailableError(f"The image {name} is not in the Docker engine. Run `harvey-lab image build`.")
    return image


def _build(engine: Engine, recipe: Recipe, network: str | None, fresh: bool, say: Say, log: Say | None) -> None:
    from docker import auth

    tail: deque[str] = deque(maxlen=15)
    base = recipe.base or "debian"
    try:
        with engine.api(timeout=None) as api:
            # Left to itself, the SDK asks every credential helper for every registry, and fails if any one does.
            api._auth_configs = auth.AuthConfig({"auths": {auth.resolve_repository_name(base)[0]: _login(base, say)}})
            events = api.build(
                fileobj=recipe.archive(),
                custom_context=True,
                tag=recipe.tag,
                labels={CONTENT_LABEL: recipe.digest},
                buildargs={"BASE": recipe.base} if recipe.base else {},
                platform=recipe.platform,
                network_mode=network,
                nocache=fresh,
                rm=True,
                forcerm=True,
                decode=True,
            )
            for line in _progress(events):
                tail.append(line)
                if log:
                    log(line)
    except EngineError as error:
        output = "".join(f"  {line}\n" for line in tail)
        raise SandboxUnavailableError(
            f"The sandbox image did not build: {error}\n{output}"
            f"If the base image cannot be pulled, name another Debian image in {BASE_VARIABLE}. "
            f"If the build cannot reach the package mirrors, set {NETWORK_VARIABLE}=host."
        ) from error


def _login(image: str, say: Say) -> dict[str, str]:
    """Read the saved login for the image's registry. A public image needs none, so a broken helper stops nothing."""
    from docker import auth, errors

    registry = auth.resolve_repository_name(image)[0]
    try:
        with warnings.catch_warnings(action="ignore"):
            return dict(auth.load_config().resolve_authconfig(registry) or {})
    except (errors.DockerException, ValueError, KeyError, TypeError) as error:
        say(
            f"No login is used for {registry}, since Docker's credential helper failed ({error.__cause__ or error}). "
            "`credsStore` or `credHelpers` in ~/.docker/config.json names it."
        )
        return {}


def _progress(events: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    """Yield the lines of a build, pull or push. The engine reports a failure as one more event, after status 200."""
    for event in events:
        if failure := event.get("error") or event.get("errorDetail", {}).get("message"):
            raise EngineError(failure.strip())
        yield from filter(str.strip, _COLOUR.sub("", event.get("stream", "")).splitlines())
