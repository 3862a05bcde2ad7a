// The panel that shows one rollout. The address names the rollout, tab and criterion, and Back undoes opening it.

const dialog = byId("detail");
const WIDE = matchMedia("(min-width: 1000px)");
const MOST_REMEMBERED = 8;
// `history.state.depth` counts the entries since the panel was closed.
const panel = { row: null, tab: TABS[0], criterion: null, opener: null, shown: null, leaving: false, remembered: new Map() };

const anchor = (row, tab) => rolloutAnchor(row.name, { tab: tab !== TABS[0] && tab.id, criterion: panel.criterion });
const criterionEntries = () => [...byId("pane").querySelectorAll("[data-criterion]")];

// One rollout's tabs. Each is built once, and keeps its place while another is shown.
class Tabs {
  panes = new Map();
  places = new Map();

  constructor(row, detail) {
    Object.assign(this, { row, detail });
    const reveal = () => this.reader.element.isConnected || go(row, TABS[1], true);
    this.reader = new Reader(row, detail, reveal);
  }

  pane(tab) {
    if (!this.panes.has(tab)) {
      const pane = make("div", { class: "scroller", tabindex: 0, role: "region", "aria-label": tab.name }, tab.build?.(this.row, this.detail, this.reader));
      if (pane.querySelector(".cut")) pane.append(cutHint(this.row));
      if (!pane.firstChild) pane.append(fine(tab.empty));
      this.panes.set(tab, pane);
    }
    return this.panes.get(tab);
  }

  elements(tab) {
    const reader = this.reader.files.length > 0 && this.reader.element;
    if (tab === TABS[1]) return [reader || this.pane(tab)];
    return tab === TABS[0] && reader && WIDE.matches ? [this.pane(tab), reader] : [this.pane(tab)];
  }

  // A place is a block and its offset, because the reader comes back at another width.
  savePlaces() {
    for (const scroller of byId("pane").querySelectorAll(".scroller")) {
      const top = scroller.getBoundingClientRect().top;
      const first = [...scroller.querySelectorAll(".paper > *")].find((node) => node.getBoundingClientRect().bottom > top) ?? scroller.firstElementChild;
      const box = first.getBoundingClientRect();
      this.places.set(scroller, scroller.scrollTop > 0 && [first, (top - box.top) / (box.height || 1)]);
    }
  }

  restorePlaces() {
    for (const scroller of byId("pane").querySelectorAll(".scroller")) {
      const [first, share] = this.places.get(scroller) || [];
      const box = first?.isConnected && first.getBoundingClientRect();
      if (box) scroller.scrollTop += box.top + share * box.height - scroller.getBoundingClientRect().top;
    }
  }
}

function drawHead(row, tab) {
  Object.assign(byId("detail-title"), { textContent: row.label, title: row.label });
  byId("detail-chips").replaceChildren();
  fill(byId("detail-chips"), {}, [
    row.reward === null ? chip(INDEX.stops[row.status], "warn") : chip(`Reward ${row.reward.toFixed(3)}`, row.reward >= 1 ? "good" : ""),
    lossChips(row),
    stopChip(row),
    chip(`#${row.n} of ${row.task}`),
  ]);
  byId("previous").setAttribute("aria-disabled", !neighbour(row, -1));
  byId("next").setAttribute("aria-disabled", !neighbour(row, 1));
  TABS.forEach((each, position) => {
    const button = byId("tabs").children[position];
    button.setAttribute("aria-selected", each === tab);
    button.tabIndex = each === tab ? 0 : -1;
  });
}

function drawPane() {
  const { row, tab } = panel;
  const tabs = panel.remembered.get(row);
  const waiting = () => make("div", { class: "scroller", tabindex: 0 }, row.status === "not_run" ? [fine("This rollout has not run."), advice(row)] : fine("Loading…"));
  panel.shown?.savePlaces();
  panel.shown = tabs;
  byId("pane").replaceChildren(...(tabs?.elements(tab) ?? [waiting()]));
  byId("pane").setAttribute("aria-label", tab.name);
  tabs?.restorePlaces();
  showCriterion();
  // So that the keys scroll at once.
  if (!dialog.contains(document.activeElement) || document.activeElement === dialog) focusPane();
}

// Each pane goes to the chosen criterion once. After that it keeps the place where the reader left it.
function showCriterion() {
  const entry = criterionEntries().find((each) => each.dataset.criterion === panel.criterion);
  const isNew = entry && !entry.classList.contains("chosen");
  for (const each of criterionEntries()) each.classList.toggle("chosen", each === entry);
  if (!isNew) return;
  for (let folded = entry; folded; folded = folded.parentNode.closest("details")) folded.open = true;
  entry.scrollIntoView({ block: "start" });
}

// The criterion that is being read: the chosen one while it is in view, else the first in view once scrolled.
function criterionInView() {
  const scroller = byId("pane").querySelector(".scroller");
  if (criterionEntries().length === 0) return panel.criterion;
  const frame = scroller.getBoundingClientRect();
  const seen = criterionEntries().filter((entry) => {
    const box = entry.getBoundingClientRect();
    return entry.checkVisibility() && box.bottom > frame.top + 30 && box.top < frame.bottom;
  });
  return (seen.find((entry) => entry.classList.contains("chosen")) ?? (scroller.scrollTop > 0 ? seen[0] : null))?.dataset.criterion ?? null;
}

const focusPane = () => byId("pane").querySelector(".scroller").focus({ preventScroll: true });

async function showPanel(row, tab) {
  const opening = !dialog.open;
  Object.assign(panel, { row, tab });
  drawHead(row, tab);
  if (opening) dialog.showModal();
  drawPane();
  if (opening) focusPane();
  if (row.status === "not_run" || panel.remembered.has(row)) return;
  const detail = await unpack(row);
  // The reader may have moved on while this one was unpacked.
  if (panel.row !== row || panel.remembered.has(row)) return;
  panel.remembered.set(row, new Tabs(row, detail));
  if (panel.remembered.size > MOST_REMEMBERED) panel.remembered.delete(panel.remembered.keys().next().value);
  drawPane();
}

// Returns the rollout that was open.
function hidePanel() {
  const { row, shown } = panel;
  shown?.savePlaces();
  Object.assign(panel, { row: null, shown: null });
  dialog.close();
  return row;
}

// With `push`, Back returns to what is shown now.
function go(row, tab, push = false) {
  const depth = history.state?.depth ?? 0;
  if (push || depth === 0) history.pushState({ depth: depth + 1 }, "", anchor(row, tab));
  else history.replaceState({ depth }, "", anchor(row, tab));
  showPanel(row, tab);
}

// With a `criterion`, the rollout opens at it, wherever it was left before.
function openRollout(row, criterion = null, tab = panel.tab, push = false) {
  panel.criterion = criterion;
  panel.remembered.get(row)?.panes.get(tab)?.querySelector(".chosen")?.classList.remove("chosen");
  go(row, tab, push);
}

function step(by) {
  const row = neighbour(panel.row, by);
  if (row) openRollout(row, row.task === panel.row.task ? criterionInView() : null);
}

function goBack(entries) {
  if (panel.leaving || !entries) return;
  panel.leaving = true;
  history.go(-entries);
}

function parseAddress(hash) {
  const link = new URLSearchParams(hash.slice(1).replaceAll("+", "%2B"));
  const name = link.get("rollout");
  const row = ROWS.find((each) => each.name === name) ?? ROWS.find((each) => each.task === name);
  return { name, row, tab: TABS.find((each) => each.id === link.get("tab")) ?? TABS[0], criterion: link.get("criterion") };
}

function onClick(event) {
  const link = event.target.closest('a[href^="#rollout="]');
  const entry = event.target.closest("[data-criterion]");
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    const { row, tab, criterion } = parseAddress(link.hash);
    if (!row) return;
    event.preventDefault();
    if (!dialog.open) panel.opener = link;
    openRollout(row, criterion, tab, row !== panel.row || tab !== panel.tab);
  } else if (entry) {
    for (const each of criterionEntries()) each.classList.toggle("chosen", each === entry);
    panel.criterion = entry.dataset.criterion;
    history.replaceState(history.state, "", anchor(panel.row, panel.tab));
  }
}

function followAddress() {
  const { name, row, tab, criterion } = parseAddress(location.hash);
  Object.assign(panel, { leaving: false, criterion });
  byId("missing").hidden = name === null || row !== undefined;
  if (row && history.state?.depth) return showPanel(row, tab);
  if (row) {
    history.replaceState(null, "", "#rollouts");
    return go(row, tab);
  }
  const [left, opener] = [hidePanel(), panel.opener];
  panel.opener = null;
  byId("missing-name").textContent = name;
  if (name !== null) byId("rollouts").scrollIntoView();
  // After the browser has put the page back where it was.
  else if (left) requestAnimationFrame(() => panel.row || (opener ? opener.focus() : focusRow(left)));
}

function onPanelKey(event) {
  const turn = { ArrowLeft: TABS.length - 1, ArrowRight: 1 }[event.key];
  const reader = panel.shown?.reader;
  if (event.key === "j" || event.key === "k") step(event.key === "j" ? 1 : -1);
  else if (turn && !event.shiftKey && !event.target.matches(".scroll")) {
    const onTab = event.target.role === "tab";
    go(panel.row, TABS[(TABS.indexOf(panel.tab) + turn) % TABS.length]);
    if (onTab) byId("tabs").querySelector("[aria-selected=true]").focus();
  } else if (event.key === "/" && reader?.files.length) {
    reader.reveal();
    reader.search.focus();
  } else return;
  event.preventDefault();
}

byId("tabs").append(...TABS.map((tab) =>
  make("button", { type: "button", role: "tab", "aria-label": tab.name, click: () => go(panel.row, tab) },
    make("span", { class: "long" }, tab.name), make("span", { class: "short" }, tab.short ?? tab.name))));
byId("previous").addEventListener("click", () => step(-1));
byId("next").addEventListener("click", () => step(1));
byId("close").addEventListener("click", () => goBack(history.state?.depth));
dialog.addEventListener("mousedown", (event) => event.target === dialog && goBack(history.state?.depth));
// Esc, and Android's Back, which a browser gives to an open dialog.
dialog.addEventListener("cancel", (event) => {
  event.preventDefault();
  goBack(event.cancelable ? 1 : history.state?.depth);
});
// Before a quotation's own handler, which may lead to another tab.
document.addEventListener("click", onClick, { capture: true });
addEventListener("popstate", followAddress);
WIDE.addEventListener("change", () => panel.row && !matchMedia("print").matches && drawPane());
