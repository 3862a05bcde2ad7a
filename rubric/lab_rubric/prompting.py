"""Fills the templates in prompts/, keeping the work under review apart from the instructions."""

import hashlib
import re
from pathlib import Path

from lab_rubric.errors import SettingFileError
from lab_rubric.text import read_text, templates

PROMPTS = Path(__file__).with_name("prompts")
VERSION = "v1"
"""Of every template but the notes on reading, whose version is the `judge_notes` setting."""

# Our own tags, and the control tokens with which a self-hosted model's chat template ends a turn or a thought.
_TAG_START = re.compile(
    r"<(?=[|｜]|\s?/?\s?(?:deliverable|criterion|answer|document|think|thinking|s|start_of_turn|end_of_turn)(?![a-z]))"
    r"|\[(?=/?INST\])",
    re.IGNORECASE,
)
_PLACEHOLDER = re.compile(r"\{\{?\s*[A-Za-z_][\w.]*\s*\}\}?")


def fenced(text: str, tag: str, name: str = "") -> str:
    """Wrap untrusted text in a tag that it cannot close.

    The tag carries the text's own hash, which the text cannot contain, and which is the same on every call, as a
    provider's cache needs.
    """
    data = _TAG_START.sub(r"\g<0>\\", text).encode(errors="replace")
    code = f"{tag}-{hashlib.sha256(data).hexdigest()[:20]}"
    opening = f'{code} name="{name}"' if name else code
    return f"<{opening}>\n{data.decode()}\n</{code}>"


def render(template: str, version: str = VERSION, /, **values: object) -> str:
    prompts = templates("lab_rubric", "prompts")
    prompts.filters["fenced"] = fenced
    text = prompts.get_template(f"{template}.{version}.md").render(values)
    # Half of a surrogate pair cannot be sent as UTF-8.
    return text.encode(errors="replace").decode()


def guidance(custom: Path | None) -> str:
    """The judge's standing instructions for pass/fail criteria: ours, or the user's."""
    if custom is None:
        return render("criteria")
    text = read_text(custom, "judge prompt")
    if placeholder := _PLACEHOLDER.search(text):
        raise SettingFileError(
            f"The judge prompt {custom} has the placeholder {placeholder[0]}, which nothing fills. Give only the "
            "standing instructions: the task, the files, the criterion and the form of the reply are added to them."
        )
    return text


def prompt_identity(custom: Path | None, notes: str) -> str:
    """The prompts' version, or with a prompt of the user's, a hash of that too."""
    if custom is None:
        return notes
    # 0.1.0 hashed its own files, and its runs must still match.
    ours = [path.read_text(encoding="utf-8") for path in sorted(PROMPTS.glob("*.v1.md"))] if notes == "v1" else [notes]
    digest = hashlib.sha256("\0".join([*ours, guidance(custom)]).encode()).hexdigest()[:12]
    return f"custom:{digest}"
