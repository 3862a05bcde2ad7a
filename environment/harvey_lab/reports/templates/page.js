// What all the pages share. Text reaches the page only as text nodes: nothing is ever parsed as HTML.
"use strict";

const byId = (id) => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== false) node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child || child === 0) node.append(child);
  return node;
}

const make = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const chip = (text, tone = "") => make("span", { class: `chip ${tone}` }, text);
const count = (number) => number.toLocaleString("en");
const verdictChip = (verdict) => chip(verdict ?? "no verdict", { pass: "good", fail: "bad" }[verdict] ?? "warn");
const hasWords = (query) => (text) => query.toLowerCase().split(/\s+/).every((word) => text.toLowerCase().includes(word));

// The address, within a report, of a rollout named TASK/N, with its `tab` and `criterion` if they are given.
function rolloutAnchor(name, parts) {
  const given = Object.entries(parts).filter(([, value]) => value).map(([key, value]) => `&${key}=${encodeURIComponent(value)}`);
  return `#rollout=${name.split("/").map(encodeURIComponent).join("/")}${given.join("")}`;
}

// A check's reason may quote parse-doc's marks, and a stored one may name its regular expression, which is folded away.
function reasonOf(reason, write = (text) => make("div", { class: "prose" }, text)) {
  const [, before, pattern, after] = reason.match(/^(.{1,400}? (?:matches|for)) \/(.+?)\/( at “.*”\.|\.| found nothing in .*)$/s) ?? [];
  const words = (pattern ? `${before} the wording that is looked for${after}` : reason).replace(/\{(\+\+|--)|(\+\+|--)\}(\[[^\]]*\])?/g, "");
  return [write(words), pattern && make("details", { class: "fine pattern" }, make("summary", {}, "Its pattern"), make("code", {}, pattern))];
}

// Shows the first of many items, with a button for more.
function showSome(host, items, build, atOnce = 20) {
  let shown = 0;
  const more = make("button", { type: "button", class: "more", click: () => add()[0].querySelector("summary, a")?.focus() });
  function add() {
    const added = items.slice(shown, (shown += atOnce)).map(build);
    more.before(...added);
    Object.assign(more, { hidden: shown >= items.length, textContent: `Show more (${count(items.length - shown)} left)` });
    return added;
  }
  host.replaceChildren(more);
  add();
  return host;
}

const COLLATOR = new Intl.Collator("en", { numeric: true });

// A missing value sorts last in both directions: an unscored rollout is not the worst one.
function order(a, b, direction) {
  if (a === null || b === null) return (a === null) - (b === null);
  return direction * (typeof a === "number" ? a - b : COLLATOR.compare(a, b));
}

function makeSortable(table, sort) {
  const headings = [...table.tHead.rows[0].cells];
  for (const heading of headings.filter((cell) => !cell.classList.contains("unsorted"))) {
    const click = () => {
      const direction = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
      for (const other of headings) other.removeAttribute("aria-sort");
      heading.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
      sort(heading, direction);
    };
    heading.append(make("button", { type: "button", click }, [...heading.childNodes]));
  }
}

for (const table of document.querySelectorAll("table.sortable")) {
  makeSortable(table, (heading, direction) => {
    const value = (row) => {
      const text = row.cells[heading.cellIndex].textContent.trim();
      if (!heading.classList.contains("num")) return text;
      const number = parseFloat(text.replace(/[$,<>]/g, ""));
      return Number.isNaN(number) ? null : number;
    };
    table.tBodies[0].append(...[...table.tBodies[0].rows].sort((a, b) => order(value(a), value(b), direction)));
  });
}

// Paper cannot be unfolded.
addEventListener("beforeprint", () => {
  const folded = document.querySelectorAll("details:not([open], .across, .pattern)");
  for (const each of folded) each.open = true;
  addEventListener("afterprint", () => folded.forEach((each) => each.removeAttribute("open")), { once: true });
});

byId("theme").addEventListener("click", () => {
  const style = document.documentElement.style;
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = dark ? "light" : "dark";
});
