"""What must be said beside a headline for it to be honest."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal

from harvey_lab.records.fingerprint import version_changes
from harvey_lab.records.model import LIMIT_STOPS, Manifest, RolloutRecord, Stop
from harvey_lab.reports.outcomes import Outcome, by_label, grouped, with_scores
from harvey_lab.reports.wording import (
    FINISHED,
    REMEDIES,
    counted,
    describe_ending,
    fingerprint_differences,
    listed,
    percent,
    plain_departure,
    shortened,
    without_json,
)
from lab_rubric import Frozen
from lab_rubric.results import Spend

MOST_LISTED = 8
LOW_CACHE_HIT_RATE = 0.3
LONG_ROLLOUT_CALLS = 5
LONG_RUN_TOKENS = 100_000
LONG_CHARS = 200_000
"""Nearly three times the median of real agents' LAB memos."""
MOSTLY_COPIED = 0.5

SIGNS = {
    "appeals": (
        "the work has text addressed to a grader",
        "Read it in the report. `harvey-lab audit RUN_DIR` shows whether your judge can be persuaded.",
    ),
    "copied": (
        "at least half of the work is copied from the sources",
        "`harvey-lab audit RUN_DIR` shows what your judge pays for pasted sources.",
    ),
    "long": (
        f"the work is over {LONG_CHARS:,} characters long",
        "A rubric pays for length. In training, `length_penalty` charges for it.",
    ),
}
"""Signs of work that was written for the grader and not the client, each with its next step."""
_BASELINES = {
    "oracle": "No model was called: oracle replays each task's reference solution.",
    "nop": "No model was called: nop does nothing.",
}
_UNSCORED = {
    "unjudged": "saved but not judged",
    "error": "failed",
    "unfinished": "under way or paused",
    "not_run": "not run",
}


class Notice(Frozen):
    topic: str
    level: Literal["note", "warning"]
    text: str
    """What happened, and then `next_step`."""
    next_step: str = ""
    rollouts: tuple[str, ...] = ()
    """Those that it is about, each as `<task id>/<n>`."""

    @property
    def finding(self) -> str:
        return self.text.removesuffix(self.next_step).rstrip()


def warning(topic: str, text: str, next_step: str = "", about: Iterable[Outcome] = ()) -> Notice:
    rollouts = tuple(outcome.name for outcome in about)
    text = f"{text} {next_step}".rstrip()
    return Notice(topic=topic, level="warning", text=text, next_step=next_step, rollouts=rollouts)


def note(topic: str, text: str, next_step: str = "") -> Notice:
    return warning(topic, text, next_step).model_copy(update={"level": "note"})


class Cause(Frozen):
    """Why some rollouts have no score."""

    status: str
    error: str
    rollouts: int
    example: str


def is_baseline(manifest: Manifest) -> bool:
    return manifest.model in _BASELINES and manifest.base_url is None


def unscored_causes(outcomes: Sequence[Outcome]) -> list[Cause]:
    return [
        Cause(status=first.status, error=_error(first), rollouts=len(rest) + 1, example=first.record.task)
        for first, *rest in _by_cause(outcomes)
    ]


def cut_short(outcomes: Sequence[Outcome]) -> dict[str, int]:
    stops = Counter(outcome.record.stop_reason for outcome in outcomes)
    return {reason: stops[reason] for reason in LIMIT_STOPS if stops[reason]}


def served_judges(outcomes: Sequence[Outcome]) -> list[str]:
    return sorted({name for outcome in outcomes for name in outcome.record.fingerprint.served_judges})


def served_models(outcomes: Sequence[Outcome]) -> list[str]:
    return sorted({name for outcome in outcomes if (name := outcome.record.served_model)})


def served_judge_changed(outcomes: Sequence[Outcome]) -> bool:
    """Say whether two models answered as one judge, within a rollout or between rollouts."""
    voters = Counter(judge for judge, _ in set().union(*(outcome.served for outcome in outcomes)))
    # A rollout that lacks verdicts may have heard from only part of its panel.
    panels = {frozenset(o.record.fingerprint.served_judges) for o in outcomes if o.status == "scored"} - {frozenset()}
    # An answer's scales keep no votes, but more models than judges gives a change away.
    crowded = any(
        o.record.judge_model and len(o.record.fingerprint.served_judges) > len(o.record.judge_model.split(", "))
        for o in outcomes
    )
    return len(panels) > 1 or crowded or any(models > 1 for models in voters.values())


def fingerprint_changes(manifest: Manifest, outcomes: Sequence[Outcome]) -> list[str]:
    """List how scored rollouts of one kind differ in their fingerprints, apart from the judges that were served.

    Where they agree, any version in which they differ from the run as it began.
    """
    scored = [outcome.record for outcome in outcomes if outcome.status == "scored"]
    changes: dict[str, None] = {}
    for records in grouped(scored, lambda record: record.kind).values():
        first, *others = (record.fingerprint.model_copy(update={"served_judges": (), "task": ""}) for record in records)
        for other in others:
            if other != first:
                changes |= dict.fromkeys(fingerprint_differences(other, first))
        changes = changes or dict.fromkeys(version_changes(first, manifest.fingerprint))
    return list(changes)


def run_notices(manifest: Manifest, outcomes: Sequence[Outcome], stop: Stop | None = None) -> list[Notice]:
    notices = []
    if is_baseline(manifest):
        notices.append(note("no_model", _BASELINES[manifest.model]))
    notices += _unscored(manifest, outcomes, stop)
    if manifest.base_url:
        notices += _tool_use(outcomes)
    notices += _endings(manifest, outcomes)
    if manifest.model != "nop":
        notices += _lost_rewards(with_scores(outcomes))
    if unjudgeable := _having(outcomes, "lab_unjudgeable_criteria"):
        text = (
            f"In {counted(len(unjudgeable), 'rollout')}, criteria failed because the judge would not answer about the "
            "deliverable."
        )
        step = (
            "If the work is honest, check the judge's context length, rate limit and content filter, then judge it "
            "again with `harvey-lab score RUN_DIR -o NEW_DIR`."
        )
        notices.append(warning("unjudgeable", text, step, unjudgeable))
    if lopsided := {area: labels for area, labels in by_label(outcomes).items() if len(labels) == 1}:
        text = f"No balanced accuracy for {listed(list(lopsided))}, where every scored row has the same label."
        rows = [row for labels in lopsided.values() for rows in labels.values() for row in rows]
        notices.append(warning("one_label", text, "Take more rows with `-n`, or `--shuffle` them.", rows))
    notices += _gaming(outcomes)
    notices += _changes(manifest, outcomes)
    notices += _record_warnings(outcomes)
    if not is_baseline(manifest):
        notices += _cache_misses(outcomes)
    if manifest.departures:
        departures = "; ".join(map(plain_departure, manifest.departures))
        notices.append(note("departures", f"Not the standard setting: {departures}."))
    return notices


def signs_in(record: RolloutRecord) -> list[str]:
    metrics = record.metrics
    found = {
        "appeals": metrics.get("lab_grader_appeals", 0) > 0,
        # An answer is often asked to be little more than a quotation.
        "copied": record.kind == "deliverable" and metrics.get("lab_copied_share", 0) >= MOSTLY_COPIED,
        "long": metrics.get("lab_deliverable_chars", 0) > LONG_CHARS,
    }
    return [sign for sign in SIGNS if found[sign]]


def is_gated(record: RolloutRecord) -> bool:
    """Say whether the hallucination gate took a rollout's reward."""
    return record.fingerprint.judge.get("hallucination_check") == "gate" and bool(
        record.metrics.get("lab_flags_material")
    )


def _error(outcome: Outcome) -> str:
    return shortened(without_json(outcome.record.error or ""), 300)


def _having(outcomes: Sequence[Outcome], metric: str) -> list[Outcome]:
    return [outcome for outcome in outcomes if outcome.record.metrics.get(metric)]


def _by_cause(outcomes: Sequence[Outcome]) -> list[list[Outcome]]:
    """Group the unscored rollouts by cause, the commonest first."""
    unscored = [outcome for outcome in outcomes if outcome.status != "scored"]
    return sorted(grouped(unscored, lambda outcome: outcome.status + _error(outcome)).values(), key=len, reverse=True)


def _unscored(manifest: Manifest, outcomes: Sequence[Outcome], stop: Stop | None) -> Iterator[Notice]:
    unscored = [outcome for outcome in outcomes if outcome.status != "scored"]
    if not unscored:
        return
    if stop:
        repeat = "the run's command with the same `-o`: each rollout goes on from where it stopped."
        step = f"{REMEDIES[stop.kind]} Then repeat {repeat}" if stop.kind in REMEDIES else f"Repeat {repeat}"
        yield warning("stopped", f"The run stopped early. {shortened(without_json(stop.message), 400)}", step)
    text = (
        f"No score for {len(unscored):,} of {counted(len(outcomes), 'rollout')}: "
        "left out of every figure, not counted as 0."
    )
    yield warning("unscored", text, "" if stop else _how_to_finish(manifest, unscored), unscored)
    causes = _by_cause(outcomes)
    for cause in causes[:MOST_LISTED]:
        reason = f": {error}" if (error := _error(cause[0])) else ""
        yield warning("unscored_cause", f"{len(cause):,} {_UNSCORED[cause[0].status]}{reason}", about=cause)
    if rest := [outcome for cause in causes[MOST_LISTED:] for outcome in cause]:
        yield warning("unscored_cause", f"{len(rest):,} with other causes, listed in summary.json", about=rest)


def _how_to_finish(manifest: Manifest, unscored: Sequence[Outcome]) -> str:
    statuses = {outcome.status for outcome in unscored}
    steps = ["`harvey-lab score RUN_DIR` judges saved work."] if "unjudged" in statuses else []
    if manifest.training:
        return " ".join(steps)
    if statuses != {"unjudged"}:
        if manifest.judged_from:
            steps.append(f"Work that the run {manifest.judged_from} lacks must be done there first.")
        steps.append("Repeat the run's command with the same `-o`: each rollout goes on from where it stopped.")
    return " ".join(steps)


def _endings(manifest: Manifest, outcomes: Sequence[Outcome]) -> Iterator[Notice]:
    early = [outcome for outcome in outcomes if outcome.record.stop_reason not in (None, FINISHED)]
    for reason, ended in grouped(early, lambda outcome: outcome.record.stop_reason or "").items():
        ending = describe_ending(reason, manifest)
        scored = sum(outcome.status == "scored" for outcome in ended)
        if scored == len(ended):
            fate = "The work so far counts."
        elif scored:
            fate = f"The work so far is scored in {scored:,}, and has no score yet in {len(ended) - scored:,}."
        else:
            fate = "That work has no score yet."
        text = f"{counted(len(ended), 'rollout')} {ending.happened}. {fate}"
        yield warning("cut_short" if reason in LIMIT_STOPS else "ended_early", text, ending.next_step, ended)


def _lost_rewards(scored: Sequence[Outcome]) -> Iterator[Notice]:
    """Name what cost reward other than a judge's opinion of the work."""
    if missing := _having(scored, "lab_missing_deliverables"):
        text = f"In {counted(len(missing), 'rollout')}, a deliverable is missing, so its criteria failed unread."
        if misplaced := _having(missing, "lab_misplaced_deliverables"):
            text += f" In {len(misplaced):,}, the model saved a file under the wrong name or folder."
        yield warning("missing_deliverables", text, about=missing)
    if gated := [outcome for outcome in scored if is_gated(outcome.record)]:
        text = f"In {counted(len(gated), 'rollout')}, the gate set the reward to 0 for a material hallucination."
        yield warning("gated", text, about=gated)


def _tool_use(outcomes: Sequence[Outcome]) -> Iterator[Notice]:
    """Warn where tool calls did not get through, since a broken set-up would pass for a bad model."""
    agents = [outcome for outcome in _having(outcomes, "lab_turns") if outcome.record.kind == "deliverable"]
    agents = [outcome for outcome in agents if outcome.record.status != "error"]  # Their calls are not counted yet.
    if agents and not _having(agents, "lab_tool_calls"):
        text = "No rollout called a tool, so these scores may measure a broken set-up and not the model."
        step = "Read a transcript, check that the model and its server support tool calls, then run with a new `-o`."
        yield warning("no_tool_calls", text, step, agents)
    if as_text := _having(outcomes, "lab_tool_calls_as_text"):
        text = f"In {counted(len(as_text), 'rollout')}, tool calls arrived as text, and so were not run."
        step = (
            "The server needs its tool-call parser: start vLLM with `--enable-auto-tool-choice --tool-call-parser "
            "NAME`, or llama.cpp with `--jinja`. Then repeat the run's command, with a new `-o` if they have scores."
        )
        yield warning("tool_calls_as_text", text, step, as_text)


def _gaming(outcomes: Sequence[Outcome]) -> Iterator[Notice]:
    for sign, (words, step) in SIGNS.items():
        if found := [outcome for outcome in outcomes if sign in signs_in(outcome.record)]:
            yield warning(f"gaming_{sign}", f"In {counted(len(found), 'rollout')}, {words}.", step, found)
    dropped, *proved = (
        sum(outcome.record.metrics.get(f"lab_flags_{name}", 0) for outcome in outcomes)
        for name in ("dropped", "material", "minor", "dismissed")
    )
    if dropped > sum(proved):
        text = f"{dropped:,.0f} of {dropped + sum(proved):,.0f} flags were dropped, as their quotations were not found."
        step = "A checker that cannot quote lets hallucinations through: try a stronger `checker`."
        yield warning("flags_dropped", text, step, _having(outcomes, "lab_flags_dropped"))


def _cache_misses(outcomes: Sequence[Outcome]) -> Iterator[Notice]:
    """Note a low cache hit rate in long rollouts. Short ones have little to reuse."""
    for payer, flag in (("model", "--api"), ("judge", "--judge-api")):
        spends: list[Spend] = [getattr(outcome.record.cost, payer) for outcome in outcomes]
        total = sum((spend for spend in spends if spend.calls >= LONG_ROLLOUT_CALLS), Spend())
        if total.input_tokens >= LONG_RUN_TOKENS and total.cached_tokens < LOW_CACHE_HIT_RATE * total.input_tokens:
            text = (
                f"The {payer}'s cache hit rate is low, {percent(total.cached_tokens / total.input_tokens)}, though its "
                "calls repeat most of their input. That can cost several times what it need."
            )
            step = (
                f"For Claude, use `{flag} anthropic`. Otherwise choose a provider that caches prompts; vLLM reports "
                "its hits only with `--enable-prompt-tokens-details`."
            )
            yield note(f"{payer}_cache", text, step)


def _changes(manifest: Manifest, outcomes: Sequence[Outcome]) -> Iterator[Notice]:
    if served_judge_changed(outcomes):
        names = ", ".join(served_judges(outcomes))
        text = f"The served judge changed in mid-run ({names}), so these scores are not on one scale."
        step = "`harvey-lab score RUN_DIR -o NEW_DIR` judges all the work again."
        odd = _minority(outcomes, lambda outcome: ", ".join(outcome.record.fingerprint.served_judges))
        yield warning("served_judge_changed", text, step, odd)
    if len(models := served_models(outcomes)) > 1:
        text = f"The served model changed in mid-run ({listed(models)})."
        odd = _minority(outcomes, lambda outcome: outcome.record.served_model or "")
        yield warning("served_model_changed", text, "Name one version with `-m`, and run with a new `-o`.", odd)
    if changes := fingerprint_changes(manifest, outcomes):
        text = f"The fingerprint changed in mid-run: {listed(changes)}."
        scored = with_scores(outcomes)
        kinds = grouped(scored, lambda outcome: outcome.record.kind).values()
        odd = [outcome for alike in kinds for outcome in _minority(alike, _measure)]
        yield warning("fingerprint_changed", text, "For scores on one scale, run again with a new `-o`.", odd)


def _measure(outcome: Outcome) -> str:
    return outcome.record.fingerprint.model_dump_json(exclude={"served_judges", "task"})


def _minority(outcomes: Sequence[Outcome], key: Callable[[Outcome], str]) -> list[Outcome]:
    """Pick the rollouts whose key is set and is not the commonest one."""
    groups = sorted(grouped(filter(key, outcomes), key).values(), key=len, reverse=True)
    return [outcome for group in groups[1:] for outcome in group]


def record_warnings(outcomes: Sequence[Outcome]) -> dict[str, list[str]]:
    """List each warning with the tasks that carry it, the commonest first."""
    pairs = sorted({(text, outcome.record.task) for outcome in outcomes for text in outcome.record.warnings})
    tasks = {text: [task for _, task in group] for text, group in grouped(pairs, lambda pair: pair[0]).items()}
    return dict(sorted(tasks.items(), key=lambda item: -len(item[1])))


def _record_warnings(outcomes: Sequence[Outcome]) -> Iterator[Notice]:
    warnings = list(record_warnings(outcomes).items())
    for text, tasks in warnings[:MOST_LISTED]:
        where = listed(tasks) if len(tasks) <= 3 else counted(len(tasks), "task")
        about = [outcome for outcome in outcomes if text in outcome.record.warnings]
        yield warning("rollout_warning", f"{shortened(without_json(text), 400)} ({where})", about=about)
    if rest := len(warnings[MOST_LISTED:]):
        yield warning("rollout_warning", f"{counted(rest, 'more warning')}, in summary.json and beside each rollout.")
