// The list of rollouts. Only one page of rows is ever in the document.

const PAGE_SIZE = 50;
// A rollout that has not run has no title of its own.
const TITLES = new Map(INDEX.rollouts.filter((row) => row.title).map((row) => [row.task, row.title]));
const ROWS = INDEX.rollouts.map((row, position) => ({
  ...row,
  position,
  name: `${row.task}/${row.n}`,
  label: TITLES.get(row.task) ?? row.task,
  cut: row.traits.includes("cut"),
  ending: INDEX.stops[row.ended] ?? null,
  share: row.passed !== null && row.criteria > 0 ? row.passed / row.criteria : null,
}));
const view = { rows: ROWS, page: 0, key: "position", direction: 1, subset: null };
const neighbour = (row, by) => view.rows.includes(row) && view.rows[view.rows.indexOf(row) + by];

function tableRow(row) {
  const cell = (text) => make("td", { class: "num minor" }, text);
  const reward = row.reward === null
    ? chip(INDEX.stops[row.status], "warn")
    : make("div", { class: "range" }, row.reward.toFixed(3), make("span", { class: "bar", style: `--value:${row.reward}` }));
  return make(
    "tr",
    { click: () => openRollout(row) },
    make("th", { scope: "row" }, make("button", { type: "button", class: "link" }, row.label), row.label !== row.task && make("small", {}, row.task)),
    make("td", { class: "num" }, row.n),
    make("td", {}, reward, lossChips(row)),
    cell(row.passed !== null && row.criteria > 0 && `${row.passed}/${row.criteria}`),
    make("td", { class: "minor" }, stopChip(row)),
    cell(row.status !== "not_run" && money(row.dollars, row.known)),
    cell(row.seconds !== null && duration(row.seconds)),
  );
}

function showPage(page) {
  const pages = Math.max(1, Math.ceil(view.rows.length / PAGE_SIZE));
  view.page = page;
  const rows = view.rows.slice(page * PAGE_SIZE, (page + 1) * PAGE_SIZE).map(tableRow);
  if (rows.length === 0) rows.push(make("tr", {}, make("td", { colspan: 7 }, "No rollout matches.")));
  byId("list").tBodies[0].replaceChildren(...rows);
  byId("page").textContent = `Page ${page + 1} of ${pages}`;
  byId("page").parentNode.hidden = pages === 1;
  // A disabled button would drop the focus.
  byId("earlier").setAttribute("aria-disabled", page === 0);
  byId("later").setAttribute("aria-disabled", page === pages - 1);
}

function refresh() {
  const [named, area, trait] = [hasWords(byId("search").value), byId("area").value, byId("show").value];
  view.rows = ROWS.filter((row) =>
    (!area || row.area === area) && (trait === "all" || row.traits.includes(trait)) && named(`${row.task} ${row.label}`) && (!view.subset || view.subset(row)));
  view.rows.sort((a, b) => order(a[view.key], b[view.key], view.direction));
  byId("count").textContent = `${count(view.rows.length)} of ${count(ROWS.length)} rollouts`;
  showPage(0);
}

function focusRow(row) {
  const position = view.rows.indexOf(row);
  if (position < 0) return byId("search").focus({ preventScroll: true });
  if (Math.floor(position / PAGE_SIZE) !== view.page) showPage(Math.floor(position / PAGE_SIZE));
  byId("list").tBodies[0].rows[position % PAGE_SIZE].querySelector("button").focus();
}

function turnPage(by) {
  if (!view.rows[(view.page + by) * PAGE_SIZE]) return;
  showPage(view.page + by);
  byId("rollouts").scrollIntoView();
}

// Narrows the list to the rollouts of a notice, of one ending, or of a dot on a training chart.
function showSubset(button) {
  const { notice, stop, stretch } = button?.dataset ?? {};
  const positions = new Set(INDEX.notices[notice]?.rollouts ?? INDEX.stretches[stretch]);
  view.subset = button && ((row) => positions.has(row.position) || row.ended === stop);
  byId("subset").hidden = !button;
  byId("subset-name").textContent = INDEX.notices[notice]?.finding ?? INDEX.stops[stop] ?? button?.textContent;
  for (const [id, value] of [["search", ""], ["area", ""], ["show", "all"]]) byId(id).value = value;
  refresh();
  focusRow(view.rows[0]);
  byId("rollouts").scrollIntoView();
}

function onListKey(event) {
  const from = event.target.closest("#list tbody tr");
  const by = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1 }[event.key];
  if (event.key === "/") byId("search").focus();
  else if (by && from) focusRow(view.rows[view.page * PAGE_SIZE + from.sectionRowIndex + by] ?? view.rows[view.page * PAGE_SIZE + from.sectionRowIndex]);
  else if (event.key === "j") focusRow(view.rows[view.page * PAGE_SIZE]);
  else return;
  event.preventDefault();
}

function redraw() {
  const key = byId("axis").value;
  const rows = ROWS.filter((row) => row.reward !== null);
  const partial = (row) => key === "known" && row.dollars === null;
  const label = (value) => ({ known: "$#", tokens: "#", seconds: "# s" })[key].replace("#", COMPACT.format(value));
  if (rows.length === 0) return byId("chart-note").replaceChildren("No scored rollout to draw.");
  const { x, y, svg, logarithmic } = drawAxes(byId("chart"), rows.map((row) => row[key]), [0, 1, ...rows.map((row) => row.reward)], label, "Reward against cost");
  fill(svg, { class: rows.length > 300 && "crowded" }, rows.map((row) => draw(
    "circle",
    { cx: x(row[key]), cy: y(row.reward), r: rows.length > 300 ? 3 : 5, class: `${row.cut ? "warn" : ""} ${partial(row) ? "partial" : ""}`, click: () => openRollout(row) },
    draw("title", {}, `${row.task} #${row.n}: ${row.reward.toFixed(3)} at ${label(row[key])}${partial(row) ? " or more" : ""}`),
  )));
  byId("chart-note").textContent = [
    "Each dot is a rollout's reward; click to open it.",
    logarithmic && "The scale is logarithmic.",
    rows.some((row) => row.cut) && "Amber ones were cut short by a limit.",
    rows.some(partial) && "Hollow ones lack a price, and stand at the known part of their cost: give the run --prices.",
  ].filter(Boolean).join(" ");
}

for (const area of [...new Set(ROWS.map((row) => row.area))].filter(Boolean).sort()) byId("area").append(new Option(area, area));
for (const id of ["search", "area", "show"]) byId(id).addEventListener("input", refresh);
makeSortable(byId("list"), (heading, direction) => {
  Object.assign(view, { key: heading.dataset.key, direction });
  refresh();
});
byId("earlier").addEventListener("click", () => turnPage(-1));
byId("later").addEventListener("click", () => turnPage(1));
for (const button of document.querySelectorAll("[data-notice], [data-stop], [data-stretch]")) button.addEventListener("click", () => showSubset(button));
byId("subset-clear").addEventListener("click", () => showSubset(null));
byId("search").addEventListener("keydown", (event) => {
  if (event.key !== "ArrowDown" && event.key !== "Enter") return;
  event.preventDefault();
  focusRow(view.rows[0]);
});
document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select")) return;
  (dialog.open ? onPanelKey : onListKey)(event);
});

// Dollars say nothing when none are known or spent.
byId("axis").value = ["known", "tokens"].find((key) => ROWS.some((row) => row.reward !== null && row[key] > 0)) ?? "seconds";
byId("axis").addEventListener("input", redraw);
addEventListener("resize", redraw);
byId("failing-task")?.addEventListener("input", showFailures);
if (byId("failing")) showFailures();
refresh();
redraw();
followAddress();
