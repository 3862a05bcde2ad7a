"""Tries what a sandbox holds, so that the agent is promised only what works. Runs in a child, with no agent about."""

import hashlib
import importlib
import json
import os
import platform
import re
import subprocess
import tempfile
from importlib import metadata
from pathlib import Path

from lab_tools import layout, versions, words
from lab_tools.errors import ToolError

SECONDS = 600

PARSER_ONLY = {
    "asn1crypto": "asn1crypto",
    "compressed-rtf": "compressed_rtf",
    "bracex": "bracex",
    "cssselect": "cssselect",
    "olefile": "olefile",
    "python-dateutil": "dateutil",
    "tinycss2": "tinycss2",
    "wcmatch": "wcmatch.glob",
}
"""Left out of the inventory, because the agent's prompt names what is in it."""
PACKAGES = {
    "charset-normalizer": "charset_normalizer",
    "formualizer": "formualizer",
    "lxml": "lxml.etree",
    "markdown-it-py": "markdown_it",
    "openpyxl": "openpyxl",
    "pypdfium2": "pypdfium2",
    "python-docx": "docx",
    "xlfmt": "xlfmt",
    **PARSER_ONLY,
}
"""What the parser and the skills need, each with a module that proves it."""

TRIALS = {
    "parse-doc": "parse-doc a.docx | grep -q Probe",
    "pandoc": "pandoc a.docx -t plain | grep -q Probe",
    "soffice": "soffice --headless --convert-to pdf a.docx b.xlsx && test -s a.pdf && test -s b.pdf",
    "pdftotext": "pdftotext c.pdf",
    "pdftoppm": "pdftoppm -png -r 10 -singlefile c.pdf c && test -s c.png",
    "rg": "echo Probe | rg -q Probe",
}


def take_inventory(environment: dict[str, str]) -> bytes:
    for package, module in PACKAGES.items():
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise ToolError(f"Its Python cannot import {package}: {error}") from None
    import parse_doc

    skills = sorted(Path(layout.SKILLS).glob("*/SKILL.md"))
    readings = hashlib.sha256(Path(words.__file__).read_bytes()).hexdigest()[:16]
    fields = {
        "python": platform.python_version(),
        "programs": _working_programs(environment),
        "packages": {package: metadata.version(package) for package in PACKAGES if package not in PARSER_ONLY},
        "skills": [{"path": str(guide), "description": _description(guide)} for guide in skills],
        "tools_version": versions.TOOLS,
        "skills_version": versions.SKILLS,
        "parser_version": parse_doc.VERSION,
        "parser_digest": folder_digest(Path(parse_doc.__file__).parent) + readings,
    }
    return json.dumps(fields).encode()


def folder_digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*")):
        if path.is_file() and "__pycache__" not in path.parts:
            digest.update(os.fsencode(path.relative_to(folder)) + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()


def _working_programs(environment: dict[str, str]) -> list[str]:
    import docx
    import openpyxl
    import pypdfium2

    with tempfile.TemporaryDirectory() as folder:
        document, workbook, pdf = docx.Document(), openpyxl.Workbook(), pypdfium2.PdfDocument.new()
        document.add_paragraph("Probe")
        document.save(f"{folder}/a.docx")
        workbook.active.append(["Probe"])
        workbook.save(f"{folder}/b.xlsx")
        pdf.new_page(100, 100)
        pdf.save(f"{folder}/c.pdf")
        return [
            program
            for program, trial in TRIALS.items()
            if subprocess.run(["/bin/bash", "-c", trial], cwd=folder, env=environment, check=False).returncode == 0
        ]


def _description(guide: Path) -> str:
    """The `description` in a guide's front matter, else its first line of prose."""
    text = guide.read_text(encoding="utf-8")
    line = re.search(r"^description:\s*(.+)$", text, re.MULTILINE) or re.search(r"^(\w.*)$", text, re.MULTILINE)
    return line[1].strip().strip('"') if line else ""
