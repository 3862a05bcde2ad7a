"""Says why a run's criteria failed: by rule where that is plain, and for a sample of the rest by asking a judge."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from heapq import nsmallest

from rich.console import Console

from harvey_lab.analysis.audit.findings import exclusion_file, with_reasons_to_keep
from harvey_lab.analysis.audit.model import ListedCriterion
from harvey_lab.analysis.paid import Choice, Chooser, PaidAnalysis, SpendingLimits
from harvey_lab.analysis.submissions import assignment_of, shuffle_key, texts_of
from harvey_lab.errors import InputError
from harvey_lab.records.analyses import JUDGED_KINDS, KINDS, Explanation, Failure
from harvey_lab.records.folder import RunFolder
from harvey_lab.records.model import LIMIT_STOPS, RolloutRecord, Work
from harvey_lab.reports.outcomes import grouped
from harvey_lab.reports.pages import write_file
from harvey_lab.reports.terminal import print_table, say
from harvey_lab.reports.wording import counted, money, percent
from harvey_lab.scoring.collect import document_texts
from harvey_lab.scoring.judge import Prefix
from harvey_lab.settings import Settings
from harvey_lab.tasks.model import AnswerTask, LabTask
from harvey_lab.tasks.sources import resolve_in_run
from lab_rubric.exclusions import read_exclusions
from lab_rubric.hallucinations.sources import Query, SourceDocuments, queries_for
from lab_rubric.prompting import render
from lab_rubric.results import CriterionResult

SOURCE_CHARS = 24_000
"""How much of the task's documents the judge is shown for one criterion."""
EXAMPLES_OF_A_RULE = 5


@dataclass(frozen=True)
class _Failed:
    task: str
    rollout: int
    result: CriterionResult

    @property
    def place(self) -> float:
        """Its place in the draw, which is fixed, so that a larger sample begins with a smaller one."""
        return shuffle_key(f"{self.task} {self.rollout} {self.result.id}")

    def explained(self, kind: str, explanation: str) -> Failure:
        return Failure(
            task=self.task,
            rollout=self.rollout,
            criterion=self.result.id,
            title=self.result.title,
            kind=kind,
            explanation=explanation,
            labelled_by="model" if kind in JUDGED_KINDS else "rule",
        )


async def explain(
    run: RunFolder,
    settings: Settings,
    terms: SpendingLimits,
    console: Console,
    *,
    sample: int,
    source: str | None = None,
) -> Explanation | None:
    """Write `explain.json` and the list of faulty criteria, and return what the first holds. A dry run gives None."""
    counts: Counter[str] = Counter()
    examples: list[Failure] = []
    drawn: list[_Failed] = []
    rest = scored = rated = 0
    for task, number in run.planned():
        record = run.rollout(task, number).record()
        if not record or record.status != "scored":
            continue
        scored += 1
        rated += "lab_legal_soundness" in record.metrics
        for result in (result for result in record.criteria_results if result.verdict == "fail"):
            failed = _Failed(task, number, result)
            if rule := _by_rule(record, result):
                counts[rule[0]] += 1
                is_new = all((each.task, each.rollout) != (task, number) for each in examples)
                if is_new and sum(each.kind == rule[0] for each in examples) < EXAMPLES_OF_A_RULE:
                    examples.append(failed.explained(*rule))
            else:
                rest += 1
                drawn.append(failed)
        if len(drawn) > 2 * sample:
            drawn = nsmallest(sample, drawn, key=lambda each: each.place)
    if not scored:
        raise InputError(f"{run.path} has no scored rollout to explain. Score it first, with `harvey-lab score`.")

    drawn = nsmallest(sample, drawn, key=lambda each: each.place)
    analysis = PaidAnalysis("Explaining with", settings, run.path / "explain", terms, console)
    questions: dict[float, Callable[[], Choice]] = {}
    tasks: dict[str, LabTask] = {}
    # A task at a time, so that one index of its documents is held. They are asked in the draw's order, so that
    # a sample that a cap cuts short is still a fair one.
    for task, failures in grouped(drawn, lambda each: each.task).items():
        stored = resolve_in_run(run.manifest, task, source)
        tasks[task], assignment = stored.task, await assignment_of(stored, settings)
        # An answer task's documents are part of its assignment.
        sources = SourceDocuments({} if isinstance(stored.task, AnswerTask) else await document_texts(stored, settings))
        questions |= {failed.place: _question(failed, stored.task, assignment, sources, run) for failed in failures}
    answers = await Chooser(analysis).ask_all([questions[failed.place] for failed in drawn])
    if answers is None:
        return None
    labelled = []
    for failed, panel in zip(drawn, answers, strict=True):
        if votes := [str(answer.value["choice"]) for answer in panel]:
            kind = max(votes, key=votes.count)
            labelled.append(failed.explained(kind, str(panel[votes.index(kind)].value["explanation"])))

    by_rule, total = counts.total(), counts.total() + rest
    counts.update(each.kind for each in labelled)
    stands_for = {kind: rest / len(labelled) if kind in JUDGED_KINDS and labelled else 1 for kind in KINDS}
    faulty = analysis.folder / "faulty_criteria.txt"
    write_file(faulty, [_faulty_criteria(run, tasks, labelled, settings)])
    explanation = Explanation(
        run_id=run.manifest.run_id,
        created_at=datetime.now(UTC),
        judges=tuple(settings.named_judges()),
        failed=total,
        rated=rated,
        by_rule=by_rule,
        sampled=len(labelled),
        kinds={kind: counts[kind] for kind in KINDS},
        shares={kind: counts[kind] * stands_for[kind] / (total or 1) for kind in KINDS},
        failures=(*labelled, *examples),
        exclude_criteria=str(faulty),
        spend=analysis.spend,
        unfinished=analysis.unfinished,
    )
    write_file(run.path / "explain.json", [explanation.model_dump_json(indent=2)])
    return explanation


def _by_rule(record: RolloutRecord, result: CriterionResult) -> tuple[str, str] | None:
    """Give the kind and the explanation, where they need no judge. A limit is why a file is missing, if both hold."""
    if record.stop_reason in LIMIT_STOPS:
        return "cut_short", f"The rollout ended with {record.stop_reason}."
    return ("missing_file", result.reasoning) if result.decided_by == "missing" else None


def _question(
    failed: _Failed, task: LabTask, assignment: str, sources: SourceDocuments, run: RunFolder
) -> Callable[[], Choice]:
    """Prepare the question about a failure: the assignment, the work, the relevant passages and the verdict."""
    result = failed.result
    # The task's own criterion, since an old record lacks its words; a rule's verdict on an answer has none.
    criterion = next((each for each in task.criteria if each.id == result.id), result)
    queries = [
        Query(each.words, criterion.title) for each in queries_for(f"{criterion.title}\n{criterion.match_criteria}")
    ]
    is_whole = sources.chars <= SOURCE_CHARS
    documents = sources.texts if is_whole else sources.excerpts(queries, SOURCE_CHARS)
    tail = render("failure", documents=documents, is_whole=is_whole, criteria=[criterion], verdict=result.reasoning)

    def choice() -> Choice:
        texts = texts_of(run.rollout(failed.task, failed.rollout).work() or Work())
        seen = {name: text for name, text in texts.items() if name in (result.files or texts)}
        work = render("submissions", assignment=assignment, submissions={"The work:": seen})
        return Choice(Prefix(render("explain"), work), tail, "kind", JUDGED_KINDS)

    return choice


def _faulty_criteria(
    run: RunFolder, tasks: Mapping[str, LabTask], labelled: Iterable[Failure], settings: Settings
) -> str:
    found = {(each.task, each.criterion): each for each in labelled if each.kind == "faulty_criterion"}
    weighed: dict[str, set[str]] = defaultdict(set)
    for (task, _), each in found.items():
        record = run.rollout(task, each.rollout).record()
        weighed[task] |= {result.id for result in (record.criteria_results if record else ()) if result.weight}
    listed = [
        ListedCriterion(task=task, criterion=id_, title=each.title, evidence=each.explanation)
        for (task, id_), each in sorted(found.items())
    ]
    already = read_exclusions(settings.exclude_criteria)
    title = "Criteria that a model found the documents not to support"
    # An answer's route, label or quote is checked by its suite, and is no criterion that could be excluded.
    own = {(id_, criterion.id) for id_, task in tasks.items() for criterion in task.criteria}
    marked = (
        each if (each.task, each.criterion) in own else each.model_copy(update={"kept": "only its row can correct it"})
        for each in with_reasons_to_keep(listed, weighed, already)
    )
    return exclusion_file(title, marked, already)


def print_explanation(explanation: Explanation, console: Console) -> None:
    kinds = sorted(filter(explanation.kinds.get, KINDS), key=lambda kind: -explanation.shares[kind])
    rows = ([kind, KINDS[kind], f"{explanation.kinds[kind]:,}", percent(explanation.shares[kind])] for kind in kinds)
    if kinds:
        print_table(console, ["Kind", "Meaning", "Found", "Share"], rows, text=2)
        console.print()
    say(
        console,
        f"{counted(explanation.failed, 'criterion', 'criteria')} failed. Rules explain {explanation.by_rule:,}, and "
        f"{explanation.sampled:,} of the other {explanation.failed - explanation.by_rule:,} are model-labelled.",
    )
    if explanation.rated:
        say(console, f"This leaves out the marks of {counted(explanation.rated, 'answer')} on the four scales.")
    if explanation.kinds["faulty_criterion"]:
        say(console, f"The faulty criteria, as exclude_criteria takes them: {explanation.exclude_criteria}")
    say(console, f"Spent: {money(explanation.spend.dollars)} on {counted(explanation.spend.calls, 'judge call')}.")
