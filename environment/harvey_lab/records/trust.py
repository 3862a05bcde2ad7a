"""Treats a run folder as data: what it names outside itself is honoured only if this user saved it.

Saved settings are signed with a secret of the user's. Without that signature, a setting is honoured only if its
type shows that it can name no address, variable, file or code, so a setting that is added later is safe too.
"""

import hmac
import json
import os
import re
import secrets
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BaseModel, TypeAdapter, ValidationError

from harvey_lab.errors import InputError
from harvey_lab.models.address import Judge, ModelAddress
from harvey_lab.sandbox_names import OWN_MACHINE
from harvey_lab.settings import Settings

_SINKS = ("/dev/null", "/dev/full")
_OUR_NAMES = re.compile(r"run\.|rollouts|configs|traces\.|stop\.|summary\.|judge-dollars|audit|explain|\.lock")


def sign(settings: Mapping[str, Any]) -> str:
    """Give the signature of settings as they are saved. It is empty where the secret cannot be kept."""
    path = Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "harvey-lab", "signing-key")
    try:
        if not path.exists():
            _make_secret(path)
        secret = path.read_bytes()
    except OSError:
        return ""
    return hmac.new(secret, json.dumps(settings, sort_keys=True).encode(), "sha256").hexdigest() if secret else ""


def _make_secret(path: Path) -> None:
    """Make the secret. It is linked into place and never replaced, so that processes that start together share one."""
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    draft = path.with_name(secrets.token_hex(8))
    draft.touch(mode=0o600)
    draft.write_text(secrets.token_hex(32))
    with suppress(FileExistsError):
        os.link(draft, path)
    draft.unlink()


def untrusted(settings: Mapping[str, Any], signature: str) -> list[str]:
    """List the saved settings that must not be honoured."""
    if signature and signature == sign(settings):
        return []
    return [name for name, value in settings.items() if value is not None and not _is_harmless(name, value)]


def _is_harmless(name: str, value: Any) -> bool:
    if name == "sandbox":
        return value in ("auto", *OWN_MACHINE)
    if name not in Settings.model_fields:
        return True  # It will be refused by its name.
    kinds = _kinds(Settings.model_fields[name].annotation)
    if any(issubclass(kind, ModelAddress) for kind in kinds):
        try:
            judges = TypeAdapter(list[Judge]).validate_python(value if isinstance(value, list) else [value])
        except ValidationError:
            return False
        return all(judge.is_providers_own for judge in judges)
    return kinds <= {bool, int, float, type(None)}


def _kinds(annotation: Any) -> set[type]:
    """Give the types that a value is made of. A choice among fixed words counts as none."""
    if get_origin(annotation) is Literal:
        return set()
    if inner := get_args(annotation):
        return set().union(*map(_kinds, inner[:1] if get_origin(annotation) is Annotated else inner))
    if not isinstance(annotation, type):
        return {object}
    if issubclass(annotation, BaseModel) and not issubclass(annotation, ModelAddress):
        return set().union(*(_kinds(field.annotation) for field in annotation.model_fields.values()))
    return {annotation}


def refuse_links(folder: Path) -> None:
    """Refuse a link that leads out of the folder: through it, a file elsewhere would be sent away or written to."""
    root = folder.resolve()
    # The user may keep other things beside a run, such as a virtual environment, which is full of links.
    entries = [entry for entry in os.scandir(folder) if _OUR_NAMES.match(entry.name)]
    while entries:
        entry = entries.pop()
        target = Path(os.path.realpath(entry)) if entry.is_symlink() else None
        if target and str(target) not in _SINKS and (entry.is_dir() or not target.is_relative_to(root)):
            raise InputError(
                f"{entry.path} is a link that leads out of its run folder, or to a folder. Copy its target in."
            )
        if entry.is_dir(follow_symlinks=False):
            entries += os.scandir(entry)
