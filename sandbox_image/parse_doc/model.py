"""What every reader takes and gives."""

from dataclasses import dataclass, field
from typing import Literal

Changes = Literal["show", "accept", "reject"]


class ParseError(Exception):
    """The file cannot be read. The message names the cause."""


class ProgramError(ParseError):
    """A program that the file needs is absent or was killed. The file is not at fault, so do not cache this."""


@dataclass(frozen=True)
class Options:
    changes: Changes = "show"
    """Mark tracked changes, or give the text as it is once they are all accepted or all rejected."""
    hidden: bool = False
    """Show hidden content, labelled, in place of leaving it out."""
    deliverable: bool = False
    """Refuse a file named .docx, .xlsx, .pptx or .pdf that is not one, and convert nothing."""
    convert: bool = True
    """Read scans and pictures by OCR, older Office files through LibreOffice, and Outlook's messages."""
    cells: bool = False
    """Fill `Parsed.cells` and `Parsed.too_narrow`."""


@dataclass(frozen=True)
class Parsed:
    text: str
    kind: str
    """The format found in the content, such as `docx`."""
    hidden_chars: int = 0
    """Characters that a person would not see, whether or not `text` shows them."""
    blank: bool = False
    """No visible text of the author's. Our own labels, sheet names and table rules do not count."""
    cells: dict[str, dict[str, tuple[str, str | float | bool]]] = field(default_factory=dict)
    """Visible cells by sheet and address, each as shown and as a value."""
    too_narrow: tuple[str, ...] = ()
    """Those of them, such as `Fees!B5`, that Excel will probably show as `###`."""
