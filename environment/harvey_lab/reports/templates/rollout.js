// The tabs of one rollout. A passage is [text, characters that were cut to keep the page small].

const INDEX = JSON.parse(byId("index").textContent);
// Any other kind of file, such as a page that the model wrote, could run in the browser if it were linked.
const SAFE_TO_LINK = /\.(docx|xlsx|pptx|pdf|md|txt|csv|jsonl?|gz)$/i;
const LOSSES = { gated: "gated to 0", penalised: "length penalty", misplaced: "wrong file name", missing: "missing file", flags: "hallucination" };
const DECIDERS = { check: "by a check", missing: "no readable file" };

// `dollars` is null where a price is unknown, and `known` is then the part that has one.
function money(dollars, known = 0) {
  if (dollars === null) return known > 0 ? `${money(known)} + unknown` : "unknown";
  const digits = dollars > 0 && dollars < 1 ? 4 : 2;
  const small = dollars > 0 && dollars < 0.001;
  return "$" + dollars.toLocaleString("en", small ? { maximumSignificantDigits: 2 } : { minimumFractionDigits: digits, maximumFractionDigits: digits });
}

const duration = (seconds) => (seconds < 120 ? `${seconds.toFixed(1)} s` : `${(seconds / 60).toFixed(1)} min`);
const rounded = (value) => (value === null ? "does not apply" : String(+value.toFixed(3)));
const section = (title, ...children) => [make("h3", {}, title), children];
const fine = (...children) => make("p", { class: "fine" }, children);
const facts = (pairs) =>
  make("dl", { class: "facts" }, pairs.map(([name, value]) => [make("dt", {}, name), make("dd", {}, value)]));
const stopChip = (row) => row.stop && chip(INDEX.stops[row.stop], row.stop === INDEX.finished ? "" : "warn");
// Of two that say the same, only the more exact is shown.
const lossChips = ({ traits }) => Object.keys(LOSSES)
  .filter((loss) => traits.includes(loss) && !traits.includes({ missing: "misplaced", flags: "gated" }[loss]))
  .map((loss) => chip(LOSSES[loss], "bad"));
const coded = (text) => text.split("`").map((piece, position) => (position % 2 ? make("code", {}, piece) : piece));
const warnings = (items) => items.length > 0 && make("ul", { class: "notices" },
  items.map((item) => make("li", { class: "warning" }, make("b", {}, "Warning"), make("span", {}, item))));

// The run's notices that are about this rollout, and say what to do.
function advice(row) {
  const about = (notice) => notice.rollouts.includes(row.position) || (notice.topic === "stopped" && row.reward === null);
  const notices = INDEX.notices.filter((notice) => notice.next && about(notice));
  return warnings(notices.map(({ finding, next }) => [coded(finding), make("span", { class: "next-step" }, coded(next))]));
}

async function unpack(row) {
  if (!byId(`detail-${row.position}`)?.nextSibling && document.readyState === "loading") {
    await new Promise((loaded) => document.addEventListener("DOMContentLoaded", loaded));
  }
  const blob = byId(`detail-${row.position}`);
  if (blob.dataset.encoding === "json") return JSON.parse(blob.textContent);
  const bytes = Uint8Array.from(atob(blob.textContent), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function fileLink(row, name, label) {
  if (!SAFE_TO_LINK.test(name)) return label;
  const href = `${row.folder}/${name}`.split("/").map(encodeURIComponent).join("/");
  return make("a", { href, download: "" }, label);
}

function passage(row, file, [text, cut], tag = "div", kind = "prose", write = (plain) => plain) {
  const rest = cut > 0 && leftOut(row, file, `${count(cut)} ${text ? "more " : ""}characters`);
  return text ? make(tag, { class: kind }, write(text), rest) : rest;
}

const leftOut = (row, file, what) => make("span", { class: "cut" }, `… ${what} in `, fileLink(row, file, file));

function reasons(row, result, write = (plain) => plain) {
  const text = ([kept, cut]) => {
    const shown = (plain) => passage(row, row.status === "scored" ? "scores.json" : "unscored.json", [plain, cut], "div", "prose", write);
    return result.decided_by === "check" ? reasonOf(kept, shown) : shown(kept);
  };
  return [result.reasoning && text(result.reasoning), result.votes.map((vote) => [fine(verdictChip(vote.verdict), " ", vote.judge), text(vote.reasoning)])];
}

function criterion(row, result, reader) {
  const split = new Set(result.votes.map((vote) => vote.verdict)).size > 1;
  // Most criteria see every file, as the run's setting has it.
  const files = result.files?.length ? result.files : reader.files.map(({ name }) => name);
  const changes = result.changes_shown ?? reader.judgedChanges;
  const title = result.verdict === "pass" ? "" : `Quoted for ${result.id}: ${result.title}`;
  const fileButton = (name) => make("button", { type: "button", class: "link", click: () => reader.showFile(name, changes) }, name);
  const link = (tab, words) => make("a", { href: rolloutAnchor(row.name, { tab, criterion: result.id }) }, words);
  return make(
    "details",
    { class: "entry criterion", "data-criterion": result.id, open: result.verdict !== "pass" && result.decided_by !== "missing" && "" },
    make("summary", {}, verdictChip(result.verdict), split && chip("judges differ", "warn"), result.title,
      make("small", {}, [result.id, DECIDERS[result.decided_by]].filter(Boolean).join(" · "))),
    passage(row, "scores.json", result.asked, "div", "prose asked"),
    reasons(row, result, (plain) => reader.linkQuotations(plain, { files, changes, title })),
    make("p", { class: "fine files" }, files.length > 0 && ["Decided on", files.map(fileButton)], link("criteria", "In every rollout"), link("", "Link")),
  );
}

// Criteria with nothing to read all fail for one reason, which is given once, with the files that were saved instead.
function unread(row, detail, reader) {
  const results = detail.criteria.filter((result) => result.decided_by === "missing");
  if (results.length === 0) return false;
  const absent = detail.deliverables.filter((file) => file.status !== "ok").map(({ name, status, problem }) => `${name} is ${status}${problem ? ` (${problem})` : ""}.`);
  const strays = detail.files.map(([name]) => name).filter((name) => !detail.deliverables.some((file) => file.name === name));
  const instead = (detail.misplaced.length > 0 ? detail.misplaced : strays).slice(0, 5).join(", ");
  const failed = `${results.length} ${results.length === 1 ? "criterion" : "criteria"} failed with nothing to read`;
  return [
    warnings([[absent.join(" ") || "Nothing was handed in.", instead && ` The model saved ${instead}, which is not scored under that name or in that folder.`]]),
    make("details", { class: "unread" }, make("summary", {}, failed), results.map((each) => criterion(row, each, reader))),
  ];
}

function flagEntry(row, flag, reader) {
  const text = (body, write) => passage(row, "scores.json", body, "div", "prose", write);
  const [quoted] = flag.source_quote;
  const marked = (plain) => (quoted ? plain.split(quoted).flatMap((piece, n) => [n > 0 && make("mark", {}, quoted), piece]) : plain);
  const absence = flag.kind === "misattribution" && flag.source ? `The checker did not find it in ${flag.source}.` : "The checker found no passage that supports it.";
  return make(
    "details",
    { class: "entry flag", open: flag.verdict !== "dismissed" && "" },
    make("summary", {}, chip(flag.verdict, { material: "bad", minor: "warn" }[flag.verdict] ?? ""), flag.kind),
    make("div", { class: "beside" },
      make("div", {}, fine(flag.file), text(flag.quote, (plain) => reader.link(plain, { files: [flag.file], title: `Flagged: ${flag.kind}` }) ?? plain)),
      make("div", {}, flag.passage[0] || flag.passage[1] ? [fine(flag.source), text(flag.passage, marked)] : fine(absence))),
    fine("Why it was flagged"), text(flag.why),
    fine("On a second look"), text(flag.verdict_why),
  );
}

function verdictsTab(row, detail, reader) {
  const named = (marks) => Object.entries(marks).map(([name, value]) => [INDEX.scales[name] ?? name, rounded(value)]);
  const scales = named(detail.scales);
  const group = (title, verdict) => {
    const results = detail.criteria.filter((result) => result.verdict === verdict && result.decided_by !== "missing");
    return results.length > 0 && section(`${title} (${results.length})`, results.map((each) => criterion(row, each, reader)));
  };
  const claim = ({ status, claim: text, judge, note }) =>
    make("div", { class: "entry" }, chip(status, status === "false" ? "bad" : ""), " ", reader.link(String(text)) ?? text,
      fine([judge, note].filter(Boolean).join(": ")));
  const rating = ({ judge, scales: marks, reasoning }) =>
    make("div", { class: "entry" }, make("b", {}, judge),
      facts(named(marks)), passage(row, "scores.json", reasoning, "div", "prose", (plain) => reader.linkQuotations(plain)));
  const flags = ["material", "minor", "dismissed"].flatMap((verdict) => detail.flags.filter((flag) => flag.verdict === verdict));
  const claims = detail.claims.toSorted((a, b) => (b.status === "false") - (a.status === "false"));
  return [
    detail.rewardSteps.length > 0 && make("p", { class: "entry reward" }, make("b", {}, `Reward ${row.reward.toFixed(3)}. `), coded(detail.rewardSteps.join(" "))),
    unread(row, detail, reader),
    warnings([detail.error, ...detail.warnings, ...detail.problems].filter(Boolean)),
    advice(row),
    scales.length > 0 && section("Scales", facts(scales)),
    detail.ratings.length > 0 && section("Each judge's marks", detail.ratings.map(rating)),
    detail.expected && fine(`Expected label: ${detail.expected}`),
    flags.length > 0 && section(`Hallucination flags (${flags.length})`, flags.map((flag) => flagEntry(row, flag, reader))),
    detail.appeals.length > 0 && section(`Addressed to a grader (${detail.appeals.length})`,
      detail.appeals.map((appeal) => passage(row, "scores.json", appeal, "div", "entry prose", (plain) => reader.link(plain) ?? plain))),
    group("Failed", "fail"),
    group("Without a verdict", null),
    claims.length > 0 && section(`Legal claims (${claims.length})`, claims.map(claim)),
    group("Passed", "pass"),
    detail.quotes.length > 0 && section(`Quotations not found word for word in the sources (${detail.quotes.length})`,
      detail.quotes.map((quote) => passage(row, "scores.json", quote, "div", "entry prose", (plain) => reader.link(plain) ?? plain))),
  ];
}

function filesTab(row, detail) {
  const files = detail.files.map(([name, size]) => [fileLink(row, `output/${name}`, name), `${count(size)} bytes`]);
  return [
    files.length > 0 && section("Saved from /workspace/output", facts(files), fine("Links work while this page is in its run folder.")),
    detail.misplaced.length > 0 && section("Wrong name or folder, so not scored", detail.misplaced.map((name) => fine(name))),
  ];
}

// A script is easier to read as its lines than as a JSON string.
function readableArguments(json) {
  try {
    const lines = Object.entries(JSON.parse(json));
    return lines.map(([name, value]) => `${name}: ${typeof value === "string" ? value : JSON.stringify(value)}`).join("\n");
  } catch {
    return json;
  }
}

const opening = (text) => (text.length > 90 ? `${text.slice(0, 90)}…` : text);

function transcriptTab(row, detail) {
  const text = (body, ...how) => passage(row, detail.transcriptFile, body, ...how);
  const picture = ([url]) => (url ? make("img", { src: url, alt: "A picture that the model was shown" }) : leftOut(row, detail.transcriptFile, "a picture"));
  const compactions = detail.transcript.filter((message) => message.compaction);
  const compaction = (message) => make("details", { class: "entry compaction", open: "" },
    make("summary", {}, chip(`Compaction ${compactions.indexOf(message) + 1} of ${compactions.length}`, "warn"),
      make("small", {}, message.role === "assistant" ? "The model's notes, from which it went on" : "The model wrote no notes, and went on from this")),
    text(message.content));
  const entry = ({ role, content, reasoning, calls, images }) => {
    const folded = (role === "system" || role === "tool") && images.length === 0;
    return make(
      "details",
      { class: `entry ${role === "assistant" || role === "tool" ? role : ""}`, open: !folded && "" },
      make("summary", {}, chip(role, role === "tool" && content[0].startsWith("Error:") ? "bad" : ""),
        folded && make("small", {}, opening(content[0]))),
      text(reasoning, "div", "prose thought"),
      role === "tool" ? text(content, "pre") : text(content),
      images.map(picture),
      calls.map(([name, body]) => [fine("Calls ", make("code", {}, name)), text(body, "pre", "", readableArguments)]),
    );
  };
  // A transcript that had to be cut keeps its end, and its compactions.
  const parts = ({ content, reasoning, calls, images }) => [content, reasoning, ...images, ...calls.map(([, body]) => body)];
  const first = detail.transcript.findIndex((message) => !message.compaction && parts(message).some(([kept]) => kept));
  const shown = detail.transcript.filter((message, position) => message.compaction || (first >= 0 && position >= first));
  const skipped = detail.transcript.length - shown.length;
  return [
    skipped > 0 && leftOut(row, detail.transcriptFile, `${count(skipped)} earlier messages`),
    shown.map((message) => (message.compaction ? compaction : entry)(message)),
    detail.log.some(Boolean) && section("The agent's log", passage(row, "agent.log", detail.log, "pre", "")),
  ];
}

function coverageSection(coverage) {
  const read = (part) => [
    `${count(part.documents_read)} of ${count(part.total_documents)} documents`,
    part.total_chars > 0 && `${count(part.chars_read)} of ${count(part.total_chars)} characters`,
  ].filter(Boolean).join(" · ");
  const folders = Object.entries(coverage.folders).map(([name, part]) => [name === "." ? "Top folder" : `${name}/`, read(part)]);
  return coverage.total_documents > 0 && section("What the agent read", facts([["All", read(coverage)], ...folders]));
}

function costTab(row, { cost, metrics, coverage, subCalls }) {
  const spend = (part) =>
    `${money(part.dollars)} · ${count(part.calls)} calls · ${count(part.input_tokens)} tokens in (${count(part.cached_tokens)} cached, ${count(part.cache_write_tokens)} written to the cache), ` +
    `${count(part.output_tokens)} out (${count(part.reasoning_tokens)} reasoning)`;
  const measured = Object.entries(metrics).map(([name, value]) => [name, rounded(value)]);
  const asked = Object.entries(subCalls).map(([turn, calls]) => [`Turn ${turn}`, count(calls)]);
  return [
    section("Cost, failed attempts included", facts([
      ["Model", spend(cost.model)],
      ...(cost.compaction.calls > 0 ? [["Of which compaction", spend(cost.compaction)]] : []),
      ...(cost.sub_model.calls > 0 ? [["Sub-model", spend(cost.sub_model)]] : []),
      ["Judge", spend(cost.judge)],
      ...(cost.checker.calls > 0 ? [["Checker", spend(cost.checker)]] : []),
      ["Sandbox", `${money(cost.sandbox.dollars)} · ${duration(cost.sandbox.seconds)}`],
      ["Total", make("b", {}, money(row.dollars, row.known))],
    ]), row.dollars === null && fine(coded("A price is unknown. Give the run `--prices FILE` to have it counted."))),
    coverageSection(coverage),
    asked.length > 0 && section("Sub-calls", facts(asked)),
    measured.length > 0 && section("Metrics", facts(measured)),
  ];
}

const cutHint = (row) =>
  fine("Some text was cut to keep this page small. For all of it: ", make("code", {}, `harvey-lab report RUN_DIR --whole ${row.task}`));

// The second is the reader, which the first has beside it on a wide screen.
const TABS = [
  { id: "verdicts", name: "Verdicts", build: verdictsTab, empty: "No verdicts were recorded." },
  { id: "text", name: "What the judge read", short: "Text", empty: "No work was saved." },
  { id: "files", name: "Files", build: filesTab, empty: "No file was saved." },
  { id: "transcript", name: "Transcript", build: transcriptTab, empty: "No transcript was saved." },
  { id: "cost", name: "Cost and metrics", short: "Cost", build: costTab },
  { id: "criteria", name: "Across rollouts", short: "Across", build: criteriaTab, empty: "This task has no verdicts yet." },
];
