"""Messages for the user, on stderr. They may quote a provider or a file, so control characters are spelled out."""

import sys


def safe_to_print(text: str) -> str:
    from harvey_lab.models.passwords import masked
    from harvey_lab.reports.wording import printable

    return "\n".join(map(printable, masked(text).split("\n")))


def warn(message: str) -> None:
    print(safe_to_print(message), file=sys.stderr)
