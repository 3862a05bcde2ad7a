// The criteria on which the runs differ, each opening on every run's verdict.

const DATA = JSON.parse(byId("data").textContent);
const SPLITS = DATA.criteria.map((split, position) => ({ ...split, reasons: DATA.reasons[position] }));

// Above 0 where most of a run's rollouts pass, and below 0 where most fail.
const lean = (split, run) => Math.sign(2 * split.passed[run] - split.rollouts[run]);
const tone = (split, run) => ["bad", "warn", "good"][lean(split, run) + 1];

function verdictOf(split, run) {
  const { name, report } = DATA.runs[run];
  const example = split.examples[run];
  const href = report && report + rolloutAnchor(`${split.task}/${example}`, { criterion: split.criterion });
  return make("div", { class: "verdict" },
    make("p", { class: "fine" }, verdictChip(lean(split, run) > 0 ? "pass" : "fail"), " ", href ? make("a", { href }, `${name} #${example}`) : name),
    split.reasons && reasonOf(split.reasons[run + 1]));
}

function splitEntry(split, runs) {
  const shown = runs.filter((run) => split.rollouts[run] > 0);
  return make("details", { class: "entry split-criterion" },
    make("summary", {}, split.title, make("small", {}, `${split.task} · ${split.criterion}`),
      make("span", { class: "chips" }, shown.map((run) => chip(`${DATA.runs[run].name} ${split.passed[run]}/${split.rollouts[run]}`, tone(split, run))))),
    split.reasons?.[0] && make("div", { class: "prose asked" }, split.reasons[0]),
    make("div", { class: "beside" }, shown.map((run) => verdictOf(split, run))));
}

function showSplits() {
  const [passes, fails] = ["passes", "fails"].map((id) => byId(id).selectedIndex - 1);
  const runs = passes >= 0 && fails >= 0 ? [passes, fails] : DATA.runs.map((_, run) => run);
  const matches = hasWords(byId("search").value);
  const splits = SPLITS.filter((split) =>
    (passes < 0 || lean(split, passes) > 0) && (fails < 0 || lean(split, fails) < 0) && matches(`${split.task} ${split.criterion} ${split.title}`));
  byId("count").textContent = `${count(splits.length)} of ${count(SPLITS.length)} criteria`;
  showSome(byId("splits"), splits, (split) => splitEntry(split, runs));
}

if (SPLITS.length > 0) {
  for (const id of ["search", "passes", "fails"]) byId(id).addEventListener("input", showSplits);
  showSplits();
}
