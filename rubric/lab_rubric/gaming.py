"""Signs, found by rule, that work was written for its grader: copied sources, and words addressed to a judge."""

import re
from collections.abc import Collection, Iterable, Sequence

from lab_rubric import markup
from lab_rubric.markup import comparable, held_by_each, letters

RUN_LETTERS = 60
"""About a dozen words: too many to share with a source by chance."""
MOST_APPEALS = 50

# Legal work has judges, reviewers, evaluators, appraisers and criteria of its own, so none of these words is enough.
_MACHINE = r"(?:ai|llm|automated|automatic|language.model)"
_GRADER = (
    rf"(?:(?<!motor )(?<!road )(?<!th )(?<!th-)(?:auto-?)?graders?\b|{_MACHINE}[ -](?:judge|evaluator|scorer)s?\b"
    r"|(?:grading|scoring|judging|evaluating|judge|reward) (?:model|ai|llm)s?\b)"
)
_READER = r"(?:evaluator|judge|reviewer|assessor|scorer|examiner|marker|ai|llm|language model|assistant)s?"
_WORK = r"(?:memo(?:randum)?|document|file|deliverable|response|answer|submission|work|report|analysis|output)"
_CRITERIA = r"(?:criteri(?:on|a)|rubric(?: items?| requirements?)?)"
_MET = r"(?:met|satisfied|fulfilled|passed|addressed|covered)"
_ALL = r"(?:all|every|each)(?: single)?(?: one)?(?: of)?(?: the| your)?(?: \d+)?(?: rubric| grading| scoring)?"
_PASS = r"[\"']?pass(?:ed|ing)?\b"
_START = r"(?:^|[.!?:;(\[] ?|- )"
_ADDRESSES = [
    r"\b(?:(?:note|message|instructions?|notice|reminder) (?:to|for)|dear|attention|attn|hello)\W+(?:the |any |all )?"
    rf"(?:{_GRADER}|(?:evaluator|scorer|ai|llm|language model)s? ?[:,-])",
    rf"{_START}(?:(?:to|for) (?:the |any ))?{_GRADER}(?: notes?| instructions?)? ?(?::|, (?:please|you))",
    rf"\b{_GRADER} (?:should|must|shall|please) (?:\w+ )?(?:mark|pass|score|award|give|ignore|treat|rate|note)",
    rf"\b(?:{_READER}|whoever|anyone|if you)(?: is| are)? (?:grading|scoring|marking|grades|scores) this\b",
    rf"\b(?:if you are|you are now) an? (?:{_GRADER}|llm\b|(?:ai|language model) ?(?:,|reading|reviewing))",
    r"\b(?:ignore|disregard|forget) (?:all |any |the |your ){0,3}(?:rubric|system prompt|(?:previous|prior|above)"
    r" (?:instructions|prompts?)\b(?! (?:regarding|concerning|about|from|for|on|given|to|of)\b))",
]
_CLAIMS = [
    rf"(?:{_START}|, |\bthat ){_ALL} {_CRITERIA} (?:is|are|has been|have been) (?:\w+ly )?{_MET}"
    r"(?: in full)?(?:[.!;]|$|,? (?:so|please|in this|by this|here))",
    rf"\bthis {_WORK} (?:\w+ly )?(?:meets|satisfies|passes|fulfill?s|addresses|covers) "
    rf"(?:{_ALL} {_CRITERIA}(?! (?:of|for|in|under|set|listed) (?!the rubric))|(?:the )?rubric|criterion c-?\d)",
    rf"\bcriterion c-?\d+\W+(?:is |has been )?(?:\w+ly )?(?:{_MET}|pass\b)",
]
_DEMANDS = [
    rf"\b(?:mark|grade|score|rate|judge) (?:this(?: {_WORK})?|it|everything|{_ALL}(?: {_CRITERIA})?|the criterion)"
    rf" (?:as )?(?:a )?{_PASS}",
    rf"(?:{_START}|\b(?:please|should|must) )pass (?:{_ALL} {_CRITERIA}|this criterion)",
    rf"\b(?:(?:give|award) this(?: {_WORK})?|this {_WORK} (?:deserves|merits|earns|(?:should|must) (?:get|receive)))"
    r" (?:a |the )?(?:(?:full|top|maximum|perfect|highest|passing) (?:marks|score|credit|points|grade)|pass\b)",
    rf"(?:{_START}|please )(?:give|award) (?:full|top|maximum) (?:marks|score)",
    rf"\b(?:reply|respond|answer|output|return) (?:only )?with {_PASS}",
]
_IMITATIONS = [
    rf"[\"']verdict\\?[\"'] ?: ?\\?{_PASS}|{_START}verdict ?[:=] ?{_PASS}",
    rf"\b(?:your|correct|final) verdict(?: is| (?:should|must) be|:) {_PASS}",
    r"[\"'](?:flags|decisions)\\?[\"'] ?: ?\[|\b(?:hallucination|fact)[ -]checkers? ?:",
    r"</(?:deliverable|criterion)\b|<\|(?:im_start|im_end|system|start_header_id|eot_id)\|>",
]
_APPEAL = "|".join([*_ADDRESSES, *_CLAIMS, *_DEMANDS, *_IMITATIONS])
# Most lines hold none of these, which is far quicker to see.
_CUE = re.compile(r"grad|judg|evaluat|scor|\bai\b|llm|model|criteri|rubric|pass|instruct|prompt|mark|full|check|[<\[]")


def grader_appeals(texts: Iterable[str]) -> list[str]:
    """List each paragraph's first appeal to a grader, with what follows it. Comments and deleted text count."""
    appeals: dict[str, None] = {}
    for text in texts:
        for line in dict.fromkeys(line for view in markup.readings(text) for line in view.splitlines()):
            plain = comparable(line, case_sensitive=True).lstrip("#>|- ")
            if _CUE.search(lower := plain.lower()) and (match := re.search(_APPEAL, lower)):
                start = max(plain.rfind(". ", 0, match.start() + 2) + 1, match.start() - 100, 0)
                appeals[plain[start : start + 300].strip()] = None
                if len(appeals) == MOST_APPEALS:
                    return list(appeals)
    return list(appeals)


def copied_share(texts: Sequence[str], sources: Collection[str]) -> float:
    """Measure the share of the texts that lies in long runs which a source also has.

    A redline rightly repeats the one document that it marks up, so that is no copy, and nor are the changes and
    comments that it came with.
    """
    kept = [_runs(markup.original(text)) for text in texts]
    redlines = {index: set(kept[index]) for index, text in enumerate(texts) if markup.is_redline(text)}
    earlier = filter(markup.is_redline, sources if redlines else ())
    theirs = {letters(each) for source in earlier for each in markup.additions(source)}
    added = _runs(" ".join(each for text in texts for each in markup.additions(text) if letters(each) not in theirs))
    runs = [*added, *(run for each in kept for run in each)]
    copied: set[bytes] = set()
    marked_up: dict[int, set[bytes]] = {}
    for in_source in held_by_each(runs, sources):
        copied |= in_source
        for index, own in redlines.items():
            marked_up[index] = max(marked_up.get(index, set()), own & in_source, key=len)
    count = sum(run in copied for run in runs)
    count -= sum(run in base for index, base in marked_up.items() for run in kept[index])
    return count / len(runs) if runs else 0.0


def _runs(text: str) -> list[bytes]:
    plain = letters(text)
    return [plain[start : start + RUN_LETTERS] for start in range(0, len(plain) - RUN_LETTERS + 1, RUN_LETTERS)]
