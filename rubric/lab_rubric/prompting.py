"""Fills the templates in prompts/, keeping the work under review apart from the instructions."""

import hashlib
import re
from collections.abc import Callable
from pathlib import Path

from lab_rubric.errors import SettingFileError
from lab_rubric.text import read_setting_file, templates

JUDGE_VERSION = "v3"
"""The version of what judges are asked."""
CHECKER_VERSION = "v2"
"""The version of what the hallucination checker is asked."""

# Our own tags, and the control tokens with which a self-hosted model's chat template ends a turn or a thought.
_TAG_START = re.compile(
    r"<(?=[|｜]|\s?/?\s?(?:deliverable|criterion|answer|document|think|thinking|s|start_of_turn|end_of_turn)(?![a-z]))"
    r"|\[(?=/?INST\])",
    re.IGNORECASE,
)
_FENCE = re.compile(r'<((\w+)-[0-9a-f]{20})(?: name="([^\n]*)")?>\n(.*?)\n</\1>', re.DOTALL)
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


def fenced_texts(prompt: str) -> list[str]:
    return [fence[4] for fence in _FENCE.finditer(prompt)]


def refilled(prompt: str, *, work: Callable[[str], str], documents: Callable[[str], str] | None) -> str:
    """Replace what each fence holds. A fence tagged `document` holds the task's text, and any other the model's."""

    def refill(fence: re.Match[str]) -> str:
        _, tag, name, text = fence.groups("")
        fill = documents if tag == "document" else work
        return fenced(fill(text), tag, name) if fill else fence[0]

    return _FENCE.sub(refill, prompt)


def render(template: str, /, **values: object) -> str:
    prompts = templates("lab_rubric", "prompts")
    prompts.filters["fenced"] = fenced
    text = prompts.get_template(f"{template}.md").render(values)
    # Half of a surrogate pair cannot be sent as UTF-8.
    return text.encode(errors="replace").decode()


def guidance(custom: Path | None) -> str:
    """Load the judge's standing instructions for pass/fail criteria: ours, or the user's."""
    if custom is None:
        return render("criteria")
    text = read_setting_file(custom, "judge prompt")
    if placeholder := _PLACEHOLDER.search(text):
        raise SettingFileError(
            f"The judge prompt {custom} has the placeholder {placeholder[0]}, which nothing fills. Give only the "
            "standing instructions: the task, the files, the criterion and the form of the reply are added to them."
        )
    return text


def custom_identity(custom: Path) -> str:
    """Hash a user's own prompt for the fingerprint. The salt is fixed, so that saved runs still match."""
    return "custom:" + hashlib.sha256(f"v2\0{guidance(custom)}".encode()).hexdigest()[:12]
