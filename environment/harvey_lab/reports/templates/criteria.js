// A criterion across its task's rollouts: how often it failed, and every verdict side by side.

const verdictsByRow = new Map();
const byFailures = (a, b) => b.failed.length - a.failed.length || a.rollouts - b.rollouts;
const failureChip = ({ failed, rollouts }) => chip(`failed ${failed.length} of ${rollouts}`, failed.length > 0 ? "bad" : "good");

// Those of a task's criteria that ever failed, the most often first. `failed` has the rollouts' numbers.
const failuresOf = (task) =>
  (Object.hasOwn(INDEX.failures, task) ? INDEX.failures[task] : []).map(([id, title, failed, rollouts]) => ({ task, id, title, failed, rollouts })).sort(byFailures);

function verdictBeside(row, id, isOpen) {
  const link = make("a", { href: rolloutAnchor(row.name, { criterion: id }) }, `Rollout ${row.n}`);
  const cell = make("div", { class: `verdict ${isOpen ? "here" : ""}` });
  if (!verdictsByRow.has(row)) verdictsByRow.set(row, unpack(row).then((detail) => detail.criteria));
  verdictsByRow.get(row).then((results) => {
    const result = results.find((each) => each.id === id);
    fill(cell, {}, [fine(verdictChip(result?.verdict), " ", link), result && reasons(row, result)]);
  });
  return cell;
}

function criteriaTab(row, detail) {
  const scored = ROWS.filter((each) => each.task === row.task && each.reward !== null);
  const failures = failuresOf(row.task);
  const others = detail.criteria.filter(({ id }) => scored.length > 0 && !failures.some((each) => each.id === id));
  const entry = (each) => {
    const asked = detail.criteria.find(({ id }) => id === each.id)?.asked;
    const verdicts = make("div", { class: "beside" });
    const toggle = () => verdicts.firstChild || showSome(verdicts, scored, (other) => verdictBeside(other, each.id, other === row), 12);
    return make("details", { class: "entry across", "data-criterion": each.id, toggle },
      make("summary", {}, failureChip(each), each.title, make("small", {}, each.id)),
      asked && passage(row, "scores.json", asked, "div", "prose asked"), verdicts);
  };
  const ranked = [...failures, ...others.map(({ id, title }) => ({ id, title, failed: [], rollouts: scored.length }))];
  return ranked.length > 0 && section("This task's criteria, by failures", ranked.map(entry));
}

function showFailures() {
  const tasks = byId("failing-task").value ? [byId("failing-task").value] : Object.keys(INDEX.failures);
  showSome(byId("failing"), tasks.flatMap(failuresOf).sort(byFailures), (each) =>
    make("a", { class: "entry", href: rolloutAnchor(`${each.task}/${each.failed[0]}`, { tab: "criteria", criterion: each.id }) },
      failureChip(each), each.title || each.id, make("small", {}, `${each.task} · ${each.id}`)), 10);
}
