"""Keeps secrets that are typed in the wrong place, such as a URL's password, out of all that is saved or printed.

An address is masked as soon as it is read. The whole of it goes into an environment variable, where the code that
connects finds it, in this process and in its workers.
"""

import hashlib
import os
import re
from collections.abc import Iterable
from typing import Any

from harvey_lab.errors import InputError

MASK = "***"
_LOGIN = re.compile(r"((?<!ssh)://|://(?=[^/@]*:)|https?:/)([^/?#\s\"]*)(?=@)")
"""A name with no password is often a token, but not for SSH. A URL that was taken for a path has one slash."""
_SECRET_PARAMETER = re.compile(
    r"([?&](?:[\w.-]*(?:key|token|secret|password|signature|credential)|sig|code|auth|pass|pwd)=)([^&#\s\"]+)", re.I
)
_SECRET_FIELD = re.compile(
    r"api.?key|secret|password|authorization|credential|(access|auth|api|bearer|session).?token|^extra_query$|headers$",
    re.I,
)
_SHORTEST_SECRET = 8
"""A shorter key is a placeholder such as "x", and hiding that would garble a provider's words."""


def masked(text: str, mask: str = MASK) -> str:
    """Replace the login, and any key in the query, of each URL in the text."""

    def hide(found: re.Match[str]) -> str:
        return found[0] if mask and not found[2].strip("*") else found[1] + mask

    return _SECRET_PARAMETER.sub(hide, _LOGIN.sub(hide, text))


def set_aside(url: str) -> str:
    """Mask a URL, and keep the whole of it for `revealed`. A second login at one address gets a longer mask."""
    mask = MASK
    while (shown := masked(url, mask)) != url and os.environ.setdefault(variable_for(shown), url) != url:
        mask += "*"
    return shown


def variable_for(url: str) -> str:
    """Name the variable that holds the whole of a masked URL. It is empty if nothing was masked."""
    return f"HARVEY_LAB_URL_{hashlib.sha256(url.encode()).hexdigest()[:8].upper()}" if MASK in url else ""


def revealed(url: str) -> str:
    """Restore what `set_aside` masked."""
    if not (variable := variable_for(url)):
        return url
    if whole := os.environ.get(variable):
        return whole
    raise InputError(f"The password of {url} is never saved. Give the whole address again, or put it in {variable}.")


def without_secrets_of(secrets: Iterable[str], text: str) -> str:
    """Remove the secrets of a request from a reply that quotes them."""
    for secret in secrets:
        if len(bare := secret.rpartition(" ")[2]) >= _SHORTEST_SECRET:
            text = text.replace(bare, "[key]")
    return masked(text)


def masked_fields(fields: Any, mask: str = MASK) -> Any:
    """Replace the keys and headers among a request's fields, at any depth."""
    if isinstance(fields, list):
        return [masked_fields(each, mask) for each in fields]
    if not isinstance(fields, dict) or "properties" in fields:  # A schema may describe a field called "password".
        return masked(fields, mask) if isinstance(fields, str) else fields
    return {
        name: mask if value and _SECRET_FIELD.search(name) else masked_fields(value, mask)
        for name, value in fields.items()
    }


def refuse_secret_fields(fields: dict[str, Any], given_as: str) -> None:
    """Refuse request fields that hold a secret, or held one before it was masked."""
    for name, value in fields.items():
        if masked_fields({name: value}, mask="") != {name: value}:
            raise InputError(
                f"{given_as} is saved with the run, so it cannot take a key or headers, as in `{name}`. "
                "Name the secret's variable instead: --header NAME=VARIABLE, or `headers` on a judge."
            )
