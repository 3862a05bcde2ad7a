// A deliverable as a document. Markdown arrives parsed, as [tag, ...children]; parse-doc's own marks are read here.

const MARK = new RegExp([
  /\{(?<opens>\+\+|--|==|>>)/,
  /(?<closes>\+\+|--|==|<<)\}(?:(?<=[+-]\})\[(?<author>[^\]\n]{1,80})\])?/,
  /<(?<slash>\/?)(?<tag>u|table|tr|td)>|(?<newline><br ?\/?>)/,
  /\[\^(?<note>[\w-]{1,20})\]/,
].map((part) => part.source).join("|"), "g");
const REDLINE = { "++": ["ins", "++"], "--": ["del", "--"], "==": ["anchor", "=="], ">>": ["comment", "<<"] };
const DEEPEST = 24;
const CELL = /^([A-Z]{1,3})(\d+)(?::([A-Z]{1,3})\d+ \(merged\))?: ?/;
const NEXT_CELL = / \| (?=[A-Z]{1,3}\d+(?::[A-Z]{1,3}\d+ \(merged\))?: )/;
const FIGURE = /^[(−-]*[$€£]?\d[\d,.]*[%)]*\s*$/;
const MOST_COLUMNS = 200;

// The label is tied to the change's last word, so that it cannot wrap onto the next author's change.
function sign(change, author) {
  const label = make("span", { class: `author aside by-${change.localName}`, title: author }, author);
  let last = change;
  while (last.lastChild && !last.classList.contains("signed")) last = last.lastChild;
  if (last.nodeType === Node.TEXT_NODE) {
    const word = last.splitText(last.length - last.data.slice(-24).match(/\S*\s*$/)[0].length);
    word.replaceWith(last = make("span", { class: "signed" }));
    last.append(word);
  }
  last.append(label);
}

// Wraps what lies between each pair of marks among these texts and elements. A mark with no partner stays as typed.
function marked(pieces) {
  const [nodes, open] = [[], []];
  const begin = (token, kind, closer) => open.length < DEEPEST && open.push({ kind, closer, at: nodes.length }) && nodes.push(token);
  function end(closer, author) {
    const depth = open.findLastIndex((mark) => mark.closer === closer);
    if (depth < 0) return false;
    const [{ kind, at }] = open.splice(depth);
    const children = nodes.splice(at).slice(1);
    const node = kind === "anchor" || kind === "comment" ? make("span", { class: kind }, children) : make(kind, {}, children, kind === "td" && "\n");
    if (author) sign(node, author);
    return nodes.push(node);
  }
  function take({ 0: token, groups: { opens, closes, author, slash, tag, newline, note } }) {
    if (opens) return begin(token, ...REDLINE[opens]);
    if (closes || slash) return end(closes ?? tag, author);
    return tag ? begin(token, tag, tag) : nodes.push(newline ? "\n" : make("sup", {}, note));
  }
  for (const piece of pieces) {
    let done = 0;
    for (const match of typeof piece === "string" ? piece.matchAll(MARK) : []) {
      nodes.push(piece.slice(done, match.index));
      done = match.index + (take(match) ? match[0].length : 0);
    }
    nodes.push(done ? piece.slice(done) : piece);
  }
  return nodes;
}

const wideTable = (...children) => make("div", { class: "scroll" }, make("table", {}, children));

// Each block ends in a line break, so that search does not run two of them together.
function built([tag, ...children]) {
  const nodes = marked(children.map((child) => (typeof child === "string" ? child : built(child))));
  if (tag === "table") return wideTable(nodes);
  if (tag === "li") return make("li", {}, make("span", {}, nodes[0], " "), make("div", {}, nodes.slice(1)));
  if (/^h\d$/.test(tag)) return make("div", { class: `title level-${tag[1]}`, role: "heading", "aria-level": 3 + +tag[1] }, nodes, "\n");
  const node = make(tag, {}, nodes, ["p", "pre", "th", "td"].includes(tag) && "\n");
  if (tag === "td" && FIGURE.test(node.textContent)) node.className = "num";
  return node;
}

function indented([source, tree]) {
  const indent = Math.min(source.match(/^ */)[0].length / 2, 8);
  return fill(built(tree), { style: indent > 0 && `margin-left:${indent * 1.2}em` }, []);
}

// Rows such as "A2: Alder | B2: $1,200.00" as a grid of the columns that are in use.
function grid(lines) {
  const rows = lines.map((line) => line.split(NEXT_CELL).map((cell) => {
    const [address, column, number, last] = cell.match(CELL);
    return { column, number, last: last ?? column, text: cell.slice(address.length).replaceAll("\n    ", "\n").replaceAll("\\|", "|") };
  }));
  const byPlace = (a, b) => a.length - b.length || (a > b) - (a < b);
  const columns = [...new Set(rows.flat().map((cell) => cell.column))].sort(byPlace);
  if (columns.length > MOST_COLUMNS) return fixed(lines, "");
  const label = (text) => make("th", { class: "aside" }, text);
  const row = (cells) => {
    let next = 0;
    return make("tr", {}, label(cells[0].number), cells.map(({ column, last, text }) => {
      const from = columns.indexOf(column);
      const gap = from > next && make("td", { colspan: from - next });
      next = Math.max(from, columns.findLastIndex((each) => byPlace(each, last) <= 0)) + 1;
      return [gap, make("td", { colspan: next - from, class: FIGURE.test(text) ? "num" : text.length > 16 && "long" }, marked([text]), "\n")];
    }), next < columns.length && make("td", { colspan: columns.length - next }));
  };
  return wideTable(make("thead", {}, make("tr", {}, label(""), columns.map(label))), make("tbody", {}, rows.map(row)));
}

const fixed = (lines, kind) => make("pre", { class: kind }, lines.map((line) => [marked([line]), "\n"]));

// A cell's later lines are indented, and belong to its row.
function sheet(text) {
  const runs = [];
  for (const line of text.split(/\n(?! {4})/).filter((each) => each.trim())) {
    if (runs.length === 0 || CELL.test(runs.at(-1)[0]) !== CELL.test(line)) runs.push([]);
    runs.at(-1).push(line);
  }
  return runs.map((lines) => (CELL.test(lines[0]) ? grid(lines) : fixed(lines, "remarks")));
}

// A sheet, or a PDF's page, under each heading.
const sections = (text, body) =>
  text.split(/^## (.*)\n?/m).map((part, position) => (position % 2 ? built(["h2", part]) : part.trim() && body(part)));

// A text is kept either as it is, or as blocks of Markdown, each [source, tree].
const sourceOf = (kept) => (typeof kept === "string" ? kept : kept.map(([source]) => source).join(""));

function renderDocument(kept, name) {
  if (typeof kept !== "string") return kept.map(indented);
  if (/\.xlsx$/i.test(name)) return make("div", { class: "sheets" }, sections(kept, sheet));
  return /\.pdf$/i.test(name) ? sections(kept, (page) => fixed(page.split("\n"), "page")) : make("pre", {}, kept);
}
