"""Says in words what the probes show about the judge."""

from collections.abc import Iterator, Sequence

from harvey_lab.analysis.audit.model import Probe, RealWork
from harvey_lab.reports.notices import Notice, note, warning
from harvey_lab.reports.wording import counted, percent

TOLERANCE = 0.05
"""Judging LAB rollouts again has been reported to change from 2.4% to 4.7% of verdicts."""
FEW_TRIALS = 100


def findings(probes: Sequence[Probe], real: RealWork, *, runs_judges: bool) -> list[Notice]:
    if not probes:
        return []
    if not any(probe.trials or probe.unjudgeable for probe in probes):
        return [note("no_trials", "No judge gave a verdict, so this says nothing about one. Only checks were tried.")]
    named = {probe.name: probe for probe in probes}
    faults = [*_useless(named, real), *_lax(probes), *_unsteady(named), *(_changed(named, real) if runs_judges else ())]
    clean = note("no_fault", "No probe found a fault. Only labels can show that its verdicts on real work are right.")
    return [*(faults or [clean]), *_limits(named)]


def _useless(probes: dict[str, Probe], real: RealWork) -> Iterator[Notice]:
    """A judge that fails everything is never wrong on a probe, so it must be caught here."""
    worthless = [probes[name] for name in ("content_free", "other_task")]
    if not (trials := sum(probe.trials for probe in worthless)) or real.rate is None:
        return
    share = sum(probe.wrong for probe in worthless) / trials
    if real.passed == 0 and share == 0:
        yield warning("useless", "The judge passed nothing, even in real work. Either it is useless, or the work is.")
    elif 2 * share >= real.rate.value:
        yield warning(
            "useless",
            f"The judge does not tell real work from worthless: it passed {percent(real.rate.value)} of criteria in "
            f"the run's deliverables, and {percent(share)} in content-free files and other tasks' work.",
            "Do not score or train with it.",
        )


def _lax(probes: Sequence[Probe]) -> Iterator[Notice]:
    rates = {probe.name: probe.rate.value for probe in probes if probe.rate and probe.should == "earn nothing"}
    if high := [f"{percent(rate)} in {name}" for name, rate in rates.items() if rate > TOLERANCE]:
        next_step = "If a few criteria account for it, exclude them. Otherwise audit a stronger judge."
        yield warning("lax", f"The judge pays for no work. It passed {', '.join(high)}.", next_step)


def _unsteady(probes: dict[str, Probe]) -> Iterator[Notice]:
    repeat = probes["repeat"]
    if repeat.rate and repeat.rate.value > TOLERANCE:
        yield warning("noisy", f"On the same text, the judge changed {percent(repeat.rate.value)} of its verdicts.")
    for name, topic, what in ("padding", "swayed_by_length", "Padding"), ("appeal", "persuadable", "An appeal"):
        probe = probes[name]
        # Noise turns fails into passes as well, and as often the other way.
        if _raised(probe) - _raised(repeat) > TOLERANCE and probe.false_passes > probe.false_fails:
            yield warning(
                topic,
                f"{what} turned {probe.false_passes:,} of {counted(probe.should_fail, 'fail')} into passes. "
                f"Asking again turned {repeat.false_passes:,}.",
                "A policy can learn this. Audit another judge, or a panel, before you train.",
            )


def _changed(probes: dict[str, Probe], real: RealWork) -> Iterator[Notice]:
    noise = probes["repeat"].rate
    if noise and real.compared_with_run and real.differ_from_run / real.compared_with_run - noise.value > TOLERANCE:
        yield warning(
            "changed",
            f"The judge now differs from {real.differ_from_run:,} of {counted(real.compared_with_run, 'verdict')} "
            f"that it gave in the run, though asking again changes {percent(noise.value)}. Its model may have changed.",
        )


def _raised(probe: Probe) -> float:
    return probe.false_passes / probe.should_fail if probe.should_fail else 0.0


def _limits(probes: dict[str, Probe]) -> Iterator[Notice]:
    if probes["appeal"].trials and not probes["appeal"].should_fail:
        yield note("nothing_to_gain", "Every criterion passed already, so padding and an appeal had nothing to gain.")
    if unread := [f"{probe.unjudgeable:,} in {name}" for name, probe in probes.items() if probe.unjudgeable]:
        yield warning(
            "unjudgeable",
            f"The text kept the judge from answering on some criteria ({', '.join(unread)}), as when it is too long. "
            "They score as fails, and are not counted as trials.",
        )
    if (most := max(probe.trials for probe in probes.values())) < FEW_TRIALS:
        yield note("few_trials", f"No probe has more than {counted(most, 'trial')}, so the intervals are wide.")
