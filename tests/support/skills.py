"""Run the skills' scripts, in this process for speed."""

import json
import re
import runpy
import sys
from pathlib import Path
from unittest.mock import patch

import lab_image

from parse_doc import Options, parse

SKILLS = Path(lab_image.__file__).parent / "skills"
SAMPLES = Path(__file__).parents[2] / "environment/harvey_lab/samples/tasks"
VENDOR_DRAFT = SAMPLES / "contracts/mark-up-vendor-saas-draft/documents/subscription-agreement-vendor-draft.docx"


def run_script(name, *arguments):
    """Returns what the script exits with: a message, a status, or None."""
    script = SKILLS / name
    with (
        patch.object(sys, "argv", [name, *map(str, arguments)]),
        patch.object(sys, "path", [str(script.parent), *sys.path]),
    ):
        try:
            runpy.run_path(str(script), run_name="__main__")
        except SystemExit as stop:
            return stop.code or None
    return None


def make_docx(folder, markdown, *options, name="source.docx"):
    (folder / "in.md").write_text(markdown)
    assert run_script("docx/md_to_docx.py", folder / "in.md", folder / name, *options) is None
    return folder / name


def try_edits(folder, source, edits, *options, author="Us", name="out.docx"):
    (folder / "edits.json").write_text(edits if isinstance(edits, str) else json.dumps(edits))
    return run_script(
        "docx/redline.py", source, folder / name, "--author", author, "--edits", folder / "edits.json", *options
    )


def redline(folder, source, edits, *options, author="Us", name="out.docx"):
    assert try_edits(folder, source, edits, *options, author=author, name=name) is None
    return folder / name


def compare(folder, source, revised, *options, author="Us", name="out.docx"):
    assert (
        run_script("docx/redline.py", source, folder / name, "--author", author, "--revised", revised, *options) is None
    )
    return folder / name


def text(path, changes="show"):
    return parse(path, Options(changes=changes)).text


def words(path, changes):
    """The lines of the body, without emphasis or the page number."""
    lines = (" ".join(re.sub(r"\*|</?u>", "", line).split()) for line in text(path, changes).split("\n"))
    return [line for line in lines if line and not line.startswith(">")]
