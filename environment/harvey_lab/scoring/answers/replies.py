"""Read a model's reply without a judge: which agent it names, which label it gives, which answer and quote."""

import json
import re
import unicodedata
from collections.abc import Sequence

from harvey_lab.scoring.answers.commitment import MARK, commits

_DECORATION = re.compile(r"[*_`#\"'“”\[\]{}]")
_LEADING_LABEL = re.compile(r"\s*(?:(?:label|answer)\s*:\s*)?(yes\b|no(?=[ \t]*(?:[^\w \t-]|- |$|the\b|it\b|this\b)))")
_BOTH_LABELS = re.compile(r"(yes|no)(?:\s*(?:/|or|and)\s*(?!\1)(?:yes|no)\b|\W+(?!\1)(?:yes|no)\W*\Z)")
_STATED_LABEL = re.compile(r"(?:\b(?:label|answer)(?:\s*:|\s+is:?)\s*|^[ \t]*)(yes|no)[ \t]*(?:[.,!]|$)", re.MULTILINE)
_LABELLED = re.compile(r"^[ \t*-]*(answer|quote)\**:\**", re.IGNORECASE | re.MULTILINE)
_JSON_ATTEMPTS = 20
_SLACK_CHARS = 120


def named_agents(reply: str, names: Sequence[str]) -> list[str]:
    """The names in `reply`, in any case, with spaces, hyphens and underscores alike. A longer name hides its parts."""
    ordered = sorted(names, key=len, reverse=True)
    spellings = ("[-_ ]".join(map(re.escape, re.split(r"[-_\s]+", name))) for name in ordered)
    alternatives = "|".join(f"({spelling})" for spelling in spellings)
    pattern = rf"(?<![^\W_])(?<![^\W_][-_])(?:{alternatives})(?![-_]?[^\W_])"
    found = (ordered[(match.lastindex or 1) - 1] for match in re.finditer(pattern, reply, re.IGNORECASE))
    return list(dict.fromkeys(found))


def yes_or_no(reply: str) -> str | None:
    """The label that opens the reply, else the only one that it states outright. "No clause says…" is not a label."""
    text = _DECORATION.sub("", reply).casefold()
    if leading := _LEADING_LABEL.match(text):
        return None if _BOTH_LABELS.match(text, leading.start(1)) else leading[1].title()
    stated = set(_STATED_LABEL.findall(text))
    return stated.pop().title() if len(stated) == 1 else None


def answer_and_quote(reply: str) -> tuple[str, str]:
    """From a JSON object, fenced or not, else from `Answer:` and `Quote:` lines. Empty where there is none."""
    decoder = json.JSONDecoder(strict=False)
    for opening in list(re.finditer(r'\{\s*"', reply))[:_JSON_ATTEMPTS]:
        try:
            value = decoder.raw_decode(reply, opening.start())[0]
        except (ValueError, RecursionError):
            continue
        fields = {key.casefold(): item for key, item in value.items()}
        if "answer" in fields:
            return _scalar(fields["answer"]), _scalar(fields.get("quote"))
    parts = _LABELLED.split(reply)
    labelled = {label.casefold(): text.strip() for label, text in zip(parts[1::2], parts[2::2], strict=True)}
    quote = labelled.get("quote", "")
    is_marked = quote[:1] + quote[-1:] in ('""', "“”")
    return labelled.get("answer", ""), quote[1:-1] if is_marked else quote


def gives_answer(answer: str, *expected: str) -> bool:
    """Whether `answer` holds one of these spellings as whole words and whole numbers, briefly, and commits to it."""
    spellings = sorted(map(_plain, expected), key=len, reverse=True)
    marked = _plain(answer.replace(MARK, "").replace("\n", "; "))
    if len(marked) > len(spellings[0]) + _SLACK_CHARS:
        return False
    for spelling in spellings:
        start = r"(?<!\w)(?<!\d[.,])" if spelling[:1].isalnum() else ""
        words = ";? ".join(map(re.escape, spelling.split(" ")))
        marked = re.sub(rf"{start}{words}(?![.,]?\d|\w)", MARK, marked)
    return MARK in marked and commits(marked, spellings) and not _is_run_of_names(answer, spellings[0])


def _is_run_of_names(answer: str, expected: str) -> bool:
    """Guesses with nothing between them."""
    words = answer.split()
    return len(words) > len(expected.split()) + 4 and all(
        word.istitle() and word not in ("Of", "The") for word in words
    )


def _scalar(value: object) -> str:
    text = str(value) if isinstance(value, str | int | float) else ""
    return text.encode(errors="replace").decode()


def _plain(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).casefold().replace("’", "'")
    return " ".join(re.sub(r"(?<=\d)(?:,(?=\d{3})|\.00?\b)", "", text).split()).rstrip(".")
