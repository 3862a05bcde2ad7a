"""Keeps a URL's password out of everything that is saved or printed.

An address is masked as soon as it is read. The whole of it goes into an environment variable, where the code that
connects finds it, in this process and in its workers.
"""

import hashlib
import os
import re

from harvey_lab.errors import InputError

MASK = "***"
_LOGIN = re.compile(r"(?<=://)[^/?#\s]*(?=@)")
_SECRET_PARAMETER = re.compile(
    r"([?&](?:[\w.-]*(?:key|token|secret|password|signature|credential)|sig|code|auth|pass|pwd)=)[^&#\s]+", re.I
)


def masked(text: str) -> str:
    """Replace the login, and any key in the query, of each URL in the text."""
    return _SECRET_PARAMETER.sub(rf"\g<1>{MASK}", _LOGIN.sub(MASK, text))


def set_aside(url: str) -> str:
    """Mask a URL, and keep the whole of it for `revealed`."""
    shown = masked(url)
    if shown != url:
        os.environ[variable_for(shown)] = url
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
