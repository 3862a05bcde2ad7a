"""Read sources through other programs: scans through tesseract, and older Office files through LibreOffice."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from statistics import fmean

from parse_doc.model import ParseError, ProgramError

OCR_MARK = "[A scanned page or picture, read by OCR: its words and figures may be misread]"

_WRITER, _CALC, _IMPRESS = ("docx", "writer", "sw"), ("xlsx", "calc", "sc"), ("pptx", "impress", "sd")
_CONVERSIONS = {
    **dict.fromkeys(("doc", "rtf", "odt"), _WRITER),
    **dict.fromkeys(("xls", "ods"), _CALC),
    **dict.fromkeys(("ppt", "odp"), _IMPRESS),
}
"""For each kind: what it is made into, the part of LibreOffice that does so, and the short name of its library."""
_TESSERACT = "tesseract-ocr tesseract-ocr-eng"
_SECONDS = 600
"""A backstop. A program inherits the cap on CPU time, which a busy host does not bring nearer."""
_MIN_CONFIDENCE = 55
"""Of 100. A poor fax scores above this, and a page that lies on its side far below."""


def recognise(picture: bytes) -> str:
    """Read the text in a PGM picture of a page."""
    with tempfile.TemporaryDirectory() as folder:
        (page := Path(folder, "page.pgm")).write_bytes(picture)
        attempts = []
        # Mode 6 keeps a table's rows and a pleading's numbers on their lines. Only mode 1 turns a page upright.
        for mode in ("6", "1"):
            settings = ("preserve_interword_spaces=1", "tessedit_create_txt=1", "tessedit_create_tsv=1")
            options = ["--psm", mode, *(word for setting in settings for word in ("-c", setting))]
            said = _run(["tesseract", page.name, page.stem, *options], folder, _TESSERACT)
            if "Failed loading language 'eng'" in said:
                raise _missing("tesseract's English data", _TESSERACT)
            if not page.with_suffix(".tsv").exists():
                raise ParseError("tesseract could not read the picture")
            rows = (row.split("\t") for row in page.with_suffix(".tsv").read_text("utf-8").split("\n"))
            scores = [float(row[10]) for row in rows if row[0] == "5" and row[11].strip()]
            attempts.append((fmean(scores or [0]), page.with_suffix(".txt").read_text("utf-8")))
            if not scores or attempts[-1][0] >= _MIN_CONFIDENCE:
                break
    confidence, text = max(attempts)
    # What is left is the grain of a photograph.
    return text.strip() if confidence >= _MIN_CONFIDENCE / 2 else ""


def modernise(data: bytes, kind: str) -> bytes:
    """Convert a file of an older kind, such as `doc`, to .docx, .xlsx or .pptx."""
    target, part, library = _CONVERSIONS[kind]
    with tempfile.TemporaryDirectory() as folder:
        (source := Path(folder, f"source.{kind}")).write_bytes(data)
        profile = f"-env:UserInstallation={Path(folder, 'profile').as_uri()}"
        _run(["soffice", profile, "--headless", "--convert-to", target, source.name], folder, f"libreoffice-{part}")
        if (result := source.with_suffix(f".{target}")).exists():
            return result.read_bytes()
    # LibreOffice exits with 0 and says the same whether the file is bad or its own part for such files is absent.
    home = Path(shutil.which("soffice") or "").resolve().parent
    if (home / "soffice.bin").exists() and not (home / f"lib{library}lo.so").exists():
        raise _missing(f"LibreOffice {part.title()}", f"libreoffice-{part}")
    raise ParseError(f"LibreOffice could not open this .{kind} file: it is damaged, or has a password")


def _run(command: list[str], folder: str, packages: str) -> str:
    """Run a program, and return what it wrote to standard error."""
    # Tesseract's own threads only slow it down.
    environment = os.environ | {"HOME": folder, "TMPDIR": folder, "OMP_THREAD_LIMIT": "1"}
    try:
        done = subprocess.run(
            command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS
        )
    except FileNotFoundError:
        raise _missing(command[0].replace("soffice", "LibreOffice"), packages) from None
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ProgramError(f"{command[0]} did not run to its end: {error}") from None
    said = done.stderr.decode(errors="replace")
    if done.returncode in (-signal.SIGKILL, 128 + signal.SIGKILL, 126, 127):
        raise ProgramError(f"{command[0]} could not start, or was killed. Is the host short of memory? {said[-200:]}")
    return said


def _missing(program: str, packages: str) -> ProgramError:
    return ProgramError(f"it needs {program}, which is not installed. Run: sudo apt-get install {packages}")
